"""Increasing functions of the dose, for models that take it to be about normal."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.core.scale import Scale
from causalcurve.data.sample import Sample

DECILES_APART = 2.563  # the first and the last, in a normal's standard deviations
OUTLYING = 1.5  # the standard deviation, over the robust one that the deciles give
FENCE = 3  # in robust standard deviations; a dose beyond it is drawn in to within one more


@dataclass(frozen=True, eq=False)
class Transform:
    name: str
    function: Callable[[Array], tuple[Array, Array]]  # values and slopes
    scale: Scale  # of its values over the sample

    @classmethod
    def none(cls, sample: Sample) -> "Transform":
        return cls("dose", _identity, sample.dose_scale)

    @classmethod
    def log(cls, sample: Sample) -> "Transform":
        return cls._over(sample, "log dose", partial(_shifted_log, 0, 1))

    @classmethod
    def symmetrising(cls, sample: Sample) -> "Transform":
        """A shifted logarithm for a skewed dose, and a fence against outlying values. Other doses are left alone."""
        doses = sample.doses.without(sample.doses.mass_points)
        low, middle, high = deciles = doses.quantile([0.1, 0.5, 0.9])
        variance = np.cov(doses.values, aweights=doses.mass, ddof=0)
        outlying = not doses.few and 0 < (OUTLYING * (high - low) / DECILES_APART) ** 2 < variance
        if not doses.skewed and not outlying:
            return cls.none(sample)
        first: Callable[[Array], tuple[Array, Array]] = _identity
        if doses.skewed:
            side = np.sign(high + low - 2 * middle)
            edge = sample.doses.low if side > 0 else sample.doses.high
            # The origin that makes the deciles symmetric about the median, if it lies clear of every dose.
            origin = middle - (middle - low) * (high - middle) / (high + low - 2 * middle)
            first = partial(_shifted_log, edge - side * max(side * (edge - origin), 0.01 * (high - low)), side)
        low, middle, high = first(deciles)[0]
        name = "shifted log dose" if doses.skewed else "dose with outliers drawn in"
        return cls._over(sample, name, partial(_fenced, first, middle, (high - low) / DECILES_APART))

    @classmethod
    def _over(cls, sample: Sample, name: str, function: Callable[[Array], tuple[Array, Array]]) -> "Transform":
        return cls(name, function, Scale.pooled([Scale.moments(function(sample.doses.values)[0], sample.doses.mass)]))

    @property
    def is_none(self) -> bool:
        return self.function is _identity

    def __call__(self, dose: Array) -> Array:
        """Standardised."""
        return self.scale(self.function(dose)[0])

    def applied(self, sample: Sample) -> Sample:
        doses, unit = Distribution(self(sample.doses.values), sample.doses.mass), Scale(np.zeros(()), np.ones(()))
        return replace(sample.assign(dose=lambda rows: self(rows.dose)), doses=doses, dose_scale=unit)

    def slope(self, dose: Array) -> Array:
        return self.function(dose)[1] / self.scale.sd


def _identity(dose: Array) -> tuple[Array, Array]:
    return dose, np.broadcast_to(1.0, dose.shape)


def _shifted_log(origin: float, side: float, dose: Array) -> tuple[Array, Array]:
    distance = side * (dose - origin)
    return side * np.log(distance), 1 / distance


def _fenced(
    first: Callable[[Array], tuple[Array, Array]], centre: float, sd: float, dose: Array
) -> tuple[Array, Array]:
    values, slopes = first(dose)
    standard = (values - centre) / sd
    inside = np.clip(standard, -FENCE, FENCE)
    squeeze = 1 / (1 + np.abs(standard - inside))
    return inside + (standard - inside) * squeeze, slopes / sd * squeeze**2
