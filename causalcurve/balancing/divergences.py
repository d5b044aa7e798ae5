"""Distances of the weights from 1. Each has a dual, in which a weight is a function of its row's index c'm."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array

STABLE_FLOOR = 1e-8


@dataclass(frozen=True)
class Divergence:
    """The dual minimises the mean of a potential of the index, whose derivative is the weight, less targets'm."""

    weight: Callable[[Array], Array]
    potential: Callable[[Array, Array], Array]  # from the index and the weight
    response: Callable[[Array], Array]  # d log weight / d index, from the weight
    unbounded: float  # no solution has a dual objective this low


def _same(_index: Array, weight: Array) -> Array:
    return weight


def _floored(index: Array) -> Array:
    return np.maximum(1 + index, STABLE_FLOOR)


def _quadratic(index: Array, weight: Array) -> Array:
    return weight * (1 + index - weight / 2)


def _inverse_if_free(weight: Array) -> Array:
    return (weight > 1e3 * STABLE_FLOOR) / np.maximum(weight, STABLE_FLOOR)


# At a solution the objective is 1 less the weights' entropy, or 1 less half their mean square.
ENTROPY = Divergence(np.exp, _same, np.ones_like, unbounded=-60)
VARIANCE = Divergence(_floored, _quadratic, _inverse_if_free, unbounded=-1e7)
