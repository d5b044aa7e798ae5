"""A basis for one variable: the line, then ever wigglier splines, all uncorrelated and of unit variance."""

from functools import cached_property

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.doses import Doses
from causalcurve.core.splines import NaturalSpline

CROWDING = 2


class Marginal:
    """With `piles`, the basis has a jump at each pile, straight after the line."""

    def __init__(self, values: Doses, knots: int, *, piles: bool = False) -> None:
        self.piles = values.piles if piles else np.empty(0)
        self._spline = spline = NaturalSpline(values.without(self.piles).knots(knots), self.piles)
        gram = spline.gram(values.mass / values.mass.sum() @ spline.powers(values.values))
        count = len(spline.knots)
        line = (np.r_[spline.knots, self.piles] - spline.knots[0]) / np.ptp(spline.knots)
        free = np.column_stack([np.ones(spline.size), line, np.eye(spline.size)[:, count:]])
        free = free @ np.linalg.inv(np.linalg.cholesky(free.T @ gram @ free)).T
        bends = spline.bends(CROWDING)
        bends -= free @ (free.T @ gram @ bends)
        variance, rotation = np.linalg.eigh(bends.T @ gram @ bends)
        kept = np.flatnonzero(variance > 1e-11 * variance[-1])[::-1][: len(values.values) - free.shape[1]]
        self._coefficients = np.column_stack([free[:, 1:], bends @ rotation[:, kept] / np.sqrt(variance[kept])])
        self.size = self._coefficients.shape[1]
        self.free = free.shape[1] - 1
        # How wiggly each function is: 1 for the line and the jumps.
        self.frequency = np.r_[np.ones(self.free), 2 + np.arange(len(kept))]

    def __call__(self, values: Array, order: int = 0, *, continuous: bool = False) -> Array:
        return self._spline.powers(values, order, continuous=continuous) @ (self._spline.loadings @ self._coefficients)

    def with_constant(self, values: Array, order: int = 0, *, continuous: bool = False) -> Array:
        return np.column_stack([np.full(len(values), 1.0 - order), self(values, order, continuous=continuous)])

    @cached_property
    def nodes(self) -> Array:
        """Enough values to fix any function in the basis."""
        knots = self._spline.knots
        return np.r_[knots, (knots[1:] + knots[:-1]) / 2, self.piles]

    @cached_property
    def at_nodes(self) -> Array:
        return self.with_constant(self.nodes)

    @cached_property
    def projection(self) -> Array:
        """From curves' values at the nodes to their coefficients."""
        return np.linalg.pinv(self.at_nodes).T
