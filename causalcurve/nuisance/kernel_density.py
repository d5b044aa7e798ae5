"""Kernel-smoothed densities of the dose, for Colangelo and Lee's score.

Each takes a sample whose dose is standardised, and gives f(t | x) for rows by doses.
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
from causalcurve.learners.base import Learner, Training
from causalcurve.nuisance.crossfit import CrossFit, dose_training
from causalcurve.nuisance.dose_model import DoseModel, LocationScale

MOST_ROWS = 50_000
MOST_COMPONENTS = 12
UNEXPLAINED = 0.002
REGPS_MARGIN = 0.025
REGPS_STEPS = np.linspace(-1.5, 1.5, 151)
EPANECHNIKOV_SD = 5**-0.5

Density = Callable[[Rows, Array], Array]


def location_scale(sample: Sample, training: Training, learner: Learner, folds: int, bandwidth: float) -> Density:
    return partial(_model_density, LocationScale.fit(sample, learner, training.seed, blur=EPANECHNIKOV_SD * bandwidth))


def _model_density(model: DoseModel, rows: Rows, at: Array) -> Array:
    return model.density(at[None], rows, model.parameters(rows))


def multigps(sample: Sample, training: Training, learner: Learner, folds: int, bandwidth: float) -> Density:
    """Regress a Gaussian kernel at each dose on the covariates."""
    height = 1 / (bandwidth * np.sqrt(2 * np.pi))
    fit = _Regressions.fit(sample, training, learner, folds, bandwidth, lambda u: height * np.exp(-(u**2) / 2))
    return partial(_multigps, fit)


def _multigps(fit: "_Regressions", rows: Rows, at: Array) -> Array:
    return fit.predict(rows) @ fit.loadings(at).T


def regps(sample: Sample, training: Training, learner: Learner, folds: int, bandwidth: float) -> Density:
    """Regress a smoothed indicator to get the distribution function, whose quantiles' spacing is 1 / f."""
    return partial(_regps, _Regressions.fit(sample, training, learner, folds, bandwidth, ndtr), bandwidth)


def _regps(fit: "_Regressions", bandwidth: float, rows: Rows, at: Array) -> Array:
    predicted, spacings = fit.predict(rows), []
    for dose in at:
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
    def fit(
        cls,
        sample: Sample,
        training: Training,
        learner: Learner,
        folds: int,
        bandwidth: float,
        function: Callable[[Array], Array],
    ) -> "_Regressions":
        from scipy.interpolate import CubicSpline

        step = bandwidth / 2
        occupied = np.round((sample.doses.quantile(np.linspace(0, 1, 100)) - sample.doses.low) / step)
        nodes = sample.doses.low + step * np.unique(occupied[:, None] + np.arange(-4, 5))
        training = training.at_most(MOST_ROWS)
        targets = function((nodes - np.asarray(training.dose)[:, None]) / bandwidth)
        mean = targets.mean(axis=0)
        if learner.many_targets:
            directions, columns = np.eye(len(nodes)), [targets - mean]
        else:
            # One fit for each of a few principal components, rather than one for each step.
            variance, directions = (part[..., ::-1] for part in np.linalg.eigh(np.cov(targets.T)))
            count = min(np.searchsorted(np.cumsum(variance), (1 - UNEXPLAINED) * variance.sum()) + 1, MOST_COMPONENTS)
            directions = directions[:, :count] * np.sign(np.arange(len(nodes)) ** 0.5 @ directions[:, :count])
            columns = list(((targets - mean) @ directions).T)
        fits = [CrossFit.fit(learner, dose_training(training, column), folds) for column in columns]
        return cls(fits, CubicSpline(nodes, np.column_stack([mean, directions])))

    def predict(self, rows: Rows) -> Array:
        return np.column_stack([np.ones(len(rows)), *(fit.predict(rows, with_dose=False) for fit in self.fits)])


DENSITIES = {"location-scale": location_scale, "multigps": multigps, "regps": regps}
