"""Who gets the cores. NumPy, SciPy and scikit-learn each keep a pool of threads, and left alone the pools fight."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import lru_cache
from typing import Any

import numpy as np

from causalcurve.core.process import Shared

FEWEST_SHARED_PARTS = 4  # fewer do not repay starting the threads
KEPT_BYTES = 2**25 - 2**16  # just under the most that glibc will keep
SMALL_ROWS = 20_000  # below which BLAS is faster on one thread

_cores = ContextVar("cores", default=0)  # where BLAS has given them up


@lru_cache(maxsize=1)
def _pools(_trees_loaded: bool) -> Any:
    """Finding the pools is slow, so it is done again only once scikit-learn has brought its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _select(kind: str) -> Any:
    return _pools("sklearn.ensemble" in sys.modules).select(user_api=kind)


_one_blas_thread = Shared(lambda: _select("blas").limit(limits=1))


def one_thread(kind: str, rows: int = 0) -> Any:
    """A context that limits the "blas" or "openmp" pools, unless there are many `rows`.

    BLAS has one limit for the process, and OpenMP one for each thread.
    """
    if rows >= SMALL_ROWS:
        return nullcontext()
    return _one_blas_thread if kind == "blas" else _select(kind).limit(limits=1)


def keep_freed_memory() -> None:
    """Freeing one large block tells glibc to keep that much, and not to unmap each step's temporaries."""
    np.empty(KEPT_BYTES, dtype=np.uint8)


@contextmanager
def own_threads(rows: int = 0) -> Iterator[None]:
    """The threads that BLAS is allowed go to passes over the rows instead, unless there are many `rows`.

    BLAS's own spin while they wait, so many small products are ten times slower with them on a busy machine.
    """
    token = _cores.set(_allowed())
    try:
        with one_thread("blas", rows):
            yield
    finally:
        _cores.reset(token)


def _allowed() -> int:
    return _cores.get() or min((pool["num_threads"] for pool in _select("blas").info()), default=1)


def on_threads(function: Callable[[Any], Any], parts: Sequence[Any]) -> Iterator[Any]:
    """The threads that BLAS was allowed take a part each, which spreads the element-wise work too."""
    keep_freed_memory()
    if len(parts) < FEWEST_SHARED_PARTS or (allowed := _allowed()) == 1:
        yield from map(function, parts)
        return
    context = copy_context()  # it holds NumPy's error state
    context.run(_cores.set, 1)
    with one_thread("blas"), ThreadPoolExecutor(allowed) as executor:
        # Results can be large, so only a few may wait for the reader.
        pending: deque[Future[Any]] = deque()
        for part in parts:
            pending.append(executor.submit(context.copy().run, function, part))
            if len(pending) > allowed:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
