"""Dask frames, on whichever scheduler the user has set up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import dask.dataframe as dd
import pandas as pd
from dask import compute, delayed, persist

from causalcurve.backends.base import Convert, Parts, Source, reading
from causalcurve.backends.jobs import Job
from causalcurve.backends.kept import Kept, loaded
from causalcurve.core.arrays import Array

T = TypeVar("T")
U = TypeVar("U")

_reading = partial(
    reading,
    "Dask frame",
    "A fit needs the frame's files, and any client that holds it, to replace the rows that it loses.",
)


@dataclass(eq=False)
class DaskParts(Parts[T]):
    """Each is `Kept` by the worker that made it. Dask makes it again if that worker is lost."""

    recipes: Sequence[Any]  # from the user's frame, for when the client itself is lost
    held: Sequence[Any] | None = None

    def collect(self, function: Callable[[T], U]) -> list[U]:
        with _reading():
            return list(compute(*_lazily(function, self._persisted())))

    def keep(self, function: Callable[[T], U]) -> "DaskParts[U]":
        kept = partial(_kept, function)
        with _reading():
            return DaskParts(_lazily(kept, self.recipes), persist(*_lazily(kept, self._persisted())))

    def _persisted(self) -> Sequence[Any]:
        futures = (value for part in self.held or () for value in part.dask.values() if hasattr(value, "client"))
        lost = (future.client.status != "running" or future.status in ("cancelled", "error") for future in futures)
        if self.held is None or any(lost):
            self.held = persist(*self.recipes)
        return self.held

    def __reduce__(self) -> tuple[Any, ...]:
        return DaskParts, (self.recipes,)


class DaskFrame(Source):
    name = "Dask frame"

    def __init__(self, data: Any) -> None:
        self._data, self.labels = data, data.columns
        self.index_names = data._meta.index.names

    def read(self, labels: Sequence[Any], convert: Convert[T]) -> DaskParts[T]:
        return DaskParts(self._each(labels, partial(_kept, convert)))

    def with_weights(self, labels: Sequence[Any], weights: Array, locate: Convert[slice]) -> Any:
        meta = pd.Series(index=self._data._meta.index, dtype=float, name="weight")
        return dd.from_delayed(self._each(labels, partial(_on_index, weights, locate)), meta, verify_meta=False)

    def _each(self, labels: Sequence[Any], function: Convert[Any]) -> list[Any]:
        job = delayed(Job(function), traverse=False)
        with _reading():
            return [delayed(_run)(job, *part) for part in enumerate(self._data[list(labels)].to_delayed())]


def _lazily(function: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
    job = delayed(Job(function), traverse=False)
    return [delayed(_run)(job, part) for part in parts]


def _run(job: Job, *arguments: Any) -> Any:
    return job.function(*map(loaded, arguments))


def _kept(function: Callable[..., U], *arguments: Any) -> Kept[U]:
    return Kept(function(*arguments))


def _on_index(weights: Array, locate: Convert[slice], number: int, frame: pd.DataFrame) -> pd.Series:
    return pd.Series(weights[locate(number, frame)], index=frame.index, name="weight")
