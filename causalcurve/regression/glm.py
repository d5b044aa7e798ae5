"""The penalised generalised linear model behind every spline fit, by iteratively reweighted least squares.

A caller supplies the features, and chooses the penalty between steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, matvec, weighted_gram
from causalcurve.core.chunks import Chunks
from causalcurve.core.family import Family
from causalcurve.core.splines import NaturalSpline
from causalcurve.data.sample import Sample
from causalcurve.inference.clusters import cluster_sums
from causalcurve.inference.influence import cross_product
from causalcurve.inference.leverage import beyond_even_share, hc3

LONGEST_STEP = 3  # on the scale of a link, where a full Newton step can overshoot
LINK_VARIANCE = 25  # a vague prior on that scale, yet one that keeps rows with no events from sending a fit to infinity


@dataclass(frozen=True, eq=False)
class Features:
    """A matrix X."""

    values: Any

    def times(self, matrix: Array) -> Array:
        return self.values @ matrix

    def sums(self, weight: Array) -> Array:
        return weight @ self.values

    def gram(self, weight: Array) -> Array:
        return weighted_gram(self.values, weight)

    def quadratic(self, matrix: Array) -> Array:
        """x'(matrix)x for each row x."""
        return np.vecdot(self.values @ matrix, self.values)

    def dense(self) -> Array:
        return self.values


@dataclass(frozen=True, eq=False)
class SplineFeatures(Features):
    """X is the `values`, which are sparse powers of the dose, times the spline's loadings."""

    spline: NaturalSpline

    def times(self, matrix: Array) -> Array:
        return self.values @ (self.spline.loadings @ matrix)

    def sums(self, weight: Array) -> Array:
        return weight @ self.values @ self.spline.loadings

    def gram(self, weight: Array) -> Array:
        return self.spline.gram(weight @ self.values)

    def quadratic(self, matrix: Array) -> Array:
        return self.values @ self.spline.quadratic_form(matrix)

    def dense(self) -> Array:
        return self.values @ self.spline.loadings


@dataclass(frozen=True, eq=False)
class Block:
    """A chunk of rows. In a bootstrap, `weight` and `eta` gain a leading axis with one entry a replicate."""

    features: Features
    target: Array
    weight: Array
    unit: Array
    eta: Any = 0  # the linear predictor at the present step
    offset: Any = 0

    def normal_equations(self, family: Family) -> tuple[Array, Array]:
        if family.linear:
            return self.features.gram(self.weight), self.features.sums(self.weight * (self.target - self.offset))
        gradient = family.gradient(self.eta)
        response = gradient * (self.eta - self.offset) + self.target - family.mean(self.eta)
        return self.features.gram(self.weight * gradient), self.features.sums(self.weight * response)


@dataclass(frozen=True, eq=False)
class PenalisedGLM:
    """The coefficients are `operator @ moments`, where the operator inverts the Gram matrix plus the penalty."""

    family: Family
    gram: Array
    moments: Array
    operator: Any = None
    coefficients: Any = 0
    corrected: bool = False  # whether residuals allow for leverage
    shifts: Array | None = None  # what the fit took up of each cluster's common shock

    @classmethod
    def start(cls, blocks: Chunks[Block], family: Family) -> "PenalisedGLM":
        """With the normal equations at the blocks' linear predictor, and nothing solved."""
        return cls(family, *blocks.total(lambda block: block.normal_equations(family)))

    def solved(self, operator: Array) -> "PenalisedGLM":
        return replace(self, operator=operator, coefficients=matvec(operator, self.moments))

    def stepped(self, blocks: Chunks[Block], *, reweight: bool = True) -> tuple["PenalisedGLM", Chunks[Block]]:
        """Move the linear predictor towards the solution, and form the normal equations there."""

        def moved(block: Block) -> Block:
            eta = self._predictor(block)
            if not self.family.linear:
                eta = block.eta + np.clip(eta - block.eta, -LONGEST_STEP, LONGEST_STEP)
            return replace(block, eta=eta)

        blocks = blocks.update(moved)
        if self.family.linear or not reweight:
            return self, blocks
        there = self.start(blocks, self.family)
        return replace(self, gram=there.gram, moments=there.moments), blocks

    def distance(self, coefficients: Array) -> Array:
        """Squared, and in standard errors were the noise 1."""
        step = self.coefficients - coefficients
        return np.vecdot(step, matvec(self.gram, step))

    @property
    def edf(self) -> float:
        return float(np.vdot(self.operator, self.gram))

    def leverage_corrected(self, sample: Sample, blocks: Chunks[Block]) -> "PenalisedGLM":
        """With residuals as a jackknife would find them: HC3 for each row, and CR3 for each cluster's mean."""
        fit = replace(self, corrected=True, shifts=None)
        if not sample.clustered:
            return fit

        def weighted(block: Block) -> tuple[Array, Array]:
            eta = self._predictor(block)
            working = block.weight * self.family.gradient(eta)
            residuals = block.weight * [block.target - self.family.mean(eta), fit.residuals(block)]
            return block.unit, np.column_stack([working, *residuals, block.features.dense() * working[:, None]])

        sums = cluster_sums(blocks, weighted)
        total, columns = sums[:, 0] + 1e-300, sums[:, 3:]
        leverage = beyond_even_share(np.vecdot(columns @ self.operator, columns) / total, sample)
        return replace(fit, shifts=(hc3(sums[:, 1], leverage) - sums[:, 2]) / total)

    def residuals(self, block: Block) -> Array:
        eta = self._predictor(block)
        residuals, gradient = block.target - self.family.mean(eta), self.family.gradient(eta)
        if self.corrected:
            residuals = hc3(residuals, block.weight * gradient * block.features.quadratic(self.operator))
        return residuals if self.shifts is None else residuals + gradient * self.shifts[block.unit]

    def _predictor(self, block: Block) -> Array:
        return block.offset + block.features.times(self.coefficients.T).T


def meat(sample: Sample, blocks: Chunks[Block], residuals: Callable[[Block], Array]) -> Array:
    """The covariance of the moments. Noise that is measured on it counts unequal weights and clusters as they are."""
    if not sample.clustered:
        return blocks.total(lambda block: block.features.gram((block.weight * residuals(block)) ** 2))
    return cross_product(
        sample, blocks, lambda block: (block.unit, block.features.dense() * (block.weight * residuals(block))[:, None])
    )
