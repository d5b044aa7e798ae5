"""Covariate columns. A factor is held as one code a row, however many levels it has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from causalcurve.core.arrays import Array, Matrix, take_rows
from causalcurve.core.scale import Scale, SparseScale
from causalcurve.errors import CausalCurveError

MOST_ADDED_CELLS = 200_000_000  # beyond the frame's own, so that a small frame cannot fill the memory


@dataclass(frozen=True, eq=False)
class Unstacked:
    """Stands for the `numbers` of rows that are only ever sliced, so that each column can stay where it lies."""

    columns: Sequence[Array]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice | Array) -> Array:
        if not self.columns:
            return np.empty((self.length, 0))[rows]
        return np.array([column[rows] for column in self.columns], dtype=float).T


@dataclass(frozen=True, eq=False)
class Covariates:
    """Rows of a matrix whose `coded` columns are the indicators of levels."""

    numbers: Array  # the other columns
    codes: Array  # for each row and factor, the column of its level, or -1
    coded: Array

    @classmethod
    def from_numbers(cls, numbers: Array) -> "Covariates":
        return cls(numbers, np.empty((len(numbers), 0), dtype=np.int32), np.zeros(numbers.shape[1], dtype=bool))

    @classmethod
    def join(cls, parts: Sequence["Covariates"]) -> "Covariates":
        numbers, codes = zip(*((part.numbers, part.codes) for part in parts), strict=True)
        return cls(np.concatenate(numbers), np.concatenate(codes), parts[0].coded)

    @property
    def width(self) -> int:
        return len(self.coded)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Array) -> "Covariates":
        numbers = self.numbers[rows] if isinstance(self.numbers, Unstacked) else take_rows(self.numbers, rows)
        return Covariates(numbers, self.codes[rows], self.coded)

    def select(self, columns: Sequence[int] | Array, *, in_place: bool = False) -> "Covariates":
        """`in_place` spends these covariates, and needs the columns in order, but saves a copy."""
        columns = np.arange(self.width)[columns]
        if np.array_equal(columns, np.arange(self.width)):
            return self
        sources = (np.cumsum(~self.coded) - 1)[columns[~self.coded[columns]]]
        for target in np.flatnonzero(sources != np.arange(len(sources))) if in_place else ():
            self.numbers[:, target] = self.numbers[:, sources[target]]
        recoded = np.full(self.width + 1, -1, dtype=np.int32)
        recoded[columns] = np.arange(len(columns))
        numbers = self.numbers[:, : len(sources)] if in_place else self.numbers[:, sources]
        return Covariates(numbers, recoded[self.codes], self.coded[columns])

    def with_numbers(self, added: Array) -> "Covariates":
        coded = np.pad(self.coded, (0, added.shape[1]))
        return replace(self, numbers=np.column_stack([self.numbers, added]), coded=coded)

    def total(self, weight: Array) -> Array:
        """Each column's weighted sum."""
        sums = np.bincount(self.codes.ravel() + 1, np.repeat(weight, self.codes.shape[1]), self.width + 1)
        sums = sums[1:].astype(float)
        sums[~self.coded] = weight @ self.numbers
        return sums

    def times(self, slopes: Array) -> Array:
        """Each row's sum of its columns times `slopes`."""
        return self.numbers @ slopes[~self.coded] + np.r_[slopes, 0][self.codes].sum(axis=1)

    def dense(self) -> Array:
        """For a chunk of rows, or for a learner."""
        return self.centred(np.zeros(self.width)) if self.coded.any() else self.numbers

    def centred(self, centre: Array, out: Array | None = None) -> Array:
        """The dense columns less `centre`, written in one pass."""
        if len(self) * (levels := int(self.coded.sum())) > MOST_ADDED_CELLS:
            raise CausalCurveError(
                f"This method needs a column for each of {levels:,} levels in {len(self):,} rows, and the limit is "
                f"{MOST_ADDED_CELLS:,} cells. Merge rare levels, or use the default method."
            )
        out = np.empty((len(self), self.width), order="F") if out is None else out
        edges, taken = np.flatnonzero(np.diff(self.coded)) + 1, 0
        for start, stop in zip([0, *edges], [*edges, self.width], strict=True):
            if self.coded[start:stop].any():
                out[:, start:stop] = 0 - centre[start:stop]
            else:
                np.subtract(self.numbers[:, taken : taken + stop - start], centre[start:stop], out=out[:, start:stop])
                taken += stop - start
        for codes in self.codes.T:
            rows = np.flatnonzero(codes >= 0)
            out[rows, codes[rows]] = 1 - centre[codes[rows]]
        return out

    def scaled(self, scale: Scale) -> Matrix:
        """Sparse under a `SparseScale`, and then straight from the codes."""
        if not isinstance(scale, SparseScale):
            centred = self.centred(scale.centre)
            return np.multiply(centred, 1 / scale.sd, out=centred)
        rare = self.coded & (scale.centre == 0)
        others = np.flatnonzero(~rare)
        cells = SparseScale(scale.centre[others], scale.sd[others])(self.select(others).dense())
        row, factor = np.nonzero(np.r_[rare, False][self.codes])
        level = self.codes[row, factor]
        places = np.r_[cells.row, row], np.r_[others[cells.col], level]
        return sparse.csr_array((np.r_[cells.data, 1 / scale.sd[level]], places), shape=(len(self), self.width))
