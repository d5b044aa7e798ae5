"""Values in temporary files. The files have no names, so nothing can delete one, and none outlives its process."""

import mmap
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from causalcurve.errors import CausalCurveError

T = TypeVar("T")

FILE_BYTES = 2**28  # values share files, of which a process may have few open; one is freed with its last value
FEWEST_MAPPED_BYTES = 2**16  # less is copied, so that a label which outlives its value does not hold it in memory
ALIGNMENT = 64  # a cache line


class _File:
    def __init__(self) -> None:
        self.handle, self.size, self.process = tempfile.TemporaryFile(buffering=0), 0, os.getpid()  # noqa: SIM115
        weakref.finalize(self, self.handle.close)

    def append(self, buffers: Sequence[memoryview]) -> list["_Place"]:
        start, places = _rounded_up(self.size, mmap.ALLOCATIONGRANULARITY), []
        self.size = start
        for buffer in buffers:
            self.size = self.handle.seek(_rounded_up(self.size, ALIGNMENT))
            places.append(slice(self.size - start, self.size - start + len(buffer)))
            while len(buffer):
                buffer = buffer[(written := self.handle.write(buffer)) :]
                self.size += written
        return [(_Region(self, start, self.size - start), place) for place in places]


class _Region(NamedTuple):
    file: _File
    start: int
    length: int


_Place = tuple[_Region, slice]


class _Mapped(mmap.mmap):
    region: _Region

    @classmethod
    def from_region(cls, region: _Region) -> "_Mapped":
        mapped = cls(region.file.handle.fileno(), region.length, access=mmap.ACCESS_READ, offset=region.start)
        mapped.region = region
        return mapped


def _place_of(buffer: pickle.PickleBuffer) -> _Place | None:
    """Of an array that is in a file already."""
    owner: Any = memoryview(buffer)
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if not isinstance(owner, _Mapped):
        return None
    own, first = (np.frombuffer(memory, np.uint8).ctypes.data for memory in (buffer.raw(), owner))
    return owner.region, slice(own - first, own - first + len(buffer.raw()))


_thread = threading.local()  # each writes to its own file, so that none waits for another


def _open_file() -> _File:
    file = _thread.file() if hasattr(_thread, "file") else None
    if file is None or file.size > FILE_BYTES or file.process != os.getpid():
        _thread.file = weakref.ref(file := _File())
    return file


class Kept(Generic[T]):
    """A value that takes no memory until it is asked for.

    Its large arrays come back read-only, and are not copied. Nor are they written again as part of another value.
    """

    def __init__(self, value: T) -> None:
        arrays: list[pickle.PickleBuffer] = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if not (small := len(buffer.raw()) < FEWEST_MAPPED_BYTES):
                arrays.append(buffer)
            return small

        head = memoryview(pickle.dumps(value, 5, buffer_callback=in_band))
        known = list(map(_place_of, arrays))
        try:
            new = (buffer.raw() for buffer, place in zip(arrays, known, strict=True) if not place)
            written = iter(_open_file().append([head, *new]))
        except OSError as error:
            raise CausalCurveError(
                f"The rows could not be kept in {tempfile.tempdir or 'a temporary folder'} ({error.strerror}). A fit "
                "needs room there for up to twice the columns in use. Free some, or set TMPDIR to a larger disk."
            ) from error
        self._places = [next(written), *(place or next(written) for place in known)]

    def get(self) -> T:
        mapped = {region: memoryview(_Mapped.from_region(region)) for region in {region for region, _ in self._places}}
        head, *arrays = (mapped[region][place] for region, place in self._places)
        return pickle.loads(head, buffers=arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, (self.get(),)


def loaded(part: Any) -> Any:
    return part.get() if isinstance(part, Kept) else part


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step
