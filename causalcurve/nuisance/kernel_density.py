"""Kernel-smoothed densities of the dose, for Colangelo and Lee's score.

Each gives, for rows by doses, the density of the transformed dose, on which the kernel is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from causalcurve.core.arrays import Array
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.data.transform import Transform
from causalcurve.learners.base import Learner
from causalcurve.nuisance.crossfit import CrossFit, CrossFitting
from causalcurve.nuisance.dose_model import DoseModel
from causalcurve.nuisance.learned_dose import ExpectedDose
from causalcurve.nuisance.location_scale import LocationScale

MOST_ROWS = 50_000  # each has a target at every step
MOST_COMPONENTS = 12  # each is a cross-fit
UNEXPLAINED = 0.002  # of the targets' variance, which is far below their noise
REGPS_MARGIN = 0.025  # as in the authors' code
REGPS_STEPS = np.linspace(-1.5, 1.5, 151)  # in bandwidths, searched for the quantiles
EPANECHNIKOV_SD = 5**-0.5

Density = Callable[[Rows, Array], Array]


@dataclass(frozen=True, eq=False)
class Kernel:
    """What a density is fitted from."""

    sample: Sample
    learner: Learner
    crossfitting: CrossFitting
    transform: Transform
    bandwidth: float  # in the transformed dose
    mean: ExpectedDose | None = None  # where it is already fitted

    @property
    def width(self) -> float:
        """The bandwidth in the dose's units, at its median."""
        return self.bandwidth / self.transform.slope(self.sample.doses.quantile([0.5])).item()


def location_scale(kernel: Kernel) -> tuple[Density, DoseModel | None]:
    mean = kernel.mean or ExpectedDose.fit(kernel.sample, kernel.learner, kernel.crossfitting)
    model = LocationScale.from_mean(kernel.sample, mean, EPANECHNIKOV_SD * kernel.width)
    return partial(_model_density, model, kernel.transform), model.mean


def _model_density(model: LocationScale, transform: Transform, rows: Rows, doses: Array) -> Array:
    return model.density(doses[None], rows, model.parameters(rows)) / transform.slope(doses)


def multigps(kernel: Kernel) -> tuple[Density, DoseModel | None]:
    """Regress a Gaussian kernel at each dose on the covariates."""
    height = 1 / (kernel.bandwidth * np.sqrt(2 * np.pi))
    return partial(_multigps, _Regressions.fit(kernel, lambda u: height * np.exp(-(u**2) / 2)), kernel.transform), None


def _multigps(fit: "_Regressions", transform: Transform, rows: Rows, doses: Array) -> Array:
    return fit.predict(rows) @ fit.loadings(transform(doses)).T


def regps(kernel: Kernel) -> tuple[Density, DoseModel | None]:
    """Regress a smoothed indicator to get the distribution function, whose quantiles' spacing is 1 / f."""
    return partial(_regps, _Regressions.fit(kernel, ndtr), kernel.transform, kernel.bandwidth), None


def _regps(fit: "_Regressions", transform: Transform, bandwidth: float, rows: Rows, doses: Array) -> Array:
    predicted, spacings = fit.predict(rows), []
    for dose in transform(doses):
        chance = predicted @ fit.loadings(dose + bandwidth * REGPS_STEPS).T
        gap = chance - chance[:, len(REGPS_STEPS) // 2, None]
        above = gap > REGPS_MARGIN
        upper, lower = np.where(above.any(axis=1), above.argmax(axis=1), -1), (gap > -REGPS_MARGIN).argmax(axis=1)
        spacings.append(bandwidth * (REGPS_STEPS[upper] - REGPS_STEPS[lower]))
    return 2 * REGPS_MARGIN / np.maximum(np.column_stack(spacings), 1e-12 * bandwidth)


@dataclass(frozen=True, eq=False)
class _Regressions:
    """A smoothed function of the dose changes little in half a bandwidth, so fits at such steps serve every dose."""

    fits: list[CrossFit]
    loadings: Any  # from the fits' predictions, after a constant, to the function at any doses

    @classmethod
    def fit(cls, kernel: Kernel, function: Callable[[Array], Array]) -> "_Regressions":
        from scipy.interpolate import CubicSpline

        learner, transform, step = kernel.learner, kernel.transform, kernel.bandwidth / 2
        quantiles = transform(kernel.sample.doses.quantile(np.linspace(0, 1, 100)))
        occupied = np.round((quantiles - quantiles[0]) / step)
        nodes = quantiles[0] + step * np.unique(occupied[:, None] + np.arange(-4, 5))
        training = kernel.crossfitting.training(kernel.sample, learner).at_most(MOST_ROWS)
        targets = function((nodes - transform(np.asarray(training.dose))[:, None]) / kernel.bandwidth)
        mean = targets.mean(axis=0)
        if learner.many_targets:
            directions, columns = np.eye(len(nodes)), [targets - mean]
        else:
            # One fit for each of a few principal components, rather than one for each step.
            variance, directions = (part[..., ::-1] for part in np.linalg.eigh(np.cov(targets.T)))
            count = min(np.searchsorted(np.cumsum(variance), (1 - UNEXPLAINED) * variance.sum()) + 1, MOST_COMPONENTS)
            directions = directions[:, :count] * np.sign(np.arange(len(nodes)) ** 0.5 @ directions[:, :count])
            columns = list(((targets - mean) @ directions).T)
        fits = [kernel.crossfitting.fit(learner, training.of_dose(column)) for column in columns]
        return cls(fits, CubicSpline(nodes, np.column_stack([mean, directions])))

    def predict(self, rows: Rows) -> Array:
        return np.column_stack([np.ones(len(rows)), *(fit.predict(rows, with_dose=False) for fit in self.fits)])


DENSITIES = {"location-scale": location_scale, "multigps": multigps, "regps": regps}
