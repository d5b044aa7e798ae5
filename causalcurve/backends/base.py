"""What an engine provides: one reading of the user's frame, and then functions of its parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, TypeVar

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks
from causalcurve.errors import CausalCurveError

T = TypeVar("T")
U = TypeVar("U")

PART_CELLS = 2**23  # 64 MB, where the parts are ours to cut
QUOTED_END = 200  # characters

# From a number that puts a part in order, and the engine's own frame of its rows.
Convert = Callable[[int, Any], T]


class DriverOnly:
    """Stays behind when a function that mentions it goes to a worker."""


class Parts(DriverOnly, ABC, Generic[T]):
    """Values that an engine holds, in a fixed order."""

    @abstractmethod
    def collect(self, function: Callable[[T], U]) -> list[U]:
        """The function of each part, brought here."""

    @abstractmethod
    def keep(self, function: Callable[[T], U]) -> "Parts[U]":
        """The function of each part, left on the engine's disks until the result is dropped.

        The work may wait for the next pass, so these parts should be held until then.
        """

    def partial_sums(self, function: Callable[[T], U]) -> list[U]:
        """As `collect`, but neighbouring results may come added together."""
        return self.collect(function)

    def chunks(self, produce: Callable[[T], Iterable[U]]) -> Chunks[U]:
        return Chunks(self, produce, _collect, _partial_sums)


def _collect(function: Callable[[T], U], parts: Parts[T]) -> list[U]:
    return parts.collect(function)


def _partial_sums(function: Callable[[T], U], parts: Parts[T]) -> list[U]:
    return parts.partial_sums(function)


class Source(DriverOnly, ABC):
    """A frame that need not fit in memory."""

    name: str
    labels: Sequence[Any]  # of its columns
    index_names: Sequence[Any] = ()
    distributed: ClassVar[bool] = True  # so that a part which is lost will be read again

    @abstractmethod
    def read(self, labels: Sequence[Any], convert: Convert[T]) -> Parts[T]:
        """Some of the columns, kept as `convert` makes them."""

    @abstractmethod
    def with_weights(self, labels: Sequence[Any], weights: Array, locate: Convert[slice]) -> Any:
        """A weight for each row that was read, in the form that suits the frame. `locate` finds those of a part."""


@contextmanager
def reading(name: str, remedy: str = "") -> Iterator[None]:
    """Files can vanish, and connections and workers can close, at any time after the frame was made."""
    try:
        yield
    except (CausalCurveError, MemoryError, Warning):
        raise
    except Exception as error:
        # An engine's message can be a whole stack trace, with the cause at either end.
        text = " ".join(str(error).split())
        text = text if len(text) <= 2 * QUOTED_END else f"{text[:QUOTED_END]} ... {text[-QUOTED_END:]}"
        cause = f"{type(error).__name__}: {text}"
        raise CausalCurveError(f"The {name} could not be read ({cause}). {remedy}".strip()) from error
