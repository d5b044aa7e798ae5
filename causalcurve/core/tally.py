"""Sums by key, which can themselves be added up over the chunks of a pass."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import BLOCK_CELLS


def unit_sums(unit: Array, scores: Array, weight: Array | None = None) -> tuple[Array, Array]:
    """The distinct units, and the sum of each one's rows of `scores`."""
    units, index = np.unique(unit, return_inverse=True)
    members = sparse.csc_array(
        (np.ones(len(unit)) if weight is None else weight, index, np.arange(len(unit) + 1)), (len(units), len(unit))
    )
    return units, members @ scores


@dataclass(frozen=True, eq=False)
class Tally:
    """Its size follows the distinct keys, and not the rows."""

    blocks: tuple[tuple[Array, Array], ...]

    @classmethod
    def from_rows(cls, keys: Array, values: Array | None = None) -> "Tally":
        """Without `values`, the rows are counted."""
        return cls((np.unique(keys, return_counts=True) if values is None else unit_sums(keys, values),))

    def __add__(self, other: "Tally") -> "Tally":
        both = Tally(self.blocks + other.blocks)
        # Merging only when the size has doubled keeps the cost linear.
        crowded = sum(sums.size for _, sums in both.blocks) > max(2 * self.blocks[0][1].size, BLOCK_CELLS)
        return Tally((both.merged(),)) if crowded else both

    def merged(self) -> tuple[Array, Array]:
        """The distinct keys in order, and their sums."""
        return unit_sums(*map(np.concatenate, zip(*self.blocks, strict=True))) if self.blocks[1:] else self.blocks[0]
