"""Penalised regression on the dose and a few scores of the covariates, averaged over the rows' scores.

That average is a weighted sum of the targets. Its weights are the penalised balancing weights: the smallest, for the
imbalance that they leave between the dose's basis and the scores' bases, each priced by its prior variance.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalcurve.core.arrays import Array, matrix_root, weighted_gram
from causalcurve.core.basis import SplineBasis
from causalcurve.core.chunks import Chunks
from causalcurve.core.distribution import Distribution
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.inference.influence import cross_product
from causalcurve.inference.leverage import Fitted, cluster_shifts
from causalcurve.regression import marginal_likelihood

SCORE_KNOTS = 10
SCORE_SIZE = 5
CROSSED_DOSE_SIZE = 8
SHRINKAGE_VARIANCE = (
    2  # a prior variance, in units of the sampling variance of a coefficient that nothing is collinear with
)
CLEARLY = 3  # a squared z statistic
STEPS = 12


class TensorBasis:
    """The features: a tensor product of the dose's basis with the scores' bases, each with a constant.

    The first score is the expected dose, whose product with the dose is balanced exactly, as is each score's line.
    """

    def __init__(self, dose: SplineBasis, scores: Array, weight: Array, flexible: int = 1) -> None:
        """The first `flexible` scores get curves as well as lines."""
        self.dose = dose
        self._centre = weight @ scores / weight.sum()
        sd = np.sqrt(weight @ (scores - self._centre) ** 2 / weight.sum())
        self._sd = np.where(sd > 1e-9 * (1 + np.abs(self._centre)), sd, np.inf)
        values = [Distribution.from_values(score, weight) for score in scores.T[:flexible]]
        self._bases = {
            number: SplineBasis(score, SCORE_KNOTS)
            for number, score in enumerate(values)
            if len(score.values) > 2 and np.isfinite(self._sd[number])
        }
        self._lines = 1 + scores.shape[1]
        self._crossed = min(1 + dose.size, CROSSED_DOSE_SIZE)

        of_dose = np.r_[1, dose.roughness]
        cells = [(row, column) for row in range(1 + dose.size) for column in range(self._lines)]
        owners = [(column, 1.0) for column in range(self._lines)]
        for number, basis in self._bases.items():
            owners += [(-1 - number, roughness / 2) for roughness in basis.roughness[1:SCORE_SIZE]]
        cells += [(row, column) for row in range(self._crossed) for column in range(self._lines, len(owners))]

        def term(row: int, column: int) -> str:
            free = row <= dose.free * (column == 0) or (row, column) == (1, 1)
            return "free" if free and column < self._lines else f"{owners[column][0]} by {'dose' if row else 'one'}"

        names = [term(*cell) for cell in cells]
        self._order = np.argsort(names, kind="stable")
        self.cells = tuple(np.array(cells)[self._order].T)
        self.shape = (1 + dose.size, len(owners))
        roughness = of_dose[self.cells[0]] * np.array([owner[1] for owner in owners])[self.cells[1]]
        kinds, starts = np.unique(np.array(names)[self._order], return_index=True)
        self.layout = marginal_likelihood.Layout(
            [part / part.min() for part in np.split(roughness, starts[1:])], kinds.tolist(), {}
        )

    def score_basis(self, scores: Array) -> Array:
        curves = [basis(scores[:, number])[:, 1:SCORE_SIZE] for number, basis in self._bases.items()]
        return np.column_stack([np.ones(len(scores)), (scores - self._centre) / self._sd, *curves])

    def features(self, dose: Array, score_basis: Array) -> Array:
        from patsy import te

        dose_basis = self.dose.with_constant(dose)
        parts = [te(dose_basis, score_basis[:, : self._lines])]
        if self._bases:
            parts.append(te(dose_basis[:, : self._crossed], score_basis[:, self._lines :]))
        return np.hstack(parts)[:, self._order]

    def table(self, coefficients: Array) -> Array:
        """Coefficients with a row for each function of the dose, and a column for each function of the scores."""
        table = np.zeros(self.shape)
        table[self.cells] = coefficients
        return table


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows, ready for the regression.

    Under a link, the surface moves a row's mean in proportion to the link's gradient, which is also its variance.
    """

    rows: Rows
    target: Array
    score_basis: Array
    features: Array
    gradient: Array | float = 1  # at the row's own dose
    node_gradients: Array | float = 1


@dataclass(frozen=True, eq=False)
class TensorRegression:
    surface: TensorBasis
    gram: Array
    moments: Array
    averaging: Array  # from coefficients to the average curve, in the dose's basis
    meat: Array  # the covariance of the moments
    noise: float  # its overall size, relative to the Gram matrix
    variance: Array
    covariance: Array  # the posterior's, over the noise
    shifts: Array | None = None  # of the clusters

    @classmethod
    def fit(cls, sample: Sample, surface: TensorBasis, blocks: Chunks[Block]) -> "TensorRegression":
        dose = surface.dose

        def sums(block: Block) -> tuple[Array, ...]:
            weight = block.rows.weight / len(sample)
            gram, moments = (
                weighted_gram(block.features, weight * block.gradient),
                weight * block.target @ block.features,
            )
            by_node = (weight[:, None] * block.node_gradients).T @ block.score_basis
            return gram, moments, by_node, weight @ block.target**2

        gram, moments, by_node, square = blocks.total(sums)
        averaging = dose.projection.T @ (dose.at_nodes[:, surface.cells[0]] * by_node[:, surface.cells[1]])
        layout = surface.layout
        variance = np.concatenate(list(map(marginal_likelihood.starting_variance, layout.roughnesses, layout.kinds)))
        pilot = cls(surface, gram, moments, averaging, gram, 1, variance, marginal_likelihood.posterior(gram, variance))
        pilot = pilot.leverage_corrected(sample, blocks)

        def scores(block: Block) -> tuple[Array, Array]:
            residuals = block.rows.weight * pilot.residuals(block, len(sample)) / len(sample)
            return block.rows.unit, block.features * residuals[:, None]

        # Measured on the sandwich, so that unequal weights and clusters count as the noise that they are.
        meat = cross_product(sample, blocks, scores)
        least = 1e-40 * float(sample.outcome_scale.sd) ** 2
        noise = max(np.vdot(pilot.covariance, meat) / pilot.parameters, 1e-14 * square / len(sample), least)
        return replace(pilot, meat=meat, noise=noise).learned(moments)

    def learned(self, moments: Array) -> "TensorRegression":
        """With the prior that these moments support."""
        fit = self
        for _ in range(STEPS):
            mean = fit.covariance @ moments / np.sqrt(fit.own_noise())
            fit = fit.with_prior(
                marginal_likelihood.update_variances(self.surface.layout, fit.variance, fit.covariance, mean)
            )
        return fit

    def leverage_corrected(self, sample: Sample, blocks: Chunks[Block]) -> "TensorRegression":
        """With the clusters' shifts under the present prior."""
        return replace(self, shifts=cluster_shifts(sample, blocks, partial(self._fitted, len(sample)), self.covariance))

    def own_noise(self) -> Array:
        """Each coefficient's, and at least the overall noise. One that a few outliers explain counts for little."""
        sandwich, plain = (np.vecdot(self.covariance @ middle, self.covariance) for middle in (self.meat, self.gram))
        return np.maximum(sandwich / (plain + 1e-300), self.noise)

    def with_prior(self, variance: Array) -> "TensorRegression":
        covariance = marginal_likelihood.posterior(self.gram, variance)
        return replace(self, variance=variance, covariance=covariance)

    def shrunk(self, *, lines: bool = True) -> "TensorRegression":
        """With a penalty on the scores' free terms. It bites where a term is both uncertain and not clearly needed."""
        signal = np.maximum(self.coefficients**2 / self.own_noise() - CLEARLY * np.diag(self.covariance), 0)
        shrinking = (self.variance == marginal_likelihood.FREE) & (self.surface.cells[1] > 0)
        shrinking &= lines | (self.surface.cells[0] > 0)
        return self.with_prior(np.where(shrinking, SHRINKAGE_VARIANCE + signal, self.variance))

    def unpenalised(self) -> "TensorRegression":
        """With no penalty on the smoother half of the dose's own basis, which undoes any shrinkage of the curve."""
        of_dose, of_scores = self.surface.cells
        free = (of_scores == 0) & (of_dose < self.surface.shape[0] // 2)
        return self.with_prior(np.where(free, marginal_likelihood.FREE, self.variance))

    @property
    def coefficients(self) -> Array:
        return self.covariance @ self.moments

    @property
    def parameters(self) -> float:
        return float(np.vdot(self.covariance, self.gram))

    def curves(self, block: Block) -> Array:
        """Each row's curve, in the dose's basis."""
        dose = self.surface.dose
        at_nodes = block.score_basis @ (dose.at_nodes @ self.surface.table(self.coefficients)).T
        return (at_nodes * block.node_gradients) @ dose.projection

    def balancing(self, block: Block) -> Array:
        """Each row's weight in each coefficient of the average curve. The first is the curve's mean over doses."""
        return block.features @ (self.averaging @ self.covariance).T

    def residuals(self, block: Block, rows: int) -> Array:
        return self._fitted(rows, block).left_out(self.shifts)

    def _fitted(self, rows: int, block: Block) -> Fitted:
        mass, gradient, features = block.rows.weight / rows, block.gradient, block.features
        residuals = block.target - gradient * (features @ self.coefficients)
        leverage = mass * gradient * np.vecdot(features @ self.covariance, features)
        return Fitted(block.rows.unit, mass, gradient, features, residuals, leverage)

    def bias_root(self) -> Array:
        """The imbalance that the weights leave, times the size that the prior gives it."""
        left = self.averaging @ self.covariance / self.variance
        return matrix_root(self.noise * (left * self.variance) @ left.T)


@dataclass(frozen=True, eq=False)
class BasisCurve:
    """Curves given by their coefficients on a constant and the dose's basis."""

    dose: SplineBasis
    coefficients: Array

    def __call__(self, at: Array, deriv: int) -> Array:
        return self.coefficients @ self.dose.with_constant(at, deriv).T
