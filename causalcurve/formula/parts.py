"""From evaluated rows to a Sample: of all of them, of a range of doses, or of each group."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, at_most_two_values
from causalcurve.core.family import Family
from causalcurve.core.rows import Rows
from causalcurve.core.sample import Ledger, Sample
from causalcurve.core.scale import Scale
from causalcurve.errors import CausalCurveError, counted
from causalcurve.formula.design import Design
from causalcurve.formula.effects import Effects
from causalcurve.formula.groups import InGroup
from causalcurve.formula.redundancy import redundant_columns, refuse_dose_in_disguise
from causalcurve.formula.summary import summarise, with_covariates

FEWEST_ROWS = 10


@dataclass(frozen=True, eq=False)
class Part:
    """A sample, and how its covariates relate to the columns that the formula makes."""

    sample: Sample
    design: Design
    kept: list[int]  # the design's columns that the sample holds
    constant: list[int]
    scale: Scale  # of all the design's columns
    untrimmed: Scale | None  # the same, before rows were trimmed by dose
    effects: Effects | None = None  # which then stand in for some of the kept columns

    def with_effects_absorbed(self) -> "Part":
        effects, sample = Effects.of(self.sample), self.sample
        if effects is None:
            return self
        absorbed, others = (list(compress(sample.terms, chosen)) for chosen in (effects.absorbed, ~effects.absorbed))
        sample = replace(sample, ledger=replace(sample.ledger, absorbed_columns=tuple(absorbed)))
        return replace(self, sample=with_covariates(sample, effects, others + effects.names), effects=effects)

    def covariates(self, matrix: Array) -> Array:
        """New rows of the design's columns, as the sample holds them."""
        for column in self.constant:
            value = self.scale.centre[column]
            if not np.allclose(matrix[:, column], value, rtol=1e-9, atol=0):
                raise CausalCurveError(
                    f"{self.design.names[column]} was {value:g} in every row of the fit, which never saw another "
                    "value or level. Remove the rows that have one."
                )
        return self.effects(matrix[:, self.kept]) if self.effects else matrix[:, self.kept]

    def without(self, variable: str) -> Sample:
        """The sample, less the covariates that were made from a column of the data."""
        kept = np.array([variable not in self.design.variables[column] for column in self.kept], dtype=bool)
        if effects := self.effects:
            kept = np.r_[kept[~effects.absorbed], np.full(len(effects.names), kept[effects.absorbed].all())]
        return with_covariates(self.sample, lambda values: values[:, kept], list(compress(self.sample.terms, kept)))


@dataclass(frozen=True, eq=False)
class Draft:
    """Complete rows, with their sampling weights as given and every column that the formula makes."""

    rows: Rows
    ledger: Ledger
    family: Family
    design: Design
    untrimmed: Scale | None = None
    units: int | None = None  # given where the rows and their units are already numbered from 0
    pilot: Rows | None = None  # some of the rows, where they are not in memory

    def trimmed(self, limits: tuple[float, float] | None) -> "Draft":
        if limits is None:
            return self
        inside = (limits[0] <= self.rows.dose) & (self.rows.dose <= limits[1])
        draft = self._where(inside, "the range of doses that trim keeps")
        outside = {
            f"dose below {limits[0]:g}": self.rows.dose < limits[0],
            f"dose above {limits[1]:g}": self.rows.dose > limits[1],
        }
        causes = {cause: int(rows.sum()) for cause, rows in outside.items() if rows.any()}
        ledger = replace(draft.ledger, dropped_rows=self.ledger.dropped_rows | causes)
        return replace(draft, ledger=ledger, untrimmed=summarise(self.rows).covariates)

    def split(self, by: str, group: Array, labels: list[Any], trim: tuple[float, float] | None) -> dict[Any, Part]:
        spanning = (
            sum(len(np.unique(self.rows.unit[group == n])) for n in range(len(labels))) > self.rows.unit.max() + 1
        )
        parts = {}
        for number, label in enumerate(labels):
            with InGroup(by, label):
                parts[label] = self._where(group == number, "the group").trimmed(trim).finish(spanning=spanning)
        return parts

    def finish(self, *, spanning: bool = False) -> Part:
        """Spends the draft: its covariates are rearranged in place."""
        names, size = self.design.names, len(self.rows)
        rows, units = self.rows, self.units
        if units is None:
            position = np.arange(size)
            numbers, unit = np.unique(rows.unit, return_inverse=True) if self.ledger.cluster else (position, position)
            rows, units = replace(rows, unit=unit, position=position), len(numbers)
        summary = summarise(rows)
        mean_weight = summary.total_weight / size
        rows = rows if mean_weight == 1 else rows.assign(weight=lambda chunk: chunk.weight / mean_weight)
        redundant = redundant_columns(rows, summary, names, self.design.categorical_terms, self.ledger.dose)
        kept = [column for column in range(len(names)) if column not in redundant]
        dropped = {names[at]: why for at, why in sorted(redundant.items())}
        refuse_dose_in_disguise(self.pilot or rows, summary, names, self.ledger.dose)
        rows = rows.with_columns(kept)
        sample = Sample(
            rows=rows,
            ledger=replace(self.ledger, dropped_columns=self.ledger.dropped_columns | dropped),
            terms=tuple(names[column] for column in kept),
            two_valued=summary.two_valued[kept],
            family=self.family,
            doses=rows.doses(),
            dose_scale=summary.dose,
            outcome_scale=summary.outcome,
            covariate_scale=summary.covariates[kept],
            sparsity=summary.sparsity[kept],
            units=units,
            repeats=summary.total_weight if summary.whole_weights else size,
            shared_units=numbers if spanning else None,
        )
        constant = [column for column, why in redundant.items() if why == "constant"]
        return Part(sample, self.design, kept, constant, summary.covariates, self.untrimmed)

    def _where(self, kept: Array, name: str) -> "Draft":
        rows, ledger = self.rows[kept], self.ledger
        fault = None
        if len(rows) < FEWEST_ROWS:
            fault = f"{counted(len(rows), 'row')}, fewer than {FEWEST_ROWS}"
        elif at_most_two_values(rows.dose):
            fault = f"fewer than three values of {ledger.dose}"
        elif ledger.outcome and not np.ptp(rows.outcome):
            fault = f"a constant {ledger.outcome}"
        elif not np.ptp(rows.unit):
            fault = "only one cluster"
        if fault:
            raise CausalCurveError(f"No curve can be fitted in {name}, which has {fault}. Widen it, or leave it out.")
        used = ledger.used.copy()
        used[ledger.used] = kept
        rows = replace(rows, covariates=np.asfortranarray(rows.covariates))
        return replace(self, rows=rows, ledger=replace(ledger, used=used))
