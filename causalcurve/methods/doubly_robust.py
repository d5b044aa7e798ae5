"""The default: an outcome model g, corrected by its own residuals under balancing weights alpha.

    mu(t) = mean of g(t, X) + alpha(t; T, X) (Y - g(T, X))

alpha is the Riesz representer of mu(t), fitted by a ridge regression. Every function of t is held as its coefficients
on the treatment's basis.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.chunks import Chunks
from causalcurve.core.threads import own_threads
from causalcurve.data.sample import Sample
from causalcurve.inference.fitted import CurveFunction, FittedCurve, Resampling, Stacked
from causalcurve.inference.influence import influence_root
from causalcurve.inference.resampling import refit_each
from causalcurve.learners import Stack, as_learner
from causalcurve.methods.base import Method, Run
from causalcurve.nuisance.audit import Audit
from causalcurve.nuisance.crossfit import CrossFit, CrossFitting
from causalcurve.nuisance.growth import audited
from causalcurve.nuisance.learned_dose import ExpectedDose
from causalcurve.nuisance.scores import PROGNOSTIC, BalancingScores, ScoredBlock
from causalcurve.options import check_whole
from causalcurve.regression.tensor import BasisCurve, TensorRegression


@dataclass(frozen=True, kw_only=True)
class DoublyRobust(Method, name="doubly_robust"):
    """The default method: an outcome model, corrected by its own residuals under balancing weights.

    Parameters
    ----------
    learner : str or regressor
        The outcome model: a learner's name, or any scikit-learn regressor.
    folds : int
        The number of folds for cross-fitting.

    Notes
    -----
    With a cross-fitted outcome model g(t, x) = E[Y | t, x], the curve is::

        mu(t) = mean of g(t, X) + alpha(t; T, X) (Y - g(T, X))

    The weights alpha are the smallest for the imbalance that they leave between a spline of the dose and a few scores
    of the covariates: the expected dose, the mean outcome, and the main way in which rows' curves differ. No density is
    divided by.

    It is right when g is; or when the dose model is, and the confounders only shift or scale the dose. An audit tests
    for confounding that both missed, and grows them there: see `Fit.audit`. Intervals come from the influence function,
    and allow for the imbalance, the smoothing and any confounding that remain.

    References
    ----------
    Chernozhukov, Newey and Singh (2022). Automatic debiased machine learning of causal and structural effects.
    Econometrica.

    Bruns-Smith, Dukes, Feller and Ogburn. Augmented balancing weights as linear regression. arXiv:2304.14545.

    Examples
    --------
    >>> import causalcurve as cc
    >>> design = cc.simulate.hirano_imbens(2000)
    >>> table = cc.dose_response(design.formula, design.data, cc.DoublyRobust()).tidy()
    >>> bool(abs(table.estimate - design.truth(table.dose)).mean() < 0.15)
    True
    """

    title = "Doubly robust"
    scales_out = True
    takes_two_way_clusters = True

    learner: Any = "stack"
    folds: int = 10

    def __post_init__(self) -> None:
        as_learner(self.learner)
        check_whole("folds", self.folds, 2, 100)

    def absorbs_effects(self, sample: Sample) -> bool:
        return True

    @own_threads()
    def fit(self, sample: Sample, run: Run) -> FittedCurve:
        nuisance, blocks = self.fit_nuisance(sample, run)
        mu, basis = mean_score(sample, blocks, nuisance.riesz), nuisance.scores.dose

        # Intervals rest on the weights that g and the correction apply between them; tests, on those with no penalty.
        riesz, joint = nuisance.riesz.leverage_corrected(sample, blocks), joint_riesz(nuisance, blocks)
        # Where the expected dose all but fixes the dose, their effects cannot be told apart, and intervals must say so.
        for_intervals = joint.shrunk(lines=False)
        for_tests = for_intervals.unpenalised()
        weightings = np.hstack([for_intervals.weighting, for_tests.weighting])

        def influence(block: ScoredBlock) -> tuple[Array, Array]:
            """g(t, X) - mu(t) + alpha(t; T, X) e, with g corrected and e its residual, corrected for leverage."""
            own, values = riesz.curves(block), block.features.times(weightings).reshape(len(block.rows), 2, -1)
            own += block.curves - mu
            values *= riesz.residuals(block)[:, None, None]
            values += own[:, None]
            values *= (block.rows.weight / len(sample))[:, None, None]
            return block.rows.cell, values.reshape(len(own), -1)

        root, test_root = np.hsplit(influence_root(sample, blocks, influence), 2)
        df_resid = sample.df_resid(for_intervals.glm.edf)
        tested = BasisCurve(basis, mu + for_tests.average - riesz.average), BasisCurve(basis, test_root)
        bias = np.vstack([for_intervals.bias_root(), for_intervals.extrapolation_root(float(np.linalg.norm(mu[1:])))])
        curve, (mass_points, breaks) = BasisCurve(basis, mu), for_intervals.clear_features()
        nuisance.audit.warn_if_failed()
        return FittedCurve(
            curve=curve,
            influence=BasisCurve(basis, root),
            bias=Stacked([BasisCurve(basis, bias), curve.break_doubt, nuisance.audit]),
            unpenalised=partial(FittedCurve, *tested, df_resid=df_resid),
            refit=partial(refit_each, partial(self._curve, Run(run.seed), nuisance)),
            resampling=Resampling(batch=2),
            df_resid=df_resid,
            link=nuisance.scores.family,
            mass_points=mass_points,
            breaks=breaks,
            audit=nuisance.audit,
            weighted=_weighted(sample, blocks, nuisance.scores, joint),
            predict=nuisance.individual_curves,
            outcome_model=nuisance.outcome,
            dose_model=nuisance.dose,
            facts={"Outcome model": nuisance.outcome.describe(self.learner)},
        )

    def fit_nuisance(self, sample: Sample, run: Run) -> tuple["Nuisance", Chunks[ScoredBlock]]:
        crossfitting, learner = CrossFitting.deal(sample, self.folds, run.seed), as_learner(self.learner)
        outcome = crossfitting.fit_outcome(sample, learner, run.progress)
        dose = ExpectedDose.fit(sample, Stack(), crossfitting)
        outcome, dose, audit = audited(sample, crossfitting.folds, outcome, dose)
        return _balanced(sample, outcome, dose, audit)

    @own_threads()
    def _curve(self, run: Run, first: "Nuisance", sample: Sample) -> CurveFunction:
        if first.outcome.keeps_terms(sample):
            models = first.outcome.outcome_reweighted(sample), first.dose.reweighted(sample)
            nuisance, blocks = _balanced(sample, *models, first.audit)
        else:
            nuisance, blocks = self.fit_nuisance(sample, run)
        return BasisCurve(nuisance.scores.dose, mean_score(sample, blocks, nuisance.riesz))


@dataclass(frozen=True, eq=False)
class Nuisance:
    outcome: CrossFit
    dose: ExpectedDose
    audit: Audit
    scores: BalancingScores
    riesz: TensorRegression

    def individual_curves(self, covariates: Array, at: Array) -> Array:
        block = self.scores.new_rows(covariates)
        return BasisCurve(self.scores.dose, block.curves + self.riesz.curves(block))(at, 0)


def _balanced(
    sample: Sample, outcome: CrossFit, dose: ExpectedDose, audit: Audit
) -> tuple[Nuisance, Chunks[ScoredBlock]]:
    scores = BalancingScores(sample, outcome, dose)
    blocks = scores.blocks(sample)
    return Nuisance(outcome, dose, audit, scores, fit_riesz(sample, scores, blocks)), blocks


def mean_score(sample: Sample, blocks: Chunks[ScoredBlock], riesz: TensorRegression) -> Array:
    """The mean of g + alpha (Y - g). alpha is linear in the features, so their sums come first."""

    def score(block: ScoredBlock) -> Array:
        weight, g, residual = block.rows.weight, block.curves, block.target
        return weight @ g + block.features.sums(weight * residual) @ riesz.weighting

    return blocks.total(score) / len(sample)


def fit_riesz(sample: Sample, scores: BalancingScores, blocks: Chunks[ScoredBlock]) -> TensorRegression:
    """The weights that minimise mean alpha² + d'Vd, for their imbalance d and a prior variance V.

    They are those of a ridge regression of g's residuals on the dose and the scores, which also learns V. It has no
    line in g itself. One would predict better, by shrinking g's noise towards the expected dose; but the bias would
    then be of the size of the models' errors, and no longer of their product. With many covariates, each too weak to be
    clear, the dose's scores are not shrunk either.
    """
    return (
        TensorRegression.fit(sample, scores.basis, blocks)
        .shrunk(lines=not scores.many_covariates)
        .without_lines(PROGNOSTIC)
    )


def joint_riesz(nuisance: Nuisance, blocks: Chunks[ScoredBlock]) -> TensorRegression:
    """The residuals show nothing of what g fitted, though it is uncertain. So V is learned again, with g put back."""
    riesz, scores = nuisance.riesz, nuisance.scores

    def sums(block: ScoredBlock) -> tuple[Array, Array]:
        basis, weight = block.score_basis, block.rows.weight
        return weighted_gram(basis, weight), (basis.T * weight) @ scores.linked(block.curves)

    gram, cross = blocks.total(sums)
    g = np.linalg.lstsq(gram, cross, rcond=1e-10)[0].T[riesz.basis.cells]
    return riesz.learned(riesz.glm.moments + riesz.glm.gram @ g)


def _weighted(sample: Sample, blocks: Chunks[ScoredBlock], scores: BalancingScores, riesz: TensorRegression) -> Sample:
    """For diagnostics: with the weights for the curve's mean over the doses, and none negative."""

    def weigh(block: ScoredBlock) -> Array:
        return np.maximum(block.features.times(riesz.weighting[:, 0]), 0)

    if sample.rows.in_memory:  # the blocks may be at hand
        return replace(sample, rows=replace(sample.rows, balancing=blocks.stack(weigh)))
    return sample.assign(balancing=lambda rows: weigh(scores.block(rows)))
