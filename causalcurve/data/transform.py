"""Increasing functions of the dose."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.core.scale import Scale

DECILES_APART = 2.563  # the first and the last, in a normal's standard deviations
OUTLYING = 1.5  # the standard deviation, over the robust one that the deciles give
FENCE = 3  # in robust standard deviations; a dose beyond it is drawn in to within one more

Function = Callable[[Array], tuple[Array, Array]]  # values and slopes
UNSCALED = Scale(np.zeros(()), np.ones(()))


def unchanged(dose: Array) -> tuple[Array, Array]:
    return dose, np.broadcast_to(1.0, dose.shape)


@dataclass(frozen=True, eq=False)
class Transform:
    name: str = "dose"
    function: Function = unchanged
    scale: Scale = UNSCALED  # applied last

    @classmethod
    def log(cls, doses: Distribution) -> "Transform":
        """A mass point that has no logarithm stands at half the least positive dose, and any next one at half that."""
        cut = np.searchsorted(doses.values, 0, side="right")
        return cls("log dose", partial(_log, doses.values[:cut], doses.values[cut]))

    @classmethod
    def symmetrising(cls, doses: Distribution, mass_points: Array) -> "Transform":
        """A shifted logarithm for a skewed dose, and a fence against outliers. Other doses are left alone."""
        rest = doses.without(mass_points)
        low, middle, high = deciles = rest.quantile([0.1, 0.5, 0.9])
        variance = np.cov(rest.values, aweights=rest.mass, ddof=0)
        outlying = not rest.few and 0 < (OUTLYING * (high - low) / DECILES_APART) ** 2 < variance
        if not rest.skewed and not outlying:
            return cls()
        first: Function = partial(_shifted_log, *rest.log_origin(doses.low, doses.high)) if rest.skewed else unchanged
        low, middle, high = first(deciles)[0]
        name = "shifted log dose" if rest.skewed else "dose with outliers drawn in"
        return cls(name, partial(_fenced, first, middle, (high - low) / DECILES_APART))

    def standardised(self, doses: Distribution) -> "Transform":
        scale = Scale.pooled([Scale.moments(self.function(doses.values)[0], doses.mass)])
        return Transform(self.name, self.function, scale)

    @property
    def is_identity(self) -> bool:
        return self.function is unchanged

    def __call__(self, dose: Array) -> Array:
        return self.scale(self.function(dose)[0])

    def slope(self, dose: Array) -> Array:
        return self.function(dose)[1] / self.scale.sd


def _log(not_positive: Array, least: float, dose: Array) -> tuple[Array, Array]:
    halvings = len(not_positive) - np.searchsorted(not_positive, dose)
    return _shifted_log(0, 1, np.where(dose > 0, dose, least / 2.0**halvings))


def _shifted_log(origin: float, side: float, dose: Array) -> tuple[Array, Array]:
    distance = side * (dose - origin)
    return side * np.log(distance), 1 / distance


def _fenced(first: Function, centre: float, sd: float, dose: Array) -> tuple[Array, Array]:
    values, slopes = first(dose)
    standard = (values - centre) / sd
    inside = np.clip(standard, -FENCE, FENCE)
    squeeze = 1 / (1 + np.abs(standard - inside))
    return inside + (standard - inside) * squeeze, slopes / sd * squeeze**2
