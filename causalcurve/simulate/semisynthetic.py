"""Ding and Xu's (2023) RTPS design: a population whose dose and outcome follow sieves fitted to real data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError
from causalcurve.learners.base import Model, Training
from causalcurve.learners.dictionaries import Sieve
from causalcurve.nuisance.crossfit import CrossFitting
from causalcurve.options import caller_scope, checked
from causalcurve.simulate.simulation import Simulation, generator

COVARIATES = 65  # as in the paper
SOURCE_ROWS = 20_000  # enough to fit the sieves
POPULATION_ROWS = 400_000  # so that the true curve's own error is negligible
FEWEST_SOURCE_ROWS = 100  # half of them train the sieves

Draw = Callable[[np.random.Generator, int], Array]


@checked
def rtps(n: int = 10_000, seed: int = 0, *, formula: str | None = None, data: Any = None) -> Simulation:
    """A semi-synthetic sample with a known curve, modelled on your own data, to test methods before you trust them.

    Half of the source's rows train tensor-product sieves for the dose and the outcome. Covariates are drawn
    from the other half. Its doses and outcomes are the sieves' predictions, plus resampled residuals. The outcome is
    therefore continuous, whatever the source's was.

    Parameters
    ----------
    n : int
        The number of rows.
    seed : int
        Fixes every random draw. The true curve does not depend on it.
    formula : str, optional
        Of the source, as in `dose_response`. The columns that it makes become x1, x2, ...
    data : DataFrame, optional
        The source. The paper's is private, so the default is a generated population with 65 covariates, and the
        result's name says so.

    Returns
    -------
    Simulation
        The frame, its formula and the true curve.

    References
    ----------
    Ding and Xu (2023). Continuous treatment: methods comparison.

    Examples
    --------
    >>> import causalcurve as cc
    >>> design = rtps(500, formula="wt82_71 ~ dose(smkintensity82_71) + age + wt71", data=cc.datasets.nhefs())
    >>> list(design.data)
    ['y', 't', 'x1', 'x2']
    """
    rng = generator(n, seed)
    if (formula is None) != (data is None):
        raise CausalCurveError("rtps() takes formula= and data= together, or neither.")
    population = _generated() if formula is None else _from_frame(formula, data)
    x = population.draw(rng, n)
    t = population.dose.predict(None, x) + rng.choice(population.dose_residuals, n)
    y = population.outcome.predict(t, x) + rng.choice(population.outcome_residuals, n)
    return Simulation.from_arrays(
        "RTPS on a generated stand-in population" if formula is None else "RTPS", y, t, x, population.curve
    )


@dataclass(frozen=True, eq=False)
class _Population:
    draw: Draw
    members: Callable[[], Array]  # the rows that the true curve averages over
    dose: Model
    outcome: Any
    dose_residuals: Array
    outcome_residuals: Array

    @classmethod
    def fit(cls, source: Training, draw: Draw, members: Callable[[], Array]) -> "_Population":
        dose, outcome = Sieve().fit(source.of_dose(np.asarray(source.dose))), Sieve().fit(source)
        residuals = (
            source.dose - dose.predict(None, source.covariates),
            source.target - outcome.predict(source.dose, source.covariates),
        )
        return cls(draw, members, dose, outcome, *(values - values.mean() for values in residuals))

    @cached_property
    def _mean_terms(self) -> Array:
        x = self.members()
        parts = np.array_split(x, 1 + len(x) // 2_000)
        return sum(self.outcome.dictionary.of_covariates(part).sum(axis=1) for part in parts) / np.array(len(x))

    def curve(self, at: Array) -> Array:
        model = self.outcome
        return model.intercept + (model.coefficients * self._mean_terms) @ model.dictionary.of_dose(at, 0)


def _from_frame(formula: str, data: Any) -> _Population:
    from causalcurve.formula.build import build_sample

    sample = build_sample(formula, data, caller_scope())
    if len(sample) < FEWEST_SOURCE_ROWS or not sample.terms:
        raise CausalCurveError(
            f"rtps() needs a source with covariates and at least {FEWEST_SOURCE_ROWS} complete rows."
        )
    source = CrossFitting.deal(sample, 10, seed=0).training(sample, Sieve())
    pool = source.covariates[source.fold % 2 == 1]
    return _Population.fit(source[source.fold % 2 == 0], partial(_resample, pool), pool.view)


def _resample(pool: Array, rng: np.random.Generator, n: int) -> Array:
    return rng.choice(pool, n)


@cache
def _generated() -> _Population:
    """Like an app's users: correlated measures, skewed counts of activity, and flags."""
    rng = np.random.default_rng(0)
    x, rows = _users(rng, SOURCE_ROWS), np.arange(SOURCE_ROWS)
    activity, (a, b, c) = np.tanh(x[:, 40:45].mean(axis=1) - 1), x[:, :3].T
    t = activity + 0.4 * np.sin(2 * a) + 0.3 * x[:, 55] + 0.25 * a * b + 0.8 * rng.standard_normal(SOURCE_ROWS)
    y = np.tanh(t) * (2 + 0.5 * c) - 0.15 * t**2 + 2 * activity + np.sin(2 * a) + 0.5 * a * b + x[:, 55]
    source = Training(t, x, y + rng.standard_normal(SOURCE_ROWS), np.ones(SOURCE_ROWS), rows, rows % 3)
    return _Population.fit(source, _users, _all_users)


def _all_users() -> Array:
    return _users(np.random.default_rng(2**31), POPULATION_ROWS)


def _users(rng: np.random.Generator, n: int) -> Array:
    traits = rng.standard_normal((5, n))
    x = np.empty((COVARIATES, n))
    for column in range(COVARIATES):
        latent = 0.6 * traits[column % 5] + 0.8 * rng.standard_normal(n)
        x[column] = latent if column < 40 else np.log1p(np.floor(np.exp(1 + latent))) if column < 55 else latent > 0.3
    return x.T
