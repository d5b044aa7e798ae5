"""Clusters in two dimensions (Cameron, Gelbach and Miller 2011)."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks
from causalcurve.core.tally import Tally
from causalcurve.data.rows import CELL_BASE
from causalcurve.data.sample import Sample

T = TypeVar("T")


def two_way_root(sample: Sample, chunks: Chunks[T], influence: Callable[[T], tuple[Array, Array]]) -> Array:
    """Of the covariances by each dimension, less that by the cells that both count. `influence` gives `Rows.cell`.

    The difference can have negative eigenvalues, which are set to zero.
    """
    distinct = len(np.unique(sample.rows.cell)) == len(sample)

    def sums(chunk: T) -> tuple[Any, ...]:
        cell, values = influence(chunk)
        by_cell = values.T @ values if distinct else Tally.from_rows(cell, values)
        return *(Tally.from_rows(own, values) for own in np.divmod(cell, CELL_BASE)), by_cell

    def covariance(tally: Tally) -> Array:
        rows = tally.merged()[1]
        return rows.T @ rows * len(rows) / (len(rows) - 1)

    first, second, cells = chunks.total(sums)
    both = cells * len(sample) / (len(sample) - 1) if distinct else covariance(cells)
    values, vectors = np.linalg.eigh(covariance(first) + covariance(second) - both)
    return (vectors * np.sqrt(np.maximum(values, 0))).T
