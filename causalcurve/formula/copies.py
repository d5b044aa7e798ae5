"""Rows that are copies of others, as in a table expanded by its counts, or joined to one with several rows a unit.

A copy holds nothing new. Taken as independent, it narrows the intervals, and lets a learner see the very row that it
is tested on. So copies become weight on their first row. In coarse data, though, different units tie by chance.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array

BEYOND_CHANCE = 5  # times the expected ties, which are understated where columns depend on each other
MASS_POINT = 10  # times as common as any other row: a kind of unit, such as the inactive with their zeros
FEWEST_UNITS = 30  # fewer distinct outcomes can name their doses by chance
SHARED_UNITS = "rows that share their outcome and dose"  # the name of the clusters that `shared_units` finds
LEAST_REPEATED = 0.1  # of the units; fewer repeats hardly change a standard error


def row_keys(columns: Sequence[pd.Series]) -> Array:
    return sum(map(_hashed, columns, range(len(columns))), np.zeros(len(columns[0]), dtype=np.uint64))


def has_copies(columns: Sequence[pd.Series]) -> bool:
    """Chance that made rows tie in every column would make more of them tie in all but one. Copying does not."""
    keys = np.zeros(len(columns[0]), dtype=np.uint64)
    for number, column in enumerate(columns):
        keys += _hashed(column, number)
        # Most frames have no ties after a column or two.
        if number.bit_count() == 1 and np.diff(np.sort(keys)).all():
            return False
    distinct, first, counts = np.unique(keys, return_index=True, return_counts=True)
    kept = ~_is_mass_point(counts)
    distinct, first, counts = distinct[kept], first[kept], counts[kept].astype(float)
    ties, pairs = counts @ (counts - 1), counts.sum() * (counts.sum() - 1)

    def unlike_pairs(shared: Array) -> float:
        """The pairs of different rows that have one value of `shared`."""
        sizes = np.bincount(pd.factorize(shared)[0], counts)
        return float(sizes @ (sizes - 1) - ties)

    for number, column in enumerate(columns if ties else ()):
        own = _hashed(column.iloc[first], number)
        agreeing, all_but_this = unlike_pairs(own), unlike_pairs(distinct - own)
        if BEYOND_CHANCE * all_but_this * agreeing > ties * (pairs - ties - agreeing):
            return False
    return bool(ties)


def originals(keys: Array) -> Array:
    """For each row, the first that it is a copy of, or itself."""
    _, first, index, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    return np.where(_is_mass_point(counts)[index], np.arange(len(keys)), first[index])


def merge(original: Array, weight: Array) -> tuple[Array, Array]:
    """Each row's place among the distinct rows; and its weight with that of its copies, or 0 for a copy."""
    place = np.cumsum(original == np.arange(len(original))) - 1
    return place[original], np.bincount(original, weight, len(original))


def shared_units(outcome: Array, dose: Array) -> Array | None:
    """Numbers for the units of rows that differ only in covariates, as after a join that repeats each unit's row.

    Such a unit's outcome names its dose, and its dose its outcome. That does not happen to many values by chance.
    """
    distinct = len(np.unique(outcome))
    if not FEWEST_UNITS <= distinct <= (1 - LEAST_REPEATED) * len(outcome):
        return None
    doses, dose_codes = np.unique(dose, return_inverse=True)
    if len(doses) < distinct / 2:
        return None
    keys = np.unique(outcome, return_inverse=True)[1] * len(doses) + dose_codes
    _, unit, counts = np.unique(keys, return_inverse=True, return_counts=True)
    named = len(counts) <= (1 + LEAST_REPEATED) * max(distinct, len(doses))
    return unit if named and np.mean(counts > 1) >= LEAST_REPEATED and not _is_mass_point(counts).any() else None


def _is_mass_point(counts: Array) -> Array:
    return counts > MASS_POINT * np.sort(counts)[-2:][0]


def _hashed(column: pd.Series, number: int) -> Array:
    """An odd multiplier for each column keeps two columns from trading values."""
    return pd.util.hash_pandas_object(column, index=False).to_numpy() * np.uint64(2 * number + 1)
