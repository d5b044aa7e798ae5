"""The one reading of a frame that need not fit in memory: the columns in use, kept by its back end as pandas frames."""

import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.backends.base import Parts, Source
from causalcurve.backends.local import LocalParts
from causalcurve.errors import CausalCurveError
from causalcurve.formula.columns import tidy_column
from causalcurve.formula.frames import Frame
from causalcurve.formula.terms import MOST_CELLS


@dataclass(frozen=True, eq=False)
class Batch:
    number: int
    table: pd.DataFrame
    indexed: bool  # by the user
    checksum: int | None  # where the batch can be lost, and read again

    @classmethod
    def from_native(cls, number: int, native: Any, *, checked: bool = True) -> "Batch":
        frame, indexed = Frame(native), isinstance(native, pd.DataFrame)
        columns = {name: frame.raw(name) for name in frame.columns}
        table = native if indexed else pd.DataFrame(columns, copy=False)
        return cls(number, table, indexed, _checksum(columns.values()) if checked else None)


@dataclass(frozen=True, eq=False)
class Snapshot:
    source: Source
    labels: list[Any]
    batches: Parts[Batch]

    @classmethod
    def take(cls, source: Source, names: Collection[str | None]) -> "Snapshot":
        labels = [label for label in source.labels if str(label) in names]
        return cls(source, labels, source.read(labels, partial(Batch.from_native, checked=source.distributed)))

    @property
    def in_memory(self) -> bool:
        return isinstance(self.batches, LocalParts) and self.batches.in_memory

    def numbers_rows(self, name: str) -> bool:
        """Whether a column was read, and holds whole numbers of which no two are alike."""

        def distinct(batch: Batch) -> Any:
            column = Frame(batch.table).raw(name)
            return column.dropna().to_numpy(int) if column.dtype.kind in "iu" and column.is_unique else None

        if name not in map(str, self.labels):
            return False
        found = self.batches.collect(distinct)
        return all(values is not None for values in found) and pd.Index(np.concatenate([[], *found])).is_unique

    def gathered(self, need: str) -> Frame:
        """All of it in memory, for the reason that `need` gives."""
        if (cells := sum(self.batches.collect(lambda batch: batch.table.size))) > MOST_CELLS:
            raise CausalCurveError(
                f"{need} That needs the frame in memory, where the limit is {MOST_CELLS:,} cells, and the columns in "
                f"use have {cells:,}."
            )
        tables = self.batches.collect(lambda batch: batch.table) or [pd.DataFrame(columns=self.labels)]
        return Frame(concatenated(tables).reset_index(drop=True))


def concatenated(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Categories that differ between batches stay categories."""
    tables = [table for table in tables if len(table)] or tables[:1]
    if len(tables) == 1:
        return tables[0]
    return pd.concat(tables).astype(dict.fromkeys(tables[0].select_dtypes("category"), "category"))


def _checksum(columns: Iterable[pd.Series]) -> int:
    checksum = 0
    for column in map(tidy_column, columns):
        values = column if column.dtype.kind == "f" else pd.util.hash_pandas_object(column, index=False)
        checksum = zlib.crc32(np.ascontiguousarray(values.to_numpy()).data, checksum)
    return checksum
