"""The clean rows that every method works on, and their description."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks
from causalcurve.core.distribution import Distribution
from causalcurve.core.family import Family
from causalcurve.core.keyed import Folds
from causalcurve.core.scale import Scale, SparseScale, Sparsity
from causalcurve.core.units import Unit
from causalcurve.data.rows import CHUNK_CELLS, SUBSAMPLE_ROWS, Rows
from causalcurve.data.transform import Transform
from causalcurve.data.treatment import Treatment

CACHE_CELLS = 2**16  # half a megabyte, which a core's own cache holds


@dataclass(frozen=True)
class Logarithm:
    multiple: float  # of the natural logarithm; NaN for something that only involves one
    by_name: bool = False  # it is a column, and only its name says so

    @property
    def base(self) -> str:
        return "e" if self.multiple == 1 else f"{np.exp(1 / self.multiple):.0f}"


@dataclass(frozen=True, eq=False)
class Metadata:
    """What the user wrote, and what became of the input's rows and columns."""

    formula: str
    outcome: str
    dose: str
    event: str | None
    dose_unit: Unit
    outcome_logarithm: Logarithm | None
    dose_logarithm: Logarithm | None
    exposure: str | None  # of a rate, or the trials of a share
    weights: str | None
    cluster: str | None
    given: int  # the input's rows
    used: int  # those in the sample, or merged into a row of it as copies
    index: pd.Index  # empty for a frame that was read in batches, as is `position`
    position: Array  # of each of the input's rows in the sample, or -1
    dropped_rows: dict[str, int]  # by cause; a row can have several
    dropped_columns: dict[str, str]  # with the reason
    absorbed_columns: tuple[str, ...] = ()  # as fixed effects
    effects: dict[str, int] = field(default_factory=dict)  # those that are demeaned, with their numbers of levels
    crossed: str | None = None  # the second dimension of two-way clusters, which has the fewer
    imputed: dict[str, int] = field(default_factory=dict)  # the values that were, by column
    trimmed: bool = False
    origin: Callable[[Array], Any] | None = None  # puts a weight for each row on a frame that was read in batches

    @property
    def dose_label(self) -> str:
        return f"{self.dose} (days)" if self.dose_unit.kind == "duration" else self.dose

    @property
    def named_outcome(self) -> str:
        return f"{self.outcome} = {self.event}" if self.event else self.outcome


@dataclass(frozen=True, eq=False)
class Sample:
    rows: Rows
    meta: Metadata
    terms: tuple[str, ...]  # a name for each covariate column
    two_valued: Array  # which covariate columns take two values
    family: Family
    treatment: Treatment
    outcome_scale: Scale
    covariate_scale: Scale
    sparsity: Sparsity
    units: int
    repeats: float  # the rows that whole-number sampling weights stand for; otherwise the rows
    shared_units: Array | None = None  # where clusters span groups: each unit's number among those of all groups

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def doses(self) -> Distribution:
        return self.treatment.doses

    @property
    def dose_scale(self) -> Scale:
        return self.treatment.scale

    @property
    def clustered(self) -> bool:
        return self.meta.cluster is not None

    @property
    def fewest_units(self) -> int:
        """In either dimension of the clusters."""
        return min(self.units, len(np.unique(self.rows.roles["crossed"]))) if self.meta.crossed else self.units

    @property
    def linear_scale(self) -> Scale:
        """Of the covariates, for a linear model with a constant. It may give a sparse matrix."""
        return self.sparsity.kept_by(self.covariate_scale)

    @property
    def linear_width(self) -> int:
        """About how many numbers a row takes under `linear_scale`."""
        return round(2 * self.sparsity.share.sum()) if isinstance(self.linear_scale, SparseScale) else len(self.terms)

    @property
    def chunks(self) -> Chunks[Rows]:
        return self.rows.chunks()

    def chunks_for(self, width: int, *, cached: bool = True) -> Chunks[Rows]:
        """Chunks so short that `width` numbers a row take little memory, or even stay in the processor's cache."""
        return self.rows.chunks(max((CACHE_CELLS if cached else CHUNK_CELLS) // width, 64))

    def assign(self, **columns: Callable[[Rows], Any]) -> "Sample":
        """The sample with some of its rows' fields recomputed."""
        return replace(self, rows=self.rows.assign(**columns))

    def transformed(self, transform: Transform) -> "Sample":
        """The sample with a function of its dose as the dose."""
        return replace(
            self.assign(dose=lambda rows: transform(rows.dose)), treatment=self.treatment.transformed(transform)
        )

    def replicate(self, index: int | Array) -> "Sample":
        """One bootstrap replicate, or some, of a sample that holds many."""
        return replace(self, rows=self.rows.replicate(index))

    def drop_covariates(self) -> "Sample":
        """For passes that need no covariates."""
        return replace(self, rows=self.rows.drop_covariates())

    def collect(self, most: int | None = None) -> Rows:
        """The rows, or about `most` of them, in memory. Of partitioned rows, never more than SUBSAMPLE_ROWS."""
        most = min(most or len(self), len(self) if self.rows.in_memory else SUBSAMPLE_ROWS)
        rows = self.rows.subsample(most)
        return rows if len(rows) == len(self) else replace(rows, weight=rows.weight / rows.weight.mean())

    def tabulated(self, function: Callable[[Rows], Array]) -> Callable[[Rows], Array]:
        """A costly function of these rows: looked up where they are in memory, and computed at each pass where not."""
        return partial(_look_up, np.concatenate(self.chunks.collect(function))) if self.rows.in_memory else function

    def distribution(self, function: Callable[[Rows], Array]) -> Distribution:
        """Of a value for each row, under the sampling weights."""
        return self.rows.assign(dose=function).doses()

    def folds(self, count: int, seed: int) -> Folds:
        """A cluster is never split. Without clusters, every fold gets its share of each dose."""
        if self.units > SUBSAMPLE_ROWS:
            return Folds(count, seed)
        dealt = np.random.default_rng(seed).permuted(np.tile(np.arange(count), (self.units // count + 1, 1)), axis=1)
        order = slice(None) if self.clustered else np.argsort(self.drop_covariates().collect().dose, kind="stable")
        table = np.empty(self.units, dtype=int)
        table[order] = dealt.ravel()[: self.units]
        return Folds(count, seed, table)

    def df_resid(self, parameters: float) -> float:
        """Degrees of freedom for intervals."""
        return self.fewest_units - 1 if self.clustered else max(len(self) - parameters, 1)

    def effective_sizes(self) -> Array:
        """Kish's effective sample size, before balancing and after."""

        def sums(rows: Rows) -> tuple[Array, Array]:
            weights = np.stack([rows.weight, rows.mass])
            return weights.sum(axis=1), (weights**2).sum(axis=1)

        total, squares = self.drop_covariates().chunks.total(sums)
        return total**2 / squares


def _look_up(table: Array, rows: Rows) -> Array:
    return table[rows.position]
