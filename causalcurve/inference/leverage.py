"""Residuals as a jackknife would find them. A fit's own hide the part of each error that it took up."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks
from causalcurve.data.sample import Sample
from causalcurve.inference.clusters import cluster_sums

T = TypeVar("T")
MOST_LEVERAGE = 0.9


class Fitted(NamedTuple):
    """A chunk's rows in a regression."""

    unit: Array
    mass: Array
    gradient: Array | float  # of the link's inverse
    columns: Array
    residuals: Array
    leverage: Array

    def left_out(self, shifts: Array | None) -> Array:
        """The residuals, as if each row and its cluster had been left out."""
        residuals = hc3(self.residuals, self.leverage)
        return residuals if shifts is None else residuals + self.gradient * shifts[self.unit]


def cluster_shifts(sample: Sample, chunks: Chunks[T], fitted: Callable[[T], Fitted], inverse: Array) -> Array | None:
    """The part of each cluster's common shock that a regression took up. `inverse` is its penalised Gram matrix's."""
    if not sample.clustered:
        return None

    def weighted(chunk: T) -> tuple[Array, Array]:
        rows = fitted(chunk)
        working = rows.mass * rows.gradient
        means = working, rows.mass * rows.residuals, rows.mass * rows.left_out(None)
        return rows.unit, np.column_stack([*means, rows.columns * working[:, None]])

    sums = cluster_sums(chunks, weighted)
    total, columns = sums[:, 0] + 1e-300, sums[:, 3:]
    leverage = beyond_even_share(np.vecdot(columns @ inverse, columns) / total, sample)
    return (hc3(sums[:, 1], leverage) - sums[:, 2]) / total


def beyond_even_share(leverage: Array, sample: Sample) -> Array:
    """A cluster's leverage, less the 1 / G that the factor G / (G - 1) already allows for."""
    return 1 - (1 - leverage) / (1 - 1 / sample.units)


def hc3(residuals: Array, leverage: Array) -> Array:
    return residuals / (1 - np.minimum(leverage, MOST_LEVERAGE))
