"""The rows of a frame that have every variable in use."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.core.rows import Rows
from causalcurve.core.sample import Ledger
from causalcurve.errors import CausalCurveError, counted, listing
from causalcurve.formula.design import Design
from causalcurve.formula.frames import Frame, complete_column, tidy_column
from causalcurve.formula.parse import Parsed
from causalcurve.formula.parts import FEWEST_ROWS, Draft
from causalcurve.formula.roles import choose_family, read_clusters, read_dose, read_labels, read_outcome, read_weights
from causalcurve.formula.terms import Evaluator


class Roles(NamedTuple):
    """Names of the columns that are not in the formula."""

    weights: str | None
    cluster: str | None
    by: str | None


@dataclass(frozen=True, eq=False)
class Complete:
    roles: Roles
    index: pd.Index
    used: Array
    dropped: dict[str, int]  # the rows that each cause removes
    columns: dict[str, pd.Series]
    labels: dict[str, pd.Series]
    weight: Array

    @classmethod
    def of(cls, frame: Frame, parsed: Parsed, roles: Roles) -> "Complete":
        """One mask serves every variable."""
        columns = {name: tidy_column(frame.raw(name)) for name in parsed.columns}
        labels = {name: read_labels(frame.raw(name)) for name in (roles.cluster, roles.by) if name is not None}
        causes = {f"{name} missing": np.asarray(column.array.isna()) for name, column in (columns | labels).items()}
        weight = np.ones(len(frame.index))
        if roles.weights is not None:
            weight = read_weights(tidy_column(frame.raw(roles.weights)))
            causes |= {f"{roles.weights} missing": np.isnan(weight), "weight 0": weight == 0}
        causes = {cause: rows for cause, rows in causes.items() if rows.any()}
        used = np.ones(len(weight), dtype=bool)
        for rows in causes.values():
            used &= ~rows
        columns, labels = ({name: complete_column(c, used) for name, c in group.items()} for group in (columns, labels))
        dropped = {cause: int(rows.sum()) for cause, rows in causes.items()}
        return cls(roles, frame.index, used, dropped, columns, labels, weight[used])

    @property
    def size(self) -> int:
        return len(self.weight)

    def draft(self, formula: str, parsed: Parsed, family: str | None) -> Draft:
        evaluator, cluster = Evaluator(parsed.aliases, self.columns, self.size), self.roles.cluster
        dose = read_dose(evaluator, parsed.dose)
        outcome, event = read_outcome(evaluator, parsed.outcome) if parsed.outcome else (np.zeros(self.size), None)
        covariates, names, sources = evaluator.matrix(parsed.terms)
        position = np.arange(self.size)
        unit = position if cluster is None else read_clusters(self.labels[cluster])
        ledger = Ledger(
            formula=" ".join(formula.split()),
            outcome=evaluator.label(parsed.outcome or ""),
            dose=evaluator.label(parsed.dose),
            event=event,
            weights=self.roles.weights,
            cluster=cluster,
            given=len(self.used),
            index=self.index,
            used=self.used,
            dropped_rows=self.dropped,
            dropped_columns=dict.fromkeys(parsed.row_numbers, "row numbers"),
        )
        return Draft(
            Rows(dose, outcome, covariates, self.weight, np.ones(self.size), unit, position),
            ledger,
            choose_family(family, outcome, ledger.outcome) if parsed.outcome else Family(),
            Design.of(parsed, evaluator, self.columns, names, sources),
        )


def require_rows(size: int, dropped: Mapping[str, int]) -> None:
    if size < FEWEST_ROWS:
        worst = sorted(dropped, key=lambda cause: -dropped[cause])
        why = f" Dropped: {listing([f'{cause} ({dropped[cause]:,})' for cause in worst])}." if dropped else ""
        left = counted(size, "usable row") if size else "no rows left"
        raise CausalCurveError(f"The data have {left}, and a curve needs at least {FEWEST_ROWS}.{why}")
