"""How the dose is modelled: its mass points, transform, basis and grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.core.dose_basis import Break, DoseBasis
from causalcurve.core.scale import Scale
from causalcurve.core.splines import knot_count
from causalcurve.data.transform import Transform

GRID_POINTS = 50  # enough for a smooth plot
GRID_TAIL = 0.05  # at each end, where few rows lie
MASS_POINT_SHARE = 0.05  # of the weight; a level of its own for fewer rows would be mostly noise
OVER_NEIGHBOURS = 3  # times the weight of the doses beside it, which the ends of a discrete dose do not reach
HEAPED = 1.5  # times the rows at the doses beside it, which the mode of a smooth distribution does not reach
MOST_HEAPS = 40  # a level for the rest would rest on under a fortieth of the rows


@dataclass(frozen=True)
class Overrides:
    """What `dose()` states. None leaves a choice to the data."""

    transform: str | None = None
    mass_points: Any = None


@dataclass(frozen=True, eq=False)
class Treatment:
    doses: Distribution  # of the sample
    scale: Scale
    reference: Distribution  # that the choices rest on: the sample's, or that of all its imputed copies
    size: int  # the rows
    overrides: Overrides
    mass_points: Array  # doses with a level of their own
    original: "Treatment | None" = None  # where these doses are a transform of the user's

    @classmethod
    def settle(cls, doses: Distribution, scale: Scale, size: int, overrides: Overrides) -> "Treatment":
        stated = overrides.mass_points
        mass_points = _found_mass_points(doses) if stated is None else np.intersect1d(stated, doses.values)
        return cls(doses, scale, doses, size, overrides, mass_points)

    @classmethod
    def shared(cls, copies: Sequence["Treatment"]) -> list["Treatment"]:
        """The same choices for every imputed copy of a sample."""
        values, mass = zip(*((copy.doses.values, copy.doses.mass / len(copies)) for copy in copies), strict=True)
        first, pooled = copies[0], Distribution.from_values(np.concatenate(values), np.concatenate(mass))
        settled = cls.settle(pooled, first.scale, first.size, first.overrides)
        return [replace(settled, doses=copy.doses, scale=copy.scale) for copy in copies]

    @property
    def stated_mass_points(self) -> Array:
        """A method must honour these, or refuse."""
        return np.empty(0) if self.overrides.mass_points is None else self.mass_points

    @property
    def identity(self) -> Transform:
        """It only standardises."""
        return Transform(scale=self.scale)

    @cached_property
    def stated(self) -> Transform:
        """To the scale on which every method works."""
        return Transform.log(self.reference) if self.overrides.transform == "log" and not self.original else Transform()

    @cached_property
    def symmetrising(self) -> Transform:
        """For models that take the dose to be about normal. It standardises too."""
        if self.overrides.transform == "none":
            return self.identity
        found = Transform.symmetrising(self.reference, self.mass_points)
        return self.identity if found.is_identity else found.standardised(self.doses)

    def transformed(self, transform: Transform) -> "Treatment":
        doses, reference = (
            Distribution.from_values(transform(given.values), given.mass) for given in (self.doses, self.reference)
        )
        scale = Scale.pooled([Scale.moments(doses.values, doses.mass)])
        return Treatment(doses, scale, reference, self.size, self.overrides, transform(self.mass_points), self.reported)

    @property
    def reported(self) -> "Treatment":
        """In the user's units."""
        return self.original or self

    def on_model_scale(self, at: Array, deriv: int = 0) -> tuple[Array, Array]:
        """The user's doses, and the transform's slope at each. A log curve starts at the least dose."""
        user = self.reported
        if self.original:
            least = user.reference.values[user.reference.values > 0][0]
            at = np.where(np.isin(at, user.mass_points) & (deriv == 0), at, np.maximum(at, least))
        return user.stated.function(at)

    def knots(self, mass_points: Array, share: float = 1) -> Array:
        """For a penalised spline or, with a `share` of them, for one that is not."""
        return self.reference.without(mass_points).spaced_knots(int(share * knot_count(self.size)))

    @cached_property
    def basis(self) -> DoseBasis:
        return DoseBasis(self.reference, knot_count(self.size), self.mass_points)

    def basis_with(self, heaps: Array, breaks: Sequence[Break] = (), crowding: float | None = None) -> DoseBasis:
        heaps = self.reference.among(heaps)  # partitioned doses may be known only in bins
        return DoseBasis(self.reference, knot_count(self.size), self.mass_points, heaps, breaks, crowding)

    def heaps(self, dose: Array) -> Array:
        """Other doses at which these rows are far more than at those beside them, the largest first."""
        values, counts = np.unique(dose, return_counts=True)
        padded = np.pad(counts, 1, mode="reflect")
        beside = (padded[2:] + padded[:-2]) / 2
        z = (counts - HEAPED * beside) / np.sqrt(counts + HEAPED**2 * beside / 2)
        found = (z > 2) & ~np.isin(values, self.mass_points) & (self.overrides.mass_points is None) & (len(values) > 4)
        return values[found][np.argsort(-counts[found], kind="stable")[:MOST_HEAPS]]

    @cached_property
    def grid(self) -> Array:
        if self.reference.few:
            return self.reference.values
        rest = self.reference.without(self.mass_points)
        low, high = rest.quantile([GRID_TAIL, 1 - GRID_TAIL])
        if low == high:
            low, high = rest.low, rest.high
        return np.union1d(self.mass_points, np.linspace(low, high, GRID_POINTS))

    def nodes(self) -> Array:
        """Doses so close together, in the tails and where the rows crowd, that a curve can be interpolated."""
        doses = self.doses
        inner = self.mass_points[(doses.low < self.mass_points) & (self.mass_points < doses.high)]
        beside = inner[:, None] + 1e-9 * (doses.high - doses.low) * np.array([-1, 0, 1])
        quantiles = doses.distinct_quantiles(np.linspace(0, 1, 41))
        return np.unique(
            np.r_[quantiles, np.linspace(doses.low, doses.high, 25), doses.values[[1, -2]], beside.ravel()]
        )


def _found_mass_points(doses: Distribution) -> Array:
    """The lowest and highest dose, where far more rows sit than at the doses beside them."""
    if len(doses.values) < 5:
        return np.empty(0)
    mass, least = doses.mass, MASS_POINT_SHARE * doses.mass.sum()
    ends = [(0, mass[1:3]), (-1, mass[-3:-1])]
    return doses.values[[end for end, near in ends if mass[end] > max(least, OVER_NEIGHBOURS * near.max())]]
