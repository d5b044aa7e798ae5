"""A P-spline through pygam. Its intervals treat weights as precisions, so they are never used."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.data.sample import Sample
from causalcurve.errors import import_extra
from causalcurve.inference.fitted import FittedCurve
from causalcurve.inference.influence import Sandwich
from causalcurve.options import check_between, check_whole
from causalcurve.smoothers.base import Smoother
from causalcurve.smoothers.linear import Kernel, fit_linear_smoother
from causalcurve.smoothers.validation import cell_sums, cross_validate

SIZES = (4, 6, 8, 11, 15, 20, 30, 45)  # each about 1.4 times the last
CELLS = 2**14  # so narrow that binning changes nothing


@dataclass(frozen=True, kw_only=True)
class GAM(Smoother):
    """A cubic P-spline with evenly spaced knots, fitted by pygam. It needs the ``gam`` extra.

    Parameters
    ----------
    n_splines : int, optional
        The size of the basis. By default it is cross-validated.
    lam : float
        pygam's penalty, for weights with mean 1.

    Notes
    -----
    pygam's own intervals take weights for precisions, and are not used. These come from the influence function, and
    allow for the bias that it would have if a penalised spline were the truth.

    References
    ----------
    Eilers and Marx (1996). Flexible smoothing with B-splines and penalties. Statistical Science.

    Examples
    --------
    >>> GAM(n_splines=10)
    GAM(n_splines=10, lam=0.6)
    """

    n_splines: int | None = None
    lam: float = 0.6

    def __post_init__(self) -> None:
        check_between("lam", self.lam, 0)
        if self.n_splines is not None:
            check_whole("n_splines", self.n_splines, 4, 200)

    def smooth(self, sample: Sample, sandwich: Sandwich, seed: int) -> FittedCurve:
        size = self.n_splines or cross_validate(sample, SIZES, self._predict, seed)
        about = f"GAM with {size} splines{'' if self.n_splines else ' (cross-validated)'}"
        return fit_linear_smoother(sample, sandwich, partial(_GamFit, size=size, lam=self.lam), about)

    def _predict(self, size: int, dose: Array, outcome: Array, mass: Array) -> Array:
        return _pygam(size, self.lam, dose, outcome, mass).predict(dose)


def _pygam(size: int, lam: float, dose: Array, outcome: Array, mass: Array) -> Any:
    pygam = import_extra("pygam", "gam")
    model = pygam.LinearGAM(pygam.s(0, n_splines=size, lam=lam), fit_intercept=False, callbacks=[])
    return model.fit(dose[:, None], outcome, weights=np.maximum(mass, 1e-9))


class _GamFit:
    """pygam is given the weighted mean of each of many narrow cells of the dose, so its cost has a ceiling."""

    def __init__(self, sample: Sample, size: int, lam: float) -> None:
        self._sample = sample
        edges = sample.doses.values
        if len(edges) > CELLS:
            edges = np.union1d(
                sample.doses.quantile(np.linspace(0, 1, CELLS // 2)), np.linspace(edges[0], edges[-1], CELLS // 2)
            )

        cells = cell_sums(sample, lambda rows: edges.searchsorted(rows.dose), len(edges))
        mass, dose, outcome = cells[:, cells[0] > 0]
        self._model = _pygam(size, lam, dose / mass, outcome / mass, mass)
        self._dose, self._mass = dose / mass, mass

    def _basis(self, standard_dose: Array) -> Array:
        return self._model.terms.build_columns(standard_dose[:, None]).toarray()

    def values(self, at: Array) -> Array:
        scale = self._sample.outcome_scale
        return scale.centre + scale.sd * self._model.predict(self._sample.dose_scale(at))

    def kernel(self, at: Array) -> Kernel:
        scale, basis = self._sample.dose_scale, self._basis(self._dose)
        precision = weighted_gram(basis, self._mass) + self._model.terms.build_penalties().toarray()
        by_cell = self._basis(scale(at)) @ np.linalg.solve(precision, basis.T)
        between_cells = (self._dose[1:] + self._dose[:-1]) / 2
        return lambda rows: by_cell[:, np.searchsorted(between_cells, scale(rows.dose))] * rows.mass
