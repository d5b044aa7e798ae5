"""The design matrix of a linear model in the covariates."""

from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array, Matrix, independent_columns, side_by_side, weighted_gram
from causalcurve.core.scale import Scale
from causalcurve.data.covariates import Covariates
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError


@dataclass(frozen=True, eq=False)
class LinearDesign:
    """A constant, then the scaled covariates that the others do not span."""

    scale: Scale
    kept: Array

    @classmethod
    def from_sample(cls, sample: Sample, among: Array | None = None) -> "LinearDesign":
        """`among` marks the covariates to consider."""
        if among is None and not cls.fits(sample):
            raise CausalCurveError(
                f"A linear model of the dose needs at least two rows a covariate, and there are {len(sample):,} rows "
                f"for {len(sample.terms):,}. Use fewer covariates, or the default method."
            )
        every = cls(sample.linear_scale, np.ones(len(sample.terms), dtype=bool) if among is None else among)
        gram = sample.chunks.total(lambda rows: weighted_gram(every(rows.covariates), rows.weight))
        kept = every.kept.copy()
        kept[every.kept] = independent_columns(gram)[1:]
        return cls(every.scale, kept)

    @staticmethod
    def fits(sample: Sample) -> bool:
        return 2 * len(sample.terms) <= len(sample)

    @property
    def size(self) -> int:
        return 1 + int(self.kept.sum())

    def __call__(self, covariates: Covariates) -> Matrix:
        return side_by_side(np.ones(len(covariates)), covariates.select(self.kept).scaled(self.scale[self.kept]))

    def predict(self, covariates: Covariates, coefficients: Array) -> Array:
        """The design times `coefficients`, without making the design."""
        slopes = np.zeros(len(self.kept))
        slopes[self.kept] = coefficients[1:] / self.scale.sd[self.kept]
        return covariates.times(slopes) + (coefficients[0] - self.scale.centre @ slopes)
