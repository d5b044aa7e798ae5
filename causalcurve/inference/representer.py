"""The size of the Riesz representer of a curve that is smoothed to a spline.

The spline's value at t is z(t)' G^-1 E[z(T) w Y], for the basis z, its Gram matrix G and w = f(T) / f(T | X).
So the representers' second moments are z(t)' G^-1 E[z z' w^2] G^-1 z(t'): a shape, which any linear map can act on.
"""

from dataclasses import dataclass, field

import numpy as np

from causalcurve.core.arrays import Array, matrix_root
from causalcurve.core.doses import Doses
from causalcurve.core.sample import Sample
from causalcurve.core.splines import NaturalSpline
from causalcurve.core.threads import one_thread
from causalcurve.inference.dose_bins import DoseBins

MOST_ROWS = 20_000
MOST_CELLS = 2**23
BIN_ROWS = 100
FEWEST_KNOTS, MOST_KNOTS = 4, 12


@dataclass(frozen=True, eq=False)
class Representer:
    """As a shape, rows whose cross-product is the second moment of the representers."""

    basis: NaturalSpline
    bins: DoseBins
    grams: Array  # of the basis, over each bin's doses
    _roots: dict[float, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, sample: Sample, doses: Doses, basis: NaturalSpline, seed: int) -> "Representer":
        """`doses` are those over which the curve is smoothed."""
        rows = sample.local(min(MOST_ROWS, MOST_CELLS // (len(sample.terms) + 1)))
        starts = _bin_starts(doses, basis.piles, len(rows))
        occupied, bins = np.unique(np.searchsorted(starts, rows.dose, side="right"), return_inverse=True)
        with one_thread("blas"):
            fitted = DoseBins.fit(sample, rows, bins, seed)
        member = np.searchsorted(occupied[:-1], np.searchsorted(starts, doses.values, side="right"))
        share, powers = doses.mass / sample.doses.mass.sum(), basis.powers(doses.values)
        return cls(
            basis, fitted, np.array([basis.gram(share * (member == at) @ powers) for at in range(len(occupied))])
        )

    def __call__(self, at: Array, order: int, dose_r2: float = 0) -> Array:
        return self.root(dose_r2) @ self.basis(at, order).T

    def root(self, dose_r2: float) -> Array:
        """With `dose_r2`, of the representers that also adjust for a confounder of that partial R² with the dose."""
        if dose_r2 not in self._roots:
            middle = np.tensordot(self.bins.mean_square_weights(dose_r2), self.grams, 1)
            inverse = np.linalg.pinv(self.grams.sum(axis=0), rcond=1e-12, hermitian=True)
            self._roots[dose_r2] = matrix_root(middle) @ inverse
        return self._roots[dose_r2]


def resolution(doses: Doses, piles: Array, at: Array, values: Array, errors: Array) -> NaturalSpline:
    """The coarsest spline that follows the estimated curve to within half a standard error."""
    for count in range(FEWEST_KNOTS, MOST_KNOTS + 1):
        basis = NaturalSpline(doses.without(piles).spread_quantiles(np.linspace(0, 1, count)), piles)
        missed = values - basis(at) @ np.linalg.lstsq(basis(at), values)[0]
        if np.linalg.norm(missed) <= np.linalg.norm(errors) / 2:
            break
    return basis


def _bin_starts(doses: Doses, piles: Array, rows: int) -> Array:
    """Bins of about equal mass. Each pile has its own, and so do the doses below and above the range."""
    rest = doses.without(piles)
    inner = rest.spread_quantiles(np.linspace(0, 1, int(np.clip(rows // BIN_ROWS, 4, 16)), endpoint=False))
    return np.unique(np.r_[inner, piles, np.nextafter(np.r_[piles, rest.high], np.inf)])
