"""A basis for one variable: the line, then ever wigglier splines, all uncorrelated and of unit variance."""

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import add_up
from causalcurve.core.distribution import Distribution
from causalcurve.core.splines import CUBIC, NaturalSpline

SUMMED_VALUES = 2**14  # at a time, so that their powers stay in the cache


class SplineBasis:
    """Each of the `mass_points` gets a jump, straight after the line. `crowding` is as in `NaturalSpline.hinges`."""

    def __init__(
        self, values: Distribution, knots: int, mass_points: Array | None = None, crowding: float | None = None
    ) -> None:
        self.mass_points = np.empty(0) if mass_points is None else mass_points
        spline, self._gram, self.skewed = _spline(values, knots, self.mass_points)
        self.spline = spline
        line = (np.r_[spline.knots, self.mass_points] - spline.knots[0]) / np.ptp(spline.knots)
        hinges = spline.hinges((3 if self.skewed else 1) if crowding is None else crowding)
        self._coefficients, sizes = self._orthonormal(line, hinges, len(values.values))
        self._loadings = spline.loadings @ self._coefficients
        self.size, self.free = self._coefficients.shape[1], 1 + len(self.mass_points)
        # How wiggly each function is: 1 for the line and the jumps, then its rank, or more where uneven knots make it
        # steep. A bend's size falls as the fourth power of that.
        steepness = 3 * (sizes[:2].min(initial=np.inf) / sizes) ** 0.25
        self.roughness = np.r_[np.ones(self.free), np.maximum(2 + np.arange(len(sizes)), steepness * (steepness > 3))]

    def __call__(self, values: Array, deriv: int = 0, *, continuous: bool = False) -> Array:
        return self.spline.powers(values, deriv, continuous=continuous, count=CUBIC) @ self._loadings

    def sums(self, values: Array, coefficients: Array) -> Array:
        """Of the first so many functions, for each column of coefficients."""
        return self.spline.powers(values, count=CUBIC) @ (self._loadings[:, : len(coefficients)] @ coefficients)

    @property
    def cubics(self) -> Array:
        """By piece, power and function."""
        return self.spline.cubics @ self._coefficients

    def on_ranks(self, values: Distribution) -> Array:
        """The coefficients, a column each, of a basis that is built alike on the values' ranks."""
        knots = self.spline.knots
        ranks = np.asarray(np.interp(np.r_[knots, self.mass_points], values.values, values.cumulative))
        hinges = NaturalSpline(ranks[: len(knots)], self.mass_points).hinges(0)
        functions = self._orthonormal(ranks, hinges, len(values.values))[0][:, : self.size]
        return np.pad(self._coefficients.T @ self._gram @ functions, ((0, 0), (0, self.size - functions.shape[1])))

    def _orthonormal(self, line: Array, hinges: Array, most: int) -> tuple[Array, Array]:
        """The line, the jumps and the bends' principal components, at most `most` with a constant; and their sizes."""
        spline, gram = self.spline, self._gram
        free = np.column_stack([np.ones(spline.size), line, np.eye(spline.size)[:, len(spline.knots) :]])
        free = free @ np.linalg.inv(np.linalg.cholesky(free.T @ gram @ free)).T
        hinges = hinges - free @ (free.T @ gram @ hinges)
        variance, rotation = np.linalg.eigh(hinges.T @ gram @ hinges)
        kept = np.flatnonzero(variance > 1e-11 * variance[-1])[::-1][: most - free.shape[1]]
        return np.column_stack([free[:, 1:], hinges @ rotation[:, kept] / np.sqrt(variance[kept])]), variance[kept]


def _spline(values: Distribution, knots: int, mass_points: Array) -> tuple[NaturalSpline, Array, bool]:
    """With its Gram matrix, and whether the values are skewed. A dose has many bases, which share this one pass."""
    if (key := (knots, mass_points.tobytes())) not in values.splines:
        rest = values.without(mass_points)
        spline = NaturalSpline(rest.spaced_knots(knots), mass_points)
        parts = (slice(start, start + SUMMED_VALUES) for start in range(0, len(values.values), SUMMED_VALUES))
        sums = add_up(values.mass[part] @ spline.powers(values.values[part]) for part in parts)
        values.splines[key] = spline, spline.gram(sums / values.mass.sum()), rest.skewed
    return values.splines[key]
