"""Text and frame in, Sample out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.core.sample import Ledger, Rows, Sample
from causalcurve.errors import CausalCurveError, counted, listing
from causalcurve.formula import roles
from causalcurve.formula.design import Design
from causalcurve.formula.frames import Frame, complete_column, tidy_column
from causalcurve.formula.parse import FORM, parse
from causalcurve.formula.parts import FEWEST_ROWS, Draft, Part
from causalcurve.formula.terms import Evaluator


@dataclass(frozen=True, eq=False)
class Prepared:
    whole: Part
    groups: dict[Any, Part]  # empty without `by`


def build_sample(formula: str, data: Any, scope: Mapping[str, Any], **options: Any) -> Sample:
    return prepare(formula, data, scope, **options).whole.sample


def prepare(
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    *,
    weights: str | None = None,
    cluster: str | None = None,
    by: str | None = None,
    trim: tuple[float, float] | None = None,
    family: str | None = None,
    with_outcome: bool = True,
) -> Prepared:
    frame = Frame(data)
    extras = {name: frame.raw(name) for name in (weights, cluster, by) if name is not None}
    parsed = parse(formula, frame.columns, extras, scope)
    if not with_outcome:
        parsed = replace(parsed, outcome=None)
    elif parsed.outcome is None:
        raise CausalCurveError(f"The formula has no outcome. Write {FORM}, or use balance_weights() for weights alone.")
    if any(parsed.aliases.columns_in(code or "") == [by] for code in (parsed.outcome, parsed.dose)):
        raise CausalCurveError(f"by={by!r} is the outcome or the dose. Group by something fixed before the dose.")

    columns = {name: tidy_column(frame.raw(name)) for name in parsed.columns}
    labels = {name: roles.read_labels(extras[name]) for name in (cluster, by) if name is not None}
    weight = np.ones(len(frame.index)) if weights is None else roles.read_weights(tidy_column(extras[weights]))
    missing = {name: np.asarray(column.array.isna()) for name, column in (columns | labels).items()}
    if weights is not None:
        missing[weights] = np.isnan(weight)
    used, dropped_rows = _complete_rows(missing, weight)
    size = int(used.sum())

    columns = {name: complete_column(column, used) for name, column in columns.items()}
    evaluator = Evaluator(parsed.aliases, columns, size)
    dose = roles.read_dose(evaluator, parsed.dose)
    outcome, event = roles.read_outcome(evaluator, parsed.outcome) if parsed.outcome else (np.zeros(size), None)
    covariates, names, sources = evaluator.matrix(parsed.terms)
    position = np.arange(size)
    unit = position if cluster is None else roles.read_clusters(labels[cluster][used])
    ledger = Ledger(
        formula=" ".join(formula.split()),
        outcome=evaluator.label(parsed.outcome or ""),
        dose=evaluator.label(parsed.dose),
        event=event,
        weights=weights,
        cluster=cluster,
        index=frame.index,
        used=used,
        dropped_rows=dropped_rows,
        dropped_columns={},
    )
    draft = Draft(
        Rows(dose, outcome, covariates, weight[used], np.ones(size), unit, position),
        ledger,
        roles.choose_family(family, outcome, ledger.outcome) if parsed.outcome else Family(),
        Design.of(parsed, evaluator, columns, names, sources),
    )
    groups = {} if by is None else draft.split(by, *roles.read_groups(labels[by][used]), trim)
    return Prepared(draft.trimmed(trim).finish(), groups)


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
