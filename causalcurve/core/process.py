"""Settings of the whole process, changed for the length of a call while other threads may be making calls too."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any


class Shared:
    """A context that the first thread to arrive enters, and the last to leave exits.

    Threads that each saved and restored a setting would restore one another's changes, and leave them for good.
    """

    def __init__(self, context: Callable[[], AbstractContextManager[Any]]) -> None:
        self._context, self._lock, self._entered, self._holders = context, threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._entered.enter_context(self._context())
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._entered.close()


# Libraries change the filters too: on import, and by their own `catch_warnings`, which is not safe on threads.
warning_filters_kept = Shared(warnings.catch_warnings)


@contextmanager
def warnings_filtered(action: Any, **which: Any) -> Iterator[None]:
    """The filter stands until the last call in progress ends, so `which` must pick out one library's warning."""
    with warning_filters_kept:
        warnings.filterwarnings(action, **which)
        yield
