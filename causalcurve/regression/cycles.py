"""Cycles in one column, such as the seasons in a date, found in the periodogram of a model's residuals."""

from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.optimize import minimize_scalar

from causalcurve.core.arrays import Array

FEWEST_CYCLES = 2.5  # a spline follows fewer
HARMONICS = 32  # enough for one holiday in a year
MOST_BINS = 2**16  # for a daily cycle over twenty years
PADDING = 2  # so that a peak does not fall between two frequencies
BESIDE = 20 * PADDING  # frequencies, on each side of a peak


@dataclass(frozen=True, eq=False)
class Cycle:
    """The cosine and sine of each harmonic."""

    column: int
    origin: float
    period: float

    @property
    def columns(self) -> tuple[int]:
        return (self.column,)

    @property
    def roughness(self) -> Array:
        return np.repeat(np.arange(1.0, 1 + HARMONICS), 2)

    def __call__(self, covariates: Array, coefficients: Array) -> Array:
        """Sums of the first so many functions, a column each."""
        count = len(coefficients)
        first = np.exp(2j * np.pi * (covariates[:, self.column] - self.origin) / self.period)
        waves = np.cumprod(np.broadcast_to(first[:, None], (len(first), (count + 1) // 2)), axis=1)
        values = np.sqrt(2) * np.ascontiguousarray(waves).view(float)[:, :count]
        return values @ coefficients


class Periodogram:
    """Of residuals, against a column whose values may be unevenly spaced."""

    def __init__(self, covariates: Array, column: int) -> None:
        values = covariates[:, column]
        ordered = np.sort(values)
        # Without the extremes, which a missing-value code would put far from the rest.
        low, high = ordered[[len(values) // 100, -1 - len(values) // 100]]
        distinct = np.count_nonzero(np.diff(ordered[(low <= ordered) & (ordered <= high)]))
        self.frequencies = distinct // 2 if distinct > 6 * FEWEST_CYCLES else 0
        self._column, self._low, self._span = column, low, high - low or 1
        self._place = (values - low) / self._span
        self._inside = (self._place >= 0) & (self._place <= 1)
        self._bins = min(fft.next_fast_len(2 * distinct + 1, real=True), MOST_BINS)
        self._bin = (self._place[self._inside] * self._bins).round().astype(int)

    def peak(self, scores: Array, variance: float) -> tuple[float, float]:
        """The log Bayes factor of the strongest cycle, and how often it repeats. The scores' sum has `variance`."""
        if not self.frequencies:
            return -np.inf, 0
        spectrum = fft.rfft(np.bincount(self._bin, scores[self._inside]).astype(np.float32), PADDING * self._bins)
        first = int(PADDING * FEWEST_CYCLES)
        power = np.abs(spectrum[first : PADDING * self.frequencies + 2]) ** 2 / (variance + 1e-300)
        best = int(power.argmax())
        # Against the frequencies beside it, where they stand above the noise: a rough curve is no cycle.
        beside = power[max(best - BESIDE, 0) : best + BESIDE]
        peak = power[best] / max(np.median(beside) / np.log(2), 1)
        return float(peak - np.log((1 + peak) * len(power))), (first + best) / PADDING

    def cycle(self, weight: Array, response: Array, variance: float) -> Cycle:
        """At the exact peak, net of any trend."""
        place, scores = self._place[self._inside], np.zeros(len(weight))
        trend = np.polynomial.Polynomial.fit(place, response[self._inside], 3)(place)
        scores[self._inside] = inside = weight[self._inside] * (response[self._inside] - trend)
        repeats = self.peak(scores, variance)[1]
        found = minimize_scalar(
            lambda often: -abs(inside @ np.exp(2j * np.pi * often * place)),
            bounds=(repeats - 1 / PADDING, repeats + 1 / PADDING),
            options={"xatol": 1e-4},
        )
        return Cycle(self._column, self._low, self._span / found.x)
