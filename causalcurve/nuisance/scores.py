"""What the covariates say of a row: its expected dose, its mean outcome, and the shape of its curve."""

from dataclasses import dataclass, replace

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.chunks import Chunks
from causalcurve.data.covariates import Covariates
from causalcurve.data.linear import LinearDesign
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.nuisance.crossfit import CrossFit
from causalcurve.nuisance.dose_model import Normal
from causalcurve.nuisance.learned_dose import ExpectedDose
from causalcurve.regression.glm import Features
from causalcurve.regression.tensor import TensorBasis, TensorBlock

SCORE_ROWS = 10_000  # enough to fix the scores' scales and knots
MANY_COVARIATES = 0.05  # a row
MOST_RIDGED = 2_000  # covariates, where they are over half the rows; the ridge is cubic in them
MARGIN = 0.05  # of the way from a bound of the outcome to its mean: predictions nearer the bound are not trusted
PROGNOSTIC = slice(-2, None)  # the scores that come from the outcome model


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredBlock(TensorBlock):
    """The target is the outcome model's residual."""

    curves: Array  # in the dose's basis


class BalancingScores:
    """The propensity and prognostic scores on which the default balances, and their tensor product with the dose."""

    def __init__(self, sample: Sample, outcome: CrossFit, expected_dose: ExpectedDose) -> None:
        self._outcome, self._expected_dose, self._least_squares = outcome, expected_dose, None
        if MANY_COVARIATES * len(sample) <= len(sample.terms) <= max(len(sample) / 2, MOST_RIDGED):
            design = LinearDesign(sample.linear_scale, np.ones(len(sample.terms), dtype=bool))
            design = LinearDesign.from_sample(sample) if LinearDesign.fits(sample) else design
            self._least_squares = Normal.fit(sample, design, expected_dose.transform, len(sample) / 2)
        learned = outcome.models[0].dose_basis or sample.treatment.basis
        self.dose = sample.treatment.basis_with(outcome.heaps, learned.breaks, learned.crowding)
        self._outcome_scale = sample.outcome_scale
        self.family = outcome.models[0].family(sample.family)

        rows = sample.collect(SCORE_ROWS)
        curves, dose_scores = self._predict(rows)
        self._no_rows, curves = rows[np.arange(0)], self.linked(curves)
        shapes = curves[:, 1:] - np.average(curves[:, 1:], axis=0, weights=rows.weight)
        self._direction = np.linalg.eigh(weighted_gram(shapes, rows.weight))[1][:, -1]
        self.basis = TensorBasis(self.dose, self._scores(dose_scores, curves), rows.weight)

    @property
    def many_covariates(self) -> bool:
        return self._least_squares is not None

    def blocks(self, sample: Sample) -> Chunks[ScoredBlock]:
        """The predictions cost the most, and are kept for more rows than the rest can be."""
        predicted = sample.chunks.map(self._predicted, cells=len(sample) * sum(self.basis.shape))
        rest = self.basis.width + (0 if self.family.linear else len(self.dose.nodes))
        return predicted.map(self._completed, cells=len(sample) * (sum(self.basis.shape) + rest))

    def block(self, rows: Rows) -> ScoredBlock:
        return self._completed(self._predicted(rows))

    def new_rows(self, covariates: Array) -> ScoredBlock:
        """Scores and curves alone, for rows that have no dose or outcome."""
        curves = self._outcome.average(covariates, self.dose.nodes) @ self.dose.projection
        return self._completed(self._described(curves, self._dose_scores(covariates)))

    def linked(self, curves: Array) -> Array:
        """On the scale of the link, stretched so that it is neutral near the outcome's own mean."""
        family, centre = self.family, self._outcome_scale.centre
        if family.linear:
            return curves - centre * np.eye(curves.shape[1])[0]
        eta = family.link(self._trusted(curves @ self.dose.at_nodes.T))
        return (eta - family.link(centre)) @ (self.dose.projection * family.variance(centre))

    def _predict(self, rows: Rows) -> tuple[Array, Array]:
        """The curves, and the scores of the dose."""
        curves = self._outcome.projected(rows, self.dose.nodes, self.dose.projection)
        # Beside a score that has seen the row's dose, one that has not would give that dose away.
        if self._least_squares:
            return curves, self._dose_scores(rows.covariates.dense())
        return curves, self._expected_dose.scores(rows)

    def _predicted(self, rows: Rows) -> ScoredBlock:
        block = self._described(*self._predict(rows))
        fitted = block.curves[:, 0] + np.vecdot(block.curves[:, 1:], self.dose(rows.dose))
        return replace(block, rows=rows, target=rows.outcome - fitted, gradient=self._gradient(fitted))

    def _described(self, curves: Array, expected_dose: Array) -> ScoredBlock:
        basis, none = self.basis.score_basis(self._scores(expected_dose, self.linked(curves))), np.empty(0)
        return ScoredBlock(self._no_rows, none, basis, Features(none), curves=curves)

    def _completed(self, block: ScoredBlock) -> ScoredBlock:
        if not self.family.linear:
            block = replace(block, node_gradients=self._gradient(block.curves @ self.dose.at_nodes.T))
        return (
            replace(block, features=self.basis.features(block.rows.dose, block.score_basis))
            if len(block.rows)
            else block
        )

    def _dose_scores(self, covariates: Array) -> Array:
        """Many weak confounders are shrunk in both models, and what both miss is bias. Least squares misses none."""
        learned, line = self._expected_dose.of_new_rows(covariates), self._least_squares
        if line is None:
            return learned
        return np.column_stack(
            [learned, line.design.predict(Covariates.from_numbers(covariates), line.coefficients) - learned[:, 0]]
        )

    def _gradient(self, means: Array) -> Array | float:
        """Of the link's inverse, over that at the outcome's own mean."""
        family = self.family
        return (
            1 if family.linear else family.variance(self._trusted(means)) / family.variance(self._outcome_scale.centre)
        )

    def _trusted(self, means: Array) -> Array:
        centre = self._outcome_scale.centre
        return np.clip(means, *(centre + (1 - MARGIN) * (np.array([self.family.low, self.family.high]) - centre)))

    def _scores(self, expected_dose: Array, linked_curves: Array) -> Array:
        of_outcome = np.column_stack([linked_curves[:, 0], linked_curves[:, 1:] @ self._direction])
        return np.column_stack([expected_dose, of_outcome / self._outcome_scale.sd])
