"""A Dask frame as a model matrix.

The formula learns its levels, knots and scaling from a subsample in memory: rows drawn from all partitions, with a
witness of every level and extreme in any of them. Each partition is then evaluated as new data would be.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.units import as_floats
from causalcurve.data.partitioned import PartitionedRows, Partitions, on_each, reading
from causalcurve.data.rows import SUBSAMPLE_ROWS, Rows, is_drawn
from causalcurve.errors import CausalCurveError
from causalcurve.formula import copies
from causalcurve.formula.columns import is_categorical
from causalcurve.formula.complete_cases import CompleteCases, Roles, Variables, require_rows
from causalcurve.formula.frames import Frame, Header
from causalcurve.formula.model_matrix import ModelMatrix
from causalcurve.formula.parse import Parsed
from causalcurve.formula.review import review
from causalcurve.formula.roles import read_rows
from causalcurve.formula.terms import MOST_LEVELS, Evaluator, Learned

MOST_CLUSTERS = 2_000_000  # the driver holds a row of sums for each


@dataclass(frozen=True, eq=False)
class Surveyed:
    """What the first reading of a partition found."""

    checksum: int
    start: int  # the number of complete rows before it
    position: Array | None = None  # where there are copies: each complete row's in the sample,
    weight: Array | None = None  # and its weight with theirs


Partition = tuple[pd.DataFrame, Surveyed]


def is_unique(data: Any, name: str) -> bool:
    with reading():
        return bool((data[name].nunique() == data[name].size).compute())


def read_partitions(formula: str, data: Any, parsed: Parsed, roles: Roles, family: str | None) -> ModelMatrix:
    parsed = replace(parsed, aliases=replace(parsed.aliases, available=Header(), scope={}))
    needed, reader = {*parsed.columns, *roles}, _Reader(parsed, roles)
    with reading():
        frames = data[[label for label in data.columns if str(label) in needed]].to_delayed()
    given, sizes, dropped, clusters, checksums = zip(*on_each(reader.survey, frames), strict=True)
    size, dropped_rows = sum(sizes), dict(sum(map(Counter, dropped), Counter[str]()))
    require_rows(size, dropped_rows)
    names = pd.Index(np.concatenate([labels for labels in clusters if len(labels)] or [[]])).unique().sort_values()
    if len(names) > MOST_CLUSTERS:
        raise CausalCurveError(
            f"cluster={roles.cluster!r} has {len(names):,} clusters, over the limit of {MOST_CLUSTERS:,}."
        )
    surveyed = list(map(Surveyed, checksums, np.cumsum([0, *sizes]).tolist()))
    partitions = _paired(frames, surveyed)

    subsample = CompleteCases.from_frame(
        Frame(_concatenate(on_each(partial(reader.subsample, size), partitions))), parsed, roles
    )
    review(subsample, parsed)
    if copies.has_copies(subsample.variables.values):
        keys, weight = map(np.concatenate, zip(*on_each(reader.keys, partitions), strict=True))
        position, weight = copies.merge(copies.originals(keys), weight)
        merged = zip(surveyed, *(np.split(values, np.cumsum(sizes)[:-1]) for values in (position, weight)), strict=True)
        partitions = _paired(frames, [replace(found, position=at, weight=own) for found, at, own in merged])
        subsample, size = subsample.with_copies_merged(), int(np.count_nonzero(weight))
        require_rows(size, dropped_rows | {"copies of other rows": sum(sizes) - size})
    if len(names) > 1:  # the subsample's clusters are not used, and it may hold only one
        subsample.variables.labels[cast(str, roles.cluster)] = pd.Series(np.arange(subsample.size))
    matrix = subsample.matrix(formula, parsed, family)
    if matrix.meta.cluster != roles.cluster:
        raise CausalCurveError("Many rows share their outcome and dose, so they are not independent. Pass cluster=.")
    reader = replace(reader, learned=matrix.design.learned, clusters=names, no_rows=matrix.rows[np.arange(0)])
    reader.require_row_by_row(subsample, matrix)
    design = matrix.design
    lost = on_each(lambda part: reader.complete(part).lost(design, parsed.outcome), partitions) if dropped_rows else []
    rows = PartitionedRows(partitions, reader.rows, size, matrix.rows[np.arange(1)], (), reader.on_index)
    meta = replace(
        matrix.meta,
        given=sum(given),
        used=sum(sizes),
        index=pd.Index([]),
        position=np.empty(0, dtype=int),
        dropped_rows=dropped_rows,
    )
    matrix = replace(matrix, subsample=matrix.rows, lost=[moments for found in lost for moments in found])
    return replace(matrix, rows=cast(Rows, rows), meta=meta, units=len(names) or size)


def _paired(frames: Sequence[Any], surveyed: Sequence[Surveyed]) -> Partitions:
    from dask import delayed

    pairs = zip(frames, surveyed, strict=True)
    return Partitions(delayed(_pair)(frame, delayed(found, traverse=False)) for frame, found in pairs)


def _pair(frame: pd.DataFrame, surveyed: Surveyed) -> Partition:
    return frame, surveyed


def _concatenate(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Categories that differ between partitions stay categories."""
    frames = [frame for frame in frames if len(frame)]
    return pd.concat(frames).astype(dict.fromkeys(frames[0].select_dtypes("category"), "category"))


def _checksum(complete: CompleteCases) -> int:
    checksum = zlib.crc32(np.ascontiguousarray(complete.given.weight).data)
    for column in complete.given.values:
        values = column if column.dtype.kind == "f" else pd.util.hash_pandas_object(column, index=False)
        checksum = zlib.crc32(np.ascontiguousarray(values.to_numpy()).data, checksum)
    return checksum


@dataclass(frozen=True, eq=False)
class _Reader:
    """The work on one partition."""

    parsed: Parsed
    roles: Roles
    learned: dict[str, Learned] | None = None
    clusters: pd.Index | None = None
    no_rows: Rows | None = None  # for an empty partition

    def survey(self, frame: pd.DataFrame) -> tuple[int, int, dict[str, int], Array, int]:
        complete, cluster = CompleteCases.from_frame(Frame(frame), self.parsed, self.roles), self.roles.cluster
        clusters = np.asarray(complete.variables.labels[cluster].unique() if cluster else [])
        return len(frame), complete.size, complete.dropped, clusters, _checksum(complete)

    def complete(self, partition: Partition) -> CompleteCases:
        complete = CompleteCases.from_frame(Frame(partition[0]), self.parsed, self.roles)
        if _checksum(complete) != partition[1].checksum:
            raise CausalCurveError(
                "The Dask frame has changed since the fit first read it. If its files were rewritten, fit again. If it "
                "differs at each reading, as a random filter does, call persist() on it or save it first."
            )
        return complete

    def subsample(self, size: int, partition: Partition) -> pd.DataFrame:
        parsed, complete = self.parsed, self.complete(partition)
        kept = is_drawn(partition[1].start + np.arange(complete.size), SUBSAMPLE_ROWS / size)
        computed = [code for code in parsed.codes if code not in parsed.aliases.columns]
        watched = parsed.aliases.columns_in(" ".join([parsed.outcome or "", parsed.dose, *computed]))
        for name, column in complete.variables.columns.items() if complete.size else ():
            if is_categorical(column) or name in watched:
                first = np.flatnonzero(~column.duplicated())
                kept[first[: MOST_LEVELS + 1 if is_categorical(column) or len(first) <= MOST_LEVELS else 3]] = True
                if not is_categorical(column) and column.notna().any():
                    kept[[np.nanargmin(as_floats(column)), np.nanargmax(as_floats(column))]] = True
        return partition[0].iloc[np.flatnonzero(complete.used)[kept]]

    def keys(self, partition: Partition) -> tuple[Array, Array]:
        variables = self.complete(partition).variables
        return copies.row_keys(variables.values), variables.weight

    def rows(self, partition: Partition) -> Rows:
        complete, surveyed, cluster = self.complete(partition), partition[1], self.roles.cluster
        position = surveyed.start + np.arange(complete.size) if surveyed.position is None else surveyed.position
        if surveyed.weight is not None:
            complete, position = complete.reweighted(surveyed.weight), position[surveyed.weight > 0]
        variables, unit = complete.variables, position
        if cluster is not None and self.clusters is not None:
            unit = self.clusters.get_indexer(np.asarray(variables.labels[cluster]))
        if not complete.size:
            return cast(Rows, self.no_rows)
        return self._read(variables, unit, position)

    def _read(self, variables: Variables, unit: Array, position: Array) -> Rows:
        evaluator = Evaluator(self.parsed.aliases, variables.columns, len(variables), self.learned)
        return read_rows(evaluator, self.parsed, variables.weight, unit, position)

    def require_row_by_row(self, subsample: CompleteCases, matrix: ModelMatrix) -> None:
        """A term such as `x - x.mean()` would mean something else in each partition."""
        rows = matrix.rows
        half = np.argsort(np.argsort(rows.dose)) < len(rows) // 2
        alone = self._read(subsample.variables.where(half), rows.unit[half], rows.position[half])
        apart, together = (
            np.column_stack([one.dose, one.outcome, one.covariates.numbers, one.covariates.codes])
            for one in (alone, rows)
        )
        moved = np.abs(apart - together[half]).max(axis=0) > 1e-9 * np.ptp(together, axis=0)
        if moved.any():
            names = np.array(matrix.design.names, dtype=object)
            terms = [*names[~rows.covariates.coded], *names[rows.covariates.codes.min(axis=0)]]
            raise CausalCurveError(
                f"{[matrix.meta.dose, matrix.meta.outcome, *terms][moved.argmax()]} depends on the other rows, so it "
                "would differ between partitions. Use center() or scale(), or make it a column first."
            )

    def on_index(self, partition: Partition, values: Callable[[Partition], Array]) -> pd.Series:
        """A copy takes the place of its first row, and so gets that row's value."""
        complete = self.complete(partition)
        weights = np.full(len(complete.used), np.nan)
        weights[complete.used] = values((partition[0], replace(partition[1], weight=None)))
        return pd.Series(weights, index=complete.index, name="weight")
