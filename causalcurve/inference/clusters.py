"""Sums of rows within clusters."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy import sparse

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks

T = TypeVar("T")


def cluster_sums(chunks: Chunks[T], scores: Callable[[T], tuple[Array, Array]]) -> Array:
    """A row for each cluster. `scores` gives a chunk's units and its rows' values."""
    units, sums = zip(*chunks.collect(lambda chunk: _unit_sums(*scores(chunk))), strict=True)
    return _unit_sums(np.concatenate(units), np.concatenate(sums))[1]


def _unit_sums(unit: Array, scores: Array) -> tuple[Array, Array]:
    """The distinct units, and the sum of each one's rows of `scores`."""
    units, index = np.unique(unit, return_inverse=True)
    members = sparse.csc_array((np.ones(len(unit)), index, np.arange(len(unit) + 1)))
    return units, members @ scores
