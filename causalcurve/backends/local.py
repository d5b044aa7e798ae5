"""Parts on this machine, in memory or in temporary files."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from causalcurve.backends.base import Parts
from causalcurve.backends.kept import Kept, loaded
from causalcurve.core.chunks import Chunks
from causalcurve.core.threads import on_threads

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True, eq=False)
class LocalParts(Parts[T]):
    parts: Sequence[T | Kept[T]]

    @property
    def in_memory(self) -> bool:
        return not any(isinstance(part, Kept) for part in self.parts)

    def collect(self, function: Callable[[T], U]) -> list[U]:
        return list(on_threads(lambda part: function(loaded(part)), self.parts))

    def keep(self, function: Callable[[T], U]) -> "LocalParts[U]":
        return LocalParts(self.collect(lambda part: Kept(function(part))))

    def chunks(self, produce: Callable[[T], Iterable[U]]) -> Chunks[U]:
        return Chunks(self.parts, lambda part: produce(loaded(part)))
