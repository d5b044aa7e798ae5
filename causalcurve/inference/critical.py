"""Critical values for pointwise intervals and simultaneous bands."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from causalcurve.core.arrays import Array, matrix_root

DIRECTIONS = 4096  # for a critical value to about 0.02
SUMMARY_POINTS = 128  # that the directions are averaged into, to make the root search cheap
MOST_COMPONENTS = 256  # far more than a smooth curve has


def pointwise(level: float, df_resid: Any) -> Any:
    return special.stdtrit(df_resid, (1 + level) / 2)


def simultaneous(root: Array, level: float, df_resid: float) -> float:
    """The `level` quantile of the largest absolute t statistic, for estimates with covariance root'root.

    The vector of statistics is a random direction times a length whose law is known, so only directions are simulated.
    """
    from scipy.optimize import brentq

    sd = np.linalg.norm(root, axis=0)
    floor = pointwise(level, df_resid)
    if np.count_nonzero(sd) < 2:
        return floor
    loadings = _components(root[:, sd > 0] / sd[sd > 0], 1e-3)
    rank = len(loadings)
    blocks = np.array_split(loadings, -(-loadings.shape[1] // 512), axis=1)
    reach = np.max([np.abs(block.T @ _directions(rank)).max(axis=0) for block in blocks], axis=0)
    reach = np.sort(reach).reshape(SUMMARY_POINTS, -1).mean(axis=1)

    def shortfall(critical: float) -> float:
        return special.fdtr(rank, df_resid, (critical / reach) ** 2 / rank).mean() - level

    ceiling = 2 * pointwise(1 - (1 - level) / len(sd), df_resid)
    return floor if shortfall(floor) >= 0 else brentq(shortfall, floor, ceiling, xtol=1e-10)


def against_the_best(root: Array, level: float, df_resid: float) -> Array:
    """For each estimate, the `level` quantile of the largest t statistic by which another exceeds it."""
    centred = root - root.mean(axis=1, keepdims=True)
    if not centred.any():
        return np.zeros(root.shape[1])
    loadings = _components(centred / np.linalg.norm(centred), 1e-5)
    rank = len(loadings)
    lengths = np.sqrt(rank * special.fdtri(rank, df_resid, (np.arange(SUMMARY_POINTS) + 0.5) / SUMMARY_POINTS))
    draws = (loadings.T @ _directions(rank)).astype(np.float32)
    precision = (1 / np.maximum(difference_errors(loadings), 1e-6)).astype(np.float32)
    reach = np.array([((draws - draw) * row[:, None]).max(axis=0) for draw, row in zip(draws, precision, strict=True)])
    reach = np.sort(reach).reshape(len(reach), SUMMARY_POINTS, -1).mean(axis=2)
    return np.quantile((reach[..., None] * lengths.astype(np.float32)).reshape(len(reach), -1), level, axis=1)


def difference_errors(root: Array) -> Array:
    """The standard error of the difference between each pair of estimates."""
    centred = root - root.mean(axis=1, keepdims=True)
    covariance = centred.T @ centred
    return np.sqrt(np.maximum(np.add.outer(np.diag(covariance), np.diag(covariance)) - 2 * covariance, 0))


def _components(root: Array, least: float) -> Array:
    """The shortest root of the same covariance, without the components whose size is below `least`."""
    if len(root) > 2 * root.shape[1]:
        root = matrix_root(root.T @ root)
    _, singular, vectors = np.linalg.svd(root, full_matrices=False)
    loadings = (singular[:, None] * vectors)[singular > least][:MOST_COMPONENTS]
    # A fixed rule for the signs makes the simulation a function of the covariance alone.
    return loadings * np.where(loadings @ np.sqrt(np.arange(1, loadings.shape[1] + 1)) < 0, -1, 1)[:, None]


@lru_cache(maxsize=32)
def _directions(rank: int) -> Array:
    draws = np.random.default_rng(0).standard_normal((rank, DIRECTIONS))
    return draws / np.linalg.norm(draws, axis=0)
