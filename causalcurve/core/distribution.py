"""The observed distribution of a variable, most often the dose."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array

FEW_VALUES = 15  # with no more, a variable is read at its own values only
SKEWED = 0.3  # Kelly's skewness
CLOSEST_KNOTS = 0.4  # of the gap that even spacing over the central values would give


@dataclass(frozen=True, eq=False)
class Distribution:
    """The distinct values in order, with the sampling weight at each."""

    values: Array
    mass: Array

    @classmethod
    def from_values(cls, dose: Array, weight: Array) -> "Distribution":
        dose = dose + 0.0  # -0.0 would print with its sign
        if weight.min() == weight.max():
            values, counts = np.unique(dose, return_counts=True)
            return cls(values, counts * weight[0])
        values, index = np.unique(dose, return_inverse=True)
        return cls(values, np.bincount(index, weight))

    @property
    def low(self) -> float:
        return float(self.values[0])

    @property
    def high(self) -> float:
        return float(self.values[-1])

    @property
    def few(self) -> bool:
        return len(self.values) <= FEW_VALUES

    @cached_property
    def splines(self) -> dict[Any, Any]:
        """Those that were built on it."""
        return {}

    @cached_property
    def skewed(self) -> bool:
        low, middle, high = self.quantile([0.1, 0.5, 0.9])
        return abs(high + low - 2 * middle) > SKEWED * (high - low) and not self.few

    def log_origin(self, low: float, high: float) -> tuple[float, float]:
        """For a logarithm that undoes the skew of values from `low` to `high`: its origin, and their side of that."""
        lower, middle, upper = self.quantile([0.1, 0.5, 0.9])
        side = np.sign(upper + lower - 2 * middle)
        edge = low if side > 0 else high
        # The origin that makes the deciles symmetric about the median, if it lies clear of every value.
        origin = middle - (middle - lower) * (upper - middle) / (upper + lower - 2 * middle)
        return edge - side * max(side * (edge - origin), 0.01 * (upper - lower)), side

    def unskewed(self, values: Array) -> Array:
        if not self.skewed:
            return values
        origin, side = self.log_origin(self.low, self.high)
        return side * np.log(side * (values - origin))

    @cached_property
    def cumulative(self) -> Array:
        return np.cumsum(self.mass) / self.mass.sum()

    def quantile(self, shares: ArrayLike) -> Array:
        # The slack keeps rounding in the cumulative sum from deciding a tie.
        index = np.searchsorted(self.cumulative, np.asarray(shares) * (1 - 1e-11))
        return self.values[np.minimum(index, len(self.values) - 1)]

    def distinct_quantiles(self, shares: Array) -> Array:
        """Distinct quantiles, with each run of ties cut down so that they do not collapse onto it."""
        if len(self.values) <= len(shares):
            return self.values
        capped = Distribution(self.values, np.minimum(self.mass, self.mass.sum() / len(shares)))
        return np.unique(capped.quantile(shares))

    def among(self, given: Array) -> Array:
        """Those that are among the values."""
        return given[self.values.take(self.values.searchsorted(given), mode="clip") == given]

    def without(self, mass_points: Array) -> "Distribution":
        return self.where(~np.isin(self.values, mass_points)) if len(mass_points) else self

    def where(self, kept: Array) -> "Distribution":
        return Distribution(self.values[kept], self.mass[kept])

    def between(self, low: float, high: float) -> "Distribution":
        return self.where((low <= self.values) & (self.values <= high))

    def binned(self, bins: int) -> "Distribution":
        """At most `bins` doses of about equal mass, for averages over the distribution."""
        if len(self.values) <= bins:
            return self
        index = np.unique((self.cumulative * bins * (1 - 1e-11)).astype(int), return_inverse=True)[1]
        mass = np.bincount(index, self.mass)
        return Distribution(np.clip(np.bincount(index, self.mass * self.values) / mass, self.low, self.high), mass)

    def knots(self, count: int) -> Array:
        """Quantiles, closer in rank towards the tails, where equal shares of the rows span long stretches of dose."""
        even = np.linspace(0, 1, count)
        knots = self.distinct_quantiles(0.3 * even + 0.35 * (1 - np.cos(np.pi * even)))
        knots = knots[np.diff(knots, prepend=-np.inf) > 1e-9 * np.ptp(knots)]
        return knots if len(knots) > 2 else np.linspace(self.low, self.high, 3)

    def spaced_knots(self, count: int) -> Array:
        """Never so close that a curve could follow the tiny variation inside a clump of values."""
        knots = self.knots(count)
        places = self.unskewed(knots)
        gap, kept = CLOSEST_KNOTS * np.ptp(self.unskewed(self.quantile([0.05, 0.95]))) / count, [0]
        for number in range(1, len(knots) - 1):
            if min(places[number] - places[kept[-1]], places[-1] - places[number]) > gap:
                kept.append(number)
        return knots[[*kept, -1]] if len(kept) > 1 else np.linspace(self.low, self.high, 3)
