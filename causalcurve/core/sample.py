"""The clean rows that every method works on, and their description."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks
from causalcurve.core.doses import Doses
from causalcurve.core.family import Family

CHUNK_ROWS = 2**14
CHUNK_CELLS = 2**21
CACHE_CELLS = 2**16


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows. In a bootstrap, the two weights gain a leading axis with one entry a replicate."""

    dose: Array
    outcome: Array
    covariates: Array
    weight: Array  # sampling weights, with mean 1 over the sample
    balancing: Array  # weights that a method estimated; 1 until it has
    unit: Array  # the independent unit, cluster or row, numbered from 0
    position: Array  # the row's number in the sample

    @property
    def mass(self) -> Array:
        return self.weight * self.balancing

    def __len__(self) -> int:
        return len(self.dose)

    def __getitem__(self, index: slice | Array) -> "Rows":
        return Rows(
            self.dose[index],
            self.outcome[index],
            self.covariates[index],
            self.weight[..., index],
            self.balancing[..., index],
            self.unit[index],
            self.position[index],
        )


@dataclass(frozen=True, eq=False)
class Scale:
    """Means and standard deviations under the sampling weights."""

    centre: Array
    spread: Array

    @classmethod
    def of(cls, columns: Chunks[tuple[Array, Array]]) -> "Scale":
        """From chunks of values and their weights."""
        total, sums = columns.total(lambda chunk: (chunk[1].sum(), chunk[1] @ chunk[0]))
        centre = sums / total
        return cls(centre, np.sqrt(columns.total(lambda chunk: chunk[1] @ (chunk[0] - centre) ** 2) / total))

    def __call__(self, values: Array) -> Array:
        centred = values - self.centre
        centred /= self.spread
        return centred

    def undo(self, standard: Array) -> Array:
        return self.centre + self.unit * standard

    @property
    def unit(self) -> Array:
        """The spread, but 0 for a constant, whose infinite spread only serves to standardise it."""
        return np.nan_to_num(self.spread, posinf=0)


@dataclass(frozen=True, eq=False)
class Ledger:
    """What the user wrote, and what became of the input's rows and columns."""

    formula: str
    outcome: str
    dose: str
    event: str | None
    weights: str | None
    cluster: str | None
    index: pd.Index
    used: Array  # which of the input's rows are in the sample
    dropped_rows: dict[str, int]  # by cause; a row can have several
    dropped_columns: dict[str, str]  # with the reason


@dataclass(frozen=True, eq=False)
class Sample:
    rows: Rows
    ledger: Ledger
    terms: tuple[str, ...]  # a name for each covariate column
    two_valued: Array  # which covariate columns take two values
    family: Family
    doses: Doses
    dose_scale: Scale
    outcome_scale: Scale
    covariate_scale: Scale
    units: int
    repeats: float  # the rows that whole-number sampling weights stand for; otherwise the rows
    shared_units: Array | None = None  # where clusters span groups: each unit's number among those of all groups

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def clustered(self) -> bool:
        return self.ledger.cluster is not None

    @property
    def chunks(self) -> Chunks[Rows]:
        return chunks_of(self.rows)

    def chunks_for(self, width: int, *, cached: bool = True) -> Chunks[Rows]:
        """Chunks so short that `width` numbers a row take little memory, or even stay in the processor's cache."""
        return chunks_of(self.rows, max((CACHE_CELLS if cached else CHUNK_CELLS) // width, 64))

    def assign(self, **columns: Callable[[Rows], Array]) -> "Sample":
        """The sample with some of its rows' fields recomputed."""
        values = {name: self.chunks.stack(function) for name, function in columns.items()}
        return replace(self, rows=replace(self.rows, **values))

    def replicate(self, index: int | Array) -> "Sample":
        """One bootstrap replicate, or some, of a sample that holds many."""
        weight, balancing = np.broadcast_arrays(self.rows.weight, self.rows.balancing)
        return replace(self, rows=replace(self.rows, weight=weight[index], balancing=balancing[index]))

    def folds(self, count: int, seed: int) -> Array:
        """A fold for each unit. A cluster is never split; without clusters, every fold gets its share of each dose."""
        dealt = np.random.default_rng(seed).permuted(np.tile(np.arange(count), (self.units // count + 1, 1)), axis=1)
        fold = np.empty(self.units, dtype=int)
        fold[slice(None) if self.clustered else np.argsort(self.rows.dose, kind="stable")] = dealt.ravel()[: self.units]
        return fold

    def freedom(self, parameters: float) -> float:
        """Degrees of freedom for intervals."""
        return self.units - 1 if self.clustered else max(len(self) - parameters, 1)


def chunks_of(rows: Rows, most: int = CHUNK_ROWS) -> Chunks[Rows]:
    size = min(most, CHUNK_CELLS // (rows.covariates.shape[1] + 1))

    def produce() -> Iterator[Rows]:
        return (rows[start : start + size] for start in range(0, len(rows), size))

    return Chunks(produce)
