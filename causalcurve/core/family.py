"""Outcome families: the range that a mean can take, and the link that keeps it there."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from causalcurve.core.arrays import Array


@dataclass(frozen=True)
class Family:
    """The identity link, and the base of the others."""

    low: float = -np.inf
    high: float = np.inf
    stated: bool = False  # the user asked for it, so no learner may prefer another link
    name = "gaussian"

    @property
    def linear(self) -> bool:
        return type(self) is Family

    def link(self, mean: Array) -> Array:
        return mean

    def mean(self, eta: Array) -> Array:
        return eta

    def gradient(self, eta: Array) -> Array:
        """d mean / d eta, which for these canonical links is also the working weight."""
        return np.ones_like(eta)

    def variance(self, mean: Array) -> Array:
        """The `gradient` at a mean."""
        return np.ones_like(mean)

    def curvature(self, eta: Array) -> Array:
        return np.zeros_like(eta)


@dataclass(frozen=True)
class Binomial(Family):
    """The logit link, stretched between the outcome's two values."""

    low: float = 0
    high: float = 1
    name = "binomial"

    def link(self, mean: Array) -> Array:
        share = np.clip((mean - self.low) / (self.high - self.low), 1e-15, 1 - 1e-15)
        return np.log(share / (1 - share))

    def mean(self, eta: Array) -> Array:
        return self.low + (self.high - self.low) * expit(eta)

    def gradient(self, eta: Array) -> Array:
        odds = np.exp(-np.abs(eta))
        return (self.high - self.low) * odds / (1 + odds) ** 2

    def variance(self, mean: Array) -> Array:
        return (mean - self.low) * (self.high - mean) / (self.high - self.low)

    def curvature(self, eta: Array) -> Array:
        return self.gradient(eta) * (1 - 2 * expit(eta))


@dataclass(frozen=True)
class Poisson(Family):
    low: float = 0
    name = "poisson"

    def link(self, mean: Array) -> Array:
        return np.log(np.maximum(mean - self.low, 1e-300))

    def mean(self, eta: Array) -> Array:
        return self.low + self.gradient(eta)

    def gradient(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, 300))

    def variance(self, mean: Array) -> Array:
        return mean - self.low

    curvature = gradient
