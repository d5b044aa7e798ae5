"""The snapshot of a large frame as a model matrix.

The formula learns its levels, knots and scaling from a subsample in memory: rows drawn from all batches, with a
witness of every level and extreme in any of them. Each batch is then evaluated once, as new data would be.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from causalcurve.backends.base import DriverOnly, Source
from causalcurve.core.arrays import Array
from causalcurve.core.units import as_floats
from causalcurve.data.partitioned import kept_rows
from causalcurve.data.rows import SUBSAMPLE_ROWS, Rows, is_drawn
from causalcurve.errors import CausalCurveError
from causalcurve.formula import copies
from causalcurve.formula.attrition import Moments
from causalcurve.formula.columns import is_categorical
from causalcurve.formula.complete_cases import CompleteCases, Roles, Variables, require_rows
from causalcurve.formula.design import Design
from causalcurve.formula.frames import Frame, Header
from causalcurve.formula.levels import factor_terms, first_of_each_level, settle_effects
from causalcurve.formula.model_matrix import ModelMatrix
from causalcurve.formula.parse import Parsed
from causalcurve.formula.review import review
from causalcurve.formula.roles import read_rows
from causalcurve.formula.snapshot import Batch, Snapshot, concatenated
from causalcurve.formula.terms import MOST_LEVELS, Evaluator, Learned

MOST_CLUSTERS = 2_000_000  # the driver holds a row of sums for each


class NeedsMemory(CausalCurveError):
    """What cannot be done a batch at a time."""


@dataclass(frozen=True, eq=False)
class Surveyed:
    """Where a batch's rows lie."""

    checksum: int | None
    given: slice  # among the frame's rows
    complete: slice  # among those that are complete


def read_partitions(formula: str, snapshot: Snapshot, parsed: Parsed, roles: Roles, family: str | None) -> ModelMatrix:
    parsed = replace(parsed, aliases=replace(parsed.aliases, available=Header(), scope={}))
    batches, reader = snapshot.batches, _Reader(parsed, roles)
    found = batches.collect(reader.survey)
    numbers, checksums, given, sizes, dropped, clusters = zip(*found, strict=True) if found else [()] * 6
    size, dropped_rows = sum(sizes), _all_dropped(dropped, [*parsed.columns, roles.cluster, roles.by, roles.weights])
    require_rows(size, dropped_rows)
    names = pd.Index(np.concatenate([labels for labels in clusters if len(labels)] or [[]])).unique().sort_values()
    if len(names) > MOST_CLUSTERS:
        raise NeedsMemory(
            f"cluster={roles.cluster!r} has {len(names):,} clusters, over the limit of {MOST_CLUSTERS:,}."
        )
    surveyed = dict(zip(numbers, map(Surveyed, checksums, _spans(given), _spans(sizes)), strict=True))
    reader, origin = replace(reader, surveyed=surveyed), Origin(snapshot.source, snapshot.labels, surveyed)

    drawn = subsample = CompleteCases.from_frame(
        Frame(concatenated(batches.collect(partial(reader.subsample, size)))), parsed, roles
    )
    if copies.has_copies(subsample.variables.values):
        keys, weight, row = map(np.concatenate, zip(*batches.collect(reader.keys), strict=True))
        position, weight = copies.merge(original := copies.originals(keys), weight)
        reader = replace(reader, merged=(position, weight, np.bincount(position)))
        origin = replace(origin, copies=(row[weight == 0], row[original[weight == 0]]))
        subsample, size = subsample.with_copies_merged(), int(np.count_nonzero(weight))
        require_rows(size, dropped_rows | {"copies of other rows": sum(sizes) - size})
    if len(names) > 1:  # the subsample's clusters are not used, and it may hold only one
        labels = subsample.variables.labels | {cast(str, roles.cluster): pd.Series(np.arange(subsample.size))}
        labels |= {name: column for name, column in subsample.variables.labels.items() if name == roles.by}
        subsample = replace(subsample, variables=replace(subsample.variables, labels=labels))
    parsed = settle_effects(parsed, subsample.variables.columns, size)
    matrix = subsample.matrix(formula, parsed, family)
    if matrix.meta.cluster != roles.cluster:
        raise NeedsMemory("Many rows share their outcome and dose, so they are not independent. Pass cluster=.")
    reader = replace(reader, parsed=parsed, learned=matrix.design.learned, clusters=names, groups=matrix.groups)
    reader.require_row_by_row(subsample, matrix)
    review(drawn, parsed)

    lost = batches.collect(partial(reader.lost, matrix.design)) if dropped_rows else []
    meta = replace(
        matrix.meta,
        given=sum(given),
        used=sum(sizes),
        index=pd.Index([]),
        position=np.empty(0, dtype=int),
        dropped_rows=dropped_rows,
        origin=origin,
    )
    return replace(
        matrix,
        rows=kept_rows(batches, reader.rows, size),
        meta=meta,
        units=len(names) or size,
        lost={label: [part for own in lost for part in own[label]] for label in (None, *matrix.groups)},
    )


def _all_dropped(dropped: Sequence[Mapping[str, int]], names: Sequence[str | None]) -> dict[str, int]:
    """In the order of the columns, whichever batch lacked one first."""
    total = sum(map(Counter, dropped), Counter[str]())
    return {cause: total[cause] for cause in (*(f"{name} missing" for name in names), *total) if cause in total}


def _spans(lengths: Sequence[int]) -> list[slice]:
    return [slice(stop - length, stop) for length, stop in zip(lengths, np.cumsum(lengths).tolist(), strict=True)]


def _checked(surveyed: Mapping[int, Surveyed], batch: Batch) -> Surveyed:
    if batch.number not in surveyed or surveyed[batch.number].checksum != batch.checksum:
        raise CausalCurveError(
            "The frame has changed since the fit first read it. If its files were rewritten, fit again. If its rows "
            "or their order differ at each reading, as after a random filter or a shuffle, save it first."
        )
    return surveyed[batch.number]


def _locate(surveyed: Mapping[int, Surveyed], number: int, native: Any) -> slice:
    return _checked(surveyed, Batch.from_native(number, native)).given


@dataclass(frozen=True, eq=False)
class Origin(DriverOnly):
    """Puts a weight for each of the input's rows on the user's frame. A copy gets that of its first row."""

    source: Source
    labels: list[Any]
    surveyed: Mapping[int, Surveyed]
    copies: tuple[Array, Array] | None = None  # their rows in the input, and those of their originals

    def __call__(self, weights: Array) -> Any:
        if self.copies:
            weights[self.copies[0]] = weights[self.copies[1]]
        return self.source.with_weights(self.labels, weights, partial(_locate, self.surveyed))


@dataclass(frozen=True, eq=False)
class _Reader:
    """The work on one batch."""

    parsed: Parsed
    roles: Roles
    surveyed: Mapping[int, Surveyed] = field(default_factory=dict)
    # Where there are copies: each complete row's position, and its weight with theirs; and the rows at each position.
    merged: tuple[Array, Array, Array] | None = None
    learned: dict[str, Learned] | None = None
    clusters: pd.Index | None = None
    groups: Sequence[Any] = ()

    def survey(self, batch: Batch) -> tuple[int, int | None, int, int, dict[str, int], Array]:
        complete, cluster = CompleteCases.from_frame(Frame(batch.table), self.parsed, self.roles), self.roles.cluster
        clusters = np.array(complete.variables.labels[cluster].unique() if cluster else [])
        return batch.number, batch.checksum, len(batch.table), complete.size, complete.dropped, clusters

    def complete(self, batch: Batch) -> tuple[CompleteCases, Surveyed]:
        surveyed = _checked(self.surveyed, batch)
        return CompleteCases.from_frame(Frame(batch.table), self.parsed, self.roles), surveyed

    def subsample(self, size: int, batch: Batch) -> pd.DataFrame:
        parsed, (complete, surveyed) = self.parsed, self.complete(batch)
        kept = is_drawn(np.r_[surveyed.complete], SUBSAMPLE_ROWS / size)
        computed = [code for code in parsed.codes if code not in parsed.aliases.columns]
        watched = [*parsed.aliases.columns_in(" ".join([parsed.outcome or "", parsed.dose, *computed])), self.roles.by]
        groups = {name: column for name, column in complete.variables.labels.items() if name == self.roles.by}
        for name, column in (groups | complete.variables.columns).items() if complete.size else ():
            if is_categorical(column) or name in watched:
                first = np.flatnonzero(~column.duplicated())
                kept[first[: MOST_LEVELS + 1 if is_categorical(column) or len(first) <= MOST_LEVELS else 3]] = True
                if not is_categorical(column) and column.notna().any():
                    kept[[np.nanargmin(as_floats(column)), np.nanargmax(as_floats(column))]] = True
        for term in parsed.effects + (factor_terms(parsed) if parsed.demeans else []) if complete.size else ():
            kept |= first_of_each_level(term, parsed.aliases, complete.variables.columns)
        rows = np.flatnonzero(complete.used)[kept]
        table = batch.table.iloc[rows].copy()
        return table if batch.indexed else table.set_axis(surveyed.given.start + rows)

    def keys(self, batch: Batch) -> tuple[Array, Array, Array]:
        complete, surveyed = self.complete(batch)
        variables = complete.variables
        return copies.row_keys(variables.values), variables.weight, np.r_[surveyed.given][complete.used]

    def lost(self, design: Design, batch: Batch) -> dict[Any, list[Moments]]:
        return self.complete(batch)[0].lost(design, self.parsed.outcome, self.groups)

    def rows(self, batch: Batch) -> Rows | None:
        (complete, surveyed), (_, cluster, by, _) = self.complete(batch), self.roles
        position, own = np.r_[surveyed.complete], {"row": np.r_[surveyed.given][complete.used]}
        if self.merged:
            position, weight = (values[surveyed.complete] for values in self.merged[:2])
            complete, position = complete.reweighted(weight), position[weight > 0]
            own = {"row": own["row"][weight > 0], "copies": self.merged[2][position]}
        if not complete.size:
            return None
        variables, unit = complete.variables, position
        if cluster is not None and self.clusters is not None:
            unit = self.clusters.get_indexer(np.asarray(variables.labels[cluster]))
        if by is not None:
            codes, labels = pd.factorize(variables.labels[by])
            own["group"] = np.array(list(map(self.groups.index, labels.tolist())), dtype=np.int8)[codes]
        return self._read(variables, unit, position).with_roles(own)

    def _read(self, variables: Variables, unit: Array, position: Array) -> Rows:
        evaluator = Evaluator(self.parsed.aliases, variables.columns, len(variables), self.learned)
        return read_rows(evaluator, self.parsed, variables.weight, unit, position, stacked=False)

    def require_row_by_row(self, subsample: CompleteCases, matrix: ModelMatrix) -> None:
        """A term such as `x - x.mean()` would mean something else in each batch."""
        rows = matrix.rows
        half = np.argsort(np.argsort(rows.dose)) < len(rows) // 2
        alone = self._read(subsample.variables.where(half), rows.unit[half], rows.position[half])[:]
        apart, together = (
            np.column_stack([one.dose, one.outcome, one.covariates.numbers, one.covariates.codes])
            for one in (alone, rows)
        )
        moved = np.abs(apart - together[half]).max(axis=0) > 1e-9 * np.ptp(together, axis=0)
        if moved.any():
            names = np.array(matrix.design.names, dtype=object)
            terms = [*names[~rows.covariates.coded], *names[rows.covariates.codes.min(axis=0)]]
            raise NeedsMemory(
                f"{[matrix.meta.dose, matrix.meta.outcome, *terms][moved.argmax()]} depends on the other rows, so it "
                "would differ between partitions. Use center() or scale(), or make it a column first."
            )
