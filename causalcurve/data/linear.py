"""The design matrix of a linear model in the covariates."""

from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array, Matrix, independent_columns, side_by_side, weighted_gram
from causalcurve.core.scale import Scale
from causalcurve.data.covariates import Covariates
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.data.transform import Transform
from causalcurve.errors import CausalCurveError


@dataclass(frozen=True, eq=False)
class LinearDesign:
    """A constant, then the scaled covariates that the others do not span."""

    scale: Scale
    kept: Array

    @classmethod
    def from_sample(cls, sample: Sample) -> "LinearDesign":
        if not cls.fits(sample):
            raise CausalCurveError(
                f"A linear model of the dose needs at least two rows a covariate, and there are {len(sample):,} rows "
                f"for {len(sample.terms):,}. Use fewer covariates, or the default method."
            )
        every = cls(sample.linear_scale, np.ones(len(sample.terms), dtype=bool))
        gram = sample.chunks.total(lambda rows: weighted_gram(every(rows.covariates), rows.weight))
        return cls(every.scale, independent_columns(gram)[1:])

    @staticmethod
    def fits(sample: Sample) -> bool:
        return 2 * len(sample.terms) <= len(sample)

    @property
    def size(self) -> int:
        return 1 + int(self.kept.sum())

    def __call__(self, covariates: Covariates) -> Matrix:
        standard = covariates.scaled(self.scale)
        return side_by_side(np.ones(len(covariates)), standard if self.kept.all() else standard[:, self.kept])

    def regress(self, sample: Sample, transform: Transform) -> tuple[Array, Array]:
        """The coefficients of the transformed dose; and its mean, its variance and that of its residuals."""

        def products(rows: Rows) -> Array:
            return weighted_gram(side_by_side(self(rows.covariates), transform(rows.dose)), rows.weight)

        gram = sample.chunks.total(products)
        gram /= gram[0, 0]
        # The ridge is for part of a sample, which may lack a level.
        coefficients = np.linalg.solve(gram[:-1, :-1] + 1e-14 * np.eye(self.size), gram[:-1, -1])
        mean, square = gram[[0, -1], -1]
        return coefficients, np.array([mean, square - mean**2, max(square - coefficients @ gram[:-1, -1], 1e-16)])
