"""Passes over the data, a chunk of rows at a time, so that memory stays flat."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.threads import on_threads

T = TypeVar("T", covariant=True)
U = TypeVar("U")

Run = Callable[[Callable[[Any], Any], Any], Iterable[Any]]

BLOCK_CELLS = 2**22  # in a temporary: 32 MB, which is long enough to hide the cost of a loop
KEPT_CELLS = 2**26  # half a gigabyte, spent to save passes


def _alone(part: U) -> list[U]:
    return [part]


@dataclass(frozen=True)
class Chunks(Generic[T]):
    """`produce` gives the chunks of one of the `parts`, and `run` applies a function to every part, in order."""

    parts: Any
    produce: Callable[[Any], Iterable[T]] = _alone
    run: Run = on_threads
    run_sums: Run | None = None  # as `run`, but it may add results together on their way

    def __iter__(self) -> Iterator[T]:
        """One chunk after another, in this thread, for rows that are in memory."""
        return (chunk for part in self.parts for chunk in self.produce(part))

    def map(self, function: Callable[[T], U], cells: int | None = None) -> "Chunks[U]":
        """Derived chunks. In memory, those with few `cells` in all are computed once; others at every pass."""
        if self.run is on_threads and cells is not None and cells <= KEPT_CELLS:
            return Chunks(self.collect(function))
        return Chunks(self.parts, lambda part: map(function, self.produce(part)), self.run, self.run_sums)

    def update(self, function: Callable[[T], U]) -> "Chunks[U]":
        """Changed chunks, which are computed once if these were."""
        return self.map(function, 0 if self.produce is _alone else None)

    def collect(self, function: Callable[[T], U]) -> list[U]:
        found = self.run(lambda part: list(map(function, self.produce(part))), self.parts)
        return [value for values in found for value in values]

    def stack(self, function: Callable[[T], Array]) -> Array:
        """One value a row, joined along the last axis."""
        return np.concatenate(self.collect(function), axis=-1)

    def total(self, function: Callable[[T], Any]) -> Any:
        """The sum of an array, or of each array in a tuple."""
        run = self.run_sums or self.run
        return add_up(run(lambda part: add_up(map(function, self.produce(part))), self.parts))


def add_up(parts: Iterable[Any]) -> Any:
    """None stands for a partition with no rows."""

    def add(operation: Callable[[Any, Any], Any], total: Any, part: Any) -> Any:
        return tuple(map(operation, total, part)) if isinstance(part, tuple) else operation(total, part)

    present = (part for part in parts if part is not None)
    total = next(present, None)
    for number, part in enumerate(present):
        # The first sum is a new array, which the rest can be added into.
        total = add(operator.iadd if number else operator.add, total, part)
    return total
