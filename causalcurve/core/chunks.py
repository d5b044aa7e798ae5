"""Passes over the data, a chunk of rows at a time, so that memory stays flat."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeVar

import numpy as np

from causalcurve.core.arrays import Array

T = TypeVar("T", covariant=True)
U = TypeVar("U")

KEPT_CELLS = 2**26


@dataclass(frozen=True)
class Chunks(Generic[T]):
    produce: Callable[..., Iterable[T]]

    def map(self, function: Callable[[T], U], cells: int | None = None) -> "Chunks[U]":
        """Derived chunks. Those with few `cells` in all are computed once; others at every pass."""
        if cells is not None and cells <= KEPT_CELLS:
            kept = self.collect(function)
            return Chunks(lambda: kept)
        return Chunks(lambda: map(function, self.produce()))

    def collect(self, function: Callable[[T], U]) -> list[U]:
        return [function(chunk) for chunk in self.produce()]

    def stack(self, function: Callable[[T], Array]) -> Array:
        """One value a row, joined along the last axis."""
        return np.concatenate(self.collect(function), axis=-1)

    def total(self, function: Callable[[T], Any]) -> Any:
        """The sum of an array, or of each array in a tuple."""
        return add_up(map(function, self.produce()))


def add_up(parts: Iterable[Any]) -> Any:
    """None stands for a partition with no rows."""

    def add(total: Any, part: Any) -> Any:
        return tuple(a + b for a, b in zip(total, part, strict=True)) if isinstance(part, tuple) else total + part

    present = (part for part in parts if part is not None)
    return reduce(add, present, next(present, None))
