"""The clean rows that every method works on, and their description."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks
from causalcurve.core.doses import Doses
from causalcurve.core.family import Family
from causalcurve.core.keyed import Folds
from causalcurve.core.rows import CHUNK_CELLS, PILOT_ROWS, Rows

CACHE_CELLS = 2**16


@dataclass(frozen=True, eq=False)
class Scale:
    """Means and standard deviations under the sampling weights."""

    centre: Array
    spread: Array

    @classmethod
    def of(cls, columns: Chunks[tuple[Array, Array]]) -> "Scale":
        """From chunks of values and their weights."""
        return cls.pooled(columns.collect(lambda chunk: cls.moments(*chunk)))

    @staticmethod
    def moments(values: Array, weight: Array) -> tuple[float, Array, Array]:
        """The total weight, the means and the sums of squares about them."""
        total = weight.sum()
        centre = weight @ values / total
        squares = values - centre
        squares *= squares
        return total, centre, weight @ squares

    @classmethod
    def pooled(cls, moments: Sequence[tuple[float, Array, Array]]) -> "Scale":
        totals, centres, squares = map(np.array, zip(*moments, strict=True))
        centre = totals @ centres / totals.sum()
        return cls(centre, np.sqrt((squares.sum(axis=0) + totals @ (centres - centre) ** 2) / totals.sum()))

    def __getitem__(self, index: int | Sequence[int] | slice) -> "Scale":
        return Scale(self.centre[index], self.spread[index])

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
    given: int  # the input's rows
    index: pd.Index  # empty for a Dask frame, as is `used`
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
        return self.rows.chunks()

    def chunks_for(self, width: int, *, cached: bool = True) -> Chunks[Rows]:
        """Chunks so short that `width` numbers a row take little memory, or even stay in the processor's cache."""
        return self.rows.chunks(max((CACHE_CELLS if cached else CHUNK_CELLS) // width, 64))

    def assign(self, **columns: Callable[[Rows], Array]) -> "Sample":
        """The sample with some of its rows' fields recomputed."""
        return replace(self, rows=self.rows.assign(**columns))

    def replicate(self, index: int | Array) -> "Sample":
        """One bootstrap replicate, or some, of a sample that holds many."""
        return replace(self, rows=self.rows.replicate(index))

    def narrow(self) -> "Sample":
        """For passes that need no covariates."""
        return replace(self, rows=self.rows.narrow())

    def local(self, most: int | None = None) -> Rows:
        """The rows, or about `most` of them, in memory. Of a Dask frame, never more than a pilot's worth."""
        most = min(most or len(self), len(self) if self.rows.in_memory else PILOT_ROWS)
        rows = self.rows.some(most)
        return rows if len(rows) == len(self) else replace(rows, weight=rows.weight / rows.weight.mean())

    def folds(self, count: int, seed: int) -> Folds:
        """A cluster is never split. Without clusters, every fold gets its share of each dose."""
        if self.units > PILOT_ROWS:
            return Folds(count, seed)
        dealt = np.random.default_rng(seed).permuted(np.tile(np.arange(count), (self.units // count + 1, 1)), axis=1)
        order = slice(None) if self.clustered else np.argsort(self.narrow().local().dose, kind="stable")
        table = np.empty(self.units, dtype=int)
        table[order] = dealt.ravel()[: self.units]
        return Folds(count, seed, table)

    def freedom(self, parameters: float) -> float:
        """Degrees of freedom for intervals."""
        return self.units - 1 if self.clustered else max(len(self) - parameters, 1)
