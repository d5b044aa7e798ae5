"""From each row's influence to a covariance, allowing for estimated weights and for clusters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from causalcurve.core.arrays import Array, Matrix, matrix_root
from causalcurve.core.chunks import Chunks
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.inference.clusters import cluster_sums
from causalcurve.inference.leverage import hc3
from causalcurve.inference.two_way import two_way_root

T = TypeVar("T")
NOTABLE_LEVERAGE = 0.01  # on average


@dataclass(frozen=True)
class EstimatingEquations:
    """How some rows' weights or scores depend on first-stage parameters p, which make a sum of equations zero."""

    equations: Callable[[Array], Array]  # each row's, times a matrix
    response: Callable[[Array], Array]  # the sum over rows of (d log weight / dp) x (a row of a matrix)
    jacobian: Callable[[], Array]  # d (sum of these rows' equations) / dp
    leverage: Callable[[Array], Array] | None = None  # each row's hold on its own weight, from the Jacobian's inverse

    @classmethod
    def from_matrices(cls, equations: Matrix, gradient: Matrix, jacobian: Callable[[], Array]) -> "EstimatingEquations":
        return cls(lambda loadings: equations @ loadings, lambda values: gradient.T @ values, jacobian)


def first_stage_loadings(response: Array, jacobian: Array) -> Array:
    """What a row's equations are multiplied by in its influence."""
    used, loadings = np.flatnonzero(np.diag(jacobian)), np.zeros(response.shape)
    block = jacobian[np.ix_(used, used)]
    block[np.diag_indices(len(used))] *= 1 + 1e-12  # for equations that the others imply
    loadings[used] = np.linalg.solve(block.T, response[used])
    return loadings


class Weighting(Protocol):
    """Weights that were estimated from the sample."""

    @property
    def batched(self) -> bool: ...

    def weights(self, rows: Rows) -> Array: ...

    def estimating_equations(self, rows: Rows) -> EstimatingEquations: ...

    def refit(self, replicates: Sample) -> Sample:
        """The replicates that could be weighted, with their weights."""


def cross_product(sample: Sample, chunks: Chunks[T], scores: Callable[[T], tuple[Array, Array]]) -> Array:
    """The sum over independent units of score x score'. `scores` gives a chunk's units and its rows' scores."""

    def square(matrix: Array) -> Array:
        return matrix.T @ matrix

    if not sample.clustered:
        return chunks.total(lambda chunk: square(scores(chunk)[1]))
    return square(_cluster_rows(sample, chunks, scores))


def _cluster_rows(sample: Sample, chunks: Chunks[T], scores: Callable[[T], tuple[Array, Array]]) -> Array:
    return cluster_sums(chunks, scores) * np.sqrt(sample.units / (sample.units - 1))


@dataclass(frozen=True, eq=False)
class Sandwich:
    sample: Sample
    weighting: Weighting | None = None
    hc3: bool = True  # allow for the rows that balancing fits closely, as a jackknife would

    def root(self, influence: Callable[[Rows], Array]) -> Array:
        """A root of the covariance of some statistics, from their derivatives by the log of each row's mass."""
        sample, weighting = self.sample, self.weighting
        if weighting is None:
            return influence_root(sample, sample.chunks, lambda rows: (rows.cell, influence(rows)))

        def derivatives(chunk: tuple[Array, Array, EstimatingEquations]) -> tuple[Array, Array]:
            _, direct, weights = chunk
            return weights.response(direct), weights.jacobian()

        chunks = sample.chunks.map(
            lambda rows: (rows.cell, influence(rows), weighting.estimating_equations(rows)),
            cells=len(sample) * (100 + 2 * sample.linear_width),
        )
        response, jacobian = chunks.total(derivatives)
        loadings, inverse = first_stage_loadings(response, jacobian), None
        if self.hc3 and len(jacobian) > NOTABLE_LEVERAGE * sample.effective_sizes()[1]:
            inverse = first_stage_loadings(np.eye(len(jacobian)), jacobian)

        def complete(chunk: tuple[Array, Array, EstimatingEquations]) -> tuple[Array, Array]:
            unit, direct, weights = chunk
            values = direct - weights.equations(loadings)
            if inverse is not None and weights.leverage:
                values = hc3(values, np.maximum(weights.leverage(inverse), 0)[:, None])
            return unit, values

        return influence_root(sample, chunks, complete)


def influence_root(sample: Sample, chunks: Chunks[T], influence: Callable[[T], tuple[Array, Array]]) -> Array:
    """A root of the covariance, from a chunk's cells and its rows' complete influence values."""
    if sample.meta.crossed:
        return two_way_root(sample, chunks, influence)
    if sample.shared_units is not None:
        # Clusters that other groups share keep a row each, from which the covariance between groups follows.
        return _cluster_rows(sample, chunks, influence)
    return matrix_root(cross_product(sample, chunks, influence))
