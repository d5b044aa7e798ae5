"""Small problems run on one thread. NumPy, SciPy and scikit-learn each keep a pool, and the pools fight for cores."""

import sys
from functools import lru_cache
from typing import Any

SMALL_ROWS = 20_000


@lru_cache(maxsize=1)
def _pools(_trees_loaded: bool) -> Any:
    """Finding the pools is slow, so it is done again only once scikit-learn has brought its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_thread(kind: str, rows: int = 0) -> Any:
    """A context that limits the "blas" or "openmp" pools, unless there are many `rows`."""
    pools = _pools("sklearn.ensemble" in sys.modules).select(user_api=kind)
    return pools.limit(limits=1 if rows < SMALL_ROWS else None)
