"""The size of the Riesz representer of a curve that is smoothed to a spline.

The spline's value at t is z(t)' G^-1 E[z(T) w Y], for the basis z, its Gram matrix G and w = f(T) / f(T | X).
So the representers' second moments are z(t)' G^-1 E[z z' w^2] G^-1 z(t'): a covariance, on which any map can act.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from causalcurve.core.arrays import Array, matrix_root
from causalcurve.core.distribution import Distribution
from causalcurve.core.splines import NaturalSpline
from causalcurve.core.threads import one_thread
from causalcurve.data.sample import Sample
from causalcurve.nuisance.dose_bins import DoseBins
from causalcurve.nuisance.learned_dose import ExpectedDose

MOST_ROWS = 20_000  # enough for a mean square
MOST_CELLS = 2**23  # so that a wide sample takes no longer
BIN_ROWS = 100  # to estimate each bin's chance
FEWEST_KNOTS, MOST_KNOTS = 4, 12  # the bound grows with them


@dataclass(frozen=True, eq=False)
class Representer:
    """As a curve function, rows whose cross-product is the second moment of the representers."""

    basis: NaturalSpline
    bins: DoseBins
    grams: Array  # of the basis, over each bin's doses
    _roots: dict[float, Array] = field(default_factory=dict)

    @classmethod
    def fit(cls, sample: Sample, doses: Distribution, basis: NaturalSpline, dose_model: ExpectedDose) -> "Representer":
        """`doses` are those over which the curve is smoothed."""
        rows = sample.collect(min(MOST_ROWS, MOST_CELLS // (len(sample.terms) + 1)))
        starts = _bin_starts(doses, basis.mass_points, len(rows))
        occupied, bins = np.unique(np.searchsorted(starts, rows.dose, side="right"), return_inverse=True)
        with one_thread("blas"):
            fitted = DoseBins.fit(replace(sample, rows=rows), bins, dose_model)
        member = np.searchsorted(occupied[:-1], np.searchsorted(starts, doses.values, side="right"))
        share, powers = doses.mass / sample.doses.mass.sum(), basis.powers(doses.values)
        return cls(
            basis, fitted, np.array([basis.gram(share * (member == at) @ powers) for at in range(len(occupied))])
        )

    def __call__(self, at: Array, deriv: int, dose_r2: float = 0) -> Array:
        return self.root(dose_r2) @ self.basis(at, deriv).T

    def root(self, dose_r2: float) -> Array:
        """With `dose_r2`, of the representers that also adjust for a confounder of that partial R² with the dose."""
        if dose_r2 not in self._roots:
            middle = np.tensordot(self.bins.mean_square_weights(dose_r2), self.grams, 1)
            inverse = np.linalg.pinv(self.grams.sum(axis=0), rcond=1e-12, hermitian=True)
            self._roots[dose_r2] = matrix_root(middle) @ inverse
        return self._roots[dose_r2]


def resolution(doses: Distribution, mass_points: Array, at: Array, values: Array, errors: Array) -> NaturalSpline:
    """The coarsest spline that follows the estimated curve to within half a standard error."""
    for count in range(FEWEST_KNOTS, MOST_KNOTS + 1):
        basis = NaturalSpline(doses.without(mass_points).distinct_quantiles(np.linspace(0, 1, count)), mass_points)
        missed = values - basis(at) @ np.linalg.lstsq(basis(at), values)[0]
        if np.linalg.norm(missed) <= np.linalg.norm(errors) / 2:
            break
    return basis


def _bin_starts(doses: Distribution, mass_points: Array, rows: int) -> Array:
    """Bins of about equal mass. Each mass point has its own, and so do the doses below and above the range."""
    rest = doses.without(mass_points)
    inner = rest.distinct_quantiles(np.linspace(0, 1, int(np.clip(rows // BIN_ROWS, 4, 16)), endpoint=False))
    return np.unique(np.r_[inner, mass_points, np.nextafter(np.r_[mass_points, rest.high], np.inf)])
