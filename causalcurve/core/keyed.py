"""Random numbers that are a function of a row's or cluster's number, so that no split of the rows can change them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array


def uniform(keys: Array, *stream: ArrayLike) -> Array:
    """Uniform on (0, 1): the SplitMix64 sequence at `keys`, from a start that the whole numbers `stream` fix."""
    bits = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits += np.random.SeedSequence(np.hstack(stream).tolist()).generate_state(1, np.uint64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return ((bits >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52


@dataclass(frozen=True, eq=False)
class Folds:
    """Indexed by units, it gives their folds: from a table or, where there are too many for one, at random."""

    count: int
    seed: int
    table: Array | None = None

    def __getitem__(self, unit: Array) -> Array:
        return (uniform(unit, self.seed, 1) * self.count).astype(int) if self.table is None else self.table[unit]
