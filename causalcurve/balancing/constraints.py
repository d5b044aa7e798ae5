"""The columns whose weighted means a balancing programme fixes."""

import itertools
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.rows import Rows
from causalcurve.core.sample import Sample, Scale
from causalcurve.errors import CausalCurveError

MOST_CONSTRAINTS = 5_000


class Constraints:
    """The columns 1, powers of the dose, features of the covariates, and the dose times the `crossed` features.

    All but the last kind keep their means. The last kind get mean zero: they are the correlations to remove.
    """

    def __init__(self, sample: Sample, moments: int = 1, dose_moments: int = 1, interactions: bool = False) -> None:
        count = len(sample.terms)
        curved = np.flatnonzero(~sample.two_valued).tolist()
        powers = [(column,) * power for power in range(2, max(moments, dose_moments) + 1) for column in curved]
        crossed_powers = (moments - 1) * len(curved)
        crossed = count + crossed_powers + interactions * count * (count - 1) // 2
        self.size = 1 + dose_moments + 2 * crossed + len(powers) - crossed_powers
        if self.size > MOST_CONSTRAINTS:
            raise CausalCurveError(
                f"Balancing needs {self.size:,} constraints here, and the limit is {MOST_CONSTRAINTS:,}. "
                "Use fewer covariates, moments or interactions."
            )
        pairs = list(itertools.combinations(range(count), 2)) if interactions else []
        self._products = [*powers[:crossed_powers], *pairs, *powers[crossed_powers:]]
        self._dose_moments = dose_moments
        self._dose_scale, self._covariate_scale = sample.dose_scale, sample.covariate_scale
        self.crossed = slice(1 + dose_moments, 1 + dose_moments + crossed)
        self.correlations = slice(self.size - crossed, self.size)
        self.names = [*sample.terms, *(_name(product, sample.terms) for product in self._products)][:crossed]
        if self._products:
            scale = Scale.of(sample.chunks.map(lambda rows: (self._multiply(rows), rows.weight)))
            self._product_scale = Scale(scale.centre, np.where(scale.spread > 1e-10, scale.spread, np.inf))

    def __call__(self, rows: Rows) -> Array:
        matrix = np.empty((len(rows), self.size), order="F")
        first = self.crossed.start
        last = first + rows.covariates.shape[1]
        matrix[:, :first] = np.vander(self._dose_scale(rows.dose), first, increasing=True)
        np.subtract(rows.covariates, self._covariate_scale.centre, out=matrix[:, first:last])
        matrix[:, first:last] *= 1 / self._covariate_scale.spread
        if self._products:
            matrix[:, last : self.correlations.start] = self._product_scale(self._multiply(rows))
        np.multiply(matrix[:, self.crossed], matrix[:, 1:2], out=matrix[:, self.correlations])
        return matrix

    def targets(self, means: Array) -> Array:
        """What the weighted means must be, given the columns' means under the sampling weights."""
        targets = means.copy()
        targets[..., self.correlations] = means[..., 1:2] * means[..., self.crossed]
        return targets

    def _multiply(self, rows: Rows) -> Any:
        standard = self._covariate_scale(rows.covariates)
        return np.array([standard[:, product].prod(axis=1) for product in self._products]).T


def _name(product: tuple[int, ...], terms: tuple[str, ...]) -> str:
    first, second = terms[product[0]], terms[product[1]]
    return f"{first}^{len(product)}" if first == second else f"{first}:{second}"
