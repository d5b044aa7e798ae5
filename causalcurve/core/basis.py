"""A basis for one variable: the line, then ever wigglier splines, all uncorrelated and of unit variance."""

from functools import cached_property

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.core.splines import NaturalSpline


class SplineBasis:
    """`mass_points` are given for the dose alone. Each gets a jump, straight after the line."""

    def __init__(self, values: Distribution, knots: int, mass_points: Array | None = None) -> None:
        self.mass_points = np.empty(0) if mass_points is None else mass_points
        self._spline = spline = NaturalSpline(values.without(self.mass_points).knots(knots), self.mass_points)
        gram = spline.gram(values.mass / values.mass.sum() @ spline.powers(values.values))
        skewed = values.without(self.mass_points).skewed
        places = np.r_[spline.knots, self.mass_points]
        line, most = (places - spline.knots[0]) / np.ptp(spline.knots), len(values.values)
        self._coefficients = _orthonormal(spline, gram, line, spline.hinges(3 if skewed else 2), most)
        self.size, self.free = self._coefficients.shape[1], 1 + len(self.mass_points)
        # How wiggly each function is: 1 for the line and the jumps.
        self.roughness = np.r_[np.ones(self.free), 2 + np.arange(self.size - self.free)]

        # From this basis to the one that products use. A skewed dose's line would carry an interaction that was
        # fitted where rows crowd far out into the tail, so that basis is built on ranks instead.
        self.crossing = np.eye(self.size)
        if mass_points is not None and skewed:
            ranks = np.asarray(np.interp(places, values.values, values.cumulative))
            on_ranks = _orthonormal(
                spline, gram, ranks, NaturalSpline(ranks[: len(spline.knots)], self.mass_points).hinges(0), most
            )
            self.crossing = np.zeros_like(self.crossing)
            self.crossing[:, : on_ranks.shape[1]] = (self._coefficients.T @ gram @ on_ranks)[:, : self.size]

    def __call__(self, values: Array, deriv: int = 0, *, continuous: bool = False) -> Array:
        return self._spline.powers(values, deriv, continuous=continuous) @ (self._spline.loadings @ self._coefficients)

    def with_constant(self, values: Array, deriv: int = 0, *, continuous: bool = False) -> Array:
        return np.column_stack([np.full(len(values), 1.0 - deriv), self(values, deriv, continuous=continuous)])

    @cached_property
    def nodes(self) -> Array:
        """Enough values to fix any function in the basis."""
        knots = self._spline.knots
        return np.r_[knots, (knots[1:] + knots[:-1]) / 2, self.mass_points]

    @cached_property
    def at_nodes(self) -> Array:
        return self.with_constant(self.nodes)

    @cached_property
    def projection(self) -> Array:
        """From curves' values at the nodes to their coefficients."""
        return np.linalg.pinv(self.at_nodes).T


def _orthonormal(spline: NaturalSpline, gram: Array, line: Array, hinges: Array, most: int) -> Array:
    """The line, the jumps, then the bends' principal components; at most `most`, counting a constant left out."""
    free = np.column_stack([np.ones(spline.size), line, np.eye(spline.size)[:, len(spline.knots) :]])
    free = free @ np.linalg.inv(np.linalg.cholesky(free.T @ gram @ free)).T
    hinges = hinges - free @ (free.T @ gram @ hinges)
    variance, rotation = np.linalg.eigh(hinges.T @ gram @ hinges)
    kept = np.flatnonzero(variance > 1e-11 * variance[-1])[::-1][: most - free.shape[1]]
    return np.column_stack([free[:, 1:], hinges @ rotation[:, kept] / np.sqrt(variance[kept])])
