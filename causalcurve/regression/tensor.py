"""Penalised regression on the dose and a few scores of the covariates, averaged over the rows' scores.

That average is a weighted sum of the targets. Its weights are the penalised balancing weights: the smallest, for the
imbalance that they leave between the dose's basis and the scores' bases, each priced by its prior variance.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from causalcurve.core.arrays import Array, matrix_root
from causalcurve.core.basis import SplineBasis
from causalcurve.core.chunks import Chunks
from causalcurve.core.distribution import Distribution
from causalcurve.core.dose_basis import SMOOTHER, Break, DoseBasis
from causalcurve.core.family import Family
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.regression import marginal_likelihood
from causalcurve.regression.breaks import unlisted
from causalcurve.regression.glm import Block, Features, PenalisedGLM, meat
from causalcurve.regression.tensor_features import TensorFeatures

SCORE_KNOTS = 10  # twice the functions that are used
SCORE_SIZE = 5  # smooth functions of the expected dose; the regression is cubic in them
CROSSED_DOSE_SIZE = 8  # of the dose, to multiply those by; likewise
SHRINKAGE_VARIANCE = 2  # a prior's, over the sampling variance of a coefficient that nothing is collinear with
CLEARLY = 3  # a squared z statistic
CLEARLY_KEPT = 0.6  # the share of a term that survives shrinkage, beyond which a summary names it
TOLERATED = 2  # times the variance, which is about the most that unseen differences cost where every dose is possible
STEPS = 12  # damped, which leaves a millionth of the first error


class TensorBasis:
    """The features: a tensor product of the dose's basis with the scores' bases, each with a constant.

    The first score is the expected dose, which gets curves as well as a line. Its product with the dose is not
    penalised, and nor is any score's line.
    """

    def __init__(self, dose: DoseBasis, scores: Array, weight: Array) -> None:
        self.dose = dose
        self._centre = weight @ scores / weight.sum()
        sd = np.sqrt(weight @ (scores - self._centre) ** 2 / weight.sum())
        self._sd = np.where(sd > 1e-9 * (1 + np.abs(self._centre)), sd, np.inf)
        first = Distribution.from_values(scores[:, 0], weight)
        self._curves = SplineBasis(first, SCORE_KNOTS) if len(first.values) > 2 and np.isfinite(self._sd[0]) else None
        self.lines = 1 + scores.shape[1]
        self._crossed = min(1 + dose.smooth, CROSSED_DOSE_SIZE)

        of_dose = np.r_[1, dose.roughness] ** SMOOTHER
        cells = [(row, column) for row in range(1 + dose.size) for column in range(self.lines)]
        owners = [(column, 1.0) for column in range(self.lines)]
        if self._curves:
            owners += [(-1, roughness / 2) for roughness in self._curves.roughness[1:SCORE_SIZE]]
        cells += [(row, column) for row in range(self._crossed) for column in range(self.lines, len(owners))]

        def term(row: int, column: int) -> str:
            if row > dose.smooth:
                return f"{dose.kinds[row - dose.smooth - 1]}{' by score' if column else ''}:{row}"
            free = row <= dose.free * (column == 0) or (row, column) == (1, 1)
            return "free" if free and column < self.lines else f"{owners[column][0]} by {'dose' if row else 'one'}"

        names = [term(*cell) for cell in cells]
        order = np.argsort(names, kind="stable")
        self.cells = tuple(np.array(cells)[order].T)
        self.shape = (1 + dose.size, len(owners))
        roughness = of_dose[self.cells[0]] * np.array([owner[1] for owner in owners])[self.cells[1]]
        kinds, starts = np.unique(np.array(names)[order], return_index=True)
        self.layout = marginal_likelihood.Layout(
            [part / part.min() for part in np.split(roughness, starts[1:])],
            [kind.split(":")[0] for kind in kinds],
            unlisted(dose) + Counter({"heap by score": 4 * len(dose.heaps)}),
        )

    def score_basis(self, scores: Array) -> Array:
        curves = [self._curves.sums(scores[:, 0], np.eye(self._curves.size)[:, 1:SCORE_SIZE])] if self._curves else []
        return np.column_stack([np.ones(len(scores)), (scores - self._centre) / self._sd, *curves])

    def features(self, dose: Array, score_basis: Array) -> TensorFeatures:
        return TensorFeatures.from_bases(self.dose, dose, score_basis, self.cells)

    @property
    def width(self) -> int:
        """The numbers that a row's features take."""
        return self.dose.pieces.shape[1] * self.shape[1]

    def table(self, coefficients: Array) -> Array:
        """Coefficients with a row for each function of the dose, and a column for each function of the scores."""
        table = np.zeros(self.shape)
        table[self.cells] = coefficients
        return table


@dataclass(frozen=True, eq=False)
class TensorBlock:
    """Some rows, ready for the regression.

    Under a link, the regression moves a row's mean in proportion to the link's gradient, which is also its variance.
    """

    rows: Rows
    target: Array
    score_basis: Array
    features: Features
    gradient: Array | float = 1  # at the row's own dose
    node_gradients: Array | float = 1

    def weighted(self, size: int) -> Block:
        """As the weighted least squares that this is, in a sample of `size` rows."""
        weight = self.rows.weight * self.gradient / size
        return Block(self.features, self.target / self.gradient, weight, self.rows.unit)


@dataclass(frozen=True, eq=False)
class TensorRegression:
    basis: TensorBasis
    size: int  # the rows
    glm: PenalisedGLM
    variance: Array  # the prior's, over the noise
    averaging: Array  # from coefficients to the average curve, in the dose's basis
    meat: Array  # the covariance of the moments
    noise: float  # its overall size, relative to the Gram matrix
    disagreement: Array | float = 0  # the covariance of the average, between the priors that were averaged over

    @classmethod
    def fit(cls, sample: Sample, basis: TensorBasis, blocks: Chunks[TensorBlock]) -> "TensorRegression":
        dose, layout, size = basis.dose, basis.layout, len(sample)

        def sums(block: TensorBlock) -> tuple[Array, ...]:
            weight = block.rows.weight / size
            by_node = (weight[:, None] * block.node_gradients).T @ block.score_basis
            return *block.weighted(size).normal_equations(Family()), by_node, weight @ block.target**2

        gram, moments, by_node, square = blocks.total(sums)
        averaging = dose.projection.T @ (dose.at_nodes[:, basis.cells[0]] * by_node[:, basis.cells[1]])
        variance = np.concatenate(list(map(marginal_likelihood.starting_variance, layout.roughnesses, layout.kinds)))
        weighted = blocks.map(lambda block: block.weighted(size))
        pilot = PenalisedGLM(Family(), gram, moments).solved(marginal_likelihood.posterior(gram, variance))
        pilot = pilot.leverage_corrected(sample, weighted)
        middle, least = meat(sample, weighted, pilot.residuals), 1e-40 * float(sample.outcome_scale.sd) ** 2
        noise = max(np.vdot(pilot.operator, middle) / pilot.edf, 1e-14 * square / size, least)
        return cls(basis, size, pilot, variance, averaging, middle, noise).learned(moments)

    def learned(self, moments: Array) -> "TensorRegression":
        """With the prior that these moments support."""
        fit, noise = self, np.empty(0)
        for step in range(STEPS):
            covariance = fit.glm.operator
            noise = fit.own_noise() if step % 2 == 0 else noise  # it costs more than a step, so each serves for two
            mean = covariance @ moments / np.sqrt(noise)
            fit = fit.with_prior(
                marginal_likelihood.update_variances(self.basis.layout, fit.variance, covariance, mean)
            )
        sd, covariance = np.sqrt(fit.own_noise()), fit.glm.operator
        rivals = marginal_likelihood.rivals(self.basis.layout, fit.variance, covariance, covariance @ moments / sd)
        # A change in one coefficient moves those that are correlated with it.
        moves, starts = self.averaging @ covariance * (sd / np.diag(covariance)), self.basis.layout.starts
        root = np.vstack([rivals[:, start:stop] @ moves[:, start:stop].T for start, stop in pairwise(starts)])
        return replace(fit, disagreement=root.T @ root)

    def leverage_corrected(self, sample: Sample, blocks: Chunks[TensorBlock]) -> "TensorRegression":
        """Under the present prior."""
        weighted = blocks.map(lambda block: block.weighted(self.size))
        return replace(self, glm=self.glm.leverage_corrected(sample, weighted))

    def own_noise(self) -> Array:
        """Each coefficient's, and at least the overall noise. One that a few outliers explain counts for little."""
        covariance = self.glm.operator
        sandwich, plain = (np.vecdot(covariance @ middle, covariance) for middle in (self.meat, self.glm.gram))
        return np.maximum(sandwich / (plain + 1e-300), self.noise)

    def with_prior(self, variance: Array) -> "TensorRegression":
        glm = self.glm.solved(marginal_likelihood.posterior(self.glm.gram, variance))
        return replace(self, variance=variance, glm=glm)

    def shrunk(self, *, lines: bool = True) -> "TensorRegression":
        """With a penalty on the scores' free terms. It bites where a term is both uncertain and not clearly needed."""
        signal = np.maximum(self.glm.coefficients**2 / self.own_noise() - CLEARLY * np.diag(self.glm.operator), 0)
        shrinking = (self.variance == marginal_likelihood.FREE) & (self.basis.cells[1] > 0)
        shrinking &= lines | (self.basis.cells[0] > 0)
        return self.with_prior(np.where(shrinking, SHRINKAGE_VARIANCE + signal, self.variance))

    def without_lines(self, scores: slice) -> "TensorRegression":
        """With no line in these scores. Their products with the dose stay."""
        of_dose, of_scores = self.basis.cells
        dropped = (of_dose == 0) & np.isin(of_scores, np.arange(1, self.basis.lines)[scores])
        return self.with_prior(np.where(dropped, marginal_likelihood.LEAST, self.variance))

    def unpenalised(self) -> "TensorRegression":
        """With no penalty on the smoother half of the dose's own basis, which undoes any shrinkage of the curve."""
        of_dose, of_scores = self.basis.cells
        free = (of_scores == 0) & (of_dose < (1 + self.basis.dose.smooth) // 2)
        return self.with_prior(np.where(free, marginal_likelihood.FREE, self.variance))

    @property
    def average(self) -> Array:
        """The mean of the rows' `curves`, which is also that of their `weights` times their targets."""
        return self.averaging @ self.glm.coefficients

    def curves(self, block: TensorBlock) -> Array:
        """Each row's curve, in the dose's basis."""
        dose = self.basis.dose
        at_nodes = (dose.at_nodes @ self.basis.table(self.glm.coefficients)).T
        if np.ndim(block.node_gradients):
            return (block.score_basis @ at_nodes * block.node_gradients) @ dose.projection
        return block.score_basis @ (at_nodes @ dose.projection)

    @cached_property
    def weighting(self) -> Array:
        """From the features to the `weights`."""
        return (self.averaging @ self.glm.operator).T

    def weights(self, block: TensorBlock) -> Array:
        """Each row's weight as a function of the dose, in the dose's basis. The first is its mean over the doses."""
        return block.features.times(self.weighting)

    def residuals(self, block: TensorBlock) -> Array:
        return block.gradient * self.glm.residuals(block.weighted(self.size))

    def extrapolation_root(self, size: float) -> Array:
        """What more is unknown, were rows' curves to bend with their expected dose by about `size`.

        Any unseen difference would cost some precision. This counts only where it would cost far more: at doses which
        a kind of row never had.
        """
        (of_dose, of_scores), dose = self.basis.cells, self.basis.dose
        bends = (of_dose > dose.free) & (of_dose <= dose.smooth)
        floor = bends * size**2 / self.noise * np.maximum(of_dose - dose.free + 1, 1) ** -4.0
        own, wide = (
            self.noise * self.averaging @ fit.glm.operator @ self.averaging.T
            for fit in (self.with_prior(np.maximum(self.variance, floor * (of_scores <= most))) for most in (0, 1))
        )
        sizes, directions = np.linalg.eigh(wide - TOLERATED * own)
        return (directions * np.sqrt(np.maximum(sizes, 0))).T

    def clear_features(self) -> tuple[Array, list[Break]]:
        """The mass points and heaps that have a level of their own, and the breaks, where the data show them."""
        dose = self.basis.dose
        kept = self.basis.table(np.vecdot(self.glm.operator, self.glm.gram))[1 + dose.smooth :, 0] > CLEARLY_KEPT
        breaks = [one for one, clear in zip(dose.breaks, kept[len(dose.heaps) :], strict=True) if clear]
        return np.union1d(dose.mass_points, dose.heaps[kept[: len(dose.heaps)]]), breaks

    def bias_root(self) -> Array:
        """The imbalance that the weights leave, times the size that the prior gives it; and the prior's own doubt."""
        left = self.averaging @ self.glm.operator / self.variance
        return matrix_root(self.noise * (left * self.variance) @ left.T + self.disagreement)


@dataclass(frozen=True, eq=False)
class BasisCurve:
    """Curves given by their coefficients on a constant and the dose's basis."""

    dose: DoseBasis
    coefficients: Array

    def __call__(self, at: Array, deriv: int) -> Array:
        return self.coefficients @ self.dose.with_constant(at, deriv).T

    def break_doubt(self, at: Array, deriv: int) -> Array:
        """A root of the covariance that the curve has because the places of its breaks are not known."""
        heights = self.dose.heights(self.coefficients)
        roots = (height * one.root(at, deriv) for height, one in zip(heights, self.dose.breaks, strict=True))
        return np.vstack([np.empty((0, len(at))), *roots])
