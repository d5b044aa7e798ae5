"""Natural cubic splines, held as one polynomial a piece so that a pass over the rows costs the same for any basis."""

from typing import Any

import numpy as np
from scipy import sparse

from causalcurve.core.arrays import Array, bin_numbers

MOST_KNOTS = 40  # which the rule reaches at 50,000 rows; tensor products grow with its square
CUBIC = 4  # powers
POWERS = 7  # enough for the product of two cubics
_PRODUCT_POWER = np.add.outer(np.arange(CUBIC), np.arange(CUBIC))


def knot_count(rows: int) -> int:
    """More knots than a smooth curve needs, so that a penalty and not their number sets the fit."""
    return min(round(4.5 * rows**0.2), MOST_KNOTS)


class NaturalSpline:
    """Coefficients are the curve's values at the knots, then at the piles: doses with a level of their own."""

    def __init__(self, knots: Array, mass_points: Array | None = None) -> None:
        self.knots = knots
        self.mass_points = np.empty(0) if mass_points is None else mass_points
        self.size = len(knots) + len(self.mass_points)
        span = knots[-1] - knots[0]
        # Each piece starts at its end nearer the middle. An outlier makes a piece long, and its other rows lie there.
        inner = np.arange(len(knots) - 1)
        near, far = np.where(inner < len(inner) // 2, [inner + 1, inner], [inner, inner + 1])
        self._starts = np.r_[knots[0], knots[near], knots[-1], self.mass_points]
        self._widths = np.r_[span, knots[far] - knots[near], span, np.ones(len(self.mass_points))]

        pieces = np.zeros((len(self._starts), POWERS, self.size))
        pieces[: len(knots) + 1, :CUBIC, : len(knots)] = _cardinal_pieces(np.diff(knots) / span, near, far)
        pieces[len(knots) + 1 :, 0] = np.eye(self.size)[len(knots) :]
        self.cubics = pieces[:, :CUBIC]
        self.loadings = pieces.reshape(-1, self.size)

    def local(
        self, dose: Array, deriv: int = 0, *, continuous: bool = False, count: int = CUBIC
    ) -> tuple[Array, Array]:
        """Each dose's piece, and the first `count` powers of its place in that piece, or their derivatives."""
        piece = bin_numbers(dose, self.knots)
        if not (continuous or deriv):
            for number, mass_point in enumerate(self.mass_points):
                piece[dose == mass_point] = len(self.knots) + 1 + number
        width = self._widths.take(piece)
        offset, values = (dose - self._starts.take(piece)) / width, np.ones((len(dose), count))
        for power in range(1, count):  # several times faster than np.vander
            np.multiply(values[:, power - 1], offset, out=values[:, power])
        if deriv:
            values = np.roll(values, 1, axis=1) * np.arange(count) / width[:, None]
        return piece, values

    def powers(self, dose: Array, deriv: int = 0, *, continuous: bool = False, count: int = POWERS) -> Any:
        """The `local` powers as a sparse matrix. Times `loadings`, they are the basis."""
        piece, values = self.local(dose, deriv, continuous=continuous, count=count)
        columns = np.arange(len(self.loadings), dtype=np.int32).reshape(-1, POWERS)[:, :count].take(piece, axis=0)
        starts = np.arange(0, values.size + 1, count, dtype=np.int32)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=(len(dose), len(self.loadings)))

    def __call__(self, dose: Array, deriv: int = 0, *, continuous: bool = False) -> Array:
        """The basis, or its slope. A mass point has no slope, so it takes that of the curve beside it."""
        return self.powers(dose, deriv, continuous=continuous, count=CUBIC) @ self.loadings

    def gram(self, power_sums: Array) -> Array:
        """The weighted cross-product of the basis, from `weights @ powers`."""
        cubics = self.cubics
        moments = power_sums.reshape(*power_sums.shape[:-1], -1, POWERS)[..., _PRODUCT_POWER]
        return cubics.reshape(-1, self.size).T @ (moments @ cubics).reshape(*power_sums.shape[:-1], -1, self.size)

    def quadratic_form(self, matrix: Array) -> Array:
        """The vector that `powers` turns into z'(matrix)z for each row's basis z."""
        blocks = self.cubics @ matrix @ self.cubics.mT
        return (blocks.reshape(-1, 16) @ np.eye(POWERS)[_PRODUCT_POWER.ravel()]).ravel()

    def hinges(self, crowding: float) -> Array:
        """Coefficients of a bend at each inner knot, sized so that a smooth curve has about as much of each.

        With `crowding` 0 the curve bends alike in each stretch of values; with 3, in each share of the knots.
        """
        knots = (self.knots - self.knots[0]) / np.ptp(self.knots)
        # Hinges that point away from the middle stay distinct from the line when knots crowd at one end.
        outward = np.where(np.arange(1, len(knots) - 1) < len(knots) / 2, -1, 1)
        hinges = np.maximum(outward * (knots[:, None] - knots[1:-1]), 0)
        return np.pad(hinges * (knots[2:] - knots[:-2]) ** ((1 - crowding) / 2), ((0, len(self.mass_points)), (0, 0)))


def _cardinal_pieces(gaps: Array, near: Array, far: Array) -> Array:
    """By piece, power and knot: the splines that are 1 at one knot and 0 at the others. The outer pieces are lines."""
    values, gap = np.eye(len(gaps) + 1), gaps[:, None]
    rises, curvature = np.diff(values, axis=0), np.zeros_like(values)
    continuity = np.diag(2 * (gaps[:-1] + gaps[1:]))
    np.fill_diagonal(continuity[1:], gaps[1:-1])
    np.fill_diagonal(continuity[:, 1:], gaps[1:-1])
    curvature[1:-1] = np.linalg.solve(continuity, 6 * np.diff(rises / gap, axis=0))
    square, cube = curvature[near] * gap**2 / 2, (curvature[far] - curvature[near]) * gap**2 / 6
    pieces = np.zeros((len(gaps) + 2, CUBIC, len(values)))
    pieces[1:-1] = np.stack([values[near], values[far] - values[near] - square - cube, square, cube], axis=1)
    pieces[0, :2] = values[0], rises[0] / gaps[0] - curvature[1] * gaps[0] / 6
    pieces[-1, :2] = values[-1], rises[-1] / gaps[-1] + curvature[-2] * gaps[-1] / 6
    return pieces
