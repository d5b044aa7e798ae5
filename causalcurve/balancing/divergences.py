"""Distances of the weights from 1. Each has a dual, in which a weight is a function of its row's index c'm."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from causalcurve.core.arrays import Array

AT_LIMIT = 1e-5  # a solver leaves a weight about this far from a limit that binds


@dataclass(frozen=True)
class Divergence:
    """Entropy, and the base of the other. The dual minimises the mean potential less targets'm."""

    cap: float = np.inf
    floor: ClassVar[float] = 0

    def lowest(self, largest: float) -> float:
        """The dual at a solution is 1 less the weights' entropy, so below this no weight under `largest` solves it."""
        return -float(np.log(largest))

    def weight(self, index: Array) -> Array:
        return np.exp(index if np.isinf(self.cap) else np.minimum(index, np.log(self.cap)))

    def potential(self, index: Array, weight: Array) -> Array:
        """Its derivative in the index is the weight."""
        return weight if np.isinf(self.cap) else weight * (1 + np.maximum(index - np.log(self.cap), 0))

    def response(self, weight: Array) -> Array:
        """d log weight / d index."""
        return 1.0 * (weight < self.cap - AT_LIMIT)


class Variance(Divergence):
    floor = 1e-8

    def lowest(self, largest: float) -> float:
        """Here it is 1 less half their mean square."""
        return -largest / 2

    def weight(self, index: Array) -> Array:
        return np.clip(1 + index, self.floor, self.cap)

    def potential(self, index: Array, weight: Array) -> Array:
        return weight * (1 + index - weight / 2)

    def response(self, weight: Array) -> Array:
        return super().response(weight) * (weight > AT_LIMIT) / np.maximum(weight, AT_LIMIT)
