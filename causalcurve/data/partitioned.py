"""Clean rows that a back end holds in parts, so that no pass goes back to the user's frame."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, product
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from causalcurve.backends.base import DriverOnly, Parts
from causalcurve.backends.jobs import Job
from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks
from causalcurve.core.distribution import Distribution
from causalcurve.core.tally import Tally
from causalcurve.data.rows import CHUNK_ROWS, SUBSAMPLE_ROWS, Rows
from causalcurve.errors import CausalCurveError

T = TypeVar("T")
Change = Callable[[Rows], Rows]

MOST_GATHERED = SUBSAMPLE_ROWS  # rows, which the subsample would bring here anyway
FEW_DOSES = 256  # in a chunk
EXACT_QUANTILES = np.array([0.05, 0.1, 0.5, 0.9, 0.95])  # on which the grid and the dose's transform rest


def kept_rows(parts: Parts[T], make: Callable[[T], Rows | None], size: int) -> Rows:
    """The `size` rows that the parts make: in memory if they are few. None stands for a part with no rows."""
    if size <= MOST_GATHERED:
        return _joined(parts.collect(make))
    kept = parts.keep(make)
    drawn = _joined(kept.collect(lambda rows: rows and rows.subsample(SUBSAMPLE_ROWS, size)))
    return cast(Rows, PartitionedRows(kept, _Subsample(drawn), size))


@dataclass(frozen=True, eq=False)
class _Subsample(DriverOnly):
    rows: Rows


@dataclass(frozen=True, eq=False)
class PartitionedRows:
    """Stands in for `Rows`. Every change is put off until a pass over the parts asks for it."""

    parts: Parts[Rows | None]
    drawn: _Subsample  # before the changes
    size: int
    changes: tuple[Change, ...] = ()
    _without_covariates: list["PartitionedRows"] = field(default_factory=list)  # once it is made

    in_memory = False

    def __len__(self) -> int:
        return self.size

    def __getattr__(self, name: str) -> Any:
        if name in ("dose", "outcome", "covariates", "weight", "balancing", "mass", "unit", "position"):
            self[name]
        raise AttributeError(name)

    def __getitem__(self, _: object) -> NoReturn:
        raise CausalCurveError("This needs all the rows in memory. Fit on a pandas frame of them, or of a sample.")

    def _then(self, change: Change) -> "PartitionedRows":
        return PartitionedRows(self.parts, self.drawn, self.size, (*self.changes, change))

    def chunks(self, most: int = CHUNK_ROWS) -> Chunks[Rows]:
        return self.parts.chunks(partial(_changed, self.changes, most=most))

    @cached_property
    def replicates(self) -> int:
        return _whole(self.changes, self.drawn.rows[:1]).replicates

    def assign(self, **columns: Callable[[Rows], Any]) -> "PartitionedRows":
        return self._then(lambda rows: replace(rows, **{name: function(rows) for name, function in columns.items()}))

    def replicate(self, index: int | Array) -> "PartitionedRows":
        return self._then(lambda rows: rows.replicate(index))

    def with_columns(self, kept: Sequence[int]) -> "PartitionedRows":
        narrower = self._then(lambda rows: replace(rows, covariates=rows.covariates.select(kept)))
        return replace(narrower, _without_covariates=self._without_covariates)

    def where(self, keep: Callable[[Rows], Array]) -> Rows:
        changes = self.changes

        def count(rows: Rows | None) -> tuple[int, int]:
            """A part is known by its first position."""
            return rows.position[0] if rows else -1, sum(int(keep(chunk).sum()) for chunk in _changed(changes, rows))

        firsts, counts = zip(*self.parts.collect(count), strict=True)
        starts = dict(zip(firsts, accumulate(counts, initial=0), strict=False))

        def make(rows: Rows | None) -> Rows | None:
            return rows and (_whole(changes, rows).where(keep, starts[rows.position[0]]) or None)

        return kept_rows(self.parts, make, sum(counts))

    def drop_covariates(self) -> "PartitionedRows":
        """Kept as they now are, so that later passes neither read the covariates nor repeat the changes."""
        if not self.changes and not self.drawn.rows.covariates.width:
            return self
        if not self._without_covariates:
            make = partial(_whole, (*self.changes, Rows.drop_covariates))
            parts = self.parts.keep(lambda rows: rows and make(rows))
            self._without_covariates.append(PartitionedRows(parts, _Subsample(make(self.drawn.rows)), self.size))
        return self._without_covariates[0]

    def subsample(self, count: int) -> Rows:
        """Of at most about SUBSAMPLE_ROWS. It costs no pass."""
        drawn = self.drawn.rows
        return _whole(self.changes, drawn if count >= SUBSAMPLE_ROWS else drawn.subsample(count, self.size))

    def doses(self, stated: Array | None = None) -> Distribution:
        """Of many distinct doses, each is moved up to the next one in the subsample, or `stated`.

        Those at the ends and at EXACT_QUANTILES stay where they are.
        """

        def seen(rows: Rows) -> Tally:
            values = np.unique(rows.dose)
            return Tally.from_rows(values if len(values) <= FEW_DOSES else values[[0, 1, 2, -3, -2, -1]])

        def mass(rows: Rows) -> Array:
            order = np.argsort(rows.dose)  # a search for values in order is several times faster
            return np.bincount(values.searchsorted(rows.dose[order]), rows.weight[order], len(values))

        def in_wanted_bins(rows: Rows) -> Tally:
            inside = ((values[wanted - 1, None] < rows.dose) & (rows.dose < values[wanted, None])).any(axis=0)
            return Tally.from_rows(rows.dose[inside], rows.weight[inside])

        narrow = self.drop_covariates()
        chunks, stated = narrow.chunks(), np.empty(0) if stated is None else stated
        values = np.unique(np.r_[chunks.total(seen).merged()[0], narrow.drawn.rows.dose, stated]) + 0.0
        binned = Distribution(values, chunks.total(mass))
        # Either end may be a mass point, which the quantiles then leave out.
        ranges = [values[ends] for ends in map(list, product([0, 1], [-1, -2]))] if len(values) > 3 else []
        rests = [binned.without(stated), *(binned.between(*ends) for ends in ranges)]
        wanted = values.searchsorted([rest.quantile(EXACT_QUANTILES) for rest in rests if len(rest.values)])
        wanted = np.unique(wanted).astype(int)
        inner, own = chunks.total(in_wanted_bins).merged()
        left = binned.mass - np.bincount(values.searchsorted(inner), own, len(values))
        return Distribution.from_values(np.r_[values, inner], np.r_[left, own])

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.parts, self.drawn, self.size, Job(self.changes))


def _restore(parts: Parts[Rows | None], drawn: _Subsample, size: int, changes: Job) -> PartitionedRows:
    return PartitionedRows(parts, drawn, size, changes.function)


def _changed(changes: Sequence[Change], rows: Rows | None, most: int = CHUNK_ROWS) -> Iterable[Rows]:
    chunks: Iterable[Rows] = rows.chunks(most) if rows else ()
    for change in changes:
        chunks = map(change, chunks)
    return chunks


def _whole(changes: Sequence[Change], rows: Rows) -> Rows:
    return _joined(_changed(changes, rows)) if changes else rows[:]


def _joined(parts: Iterable[Rows | None]) -> Rows:
    return Rows.join([rows[:] for rows in parts if rows])
