"""Natural cubic splines, held as one polynomial a piece so that a pass over the rows costs the same for any basis."""

from typing import Any

import numpy as np
from scipy import sparse

from causalcurve.core.arrays import Array

MOST_KNOTS = 40  # which the rule reaches at 50,000 rows; tensor products grow with its square
POWERS = 7  # enough for the product of two cubics
_PRODUCT_POWER = np.add.outer(np.arange(4), np.arange(4))


def knot_count(rows: int) -> int:
    """More knots than a smooth curve needs, so that a penalty and not their number sets the fit."""
    return min(round(4.5 * rows**0.2), MOST_KNOTS)


class NaturalSpline:
    """Coefficients are the curve's values at the knots, then at the piles: doses with a level of their own."""

    def __init__(self, knots: Array, mass_points: Array | None = None) -> None:
        from scipy.interpolate import CubicSpline

        self.knots = knots
        self.mass_points = np.empty(0) if mass_points is None else mass_points
        self.size = len(knots) + len(self.mass_points)
        span = knots[-1] - knots[0]
        self._starts = np.r_[knots[0], knots, self.mass_points]
        self._widths = np.r_[span, np.diff(knots), span, np.ones(len(self.mass_points))]

        unit_knots = (knots - knots[0]) / span
        cardinal = CubicSpline(unit_knots, np.eye(len(knots), self.size), bc_type="natural")
        pieces = np.zeros((len(self._starts), POWERS, self.size))
        stretch = np.diff(unit_knots)[:, None] ** np.arange(4)
        pieces[1 : len(knots), :4] = cardinal.c[::-1].swapaxes(0, 1) * stretch[..., None]
        pieces[[0, len(knots)], :2] = np.stack([cardinal([0, 1]), cardinal([0, 1], 1)], axis=1)
        pieces[len(knots) + 1 :, 0] = np.eye(self.size)[len(knots) :]
        self._pieces = pieces
        self.loadings = pieces.reshape(-1, self.size)

    def powers(self, dose: Array, deriv: int = 0, *, continuous: bool = False) -> Any:
        """Sparse powers of each dose within its piece, or their derivatives. Times `loadings`, they are the basis."""
        piece = np.searchsorted(self.knots, dose, side="right")
        if not (continuous or deriv):
            for number, mass_point in enumerate(self.mass_points):
                piece[dose == mass_point] = len(self.knots) + 1 + number
        width = self._widths[piece]
        offset, values = (dose - self._starts[piece]) / width, np.ones((len(dose), POWERS))
        for power in range(1, POWERS):  # several times faster than np.vander
            np.multiply(values[:, power - 1], offset, out=values[:, power])
        if deriv:
            values = np.roll(values, 1, axis=1) * np.arange(POWERS) / width[:, None]
        columns = np.arange(len(self.loadings), dtype=np.int32).reshape(-1, POWERS).take(piece, axis=0)
        starts = np.arange(0, values.size + 1, POWERS, dtype=np.int32)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=(len(dose), len(self.loadings)))

    def __call__(self, dose: Array, deriv: int = 0, *, continuous: bool = False) -> Array:
        """The basis, or its slope. A mass point has no slope, so it takes that of the curve beside it."""
        return self.powers(dose, deriv, continuous=continuous) @ self.loadings

    def gram(self, power_sums: Array) -> Array:
        """The weighted cross-product of the basis, from `weights @ powers`."""
        cubics = self._pieces[:, :4]
        moments = power_sums.reshape(*power_sums.shape[:-1], -1, POWERS)[..., _PRODUCT_POWER]
        return cubics.reshape(-1, self.size).T @ (moments @ cubics).reshape(*power_sums.shape[:-1], -1, self.size)

    def quadratic_form(self, matrix: Array) -> Array:
        """The vector that `powers` turns into z'(matrix)z for each row's basis z."""
        cubics = self._pieces[:, :4]
        blocks = cubics @ matrix @ cubics.swapaxes(1, 2)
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
