"""Whether one residual goes with another's mean over the rows nearby.

Neighbours come from other folds, so that a row is never paired with itself or its own cluster. In one column or two,
they share a cell of a grid on the ranks; in more, they are the nearest. Either way the cost is linear in the rows.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse

from causalcurve.core.arrays import Array
from causalcurve.core.threads import on_threads

LEVELS = 10  # halvings of a column's ranks
FEWEST_ROWS = 3  # in a cell, on average
EXAMINED, PAIRED = 40, 16  # columns that are considered alone, and in pairs
NEAREST = 28  # fewer are noisy, and more are too far away
BLOCK_ROWS, FEWEST_BLOCK_ROWS = 2**11, 2**7  # among which the nearest are sought; few dimensions need few
DISTANCES = 2**23  # beyond which blocks shrink: the rows are then so dense that any in a small block are near
EXACT = 1e-4  # of the target's standard deviation
APART = 1e15  # the distance between rows of one fold
SCANNED_FOLDS = 5  # a scan pools the folds into so many, which costs a twentieth of z and halves the time
SCANNED_CELLS = 2**16  # at a time, so that they stay in the cache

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
            self._ranks[column] = (shares * 2**LEVELS + 1e-9).astype(np.int16)[index]
            self._levels[column] = min(int(np.ceil(np.log2(len(counts)))), LEVELS)
        most = min(int(np.log2(max(len(fold) / FEWEST_ROWS, 1))), LEVELS + 2)
        varied = [column for column in self._levels if self._levels[column]]
        self._sets: dict[tuple[int, int], list[tuple[int, ...]]] = {}  # by their size and their finest level
        for one in [*((column,) for column in varied), *combinations(sorted(varied[:PAIRED]), 2)]:
            if level := min(most // len(one), max(self._levels[column] for column in one)):
                self._sets.setdefault((len(one), level), []).append(one)

    def scan(self, first: Array, *seconds: Array) -> list[list[Pattern]]:
        """For `first` with each of `seconds`, or else with itself, a rough z on every grid."""
        found: list[list[Pattern]] = [[] for _ in seconds or [first]]
        weighted = self._weight * np.array([first, *seconds])
        weighted /= weighted.std(axis=1, keepdims=True) + 1e-300
        group = (self._fold % SCANNED_FOLDS).astype(np.int16)
        for (size, level), sets in self._sets.items():
            shape = (SCANNED_FOLDS, *[2**level] * size)
            step = max(SCANNED_CELLS // math.prod(shape), 1)
            for batch in (sets[start : start + step] for start in range(0, len(sets), step)):
                sums = np.empty((len(weighted), len(batch), math.prod(shape)), np.float32)
                for number, columns in enumerate(batch):
                    index = self._index(group, columns, 2**level).astype(np.intp)
                    for own, values in zip(sums, weighted, strict=True):
                        own[number] = np.bincount(index, values, len(own[number]))
                sums = sums.reshape(len(sums), len(batch), *shape)
                # A grid's sums are those of the next finer one, pooled.
                for cells in 2 ** np.arange(level, min(level, 4 - size) - 1, -1):
                    own = sums.reshape(*sums.shape[:3], -1)
                    others = own.sum(axis=2, keepdims=True) - own
                    for number, patterns in enumerate(found, bool(seconds)):
                        products = own[0] * others[number], others[0] * own[number]
                        statistics = _z(*(values.reshape(len(batch), -1) for values in products)).tolist()
                        patterns += [Pattern(z, one, int(cells)) for z, one in zip(statistics, batch, strict=True)]
                    sums = sums[..., ::2, :] + sums[..., 1::2, :] if size == 2 else sums
                    sums = sums[..., ::2] + sums[..., 1::2]
        return found

    def smoother(self, pattern: Pattern) -> Smoother:
        index, size = self._index(self._fold, pattern.columns, pattern.cells), pattern.cells ** len(pattern.columns)

        def others(values: Array) -> Array:
            own = np.bincount(index, self._weight * values, self._folds * size).reshape(self._folds, size)
            return (own.sum(axis=0) - own).ravel()[index]

        total = others(np.ones(len(index)))
        return lambda values: others(values) / np.maximum(total, total.mean() / 2 + 1e-300)

    def _index(self, index: Array, columns: Sequence[int], cells: int) -> Array:
        """Of the cell, within each of the rows' own `index`."""
        for column in columns:
            index = index * cells + self._ranks[column] // (2**LEVELS // cells)
        return index


def nearest(points: Array, fold: Array, weight: Array) -> Smoother:
    from scipy.spatial import KDTree

    rows, dimensions = points.shape
    most = min(BLOCK_ROWS, FEWEST_BLOCK_ROWS << dimensions, max(DISTANCES // rows, FEWEST_BLOCK_ROWS))
    blocks = 2 ** max(math.ceil(math.log2(rows / most)), 0)
    size, count = math.ceil(rows / blocks), min(NEAREST, rows // 4)
    # A tree's order keeps the rows of a region together. Blocks are of one size, so some share a row.
    order = KDTree(points, size, compact_nodes=False).indices.astype(np.int32)
    members = order[(np.arange(blocks) * rows // blocks)[:, None] + np.arange(size)]
    apart, step = np.eye(int(fold.max()) + 1, dtype=np.float32) * APART, max(SCANNED_CELLS // size**2, 1)

    def search(block: Array) -> tuple[Array, Array]:
        inside = points[block]
        inside = (inside - inside.mean(axis=1, keepdims=True)).astype(np.float32)
        squares, own_fold = np.vecdot(inside, inside)[..., None], apart[fold[block]]
        left = np.concatenate([inside, squares, np.ones_like(squares), own_fold], axis=-1)
        right = np.concatenate([-2 * inside, np.ones_like(squares), squares, own_fold], axis=-1)
        # Each row's number rides in the last bits of its distance, as a partition is far faster than an argpartition.
        keys = (left @ right.mT).view(np.int32)
        keys &= -BLOCK_ROWS
        keys |= np.arange(size, dtype=np.int32)
        keys.partition(count)
        keys = keys[..., :count]
        places = (keys & (BLOCK_ROWS - 1)) + size * np.arange(len(block))[:, None, None]
        return block.take(places), keys.view(np.float32) < APART

    batches = [members[start : start + step] for start in range(0, blocks, step)]
    found, usable = np.empty((rows, count), np.int32), np.empty((rows, count))
    for block, searched in zip(batches, on_threads(search, batches), strict=True):
        found[block], usable[block] = searched
    starts = count * np.arange(rows + 1, dtype=np.int32)
    matrix = sparse.csr_array((usable.ravel(), found.ravel(), starts), shape=(rows, rows))
    total = matrix @ weight + 1e-300
    return lambda values: matrix @ (weight * values) / total


def beyond_rounding(residual: Array, sd: float) -> Array:
    """Nothing, where a fit is all but exact. A z has no units, and would find a pattern in the least error."""
    return residual * (residual.std() > EXACT * sd)


def covariance(smoother: Smoother, first: Array, second: Array, weight: Array, unit: Array) -> tuple[float, float]:
    """Between a row's residual and its neighbours' other one, with a z that holds if either residual is noise."""
    products = [weight * own * smoother(other) for own, other in ((first, second), (second, first))]
    # Fixed effects make a cluster's residuals cancel, and the least trace of a pattern would then seem certain.
    z = min(_z(*products), _z(*(np.bincount(unit, values) for values in products)), key=abs)
    return float(np.sum(products) / 2 / weight.sum()), float(z)


def _z(products: Array, mirrored: Array) -> Array:
    variance = np.maximum(np.vecdot(products, products), np.vecdot(mirrored, mirrored)).astype(float) + 1e-300
    return (products.sum(axis=-1) + mirrored.sum(axis=-1)) / 2 / np.sqrt(variance)
