"""Sums of rows within clusters."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from causalcurve.core.arrays import Array, matrix_root
from causalcurve.core.chunks import BLOCK_CELLS, Chunks
from causalcurve.core.tally import Tally

T = TypeVar("T")


def cluster_sums(chunks: Chunks[T], scores: Callable[[T], tuple[Array, Array]]) -> Array:
    """A row for each cluster. `scores` gives a chunk's units and its rows' values."""
    return chunks.total(lambda chunk: Tally.from_rows(*scores(chunk))).merged()[1]


def joint_root(units: Sequence[Array], roots: Sequence[Array]) -> Array:
    """For groups side by side, from roots with a row for each of a group's `units`, which are in order."""
    count, width = max(own[-1] for own in units) + 1, sum(root.shape[1] for root in roots)

    def rows(start: int, stop: int) -> Array:
        block = np.zeros((stop - start, len(roots), width // len(roots)))
        for number, (own, root) in enumerate(zip(units, roots, strict=True)):
            inside = slice(*own.searchsorted([start, stop]))
            block[own[inside] - start, number] = root[inside]
        return block.reshape(-1, width)

    step = max(BLOCK_CELLS // width, width)
    if count <= step:
        return rows(0, count)
    blocks = (rows(start, min(start + step, count)) for start in range(0, count, step))
    return matrix_root(sum((block.T @ block for block in blocks), np.zeros((width, width))))
