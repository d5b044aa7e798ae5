"""Standardised columns: dense or, where most cells hold their column's usual value, sparse."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks

SPARSE_SHARE = 0.1  # of the cells, beyond which dense products are faster
FEWEST_SPARSE_COLUMNS = 60  # likewise


@dataclass(frozen=True, eq=False)
class Scale:
    """Means and standard deviations under the sampling weights."""

    centre: Array
    sd: Array

    @classmethod
    def from_chunks(cls, columns: Chunks[tuple[Array, Array]]) -> "Scale":
        """From chunks of values and their weights."""
        return cls.pooled(columns.collect(lambda chunk: cls.moments(*chunk)))

    @staticmethod
    def moments(values: Array, weight: Array) -> tuple[float, Array, Array]:
        """The total weight, the means and the sums of squares about them."""
        total = weight.sum()
        centre = weight @ values / total
        squares = values - centre
        squares *= squares
        return total, centre, weight @ squares

    @classmethod
    def pooled(cls, moments: Sequence[tuple[float, Array, Array]]) -> "Scale":
        totals, centres, squares = map(np.array, zip(*moments, strict=True))
        centre = totals @ centres / totals.sum()
        return cls(centre, np.sqrt((squares.sum(axis=0) + totals @ (centres - centre) ** 2) / totals.sum()))

    def __getitem__(self, index: int | Sequence[int] | slice | Array) -> "Scale":
        return type(self)(self.centre[index], self.sd[index])

    def __call__(self, values: Array) -> Array:
        centred = values - self.centre
        centred /= self.sd
        return centred

    def undo(self, standard: Array) -> Array:
        return self.centre + self.unit * standard

    @property
    def unit(self) -> Array:
        """The sd, but 0 for a constant, whose infinite sd only serves to standardise it."""
        return np.nan_to_num(self.sd, posinf=0)


class SparseScale(Scale):
    def __call__(self, values: Array) -> Any:
        columns, rows = np.divmod(np.flatnonzero((values != self.centre).T), len(values))
        cells = (values[rows, columns] - self.centre[columns]) / self.sd[columns]
        return sparse.coo_array((cells, (rows, columns)), shape=values.shape)


@dataclass(frozen=True, eq=False)
class Sparsity:
    usual: Array  # the commoner value of a two-valued column, and 0 for any other
    share: Array  # about how many of the rows have another value

    def __getitem__(self, index: Sequence[int]) -> "Sparsity":
        return Sparsity(self.usual[index], self.share[index])

    def kept_by(self, scale: Scale) -> Scale:
        """Where that makes the columns sparse, those of rare levels are left uncentred."""
        if len(self.share) < FEWEST_SPARSE_COLUMNS or self.share.mean() > SPARSE_SHARE:
            return scale
        return SparseScale(np.where(self.share < SPARSE_SHARE, self.usual, scale.centre), scale.sd)
