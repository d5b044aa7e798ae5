"""Frames that this machine reads a batch at a time: Arrow's, lazy polars frames and DuckDB relations.

None promises the same order twice, and an Arrow reader cannot be read twice. So each is read once.
"""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import pandas as pd

from causalcurve.backends.base import PART_CELLS, Convert, Source, reading
from causalcurve.backends.kept import Kept
from causalcurve.backends.local import LocalParts
from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError

T = TypeVar("T")

MOST_HELD_CELLS = 2**25  # 256 MB; a frame with more goes to temporary files


class Stream(Source):
    distributed = False

    def __init__(self, data: Any) -> None:
        self._data = data
        with reading(self.name):
            self.labels = self._labels()

    @abstractmethod
    def _labels(self) -> list[str]: ...

    @abstractmethod
    def _batches(self, labels: Sequence[str], rows: int) -> Iterable[Any]: ...

    def read(self, labels: Sequence[str], convert: Convert[T]) -> LocalParts[T]:
        parts, cells = list[T](), 0
        kept: list[Future[Kept[T]]] = []
        with reading(self.name), ThreadPoolExecutor(1) as writer:
            for number, batch in enumerate(self._batches(labels, max(PART_CELLS // len(labels), 1))):
                parts.append(convert(number, batch))
                if (cells := cells + len(batch) * len(labels)) > MOST_HELD_CELLS:
                    # One batch is written while the next is read, and no more wait.
                    if kept:
                        kept[-1].result()
                    kept += [writer.submit(Kept, part) for part in parts]
                    parts.clear()
        self._data = None  # so that a fit holds no file or connection
        return LocalParts(parts or [written.result() for written in kept])

    def with_weights(self, labels: Sequence[str], weights: Array, locate: Convert[slice]) -> pd.Series:
        return pd.Series(weights, name="weight")


class ArrowTable(Stream):
    name = "Arrow table"

    def _labels(self) -> list[str]:
        return self._data.schema.names

    def _batches(self, labels: Sequence[str], rows: int) -> Iterable[Any]:
        table = self._data.select(labels)
        return (table.slice(start, rows) for start in range(0, len(table), rows))


class ArrowReader(ArrowTable):
    name = "Arrow reader"

    def _batches(self, labels: Sequence[str], rows: int) -> Iterable[Any]:
        batches = rebatched((batch.select(labels) for batch in self._data), rows)
        if (first := next(batches, None)) is None:
            raise CausalCurveError(
                "The Arrow reader has no rows left. A reader can be read only once: make a new one for each fit, or "
                "pass its table or dataset."
            )
        return itertools.chain([first], batches)


class ArrowScanner(Stream):
    name = "Arrow scanner"

    def _labels(self) -> list[str]:
        return self._data.projected_schema.names

    def _batches(self, labels: Sequence[str], rows: int) -> Iterable[Any]:
        return rebatched((batch.select(labels) for batch in self._data.to_batches()), rows)


class ArrowDataset(ArrowTable):
    name = "Arrow dataset"

    def _batches(self, labels: Sequence[str], rows: int) -> Iterable[Any]:
        from pyarrow.dataset import field

        # With threads, a scan runs ahead of its reader until the memory is full.
        options = {"use_threads": False, "batch_readahead": 1, "fragment_readahead": 1}
        return rebatched(self._data.to_batches(columns={label: field(label) for label in labels}, **options), rows)


class Polars(Stream):
    name = "lazy polars frame"

    def _labels(self) -> list[str]:
        return self._data.collect_schema().names()

    def _batches(self, labels: Sequence[str], rows: int) -> Iterable[Any]:
        import polars as pl

        # By position, since polars takes some names for patterns.
        frame = self._data.select(pl.nth([self.labels.index(label) for label in labels]))
        return frame.collect_batches(chunk_size=rows) if hasattr(frame, "collect_batches") else [frame.collect()]


class DuckDB(Stream):
    name = "DuckDB relation"

    def _labels(self) -> list[str]:
        return self._data.columns

    def _batches(self, labels: Sequence[str], rows: int) -> Iterable[Any]:
        relation = self._data.select(", ".join('"' + label.replace('"', '""') + '"' for label in labels))
        read = relation.to_arrow_reader if hasattr(type(relation), "to_arrow_reader") else relation.fetch_arrow_reader
        return rebatched(read(rows), rows)


def rebatched(batches: Iterable[Any], rows: int) -> Iterator[Any]:
    """Arrow batches of any lengths, as tables of one length but for the last."""
    import pyarrow as pa

    waiting, count = [], 0
    for batch in batches:
        waiting.append(batch)
        count += len(batch)
        while count >= rows:
            table, count = pa.Table.from_batches(waiting), count - rows
            yield table.slice(0, rows)
            waiting = table.slice(rows).to_batches()
    if count:
        yield pa.Table.from_batches(waiting)
