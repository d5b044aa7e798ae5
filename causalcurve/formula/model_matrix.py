"""From evaluated rows to a model frame: of all of them, of a range of doses, or of each group."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.core.tally import Tally
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Metadata, Sample
from causalcurve.data.treatment import Overrides
from causalcurve.errors import CausalCurveError, counted, in_group
from causalcurve.formula.attrition import Moments, warn_of_attrition
from causalcurve.formula.design import Design
from causalcurve.formula.disguises import refuse_dose_in_disguise, refuse_outcome_in_disguise
from causalcurve.formula.levels import panel_unit
from causalcurve.formula.model_frame import ModelFrame
from causalcurve.formula.overrides import settle_treatment
from causalcurve.formula.redundancy import centred_gram, redundant_columns
from causalcurve.formula.summary import summarise

FEWEST_ROWS = 10  # that any curve can be fitted on


@dataclass(frozen=True, eq=False)
class ModelMatrix:
    """Complete rows, with their sampling weights as given and every column that the formula makes."""

    rows: Rows
    meta: Metadata
    family: Family
    design: Design
    overrides: Overrides
    units: int
    groups: Sequence[Any]  # their labels; each row's number among them is its role "group"
    lost: Mapping[Any, Sequence[Moments]]  # of the rows dropped for a missing value: by group, and all under None
    untrimmed: tuple[Moments, int] | None = None  # of the complete rows, and their number, before any were trimmed
    whole: bool = True  # and not one group
    clusters: Array | None = None  # where some are left out: the number of each among all of them

    def clustered_by_panel_unit(self) -> "ModelMatrix":
        """Unless clusters are given. A unit's errors persist, and its fixed effect removes only their mean."""
        effects = self.meta.effects
        if self.meta.cluster or (name := panel_unit(self.design, effects, len(self.rows))) is None:
            return self
        column = list(effects).index(name)
        rows = self.rows.assign(unit=lambda rows: rows.roles["effects"][:, column].astype(int))
        return replace(self, rows=rows, meta=replace(self.meta, cluster=name), units=effects[name])

    def trimmed(self, limits: tuple[object, object] | None) -> "ModelMatrix":
        if limits is None:
            return self
        unit, chunks = self.meta.dose_unit, self.rows.chunks()
        low, high = unit.read_range("trim", limits)
        # For the rounding in a computed dose.
        slack = 1e-12 * np.ptp(chunks.stack(lambda rows: np.array([rows.dose.min(), rows.dose.max()])))

        def outside(rows: Rows) -> Array:
            return np.array([rows.dose < low - slack, rows.dose > high + slack])

        matrix = self._where(lambda rows: outside(rows).sum(axis=0) == 0, "the range of doses that trim keeps")
        counts = chunks.total(lambda rows: outside(rows) @ _given(rows)).tolist()
        causes = zip([f"dose below {unit.text(low)}", f"dose above {unit.text(high)}"], counts, strict=True)
        dropped = self.meta.dropped_rows | {cause: count for cause, count in causes if count}
        meta = replace(matrix.meta, dropped_rows=dropped, trimmed=True)
        return replace(matrix, meta=meta, untrimmed=(Moments.summarised(summarise(self.rows)), self.meta.used))

    def split(self, by: str | None, trim: tuple[object, object] | None) -> dict[Any, ModelFrame]:
        matrices = {}
        for number, label in enumerate(self.groups):
            with in_group(by, label):
                matrix = self._where(partial(_in_group, number), "the group")
                matrices[label] = replace(matrix, lost={None: self.lost[label]}, whole=False)
        spanning, frames = sum(matrix.units for matrix in matrices.values()) > self.units, {}
        for label in self.groups:
            with in_group(by, label):
                frames[label] = matrices.pop(label).trimmed(trim).finish(spanning=spanning)
        return frames

    def finish(self, *, spanning: bool = False) -> ModelFrame:
        """Spends the matrix: its covariates are rearranged in place."""
        names, rows, size, lost = self.design.names, self.rows, len(self.rows), self.lost[None]
        summary = summarise(rows)
        mean_weight = summary.total_weight / size
        rows = rows if mean_weight == 1 else rows.assign(weight=lambda chunk: chunk.weight / mean_weight)
        complete, count = self.untrimmed or (Moments.summarised(summary), self.meta.used)
        given = Moments.pooled([complete, *lost])
        if lost and self.whole:
            warn_of_attrition(self.meta, count, names, complete, given)
        gram = centred_gram(rows, summary)
        redundant = redundant_columns(summary, gram, self.design.categorical_terms)
        kept = [column for column in range(len(names)) if column not in redundant]
        dropped = {names[at]: why for at, why in sorted(redundant.items())}
        refuse_dose_in_disguise(rows, summary, gram, names, self.meta.dose)
        if self.meta.outcome and self.whole:
            refuse_outcome_in_disguise(rows, summary, gram, self.design, self.meta.outcome)
        rows = rows.with_columns(kept)
        sample = Sample(
            rows=rows,
            meta=replace(self.meta, dropped_columns=self.meta.dropped_columns | dropped),
            terms=tuple(names[column] for column in kept),
            two_valued=summary.two_valued[kept],
            family=self.family,
            treatment=settle_treatment(rows, summary.dose, self.overrides, self.meta, whole=self.whole),
            outcome_scale=summary.outcome,
            covariate_scale=summary.covariates[kept],
            sparsity=summary.sparsity[kept],
            units=self.units,
            repeats=summary.total_weight if summary.whole_weights and not self.meta.exposure else size,
            shared_units=self.clusters if spanning else None,
        )
        constant = [column for column, why in redundant.items() if why == "constant"]
        moved = given.covariates if lost or self.untrimmed else None
        return ModelFrame(sample, self.design, kept, constant, summary.covariates, moved)

    def _where(self, keep: Callable[[Rows], Array], name: str) -> "ModelMatrix":
        meta, clustered = self.meta, self.meta.cluster is not None

        def describe(rows: Rows) -> tuple[Any, ...]:
            kept = keep(rows)
            distinct = np.unique(rows.dose[kept])[:3], np.unique(rows.outcome[kept])[:2], rows.unit[kept & clustered]
            return int(kept.sum()), int(kept @ _given(rows)), *map(Tally.from_rows, distinct)

        size, used, *tallies = self.rows.chunks().total(describe)
        doses, outcomes, clusters = (tally.merged()[0] for tally in tallies)
        fault = None
        if size < FEWEST_ROWS:
            fault = f"{counted(size, 'row')}, fewer than {FEWEST_ROWS}"
        elif len(doses) < 3:
            fault = f"fewer than three values of {meta.dose}"
        elif meta.outcome and len(outcomes) < 2:
            fault = f"a constant {meta.outcome}"
        elif len(clusters) == 1:
            fault = "only one cluster"
        if fault:
            raise CausalCurveError(f"No curve can be fitted in {name}, which has {fault}. Widen it, or leave it out.")
        if not meta.origin:
            kept = keep(self.rows)
            meta = replace(meta, position=np.r_[np.where(kept, np.cumsum(kept) - 1, -1), -1][meta.position])
        rows = self.rows.where(keep).assign(
            unit=lambda rows: clusters.searchsorted(rows.unit) if clustered else rows.position
        )
        among_all = clusters if self.clusters is None else self.clusters[clusters]
        return replace(self, rows=rows, meta=replace(meta, used=used), units=len(clusters) or size, clusters=among_all)


def _in_group(number: int, rows: Rows) -> Array:
    return rows.roles["group"][:, 0] == number


def _given(rows: Rows) -> Array:
    """The input's rows behind each of these."""
    return rows.roles["copies"][:, 0] if "copies" in rows.roles else np.ones(len(rows), dtype=int)
