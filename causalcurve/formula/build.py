"""Text and frame in, Sample out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.doses import Doses
from causalcurve.core.family import Family
from causalcurve.core.sample import Ledger, Rows, Sample, Scale, chunks_of
from causalcurve.errors import CausalCurveError, counted, listing
from causalcurve.formula import roles
from causalcurve.formula.frames import Frame, tidy_column
from causalcurve.formula.parse import FORM, parse
from causalcurve.formula.redundancy import redundant_columns
from causalcurve.formula.terms import Evaluator

FEWEST_ROWS = 10


def build_sample(
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    *,
    weights: str | None = None,
    cluster: str | None = None,
    family: str | None = None,
    with_outcome: bool = True,
) -> Sample:
    frame = Frame(data)
    extras = {name: frame.raw(name) for name in (weights, cluster) if name is not None}
    parsed = parse(formula, frame.columns, extras, scope)
    if not with_outcome:
        parsed = replace(parsed, outcome=None)
    elif parsed.outcome is None:
        raise CausalCurveError(f"The formula has no outcome. Write {FORM}, or use balance_weights() for weights alone.")

    columns = {name: tidy_column(frame.raw(name)) for name in parsed.columns}
    weight = np.ones(len(frame.index)) if weights is None else roles.read_weights(tidy_column(extras[weights]))
    missing = {name: column.isna().to_numpy() for name, column in columns.items()}
    if weights is not None:
        missing[weights] = np.isnan(weight)
    if cluster is not None:
        # Whole numbers stay as they are: as floats, long identifiers would merge.
        labels = extras[cluster] if extras[cluster].dtype.kind in "iu" else tidy_column(extras[cluster])
        missing[cluster] = labels.isna().to_numpy()
    used, dropped_rows = _complete_rows(missing, weight)
    size, weight = int(used.sum()), weight[used]

    evaluator = Evaluator(parsed.aliases, {name: _subset(column, used) for name, column in columns.items()}, size)
    dose = roles.read_dose(evaluator, parsed.dose)
    outcome, event = roles.read_outcome(evaluator, parsed.outcome) if parsed.outcome else (np.zeros(size), None)
    outcome_name, dose_name = evaluator.label(parsed.outcome or ""), evaluator.label(parsed.dose)
    covariates, names, groups = evaluator.matrix(parsed.terms)
    position = np.arange(size)
    unit = position if cluster is None else roles.read_clusters(labels[used])
    rows = Rows(dose, outcome, covariates, weight / weight.mean(), np.ones(size), unit, position)

    scale = _scale(rows, "covariates")
    redundant = redundant_columns(rows, scale, names, groups, dose_name)
    kept = [column for column in range(len(names)) if column not in redundant]
    rows = replace(rows, covariates=_compact(covariates, kept))
    ledger = Ledger(
        formula=" ".join(formula.split()),
        outcome=outcome_name,
        dose=dose_name,
        event=event,
        weights=weights,
        cluster=cluster,
        index=frame.index,
        used=used,
        dropped_rows=dropped_rows,
        dropped_columns={names[column]: reason for column, reason in sorted(redundant.items())},
    )
    return Sample(
        rows=rows,
        ledger=ledger,
        terms=tuple(names[column] for column in kept),
        two_valued=np.array([roles.at_most_two_values(column) for column in rows.covariates.T], dtype=bool),
        family=roles.choose_family(family, outcome, outcome_name) if parsed.outcome else Family(),
        doses=Doses.of(dose, rows.weight),
        dose_scale=_scale(rows, "dose"),
        outcome_scale=_scale(rows, "outcome"),
        covariate_scale=Scale(scale.centre[kept], scale.spread[kept]),
        units=int(unit.max()) + 1,
        repeats=float(weight.sum()) if (weight == np.round(weight)).all() else size,
    )


def _complete_rows(missing: Mapping[str, Array], weight: Array) -> tuple[Array, dict[str, int]]:
    """One mask for every variable, and the count of rows that each cause removes."""
    causes = {f"{name} missing": rows for name, rows in missing.items()} | {"weight 0": weight == 0}
    causes = {cause: rows for cause, rows in causes.items() if rows.any()}
    used = np.ones(len(weight), dtype=bool)
    for rows in causes.values():
        used &= ~rows
    counts = {cause: int(rows.sum()) for cause, rows in causes.items()}
    if used.sum() < FEWEST_ROWS:
        worst = sorted(counts, key=lambda cause: -counts[cause])
        why = f" Dropped: {listing([f'{cause} ({counts[cause]:,})' for cause in worst])}." if counts else ""
        left = counted(int(used.sum()), "usable row") if used.any() else "no rows left"
        raise CausalCurveError(f"The data have {left}, and a curve needs at least {FEWEST_ROWS}.{why}")
    return used, counts


def _subset(column: pd.Series, used: Array) -> pd.Series:
    column = column if used.all() else column[used].reset_index(drop=True)
    return column.astype(bool) if isinstance(column.dtype, pd.BooleanDtype) else column


def _scale(rows: Rows, field: str) -> Scale:
    return Scale.of(chunks_of(rows).map(lambda chunk: (getattr(chunk, field), chunk.weight)))


def _compact(matrix: Array, kept: list[int]) -> Array:
    """The kept columns, moved up in place rather than copied."""
    for target, source in enumerate(kept):
        if target != source:
            matrix[:, target] = matrix[:, source]
    return matrix[:, : len(kept)]
