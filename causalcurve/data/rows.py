"""Clean rows in memory. `data.partitioned` offers the same methods for rows that are held in parts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from causalcurve.core import keyed
from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks
from causalcurve.core.distribution import Distribution
from causalcurve.data.covariates import Covariates

CHUNK_ROWS = 2**14  # so that a bootstrap's weights for a chunk stay small
CHUNK_CELLS = 2**19  # so that a chunk and its temporaries stay in the processor's cache
FEWEST_CHUNK_ROWS = 2**12  # so that wide chunks still make efficient products
CELL_BASE = 2**31  # more than the clusters in any dimension
SUBSAMPLE_ROWS = 100_000  # enough to fix quantiles and starting values, and few enough to hold


@dataclass(frozen=True, eq=False)
class Rows:
    """In a bootstrap, the two weights gain a leading axis with one entry a replicate."""

    dose: Array
    outcome: Array
    covariates: Covariates
    weight: Array  # sampling weights, with mean 1 over the sample
    balancing: Array  # weights that a method estimated; 1 until it has
    unit: Array  # the independent unit, cluster or row, numbered from 0
    position: Array  # the row's number in the sample
    roles: dict[str, Array] = field(default_factory=dict)  # any further ones, with a column for each variable

    in_memory = True

    @property
    def mass(self) -> Array:
        return self.weight * self.balancing

    @property
    def cell(self) -> Array:
        """The unit or, under two-way clusters, a number that holds both of a row's."""
        return self.unit * CELL_BASE + self.roles["crossed"][:, 0] if "crossed" in self.roles else self.unit

    @property
    def replicates(self) -> int:
        return len(self.weight)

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
            {role: values[index] for role, values in self.roles.items()},
        )

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(*(_joined([getattr(part, own.name) for part in parts]) for own in fields(cls)))

    def chunks(self, most: int = CHUNK_ROWS) -> Chunks["Rows"]:
        size = min(most, max(CHUNK_CELLS // (self.covariates.width + 1), FEWEST_CHUNK_ROWS))
        return Chunks(range(0, len(self), size), lambda start: [self[start : start + size]])

    def assign(self, **columns: Callable[["Rows"], Any]) -> "Rows":
        return replace(self, **{name: _joined(self.chunks().collect(make)) for name, make in columns.items()})

    def replicate(self, index: int | Array) -> "Rows":
        weight, balancing = np.broadcast_arrays(self.weight, self.balancing)
        return replace(self, weight=weight[index], balancing=balancing[index])

    def with_columns(self, kept: Sequence[int]) -> "Rows":
        """Spends these rows: the kept covariates are moved up in place rather than copied."""
        return replace(self, covariates=self.covariates.select(kept, in_place=True))

    def with_roles(self, columns: Mapping[str, Array]) -> "Rows":
        return replace(self, roles=self.roles | {role: values[:, None] for role, values in columns.items()})

    def where(self, keep: Callable[["Rows"], Array], start: int = 0) -> "Rows":
        """Some of the rows, with new positions from `start`."""
        rows = self[keep(self)]
        covariates = replace(rows.covariates, numbers=np.asfortranarray(rows.covariates.numbers))
        return replace(rows, covariates=covariates, position=start + np.arange(len(rows)))

    def drop_covariates(self) -> "Rows":
        """Without the covariates, for many passes that do not need them."""
        return replace(self, covariates=Covariates.from_numbers(np.empty((len(self), 0))))

    def subsample(self, count: int, total: int | None = None) -> "Rows":
        """About `count` rows of `total`, the same ones however the rows are held."""
        share = count / (total or len(self))
        return self if share >= 1 else self[is_drawn(self.position, share)]

    def doses(self, stated: Array | None = None) -> Distribution:
        return Distribution.from_values(self.dose, self.weight)


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {role: np.concatenate([part[role] for part in parts]) for role in parts[0]}
    return Covariates.join(parts) if isinstance(parts[0], Covariates) else np.concatenate(parts, axis=-1)


def is_drawn(position: Array, share: float | Array) -> Array:
    return keyed.uniform(position, 0) < share
