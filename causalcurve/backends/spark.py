"""Spark frames. Parts are pickled into the rows of another frame, so only the DataFrame interface is needed."""

import itertools
import pickle
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from causalcurve.backends.base import PART_CELLS, Convert, Parts, Source, reading
from causalcurve.backends.jobs import Absent, Job
from causalcurve.backends.streams import rebatched
from causalcurve.core.arrays import Array
from causalcurve.core.chunks import add_up
from causalcurve.core.process import warnings_filtered
from causalcurve.errors import CausalCurveError

T = TypeVar("T")
U = TypeVar("U")

SCHEMA = "number long, parts long, piece binary"
PIECE_BYTES = 2**20  # the JVM moves these twice as fast as whole parts, and in little memory
WEIGHT = "balancing_weight"

_reading = partial(
    reading,
    "Spark frame",
    "A fit needs its session for as long as it is asked for more, and causalcurve in the Python that the workers run, "
    "which PYSPARK_PYTHON names.",
)


class SparkParts(Parts[T]):
    """Persisted on the executors' disks. Spark makes a part again if its executor is lost."""

    def __init__(self, frame: Any, count: int | None = None) -> None:
        from pyspark import StorageLevel

        self._frame, self._count = frame.persist(StorageLevel.DISK_ONLY), count
        weakref.finalize(self, _unpersist, frame).atexit = False

    def collect(self, function: Callable[[T], U]) -> list[U]:
        return self._results(partial(_each, function))

    def partial_sums(self, function: Callable[[T], U]) -> list[U]:
        return self._results(partial(_added, function))

    def keep(self, function: Callable[[T], U]) -> "SparkParts[U]":
        with _reading():
            return SparkParts(_mapped(self._frame, partial(_each, function)), self._count)

    def _results(self, task: Callable[[Any], Iterable[Any]]) -> list[Any]:
        with _reading():
            found = sorted(_parts(_mapped(self._frame, task).collect()))
        values, count = [_unpickled(pickled) for *_, pickled in found], sum(parts for _, parts, _ in found)
        if self._count not in (None, count):
            raise CausalCurveError("The Spark frame has changed since the fit first read it. Fit again.")
        self._count = count
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return Absent, ()


class SparkFrame(Source):
    name = "Spark frame"

    def __init__(self, data: Any) -> None:
        with _reading():
            self._data, self.labels, streaming = data, data.columns, data.isStreaming
        if streaming:
            raise CausalCurveError("A streaming Spark frame has no end. Write it to a table, and fit that.")

    def read(self, labels: Sequence[str], convert: Convert[T]) -> SparkParts[T]:
        with _reading():
            frame = self._numbered().select(self._numbers(labels))
            return SparkParts(_mapped(frame, partial(_converted, convert, list(labels))))

    def with_weights(self, labels: Sequence[str], weights: Array, locate: Convert[slice]) -> Any:
        """Spark has no index to put them on, so they come as a column of the frame."""
        from pyspark.sql.types import DoubleType, StructField, StructType

        task = partial(_weighted, weights, locate, dict(zip(self._numbers(labels), labels, strict=True)))
        with _reading():
            frame = self._numbered()
            schema = StructType([*frame.schema, StructField(WEIGHT, DoubleType())])
            return _mapped(frame, task, schema).toDF(*self.labels, WEIGHT)

    def _numbered(self) -> Any:
        """Spark takes dots and backticks in a column's name for syntax, and ignores its case."""
        return self._data.toDF(*(f"c{number}" for number in range(len(self.labels))))

    def _numbers(self, labels: Sequence[str]) -> list[str]:
        return [f"c{self.labels.index(label)}" for label in labels]

    def __reduce__(self) -> tuple[Any, ...]:
        return Absent, ()


def _mapped(frame: Any, task: Callable[[Any], Iterable[Any]], schema: Any = SCHEMA) -> Any:
    # Spark would give two fits with the same plan one cache, though the files had changed between them.
    run = partial(_run, Job(task), uuid.uuid4())
    with warnings_filtered("ignore", message="PySpark does not yet fully support pandas"):  # it is given none
        return frame.mapInArrow(run, schema)


def _run(job: Job, _: uuid.UUID, batches: Iterable[Any]) -> Iterable[Any]:
    return job.function(batches)


def _tables(batches: Iterable[Any], width: int) -> Iterator[tuple[int, Any]]:
    from pyspark import TaskContext

    context = TaskContext.get()
    assert context
    return enumerate(rebatched(batches, max(PART_CELLS // width, 1)), context.partitionId() << 32)


def _converted(convert: Convert[Any], labels: list[str], batches: Iterable[Any]) -> Iterator[Any]:
    for number, table in _tables(batches, len(labels)):
        yield from _pieces(number, 1, _pickled(partial(convert, number, table.rename_columns(labels))))


def _weighted(weights: Array, locate: Convert[slice], labels: dict[str, str], batches: Iterable[Any]) -> Iterator[Any]:
    for number, table in _tables(batches, len(labels)):
        rows = locate(number, table.select(list(labels)).rename_columns(list(labels.values())))
        yield from table.append_column(WEIGHT, pa.array(weights[rows], from_pandas=True)).to_batches()


def _each(function: Callable[[Any], Any], batches: Iterable[Any]) -> Iterator[Any]:
    for number, _, pickled in _parts(_rows(batches)):
        yield from _pieces(number, 1, _pickled(partial(_applied, function, pickled)))


def _added(function: Callable[[Any], Any], batches: Iterable[Any]) -> Iterator[Any]:
    numbers: list[int] = []

    def results() -> Iterator[Any]:
        for number, _, pickled in _parts(_rows(batches)):
            numbers.append(number)
            yield _applied(function, pickled)

    total = _pickled(lambda: add_up(results()))
    if numbers:
        yield from _pieces(numbers[0], len(numbers), total)


def _applied(function: Callable[[Any], Any], pickled: bytes) -> Any:
    return function(_unpickled(pickled))


def _pieces(number: int, parts: int, pickled: bytes) -> Iterator[Any]:
    """A value, with the number of the first part behind it and how many those are."""
    for start in range(0, len(pickled), PIECE_BYTES):
        yield pa.record_batch({"number": [number], "parts": [parts], "piece": [pickled[start : start + PIECE_BYTES]]})


def _rows(batches: Iterable[Any]) -> Iterator[tuple[int, int, Any]]:
    for batch in batches:
        for number, parts, piece in zip(*batch.columns, strict=True):
            yield number.as_py(), parts.as_py(), piece.as_buffer()


def _parts(rows: Iterable[tuple[int, int, Any]]) -> Iterator[tuple[int, int, bytes]]:
    for (number, parts), own in itertools.groupby(rows, lambda row: row[:2]):
        yield number, parts, b"".join(piece for *_, piece in own)


def _pickled(make: Callable[[], Any]) -> bytes:
    """A refusal travels as a value, since Spark would retry it, and then bury it in a Java error."""
    try:
        return pickle.dumps(make(), 5)
    except CausalCurveError as refusal:
        return pickle.dumps(refusal)


def _unpickled(pickled: bytes) -> Any:
    if isinstance(value := pickle.loads(pickled), CausalCurveError):
        raise value
    return value


def _unpersist(frame: Any) -> None:
    with suppress(Exception):  # the session may have stopped
        frame.unpersist()
