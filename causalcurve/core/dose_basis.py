"""The functions of which a curve of the dose is made: a spline, a level for each heap, and any jumps and kinks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array
from causalcurve.core.basis import SplineBasis
from causalcurve.core.distribution import Distribution
from causalcurve.core.splines import CUBIC
from causalcurve.errors import CausalCurveError

SMOOTHER = 1.7  # rates of decay in the prior of a curve whose breaks have terms of their own, over the usual ones
WIDEST = 1e8  # times the central range of the doses; rounding error grows with its square
BESIDE = np.array([-0.2, -0.05, 0.05, 0.2])  # nodes round a break, in gaps between knots


@dataclass(frozen=True, eq=False)
class Break:
    """A jump or a kink, averaged over where it may lie and how sharp it may be."""

    kind: str
    place: float
    nodes: Array
    shape: Array  # its values at the nodes, then its slopes
    doubt: Array  # likewise, of rows whose cross-product is the covariance that its unknown place adds

    def __call__(self, at: Array, deriv: int) -> Array:
        return np.interp(at, self.nodes, self.shape[deriv])

    def root(self, at: Array, deriv: int) -> Array:
        return np.array([np.interp(at, self.nodes, row) for row in self.doubt[deriv]])


class DoseBasis:
    """The spline's `smooth` functions, then one for each heap and each break. All have mean 0 and variance 1."""

    def __init__(
        self,
        doses: Distribution,
        knots: int,
        mass_points: Array,
        heaps: ArrayLike = (),
        breaks: Sequence[Break] = (),
        crowding: float | None = None,
    ) -> None:
        self.mass_points, self.heaps, self.breaks = mass_points, np.asarray(heaps, dtype=float), tuple(breaks)
        self.crowding = crowding
        _require_resolution(doses.without(mass_points))
        self._spline = spline = SplineBasis(doses, knots, mass_points, crowding)
        self.kinds = ["heap"] * len(self.heaps) + [one.kind for one in breaks]
        self.smooth, self.free, self.size = spline.size, spline.free, spline.size + len(self.kinds)
        self.roughness = np.r_[spline.roughness, np.ones(len(self.kinds))]

        # From this basis to the one that products use. A skewed dose's line would carry an interaction that was
        # fitted where rows crowd far out into the tail, so that basis is built on ranks instead.
        self.crossing = np.eye(self.size)
        if spline.skewed:
            self.crossing[: self.smooth, : self.smooth] = spline.on_ranks(doses)

        share = doses.mass / doses.mass.sum()
        heaped = share[doses.values.searchsorted(self.heaps)]
        values = np.reshape([one(doses.values, 0) for one in breaks], (-1, len(share)))
        self._centre = np.r_[heaped, values @ share]
        self._sd = np.sqrt(np.maximum(np.r_[heaped, values**2 @ share] - self._centre**2, 1e-300))

        # Enough doses to fix any function in the basis.
        places, gaps = spline.spline.knots, np.diff(spline.spline.knots)
        between = places[:-1] + gaps * np.array([[0.31], [0.69]] if self.kinds else [[0.5]])
        beside = [one.place + BESIDE * np.interp(one.place, places[1:], gaps) for one in breaks]
        self.nodes = np.r_[places, between.ravel(), mass_points, self.heaps, *beside].clip(doses.low, doses.high)
        self.at_nodes = self.with_constant(self.nodes)
        self.projection = np.linalg.pinv(self.at_nodes).T  # from curves' values at the nodes to their coefficients

    def __call__(self, at: Array, deriv: int = 0, *, continuous: bool = False) -> Array:
        """The functions, or their slopes. A mass point or a heap has none, and takes that of the curve beside it."""
        smooth = self._spline(at, deriv, continuous=continuous)
        return np.column_stack([smooth, self._local(at, deriv, continuous)]) if self.kinds else smooth

    def sums(self, at: Array, coefficients: Array) -> Array:
        """Of the first so many functions, for each column of coefficients."""
        sums, local = self._spline.sums(at, coefficients[: self.smooth]), coefficients[self.smooth :]
        return sums + self._local(at)[:, : len(local)] @ local if local.any() else sums

    def piecewise(self, at: Array) -> tuple[Array, Array]:
        """Each dose's piece, and a few functions which, times that one of `pieces`, give `with_constant`."""
        piece, powers = self._spline.spline.local(at)
        return piece, np.column_stack([powers, self._local(at)]) if self.kinds else powers

    @cached_property
    def pieces(self) -> Array:
        cubics, local = self._spline.cubics, len(self.kinds)
        pieces = np.zeros((len(cubics), CUBIC + local, 1 + self.size))
        pieces[:, 0, 0], pieces[:, :CUBIC, 1 : 1 + self.smooth] = 1, cubics
        pieces[:, CUBIC:, 1 + self.smooth :] = np.eye(local)
        return pieces

    def _local(self, at: Array, deriv: int = 0, continuous: bool = False) -> Array:
        on_heaps = (at[:, None] == self.heaps) * float(not (deriv or continuous))
        local = np.column_stack([on_heaps, *(one(at, deriv) for one in self.breaks)])
        return (local - (1 - deriv) * self._centre) / self._sd

    def with_constant(self, at: Array, deriv: int = 0, *, continuous: bool = False) -> Array:
        return np.column_stack([np.full(len(at), 1.0 - deriv), self(at, deriv, continuous=continuous)])

    def heights(self, coefficients: Array) -> Array:
        """Of the breaks, from coefficients on `with_constant`."""
        return (coefficients[1 + self.smooth :] / self._sd)[len(self.heaps) :]


def _require_resolution(doses: Distribution) -> None:
    if 0 < WIDEST * np.ptp(doses.quantile([0.05, 0.95])) < doses.high - doses.low:
        raise CausalCurveError(
            f"The dose runs from {doses.low:g} to {doses.high:g}, over {WIDEST:,.0f} times the range of most rows, and "
            "no spline can hold both. If the extreme is a code for a missing value, set it to NaN. Otherwise use "
            "trim=, or dose(t, transform='log')."
        )
