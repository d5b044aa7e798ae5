"""The default: an outcome model, corrected by penalised balancing of its residuals."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.chunks import Chunks
from causalcurve.data.sample import Sample
from causalcurve.inference.fitted import CurveFunction, FittedCurve, Resampling
from causalcurve.inference.influence import influence_root
from causalcurve.inference.resampling import refit_each
from causalcurve.learners import as_learner
from causalcurve.learners.base import Learner
from causalcurve.methods.base import Method, Run
from causalcurve.nuisance.crossfit import held_out_residuals
from causalcurve.nuisance.scores import BalancingScores, ScoredBlock
from causalcurve.options import check_whole
from causalcurve.regression.tensor import BasisCurve, TensorRegression


@dataclass(frozen=True, kw_only=True)
class DoublyRobust(Method, name="doubly_robust"):
    """The default method: an outcome model, corrected by its own residuals under balancing weights.

    It is right when the outcome model is; or when the expected dose is, and the confounders only shift the dose.

    Parameters
    ----------
    learner
        The outcome model: a learner's name, or any scikit-learn regressor.
    folds
        The number of folds for cross-fitting.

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

    learner: Any = "stack"
    folds: int = 10

    def __post_init__(self) -> None:
        as_learner(self.learner)
        check_whole("folds", self.folds, 2, 100)

    def absorbs_effects(self, sample: Sample) -> bool:
        return True

    def fit(self, sample: Sample, run: Run) -> FittedCurve:
        learner = as_learner(self.learner)
        fit, blocks = _Corrected.fit(sample, learner, self.folds, run)
        dose, correction = fit.scores.dose, fit.correction.leverage_corrected(sample, blocks)
        balancing = fit.implied_weighting(blocks)
        # Where the expected dose all but fixes the dose, their effects cannot be told apart, and intervals must say so.
        implied = balancing.shrunk(lines=False)
        free = implied.unpenalised()

        def influence(block: ScoredBlock) -> tuple[Array, Array]:
            own_curve = block.curves + correction.curves(block) - fit.coefficients
            residuals = correction.residuals(block, len(sample))[:, None]
            values = np.hstack([own_curve + weighting.balancing(block) * residuals for weighting in (implied, free)])
            return block.rows.unit, values * (block.rows.weight / len(sample))[:, None]

        root, free_root = np.hsplit(influence_root(sample, blocks, influence), 2)
        free_curve = fit.coefficients + free.averaging @ (free.coefficients - correction.coefficients)

        def weigh(block: ScoredBlock) -> Array:
            return np.maximum(balancing.balancing(block)[:, 0], 0)

        if sample.rows.in_memory:  # the blocks may be at hand
            weighted = replace(sample, rows=replace(sample.rows, balancing=blocks.stack(weigh)))
        else:
            weighted = sample.assign(balancing=lambda rows: weigh(fit.scores.block(fit.scores.predict(rows))))
        estimate = FittedCurve(
            curve=fit.curve,
            influence=BasisCurve(dose, root),
            bias=BasisCurve(dose, implied.bias_root()),
            refit=partial(refit_each, partial(_curve, learner, self.folds, run.seed)),
            resampling=Resampling(batch=2),
            df_resid=sample.df_resid(implied.parameters),
            link=fit.scores.family,
            mass_points=dose.mass_points,
            weighted=weighted,
            model=fit.individual_curves,
            facts={"Outcome model": fit.scores.outcome.describe(self.learner)},
            residuals=partial(held_out_residuals, learner, run.seed, (sample, fit.scores.outcome)),
        )
        shapes = BasisCurve(dose, free_curve), BasisCurve(dose, free_root)
        return replace(estimate, unpenalised=partial(FittedCurve, *shapes, estimate.refit, estimate.df_resid))


def _curve(learner: Learner, folds: int, seed: int, sample: Sample) -> CurveFunction:
    return _Corrected.fit(sample, learner, folds, Run(seed))[0].curve


@dataclass(frozen=True, eq=False)
class _Corrected:
    scores: BalancingScores
    correction: TensorRegression
    coefficients: Array

    @classmethod
    def fit(cls, sample: Sample, learner: Learner, folds: int, run: Run) -> tuple["_Corrected", Chunks[ScoredBlock]]:
        scores = BalancingScores(sample, learner, folds, run.seed, run.progress)
        predicted = sample.chunks.map(scores.predict, cells=len(sample) * scores.dose.size)
        blocks = predicted.map(scores.block, cells=len(sample) * len(scores.surface.cells[0]))
        correction = TensorRegression.fit(sample, scores.surface, blocks).shrunk()
        plug_in = blocks.total(lambda block: block.rows.weight @ block.curves) / len(sample)
        return cls(scores, correction, plug_in + correction.averaging @ correction.coefficients), blocks

    @property
    def curve(self) -> CurveFunction:
        return BasisCurve(self.scores.dose, self.coefficients)

    def implied_weighting(self, blocks: Chunks[ScoredBlock]) -> TensorRegression:
        """The weights that the outcome model and the correction apply between them.

        The residuals show nothing of what the outcome model fitted, though it is uncertain. So the prior is learned
        again, with the model's own surface over the scores put back.
        """

        def sums(block: ScoredBlock) -> tuple[Array, Array]:
            basis, weight = block.score_basis, block.rows.weight
            return weighted_gram(basis, weight), (basis.T * weight) @ block.linked_curves

        gram, cross = blocks.total(sums)
        fitted = np.linalg.lstsq(gram, cross, rcond=1e-10)[0].T[self.scores.surface.cells]
        return self.correction.learned(self.correction.moments + self.correction.gram @ fitted)

    def individual_curves(self, covariates: Array, at: Array) -> Array:
        block = self.scores.new_rows(covariates)
        return BasisCurve(self.scores.dose, block.curves + self.correction.curves(block))(at, 0)
