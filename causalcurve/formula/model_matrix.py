"""From evaluated rows to a model frame: of all of them, of a range of doses, or of each group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, at_most_two_values
from causalcurve.core.family import Family
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Metadata, Sample
from causalcurve.data.treatment import Overrides
from causalcurve.errors import CausalCurveError, counted, in_group
from causalcurve.formula.attrition import Moments, warn_of_attrition
from causalcurve.formula.design import Design
from causalcurve.formula.disguises import refuse_dose_in_disguise, refuse_outcome_in_disguise
from causalcurve.formula.missing import complete_rows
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
    lost: Sequence[Moments] = ()  # of the rows that were dropped for a missing value
    untrimmed: tuple[Moments, int] | None = None  # of the complete rows, and their number, before any were trimmed
    whole: bool = True  # and not one group
    units: int | None = None  # given where the rows and their units are already numbered from 0
    subsample: Rows | None = None  # some of the rows, where they are not in memory

    def trimmed(self, limits: tuple[object, object] | None) -> "ModelMatrix":
        if limits is None:
            return self
        unit, dose = self.meta.dose_unit, self.rows.dose
        low, high = unit.read_range("trim", limits)
        slack = 1e-12 * np.ptp(dose)  # for the rounding in a computed dose
        outside = {
            f"dose below {unit.text(low)}": dose < low - slack,
            f"dose above {unit.text(high)}": dose > high + slack,
        }
        matrix = self._where(complete_rows(outside, len(dose)), "the range of doses that trim keeps")
        causes = {cause: _count_given(self.meta, rows) for cause, rows in outside.items() if rows.any()}
        meta = replace(matrix.meta, dropped_rows=self.meta.dropped_rows | causes, trimmed=True)
        return replace(matrix, meta=meta, untrimmed=(Moments.summarised(summarise(self.rows)), self.meta.used))

    def split(
        self,
        by: str,
        group: Array,
        labels: list[Any],
        trim: tuple[object, object] | None,
        lost: Callable[[Any], list[Moments]],
    ) -> dict[Any, ModelFrame]:
        spanning = (
            sum(len(np.unique(self.rows.unit[group == n])) for n in range(len(labels))) > self.rows.unit.max() + 1
        )
        parts = {}
        for number, label in enumerate(labels):
            with in_group(by, label):
                matrix = replace(self._where(group == number, "the group"), lost=lost(label), whole=False)
                parts[label] = matrix.trimmed(trim).finish(spanning=spanning)
        return parts

    def finish(self, *, spanning: bool = False) -> ModelFrame:
        """Spends the matrix: its covariates are rearranged in place."""
        names, size = self.design.names, len(self.rows)
        rows, units = self.rows, self.units
        if units is None:
            position = np.arange(size)
            numbers, unit = np.unique(rows.unit, return_inverse=True) if self.meta.cluster else (position, position)
            rows, units = replace(rows, unit=unit, position=position), len(numbers)
        summary = summarise(rows)
        mean_weight = summary.total_weight / size
        rows = rows if mean_weight == 1 else rows.assign(weight=lambda chunk: chunk.weight / mean_weight)
        complete, count = self.untrimmed or (Moments.summarised(summary), self.meta.used)
        given = Moments.pooled([complete, *self.lost])
        if self.lost and self.whole:
            warn_of_attrition(self.meta, count, names, complete, given)
        gram = centred_gram(rows, summary)
        redundant = redundant_columns(summary, gram, self.design.categorical_terms)
        kept = [column for column in range(len(names)) if column not in redundant]
        dropped = {names[at]: why for at, why in sorted(redundant.items())}
        refuse_dose_in_disguise(self.subsample or rows, summary, gram, names, self.meta.dose)
        if self.meta.outcome and self.whole:
            refuse_outcome_in_disguise(self.subsample or rows, summary, gram, self.design, self.meta.outcome)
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
            units=units,
            repeats=summary.total_weight if summary.whole_weights and not self.meta.exposure else size,
            shared_units=numbers if spanning else None,
        )
        constant = [column for column, why in redundant.items() if why == "constant"]
        moved = given.covariates if self.lost or self.untrimmed else None
        return ModelFrame(sample, self.design, kept, constant, summary.covariates, moved)

    def _where(self, kept: Array, name: str) -> "ModelMatrix":
        rows, meta = self.rows[kept], self.meta
        fault = None
        if len(rows) < FEWEST_ROWS:
            fault = f"{counted(len(rows), 'row')}, fewer than {FEWEST_ROWS}"
        elif at_most_two_values(rows.dose):
            fault = f"fewer than three values of {meta.dose}"
        elif meta.outcome and not np.ptp(rows.outcome):
            fault = f"a constant {meta.outcome}"
        elif not np.ptp(rows.unit):
            fault = "only one cluster"
        if fault:
            raise CausalCurveError(f"No curve can be fitted in {name}, which has {fault}. Widen it, or leave it out.")
        position = np.r_[np.where(kept, np.cumsum(kept) - 1, -1), -1][meta.position]
        rows = replace(rows, covariates=replace(rows.covariates, numbers=np.asfortranarray(rows.covariates.numbers)))
        return replace(self, rows=rows, meta=replace(meta, used=_count_given(meta, kept), position=position))


def _count_given(meta: Metadata, rows: Array) -> int:
    """The input's rows behind some of the sample's."""
    return int(np.r_[rows, False][meta.position].sum())
