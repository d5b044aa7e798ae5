"""Rows in the partitions of a Dask frame. Another engine needs only `lazily`, `on_each` and a way to keep results."""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, TypeVar

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks
from causalcurve.core.distribution import Distribution
from causalcurve.data.rows import CHUNK_ROWS, SUBSAMPLE_ROWS, Rows
from causalcurve.errors import CausalCurveError

T = TypeVar("T")


class Partitions(list[Any]):
    """Dask's handles on the partitions. They stay behind when a function that mentions them goes to a worker."""


class _Job:
    """Holds closures, which only cloudpickle can carry."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, value: object) -> Any:
                return (Partitions, ()) if isinstance(value, Partitions) else super().reducer_override(value)

        Pickler(buffer := io.BytesIO()).dump(self.function)
        return _load_job, (buffer.getvalue(),)


def _load_job(pickled: bytes) -> _Job:
    return _Job(pickle.loads(pickled))


def _run(job: _Job, partition: Any) -> Any:
    return job.function(partition)


def lazily(function: Callable[[Any], Any], partitions: Iterable[Any]) -> Partitions:
    from dask import delayed

    job = delayed(_Job(function), traverse=False)
    return Partitions(delayed(_run)(job, partition) for partition in partitions)


@contextmanager
def reading() -> Iterator[None]:
    """Files can vanish and workers can close, at any time after the frame was made."""
    try:
        yield
    except (CausalCurveError, MemoryError, Warning):
        raise
    except Exception as error:
        raise CausalCurveError(
            f"The Dask frame could not be read ({type(error).__name__}: {error}). A fit needs the frame's files, and "
            "any client that holds it, for as long as it is asked for more."
        ) from error


def on_each(function: Callable[[Any], T], partitions: Iterable[Any]) -> list[T]:
    """On whichever scheduler the user has set up."""
    from dask import compute

    with reading():
        return list(compute(*lazily(function, partitions)))


def _are_at_hand(persisted: Partitions) -> bool:
    """What a client held is lost when it closes."""
    held = (value for partition in persisted for value in partition.dask.values())
    return all(value.client.status == "running" and not value.cancelled() for value in held if hasattr(value, "client"))


@dataclass(frozen=True, eq=False)
class PartitionedRows:
    """Stands in for `Rows`. Every change is put off until a pass over the partitions asks for it."""

    partitions: Partitions
    load: Callable[[Any], Rows]
    size: int
    example: Rows  # one row, as it is loaded
    changes: tuple[Callable[[Rows], Rows], ...] = ()
    on_input_index: Callable[..., Any] | None = None  # puts a function of a partition's rows on the input's index

    in_memory = False

    def __len__(self) -> int:
        return self.size

    def __getattr__(self, name: str) -> Any:
        if name in ("dose", "outcome", "covariates", "weight", "balancing", "mass", "unit", "position"):
            self[name]
        raise AttributeError(name)

    def __getitem__(self, _: object) -> NoReturn:
        raise CausalCurveError(
            "This needs all the rows in memory, and the data are a Dask frame. Fit on data.compute(), or on a sample."
        )

    def _changed(self, rows: Rows) -> Rows:
        for change in self.changes:
            rows = change(rows)
        return rows

    def _then(self, change: Callable[[Rows], Rows]) -> "PartitionedRows":
        return replace(self, changes=(*self.changes, change))

    def chunks(self, most: int = CHUNK_ROWS) -> Chunks[Rows]:
        def produce(part: Any) -> Iterable[Rows]:
            return map(self._changed, self.load(part).chunks(most))

        return Chunks(self.partitions, produce, on_each)

    @cached_property
    def replicates(self) -> int:
        return self._changed(self.example).replicates

    def assign(self, **columns: Callable[[Rows], Any]) -> "PartitionedRows":
        return self._then(lambda rows: replace(rows, **{name: function(rows) for name, function in columns.items()}))

    def replicate(self, index: int | Array) -> "PartitionedRows":
        return self._then(lambda rows: rows.replicate(index))

    def with_columns(self, kept: Sequence[int]) -> "PartitionedRows":
        return self._then(lambda rows: replace(rows, covariates=rows.covariates.select(kept)))

    def drop_covariates(self) -> "PartitionedRows":
        """Kept on the workers, which saves reading the covariates at every pass."""
        from dask import persist

        if "_without_covariates" not in vars(self) or not _are_at_hand(vars(self)["_without_covariates"].partitions):
            chunks, example = self.chunks(), self._changed(self.example).drop_covariates()
            kept = lazily(
                lambda part: Rows.join([example[:0], *map(Rows.drop_covariates, chunks.produce(part))]), self.partitions
            )
            with reading():
                vars(self)["_without_covariates"] = PartitionedRows(
                    Partitions(persist(*kept)), lambda rows: rows, self.size, example
                )
        return vars(self)["_without_covariates"]

    def subsample(self, count: int) -> Rows:
        return Rows.join(self.chunks().collect(lambda rows: rows.subsample(count, self.size)))

    def doses(self, stated: Array | None = None) -> Distribution:
        """Exact for few distinct doses. Of many, each is moved up to the next one in a subsample, or `stated`."""

        def seen(rows: Rows) -> Array:
            values = np.unique(rows.dose)
            return (
                values
                if len(values) <= 256
                else np.r_[values[[0, 1, -2, -1]], rows.subsample(SUBSAMPLE_ROWS, self.size).dose]
            )

        chunks = self.drop_covariates().chunks()
        values = np.union1d(chunks.stack(seen), [] if stated is None else stated) + 0.0
        return Distribution(
            values, chunks.total(lambda rows: np.bincount(values.searchsorted(rows.dose), rows.weight, len(values)))
        )

    def lazy_series(self, function: Callable[[Rows], Array]) -> Any:
        """A value for each row, as a Dask series on the input's index."""
        import dask.dataframe as dd

        chunks, on_index = self.chunks(), self.on_input_index
        assert on_index

        def values(part: Any) -> Array:
            return np.concatenate([[], *map(function, chunks.produce(part))])

        parts = lazily(lambda part: on_index(part, values), self.partitions)
        with reading():
            return dd.from_delayed(parts, verify_meta=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (
            self.partitions,
            _Job((self.load, self.size, self.example, self.changes, self.on_input_index)),
        )


def _restore(partitions: Partitions, job: _Job) -> PartitionedRows:
    return PartitionedRows(partitions, *job.function)
