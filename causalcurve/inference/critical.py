"""Critical values for pointwise intervals and simultaneous bands."""

from functools import lru_cache

import numpy as np
from scipy import special

from causalcurve.core.arrays import Array

DIRECTIONS = 4096
SUMMARY_POINTS = 128
MOST_COMPONENTS = 256


def pointwise(level: float, freedom: float) -> float:
    return float(special.stdtrit(freedom, (1 + level) / 2))


def simultaneous(root: Array, level: float, freedom: float) -> float:
    """The `level` quantile of the largest absolute t statistic, for estimates with covariance root'root.

    The vector of statistics is a random direction times a length whose law is known, so only directions are simulated.
    """
    from scipy.optimize import brentq

    spread = np.linalg.norm(root, axis=0)
    floor = pointwise(level, freedom)
    if np.count_nonzero(spread) < 2:
        return floor
    _, singular, vectors = np.linalg.svd(root[:, spread > 0] / spread[spread > 0], full_matrices=False)
    loadings = (singular[:, None] * vectors)[singular > 1e-3][:MOST_COMPONENTS]
    # A fixed rule for the signs makes the simulation a function of the covariance alone.
    loadings *= np.where(loadings @ np.sqrt(np.arange(1, loadings.shape[1] + 1)) < 0, -1, 1)[:, None]
    rank = len(loadings)
    blocks = np.array_split(loadings, -(-loadings.shape[1] // 512), axis=1)
    reach = np.max([np.abs(block.T @ _directions(rank)).max(axis=0) for block in blocks], axis=0)
    reach = np.sort(reach).reshape(SUMMARY_POINTS, -1).mean(axis=1)

    def shortfall(critical: float) -> float:
        return special.fdtr(rank, freedom, (critical / reach) ** 2 / rank).mean() - level

    ceiling = 2 * pointwise(1 - (1 - level) / len(spread), freedom)
    return floor if shortfall(floor) >= 0 else brentq(shortfall, floor, ceiling, xtol=1e-10)


@lru_cache(maxsize=32)
def _directions(rank: int) -> Array:
    draws = np.random.default_rng(0).standard_normal((rank, DIRECTIONS))
    return draws / np.linalg.norm(draws, axis=0)
