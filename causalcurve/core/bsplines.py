"""B-splines up to cubic, held piece by piece as the natural splines are."""

from math import factorial

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.splines import CUBIC, POWERS, NaturalSpline


class BSplineBasis(NaturalSpline):
    """The outer two `knots` are the boundary, beyond which the outer polynomials go on."""

    def __init__(self, knots: Array, degree: int, mass_points: Array) -> None:
        from scipy.interpolate import BSpline

        super().__init__(knots, mass_points)
        count, outer = len(knots) + degree - 1, len(knots) + 1
        self.size = count + len(mass_points)
        functions = BSpline(np.pad(knots, degree, mode="edge"), np.eye(count), degree)
        pieces = np.zeros((len(self._starts), POWERS, self.size))
        inside = np.nextafter(self._starts, np.inf * self._widths)[:outer]  # a derivative can jump at a knot
        for power in range(degree + 1):
            scale = self._widths[:outer, None] ** power / factorial(power)
            pieces[:outer, power, :count] = functions(inside, power) * scale
        pieces[outer:, 0] = np.eye(self.size)[count:]
        self.cubics = pieces[:, :CUBIC]
        self.loadings = pieces.reshape(-1, self.size)
