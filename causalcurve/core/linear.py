"""The design matrix of a linear model in the covariates."""

from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array, independent_columns, weighted_gram
from causalcurve.core.sample import Sample, Scale
from causalcurve.errors import CausalCurveError


@dataclass(frozen=True, eq=False)
class LinearDesign:
    """A constant, then the standardised covariates that the others do not span."""

    scale: Scale
    kept: Array

    @classmethod
    def of(cls, sample: Sample) -> "LinearDesign":
        if not cls.fits(sample):
            raise CausalCurveError(
                f"A linear model of the dose needs at least two rows a covariate, and there are {len(sample):,} rows "
                f"for {len(sample.terms):,}. Use fewer covariates, or the default method."
            )
        scale = sample.covariate_scale
        gram = sample.chunks.total(lambda rows: weighted_gram(scale(rows.covariates), rows.weight))
        return cls(scale, independent_columns(gram))

    @staticmethod
    def fits(sample: Sample) -> bool:
        return 2 * len(sample.terms) <= len(sample)

    @property
    def size(self) -> int:
        return 1 + int(self.kept.sum())

    def __call__(self, covariates: Array) -> Array:
        return np.column_stack([np.ones(len(covariates)), self.scale(covariates)[:, self.kept]])
