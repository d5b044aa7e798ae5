"""The default: an outcome model, corrected by penalised balancing of its residuals."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.chunks import Chunks
from causalcurve.core.estimate import Estimate, Resampling, Shape
from causalcurve.core.sample import Rows, Sample
from causalcurve.inference.influence import influence_root
from causalcurve.inference.resampling import refit_each
from causalcurve.learners import as_learner
from causalcurve.learners.base import Learner
from causalcurve.learners.crossfit import CrossFit, dose_training, held_out_residuals, outcome_training
from causalcurve.learners.surface import BasisShape, Block, Surface, SurfaceFit, dose_basis
from causalcurve.methods.base import Method, Run
from causalcurve.options import check_whole

SCORE_ROWS = 50_000


@dataclass(frozen=True, kw_only=True)
class DoublyRobust(Method):
    """The default method. It is right when either its outcome model or its model of the dose is.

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

    learner: Any = "stack"
    folds: int = 10

    def __post_init__(self) -> None:
        as_learner(self.learner)
        check_whole("folds", self.folds, 2, 100)

    def estimate(self, sample: Sample, run: Run) -> Estimate:
        learner = as_learner(self.learner)
        fit, blocks = _Corrected.of(sample, learner, self.folds, run)
        scores, correction = fit.scores, fit.correction
        balancing = fit.implied_weighting(blocks)
        inference = balancing.faded()

        def influence(weighting: SurfaceFit, block: Block) -> tuple[Array, Array]:
            own_curve = block.known + correction.curves(block.score_basis) - fit.coefficients
            residual = weighting.balancing(block) * correction.residuals(block, len(sample))[:, None]
            return block.rows.unit, (own_curve + residual) * (block.rows.weight / len(sample))[:, None]

        weights = np.maximum(blocks.stack(lambda block: balancing.balancing(block)[:, 0]), 0)
        estimate = Estimate(
            curve=fit.curve,
            spread=BasisShape(scores.dose, influence_root(sample, blocks, partial(influence, inference))),
            bias=BasisShape(scores.dose, inference.bias_root()),
            refit=partial(refit_each, partial(_curve, learner, self.folds, run.seed)),
            resampling=Resampling(batch=2),
            freedom=sample.freedom(inference.parameters),
            link=sample.family,
            piles=scores.dose.piles,
            weighted=sample.assign(balancing=lambda rows: weights[rows.position]),
            model=fit.individual_curves,
            facts={"Outcome model": scores.outcome.describe(self.learner)},
            residuals=partial(held_out_residuals, learner, run.seed, (sample, scores.outcome)),
        )
        free = inference.unshrunk()
        moved = free.averaging @ (free.coefficients - correction.coefficients)
        curve = BasisShape(scores.dose, fit.coefficients + moved)
        spread = BasisShape(scores.dose, influence_root(sample, blocks, partial(influence, free)))
        return replace(estimate, unshrunk=partial(Estimate, curve, spread, estimate.refit, estimate.freedom))


def _curve(learner: Learner, folds: int, seed: int, sample: Sample) -> Shape:
    return _Corrected.of(sample, learner, folds, Run(seed))[0].curve


class _Scores:
    """What the covariates say of a row: its expected dose, its mean outcome, and the shape of its curve."""

    def __init__(self, sample: Sample, learner: Learner, folds: int, run: Run) -> None:
        training = outcome_training(sample, folds, run.seed)
        self.outcome = CrossFit.of(learner, training, folds, run.progress)
        self.expected_dose = CrossFit.of(as_learner("stack"), dose_training(training), folds)
        self.dose = dose_basis(sample)
        self.projection = np.linalg.pinv(self.dose.with_constant(self.dose.nodes)).T
        self._dose_scale, self._outcome_scale = sample.dose_scale, sample.outcome_scale

        rows = sample.rows[:: len(sample) // SCORE_ROWS + 1]
        curves = self.curves(rows)
        shapes = curves[:, 1:] - np.average(curves[:, 1:], axis=0, weights=rows.weight)
        self._direction = np.linalg.eigh(weighted_gram(shapes, rows.weight))[1][:, -1]
        self.surface = Surface(self.dose, self(self.expected_dose.predict(rows, with_dose=False), curves), rows.weight)

    def curves(self, rows: Rows) -> Array:
        return self.outcome.curves(rows, self.dose.nodes) @ self.projection

    def __call__(self, expected_dose: Array, curves: Array) -> Array:
        shape = curves[:, 1:] @ self._direction / self._outcome_scale.spread
        return np.column_stack([self._dose_scale(expected_dose), self._outcome_scale(curves[:, 0]), shape])

    def block(self, rows: Rows) -> Block:
        curves = self.curves(rows)
        basis = self.surface.score_basis(self(self.expected_dose.predict(rows, with_dose=False), curves))
        residual = rows.outcome - np.vecdot(curves, self.dose.with_constant(rows.dose))
        return Block(rows, residual, basis, self.surface.features(rows.dose, basis), curves)


@dataclass(frozen=True, eq=False)
class _Corrected:
    scores: _Scores
    correction: SurfaceFit
    coefficients: Array

    @classmethod
    def of(cls, sample: Sample, learner: Learner, folds: int, run: Run) -> tuple["_Corrected", Chunks[Block]]:
        scores = _Scores(sample, learner, folds, run)
        blocks = sample.chunks.map(scores.block, cells=len(sample) * len(scores.surface.cells[0]))
        correction = SurfaceFit.of(sample, scores.surface, blocks).faded()
        plug_in = blocks.total(lambda block: block.rows.weight @ block.known) / len(sample)
        return cls(scores, correction, plug_in + correction.averaging @ correction.coefficients), blocks

    @property
    def curve(self) -> Shape:
        return BasisShape(self.scores.dose, self.coefficients)

    def implied_weighting(self, blocks: Chunks[Block]) -> SurfaceFit:
        """The weights that the outcome model and the correction apply between them.

        The residuals show nothing of what the outcome model fitted, though it is uncertain. So the prior is learned
        again, with the model's own surface over the scores put back.
        """
        gram, cross = blocks.total(
            lambda b: (weighted_gram(b.score_basis, b.rows.weight), (b.score_basis.T * b.rows.weight) @ b.known)
        )
        fitted = np.linalg.lstsq(gram, cross, rcond=1e-10)[0].T[self.scores.surface.cells]
        correction = self.correction
        return correction.learned(correction.moments + correction.gram @ fitted)

    def individual_curves(self, covariates: Array, at: Array) -> Array:
        scores = self.scores
        curves = scores.outcome.average(covariates, scores.dose.nodes) @ scores.projection
        expected_dose = np.mean([model.predict(None, covariates) for model in scores.expected_dose.models], axis=0)
        curves += self.correction.curves(scores.surface.score_basis(scores(expected_dose, curves)))
        return BasisShape(scores.dose, curves)(at, 0)
