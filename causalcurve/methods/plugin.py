"""The outcome model alone, averaged over the rows: Ding and Xu's (2023) naive machine learning."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.data.sample import Sample
from causalcurve.inference.fitted import (
    MOST_PREDICTED,
    CurveFunction,
    Differenced,
    FittedCurve,
    Resampling,
    read_sparingly,
)
from causalcurve.inference.resampling import refit_each
from causalcurve.learners import as_learner
from causalcurve.learners.stack.learner import Stack
from causalcurve.methods.base import Method, Run
from causalcurve.methods.estimated_bias import with_estimated_bias
from causalcurve.nuisance.crossfit import CrossFit, CrossFitting
from causalcurve.options import check_whole
from causalcurve.regression.tensor import BasisCurve

MANY_CELLS = 100_000  # of covariates, beyond which a refit takes most of a second
ROUGH_STEP = 0.05  # a step function's slope is a difference over this share of the doses


@dataclass(frozen=True, kw_only=True)
class PlugIn(Method, name="plugin"):
    """Fit the outcome on the dose and the covariates, and average the predictions at each dose.

    Parameters
    ----------
    learner : str or regressor
        A learner's name, or any scikit-learn regressor.
    folds : int
        The number of folds for cross-fitting. With 1 there is none.

    Notes
    -----
    The curve is the mean of g(t, X) over the rows, and is right only if g is: nothing corrects the learner's bias.
    Intervals come from 50 bootstrap refits (20 beyond 100,000 cells of covariates), made on first request. They allow
    for that bias, as estimated by the curve's distance from that of `DoublyRobust`.

    References
    ----------
    Ding and Xu (2023). Continuous treatment: methods comparison.

    Examples
    --------
    >>> import causalcurve as cc
    >>> design = cc.simulate.colangelo_lee(500)
    >>> fit = cc.dose_response(design.formula, design.data, cc.PlugIn(learner="lasso"))
    >>> list(fit.tidy(intervals=False))
    ['dose', 'estimate']
    """

    title = "Plug-in outcome model"

    learner: Any = "stack"
    folds: int = 1

    def __post_init__(self) -> None:
        as_learner(self.learner)
        check_whole("folds", self.folds, 1, 100)

    @property
    def scales_out(self) -> bool:
        """Any other learner would see only a subsample, and nothing here corrects that."""
        return isinstance(as_learner(self.learner), Stack)

    def absorbs_effects(self, sample: Sample) -> bool:
        return True

    def fit(self, sample: Sample, run: Run) -> FittedCurve:
        outcome = self._fit(sample, run)
        fitted = FittedCurve(
            curve=_average(sample, outcome),
            influence=None,
            refit=partial(refit_each, partial(self._curve, Run(run.seed), outcome)),
            resampling=Resampling(batch=2, count=50 if len(sample) * len(sample.terms) <= MANY_CELLS else 20),
            df_resid=sample.df_resid(1),
            mass_points=sample.treatment.mass_points if isinstance(as_learner(self.learner), Stack) else np.empty(0),
            predict=outcome.average,
            outcome_model=outcome,
            facts={"Outcome model": outcome.describe(self.learner)},
        )
        return with_estimated_bias(fitted, sample, run)

    def _fit(self, sample: Sample, run: Run) -> CrossFit:
        return CrossFitting.deal(sample, self.folds, run.seed).fit_outcome(
            sample, as_learner(self.learner), run.progress
        )

    def _curve(self, run: Run, first: CrossFit, sample: Sample) -> CurveFunction:
        kept = first.keeps_terms(sample)
        return _average(sample, first.outcome_reweighted(sample) if kept else self._fit(sample, run))


def _average(sample: Sample, outcome: CrossFit) -> CurveFunction:
    model = outcome.models[0]
    if (basis := model.dose_basis) and model.family(sample.family).linear:  # one pass then serves for every dose
        nodes, projection = basis.nodes, basis.projection
        total = sample.chunks.total(lambda rows: rows.weight @ outcome.projected(rows, nodes, projection))
        return BasisCurve(basis, total / len(sample))
    mean = partial(_mean_curve, sample, outcome)
    return (
        partial(read_sparingly, mean, mass_points=sample.treatment.mass_points)
        if outcome.smooth
        else replace(Differenced.over(sample, mean, ROUGH_STEP), most=MOST_PREDICTED)
    )


def _mean_curve(sample: Sample, outcome: CrossFit, at: Array, deriv: int = 0) -> Array:
    chunks = sample.chunks_for(len(at), cached=False)
    return chunks.total(lambda rows: rows.weight @ outcome.curves(rows, at, deriv)) / len(sample)
