"""The rows of a frame that have every term in use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.data.sample import Metadata
from causalcurve.errors import CausalCurveError, counted, listing
from causalcurve.formula import copies
from causalcurve.formula.attrition import Moments
from causalcurve.formula.columns import as_labels, complete_column, tidy_column
from causalcurve.formula.design import Design
from causalcurve.formula.frames import Frame
from causalcurve.formula.identification import refuse_unidentified
from causalcurve.formula.levels import effect_names
from causalcurve.formula.logarithms import logarithm
from causalcurve.formula.missing import complete_rows, missing_rows
from causalcurve.formula.model_matrix import FEWEST_ROWS, ModelMatrix
from causalcurve.formula.parse import Parsed
from causalcurve.formula.roles import (
    choose_family,
    dose_unit,
    event,
    read_clusters,
    read_groups,
    read_rows,
    read_weights,
    require_variation,
)
from causalcurve.formula.terms import Evaluator


class Roles(NamedTuple):
    """Names of the columns that are not in the formula."""

    weights: str | None = None
    cluster: str | None = None
    by: str | None = None
    crossed: str | None = None  # a second dimension of clusters


@dataclass(frozen=True, eq=False)
class Variables:
    """The tidy columns in use, over some rows."""

    columns: dict[str, pd.Series]
    labels: dict[str, pd.Series]  # of clusters and groups
    weight: Array

    def __len__(self) -> int:
        return len(self.weight)

    def where(self, kept: Array) -> "Variables":
        columns, labels = (
            {name: complete_column(column, kept) for name, column in group.items()}
            for group in (self.columns, self.labels)
        )
        return Variables(columns, labels, self.weight[kept])

    @property
    def values(self) -> list[pd.Series]:
        return [*self.columns.values(), *self.labels.values()]


@dataclass(frozen=True, eq=False)
class CompleteCases:
    roles: Roles
    index: pd.Index
    given: Variables
    variables: Variables
    position: Array  # each given row's among the `variables`, or -1
    dropped: dict[str, int]  # the rows that each cause removes

    @classmethod
    def from_frame(cls, frame: Frame, parsed: Parsed, roles: Roles, carried: Sequence[str] = ()) -> "CompleteCases":
        """One mask serves every variable. `carried` columns come along, missing or not."""
        columns = {name: tidy_column(frame.raw(name)) for name in (*parsed.columns, *carried)}
        labels = {name: as_labels(frame.raw(name)) for name in roles[1:] if name is not None}
        causes = missing_rows(parsed.aliases, parsed.codes, columns)
        causes |= {f"{name} missing": np.asarray(column.array.isna()) for name, column in labels.items()}
        weight = np.ones(len(frame.index))
        if roles.weights is not None:
            weight = read_weights(frame.raw(roles.weights))
            causes |= {f"{roles.weights} missing": np.isnan(weight), "weight 0": weight == 0}
        if exposure := parsed.exposure:
            exposure = exposure if parsed.outcome else exposure.without_count()
            size = exposure.weights(parsed.aliases, columns, len(weight))
            weight, causes = weight * size, causes | {f"{parsed.aliases.label(exposure.size)} is 0": size == 0}
        used, given = complete_rows(causes, len(weight)), Variables(columns, labels, weight)
        dropped = {cause: int(rows.sum()) for cause, rows in causes.items() if rows.any()}
        return cls(roles, frame.index, given, given.where(used), np.where(used, np.cumsum(used) - 1, -1), dropped)

    @property
    def size(self) -> int:
        return len(self.variables)

    @property
    def used(self) -> Array:
        return self.position >= 0

    def with_copies_merged(self) -> "CompleteCases":
        if not copies.has_copies(self.variables.values):
            return self
        place, weight = copies.merge(copies.originals(copies.row_keys(self.variables.values)), self.variables.weight)
        return replace(self.reweighted(weight), position=np.r_[place, -1][self.position])

    def reweighted(self, weight: Array) -> "CompleteCases":
        """Without the rows whose weight is now 0."""
        return replace(self, variables=replace(self.variables, weight=weight).where(weight > 0))

    def lost(self, design: Design, outcome: str | None, groups: Sequence[Any]) -> dict[Any, list[Moments]]:
        """Of the rows that were dropped for a missing value: in each group, and all of them under None."""
        return {group: self._lost(design, outcome, group) for group in (None, *groups)}

    def _lost(self, design: Design, outcome: str | None, group: object) -> list[Moments]:
        lost = ~self.used & (self.given.weight > 0)
        if group is not None and self.roles.by is not None:
            lost &= self.given.labels[self.roles.by].isin([group]).to_numpy()
        if not lost.any():
            return []
        rows = self.given.where(lost)
        return [
            Moments.from_values(values, rows.weight[part]) for part, values in design.where_known(rows.columns, outcome)
        ]

    def matrix(self, formula: str, parsed: Parsed, family: str | None) -> ModelMatrix:
        variables, cluster, exposure = self.variables, self.roles.cluster, parsed.exposure
        evaluator = Evaluator(parsed.aliases, variables.columns, self.size)
        position = np.arange(self.size)
        if crossed := self.roles.crossed:  # folds follow the first dimension, so that is the one with more clusters
            crossed, cluster = sorted(
                [crossed, str(cluster)], key=lambda name: (variables.labels[name].nunique(), name)
            )
        unit = position if cluster is None else read_clusters(variables.labels[cluster])
        rows, outcome = read_rows(evaluator, parsed, variables.weight, unit, position), parsed.outcome
        require_variation(rows, evaluator.label(parsed.dose), evaluator.label(outcome or ""))
        if cluster is None and outcome and (shared := copies.shared_units(rows.outcome, rows.dose)) is not None:
            rows, cluster = replace(rows, unit=shared), copies.SHARED_UNITS
        meta = Metadata(
            formula=" ".join(formula.split()),
            outcome=evaluator.label(parsed.outcome or ""),
            dose=evaluator.label(parsed.dose),
            event=event(evaluator, outcome, rows.outcome) if outcome else None,
            dose_unit=dose_unit(evaluator, parsed.dose),
            outcome_logarithm=logarithm(parsed.aliases, outcome) if outcome and not exposure else None,
            exposure=evaluator.label(exposure.size) if exposure else None,
            dose_logarithm=logarithm(parsed.aliases, parsed.dose),
            weights=self.roles.weights,
            cluster=cluster,
            given=len(self.position),
            used=int(self.used.sum()),
            index=self.index,
            position=self.position,
            dropped_rows=self.dropped,
            dropped_columns=dict.fromkeys(parsed.row_numbers, "row numbers"),
            crossed=crossed,
            effects={
                "^".join(effect_names(term, parsed.aliases)): int(rows.roles["effects"][:, number].max()) + 1
                for number, term in enumerate(parsed.effects)
            },
        )
        refuse_unidentified(parsed, variables.columns, rows, meta)
        if crossed:
            rows = rows.with_roles({"crossed": read_clusters(variables.labels[crossed])})
        family = exposure.family if exposure and family is None else family
        chosen = choose_family(family, rows.outcome, meta.outcome) if outcome else Family()
        design, groups = Design.from_terms(parsed, evaluator, variables.columns), list[Any]()
        if self.roles.by is not None:
            group, groups = read_groups(variables.labels[self.roles.by])
            rows = rows.with_roles({"group": group.astype(np.int8)})
        if meta.used > self.size:
            rows = rows.with_roles({"copies": np.bincount(self.position[self.used])})
        units, lost = int(rows.unit.max()) + 1, self.lost(design, outcome, groups)
        return ModelMatrix(rows, meta, chosen, design, parsed.overrides, units, groups, lost)


def require_rows(size: int, dropped: Mapping[str, int]) -> None:
    if size < FEWEST_ROWS:
        worst = sorted(filter(dropped.get, dropped), key=lambda cause: -dropped[cause])
        why = f" Dropped: {listing([f'{cause} ({dropped[cause]:,})' for cause in worst])}." if worst else ""
        left = counted(size, "usable row") if size else "no rows left"
        raise CausalCurveError(f"The data have {left}, and a curve needs at least {FEWEST_ROWS}.{why}")
