"""A Dask frame as a draft.

The formula learns its levels, knots and scaling from a pilot frame in memory: rows drawn from all partitions, with a
witness of every level and extreme in any of them. Each partition is then evaluated as new data would be.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.partitioned import PartitionedRows, Partitions, on_each
from causalcurve.core.rows import PILOT_ROWS, Rows, is_drawn
from causalcurve.errors import CausalCurveError
from causalcurve.formula.complete import Complete, Roles, require_rows
from causalcurve.formula.frames import Frame
from causalcurve.formula.parse import Parsed
from causalcurve.formula.parts import Draft
from causalcurve.formula.terms import MOST_LEVELS, Evaluator, Learned, is_categorical

MOST_CLUSTERS = 2_000_000

Partition = tuple[pd.DataFrame, int]  # with the number of complete rows before it


def draft_partitions(formula: str, data: Any, parsed: Parsed, roles: Roles, family: str | None) -> Draft:
    from dask import delayed

    parsed = replace(parsed, aliases=replace(parsed.aliases, available=(), scope={}))
    needed = {*parsed.columns, *roles}
    frames = data[[label for label in data.columns if str(label) in needed]].to_delayed()
    given, sizes, dropped, clusters = zip(*on_each(partial(_survey, parsed, roles), frames), strict=True)
    size, dropped_rows = sum(sizes), dict(sum(map(Counter, dropped), Counter[str]()))
    require_rows(size, dropped_rows)
    names = pd.Index(np.concatenate([labels for labels in clusters if len(labels)] or [[]])).unique().sort_values()
    if len(names) > MOST_CLUSTERS:
        raise CausalCurveError(
            f"cluster={roles.cluster!r} has {len(names):,} clusters, over the limit of {MOST_CLUSTERS:,}."
        )
    starts = np.cumsum([0, *sizes]).tolist()
    partitions = Partitions(delayed(_pair)(frame, start) for frame, start in zip(frames, starts, strict=False))

    pilot = Complete.of(
        Frame(_concatenate(on_each(partial(_pilot, parsed, roles, PILOT_ROWS / size), partitions))), parsed, roles
    )
    if len(names) > 1:  # the pilot's clusters are not used, and it may hold only one
        pilot.labels[cast(str, roles.cluster)] = pd.Series(np.arange(pilot.size))
    draft = pilot.draft(formula, parsed, family)
    reader = _Reader(parsed, roles, draft.design.learned, _outcome_codes(pilot, parsed, draft), names)
    reader.require_row_by_row(pilot, draft)
    rows = PartitionedRows(partitions, reader.rows, size, draft.rows[np.arange(1)], (), reader.on_index)
    ledger = replace(draft.ledger, given=sum(given), index=pd.Index([]), used=np.empty(0), dropped_rows=dropped_rows)
    return replace(draft, rows=cast(Rows, rows), ledger=ledger, units=len(names) or size, pilot=draft.rows)


def _pair(frame: pd.DataFrame, start: int) -> Partition:
    return frame, start


def _survey(parsed: Parsed, roles: Roles, frame: pd.DataFrame) -> tuple[int, int, dict[str, int], Array]:
    complete = Complete.of(Frame(frame), parsed, roles)
    clusters = np.asarray(complete.labels[roles.cluster].unique() if roles.cluster else [])
    return len(frame), complete.size, complete.dropped, clusters


def _pilot(parsed: Parsed, roles: Roles, share: float, partition: Partition) -> pd.DataFrame:
    frame, start = partition
    complete = Complete.of(Frame(frame), parsed, roles)
    kept = is_drawn(start + np.arange(complete.size), share)
    computed = [code for term in parsed.terms for code in term if code not in parsed.aliases.columns]
    watched = parsed.aliases.columns_in(" ".join([parsed.outcome or "", parsed.dose, *computed]))
    for name, column in complete.columns.items() if complete.size else ():
        if is_categorical(column) or name in watched:
            first = np.flatnonzero(~column.duplicated())
            kept[first[: MOST_LEVELS + 1 if is_categorical(column) or len(first) <= MOST_LEVELS else 3]] = True
            if not is_categorical(column):
                kept[[column.argmin(), column.argmax()]] = True
    return frame.iloc[np.flatnonzero(complete.used)[kept]]


def _concatenate(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Categories that differ between partitions stay categories."""
    frames = [frame for frame in frames if len(frame)]
    return pd.concat(frames, ignore_index=True).astype(dict.fromkeys(frames[0].select_dtypes("category"), "category"))


def _outcome_codes(pilot: Complete, parsed: Parsed, draft: Draft) -> dict[Any, float] | None:
    """For an outcome in words, the number that each stands for."""
    values = Evaluator(parsed.aliases, pilot.columns, pilot.size, draft.design.learned).evaluate(
        parsed.outcome or parsed.dose
    )
    return dict(zip(values, draft.rows.outcome, strict=True)) if parsed.outcome and is_categorical(values) else None


@dataclass(frozen=True, eq=False)
class _Reader:
    parsed: Parsed
    roles: Roles
    learned: dict[str, Learned]
    outcome_codes: dict[Any, float] | None
    clusters: pd.Index

    def rows(self, partition: Partition) -> Rows:
        frame, start = partition
        complete = Complete.of(Frame(frame), self.parsed, self.roles)
        position, cluster = start + np.arange(complete.size), self.roles.cluster
        unit = position if cluster is None else self.clusters.get_indexer(np.asarray(complete.labels[cluster]))
        if not complete.size:
            return Rows(
                complete.weight, complete.weight, np.empty((0, 0)), complete.weight, complete.weight, unit, position
            )
        return Rows(*self._evaluate(complete.columns), complete.weight, np.ones(complete.size), unit, position)

    def _evaluate(self, columns: dict[str, pd.Series]) -> tuple[Array, Array, Array]:
        parsed, size = self.parsed, len(next(iter(columns.values())))
        evaluator = Evaluator(parsed.aliases, columns, size, self.learned)
        outcome = evaluator.evaluate(parsed.outcome) if parsed.outcome else np.zeros(size)
        if self.outcome_codes:
            outcome = pd.Series(outcome, dtype=object).map(self.outcome_codes)
        dose = evaluator.numbers(parsed.dose, evaluator.evaluate(parsed.dose)).ravel()
        return dose, evaluator.numbers(parsed.outcome or "", outcome).ravel(), evaluator.matrix(parsed.terms)[0]

    def require_row_by_row(self, pilot: Complete, draft: Draft) -> None:
        """A term such as `x - x.mean()` would mean something else in each partition."""
        rows = draft.rows
        half = np.argsort(rows.dose)[: len(rows) // 2]
        alone = self._evaluate(
            {name: column.iloc[half].reset_index(drop=True) for name, column in pilot.columns.items()}
        )
        together = np.column_stack([rows.dose, rows.outcome, rows.covariates])
        moved = np.abs(np.column_stack(alone) - together[half]).max(axis=0) > 1e-9 * np.ptp(together, axis=0)
        if moved.any():
            name = [draft.ledger.dose, draft.ledger.outcome, *draft.design.names][moved.argmax()]
            raise CausalCurveError(
                f"{name} depends on the other rows, so it would differ between partitions. "
                "Use center() or scale(), or make it a column first."
            )

    def on_index(self, partition: Partition, values: Array) -> pd.Series:
        complete = Complete.of(Frame(partition[0]), self.parsed, self.roles)
        spread = np.full(len(complete.used), np.nan)
        spread[complete.used] = values
        return pd.Series(spread, index=complete.index, name="weight")
