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

Predicted = tuple[Rows, Array, Array]  # rows, their curves and their scores of the dose


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredBlock(TensorBlock):
    """The target is the outcome model's residual. Curves are in the dose's basis."""

    curves: Array
    linked_curves: Array  # on the scale of the link, rescaled to the outcome's units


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

        rows, curves, dose_scores = self._predict(sample.collect(SCORE_ROWS))
        self._no_rows = rows[np.arange(0)]
        curves = self._linked(curves)[0]
        shapes = curves[:, 1:] - np.average(curves[:, 1:], axis=0, weights=rows.weight)
        self._direction = np.linalg.eigh(weighted_gram(shapes, rows.weight))[1][:, -1]
        self.basis = TensorBasis(self.dose, self._scores(dose_scores, curves), rows.weight)

    @property
    def many_covariates(self) -> bool:
        return self._least_squares is not None

    def blocks(self, sample: Sample) -> Chunks[ScoredBlock]:
        predicted = sample.chunks.map(self._predict, cells=len(sample) * self.dose.size)
        return predicted.map(self._block, cells=len(sample) * (self.basis.width + self.dose.size))

    def block(self, rows: Rows) -> ScoredBlock:
        return self._block(self._predict(rows))

    def _predict(self, rows: Rows) -> Predicted:
        curves = self._outcome.projected(rows, self.dose.nodes, self.dose.projection)
        if (
            self._least_squares
        ):  # beside a score that has seen the row's dose, one that has not would give that dose away
            return rows, curves, self._dose_scores(rows.covariates.dense())
        return rows, curves, self._expected_dose.scores(rows)

    def _block(self, predicted: Predicted) -> ScoredBlock:
        rows, block = predicted[0], self._describe(*predicted[1:])
        fitted = np.vecdot(block.curves, self.dose.with_constant(rows.dose))
        features = self.basis.features(rows.dose, block.score_basis)
        return replace(
            block, rows=rows, target=rows.outcome - fitted, features=features, gradient=self._link(fitted)[1]
        )

    def new_rows(self, covariates: Array) -> ScoredBlock:
        """Scores and curves alone, for rows that have no dose or outcome."""
        curves = self._outcome.average(covariates, self.dose.nodes) @ self.dose.projection
        return self._describe(curves, self._dose_scores(covariates))

    def _dose_scores(self, covariates: Array) -> Array:
        """Many weak confounders are shrunk in both models, and what both miss is bias. Least squares misses none."""
        learned, line = self._expected_dose.of_new_rows(covariates), self._least_squares
        if line is None:
            return learned
        return np.column_stack(
            [learned, line.design.predict(Covariates.from_numbers(covariates), line.coefficients) - learned[:, 0]]
        )

    def _describe(self, curves: Array, expected_dose: Array) -> ScoredBlock:
        linked, gradients = self._linked(curves)
        basis, none = self.basis.score_basis(self._scores(expected_dose, linked)), np.empty(0)
        return ScoredBlock(
            self._no_rows, none, basis, Features(none), node_gradients=gradients, curves=curves, linked_curves=linked
        )

    def _linked(self, curves: Array) -> tuple[Array, Array | float]:
        """The curves on the scale of the link, and its gradient at the nodes."""
        if self.family.linear:
            return curves - self._outcome_scale.centre * np.eye(curves.shape[1])[0], 1
        linked, gradients = self._link(curves @ self.dose.at_nodes.T)
        return linked @ self.dose.projection, gradients

    def _link(self, means: Array) -> tuple[Array, Array | float]:
        """The link of the means and its gradient, scaled so that both are neutral near the outcome's own mean."""
        family, centre = self.family, self._outcome_scale.centre
        if family.linear:
            return means - centre, 1
        eta = family.link(np.clip(means, *(centre + (1 - MARGIN) * (np.array([family.low, family.high]) - centre))))
        unit = family.gradient(family.link(centre))
        return (eta - family.link(centre)) * unit, family.gradient(eta) / unit

    def _scores(self, expected_dose: Array, linked_curves: Array) -> Array:
        of_outcome = np.column_stack([linked_curves[:, 0], linked_curves[:, 1:] @ self._direction])
        return np.column_stack([expected_dose, of_outcome / self._outcome_scale.sd])
