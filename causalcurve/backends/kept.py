"""Values in temporary files. The files have no names, so nothing can delete one, and none outlives its process."""

import mmap
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from causalcurve.errors import CausalCurveError

T = TypeVar("T")

FILE_BYTES = 2**28  # values share files, of which a process may have few open; one is freed with its last value
ALIGNMENT = 64  # a cache line


class _File:
    def __init__(self) -> None:
        self.handle, self.size, self.process = tempfile.TemporaryFile(buffering=0), 0, os.getpid()  # noqa: SIM115
        weakref.finalize(self, self.handle.close)

    def append(self, buffers: Sequence[memoryview]) -> tuple[int, list[slice]]:
        """Where the buffers start, and the place of each from there."""
        start, places = _rounded_up(self.size, mmap.ALLOCATIONGRANULARITY), []
        self.size = start
        for buffer in buffers:
            self.size = self.handle.seek(_rounded_up(self.size, ALIGNMENT) if len(buffer) else self.size)
            places.append(slice(self.size - start, self.size - start + len(buffer)))
            while len(buffer):
                buffer = buffer[(written := self.handle.write(buffer)) :]
                self.size += written
        return start, places


_lock = threading.Lock()
_latest: weakref.ref[_File] | None = None


class Kept(Generic[T]):
    """A value that takes no memory until it is asked for. Its arrays come back read-only, and are not copied."""

    def __init__(self, value: T) -> None:
        global _latest
        arrays: list[pickle.PickleBuffer] = []
        buffers = [memoryview(pickle.dumps(value, 5, buffer_callback=arrays.append)), *(one.raw() for one in arrays)]
        try:
            with _lock:
                file = _latest() if _latest else None
                if file is None or file.size > FILE_BYTES or file.process != os.getpid():
                    _latest = weakref.ref(file := _File())
                self._file, (self._start, self._places) = file, file.append(buffers)
        except OSError as error:
            raise CausalCurveError(
                f"The rows could not be kept in {tempfile.tempdir or 'a temporary folder'} ({error.strerror}). A fit "
                "needs room there for twice the columns in use. Free some, or set TMPDIR to a larger disk."
            ) from error

    def get(self) -> T:
        length, number = self._places[-1].stop, self._file.handle.fileno()
        mapped = memoryview(mmap.mmap(number, length, access=mmap.ACCESS_READ, offset=self._start))
        head, *arrays = (mapped[place] for place in self._places)
        return pickle.loads(head, buffers=arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, (self.get(),)


def loaded(part: Any) -> Any:
    return part.get() if isinstance(part, Kept) else part


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step
