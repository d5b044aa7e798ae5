"""Whether one residual goes with another's mean over the rows nearby.

Neighbours come from other folds, so that a row is never paired with itself or its own cluster. In one column or two,
they share a cell of a grid on the ranks; in more, they are the nearest. Either way the cost is linear in the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from scipy import sparse

from causalcurve.core.arrays import Array

LEVELS = 10  # halvings of a column's ranks
FEWEST_ROWS = 3  # in a cell, on average
EXAMINED, PAIRED = 40, 16  # columns that are considered alone, and in pairs
NEAREST = 28  # fewer are noisy, and more are too far away
BLOCK_ROWS = 2**11  # among which the nearest are sought

Smoother = Callable[[Array], Array]  # from a value for each row to its mean over the row's neighbours


@dataclass(frozen=True, order=True)
class Pattern:
    z: float
    columns: tuple[int, ...]
    cells: int = 0  # along each column; none for the nearest neighbours


class Grids:
    def __init__(self, covariates: Array, columns: Sequence[int], fold: Array, weight: Array) -> None:
        """`columns` are in order of importance."""
        self._fold, self._folds, self._weight = fold, int(fold.max()) + 1, weight
        self._ranks, self._levels = {}, {}
        for column in columns[:EXAMINED]:
            _, index, counts = np.unique(covariates[:, column], return_inverse=True, return_counts=True)
            few = len(counts) <= 2**LEVELS and len(counts) * FEWEST_ROWS <= len(index)
            shares = np.arange(len(counts)) / len(counts) if few else (np.cumsum(counts) - counts / 2) / len(index)
            self._ranks[column] = (shares * 2**LEVELS + 1e-9).astype(np.int32)[index]
            self._levels[column] = min(int(np.ceil(np.log2(len(counts)))), LEVELS)
        self._most = min(int(np.log2(max(len(fold) / FEWEST_ROWS, 1))), LEVELS + 2)
        varied = [column for column in self._levels if self._levels[column]]
        self._sets = [*((column,) for column in varied), *combinations(sorted(varied[:PAIRED]), 2)]

    def scan(self, first: Array, *seconds: Array) -> list[list[Pattern]]:
        """For `first` with each of `seconds`, or else with itself, a rough z on every grid."""
        found: list[list[Pattern]] = [[] for _ in seconds or [first]]
        weighted = [self._weight * values for values in (first, *seconds)]
        for columns in self._sets:
            level = min(self._most // len(columns), max(self._levels[column] for column in columns))
            shape, index = (self._folds, *[2**level] * len(columns)), self._index(columns, 2**level)
            sums = np.array([np.bincount(index, values, np.prod(shape)) for values in weighted]).reshape(-1, *shape)
            # A grid's sums are those of the next finer one, pooled.
            for cells in 2 ** np.arange(level, min(level, 4 - len(columns)) - 1, -1) if level else ():
                own = sums.reshape(len(sums), self._folds, -1)
                others = own.sum(axis=1, keepdims=True) - own
                for number, patterns in enumerate(found, bool(seconds)):
                    z = _z((own[0] * others[number]).ravel(), (others[0] * own[number]).ravel())
                    patterns.append(Pattern(z, columns, int(cells)))
                sums = sums[..., ::2] + sums[..., 1::2]
                sums = sums[..., ::2, :] + sums[..., 1::2, :] if len(columns) == 2 else sums
        return found

    def smoother(self, pattern: Pattern) -> Smoother:
        index, size = self._index(pattern.columns, pattern.cells), pattern.cells ** len(pattern.columns)

        def others(values: Array) -> Array:
            own = np.bincount(index, self._weight * values, self._folds * size).reshape(self._folds, size)
            return (own.sum(axis=0) - own).ravel()[index]

        total = others(np.ones(len(index)))
        return lambda values: others(values) / np.maximum(total, total.mean() / 2 + 1e-300)

    def _index(self, columns: Sequence[int], cells: int) -> Array:
        index = self._fold
        for column in columns:
            index = index * cells + self._ranks[column] * cells // 2**LEVELS
        return index


def nearest(points: Array, fold: Array, weight: Array) -> Smoother:
    from scipy.spatial import KDTree

    # A tree's order keeps the rows of a region together.
    blocks = np.array_split(KDTree(points).indices, 2 ** int(np.ceil(np.log2(max(len(points) / BLOCK_ROWS, 1)))))
    count = min(NEAREST, len(points) // 4)
    found = np.empty((len(points), count), dtype=int)
    for block in blocks:
        block = block[np.argsort(fold[block], kind="stable")]
        inside = (points[block] - points[block].mean(axis=0)).astype(np.float32)
        squares = np.vecdot(inside, inside)[:, None]
        distances = np.c_[inside, squares, np.ones_like(squares)] @ np.c_[-2 * inside, np.ones_like(squares), squares].T
        for start, stop in pairwise(np.r_[0, np.cumsum(np.bincount(fold[block]))]):
            distances[start:stop, start:stop] = np.inf
        # Each row's number rides in the last bits of its distance, as a partition is far faster than an argpartition.
        keys = distances.view(np.int32)
        keys &= -BLOCK_ROWS
        keys |= np.arange(len(block), dtype=np.int32)
        keys.partition(count, axis=1)
        found[block] = block[keys[:, :count] & (BLOCK_ROWS - 1)]
    shares = weight[found] * (fold[found] != fold[:, None])
    shares /= shares.sum(axis=1, keepdims=True) + 1e-300
    matrix = sparse.csr_array(
        (shares.ravel(), found.ravel(), count * np.arange(len(points) + 1)), shape=(len(points),) * 2
    )
    return lambda values: matrix @ values


def covariance(smoother: Smoother, first: Array, second: Array, weight: Array, unit: Array) -> tuple[float, float]:
    """Between a row's residual and its neighbours' other one, with a z that holds if either residual is noise."""
    products = [weight * own * smoother(other) for own, other in ((first, second), (second, first))]
    # Fixed effects make a cluster's residuals cancel, and the least trace of a pattern would then seem certain.
    z = min(_z(*products), _z(*(np.bincount(unit, values) for values in products)), key=abs)
    return float(np.sum(products) / 2 / weight.sum()), z


def _z(products: Array, mirrored: Array) -> float:
    variance = max(products @ products, mirrored @ mirrored) + 1e-300
    return float((products.sum() + mirrored.sum()) / 2 / np.sqrt(variance))
