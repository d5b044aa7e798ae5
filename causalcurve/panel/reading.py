"""A formula and a long frame in, a panel out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.data.covariates import Covariates
from causalcurve.data.treatment import Overrides
from causalcurve.errors import CausalCurveError, listing, warn
from causalcurve.formula.build import Request, read
from causalcurve.formula.columns import as_labels, complete_column, tidy_column
from causalcurve.formula.design import Design
from causalcurve.formula.frames import Frame
from causalcurve.formula.missing import complete_rows, missing_rows
from causalcurve.formula.parse import Parsed
from causalcurve.formula.roles import dose_unit, event, outcome_values, read_clusters, read_weights
from causalcurve.formula.suspects import warn_of_missing_codes
from causalcurve.formula.terms import Evaluator
from causalcurve.panel.adoption import Adoption, Layout
from causalcurve.panel.calendar import Calendar, read_times
from causalcurve.panel.units import Panel, PanelMetadata

MOST_CELLS = 200_000_000  # of units by periods, so that a small frame cannot fill the memory


class PanelRoles(NamedTuple):
    """Names of the columns that are not in the formula."""

    unit: str
    time: str
    first_treated: str | None
    weights: str | None
    cluster: str | None
    by: None = None


@dataclass(frozen=True, eq=False)
class Columns:
    """Each variable is read on the rows that have it, as a unit's dose and covariates need be in only one."""

    parsed: Parsed
    values: Mapping[str, pd.Series]
    size: int

    def missing(self, codes: Iterable[str]) -> dict[str, Array]:
        return missing_rows(self.parsed.aliases, codes, self.values)

    def on(self, rows: Array, codes: Iterable[str]) -> tuple[Evaluator, dict[str, pd.Series]]:
        names = self.parsed.aliases.columns_in(" ".join(codes))
        columns = {name: complete_column(self.values[name], rows) for name in names}
        return Evaluator(self.parsed.aliases, columns, int(rows.sum())), columns

    def variable(self, code: str, role: str) -> tuple[Array, Evaluator]:
        """NaN where it is missing."""
        known, values = complete_rows(self.missing([code]), self.size), np.full(self.size, np.nan)
        evaluator, columns = self.on(known, [code])
        if not known.any():
            raise CausalCurveError(f"The {role} {evaluator.label(code)} is missing in every row.")
        values[known] = outcome_values(evaluator, code) if role == "outcome" else evaluator.vector(code, role)
        if code in self.parsed.aliases.columns:
            warn_of_missing_codes(next(iter(columns.values())), {0})
        return values, evaluator


def read_panel(formula: str, data: Any, scope: Mapping[str, Any], roles: PanelRoles) -> tuple[Panel, Design, Overrides]:
    frame, parsed = _parsed(formula, data, scope, roles)
    columns = Columns(parsed, {name: tidy_column(frame.raw(name)) for name in parsed.columns}, len(frame.index))
    layout, placed, causes = _layout(frame, roles)
    outcome_code, label = cast(str, parsed.outcome), parsed.aliases.label

    def table(values: Array) -> Array:
        return layout.table(values[placed])

    (outcome, of_outcome), (dose, of_dose) = (
        columns.variable(outcome_code, "outcome"),
        columns.variable(parsed.dose, "dose"),
    )
    if dose_unit(of_dose, parsed.dose).kind == "date":
        raise CausalCurveError(f"The dose {label(parsed.dose)} is a date, which has no zero for the untreated.")
    causes |= columns.missing([outcome_code])
    if roles.first_treated is None:
        adoption = Adoption.from_doses(layout, table(dose), label(parsed.dose))
        causes |= columns.missing([parsed.dose])
    else:
        dates = table(_read_dates(frame, roles.first_treated, layout.calendar))
        adoption = Adoption.from_dates(layout, table(dose), label(parsed.dose), dates, roles.first_treated)

    def of_units(chosen: Array) -> Array:
        rows = np.zeros(columns.size, dtype=bool)
        rows[placed] = chosen[layout.unit]
        return rows

    weight, cluster = np.ones(len(layout.labels)), np.arange(len(layout.labels), dtype=float)
    if roles.weights is not None:
        weight = _first_weights(layout, table(read_weights(frame.raw(roles.weights))), roles.weights)
        causes |= {f"{roles.weights} missing": of_units(np.isnan(weight)), "weight 0": of_units(weight == 0)}
    if roles.cluster is not None:
        labels = as_labels(frame.raw(roles.cluster))
        codes = table(np.where(labels.isna(), np.nan, read_clusters(labels)))
        cluster = layout.constant(codes, f"{roles.cluster} varies", "A cluster must hold whole units.")
        causes[f"{roles.cluster} missing"] = of_units(np.isnan(cluster))
    baseline = _baseline_rows(columns, layout, placed, adoption.cohort)
    if parsed.terms:
        causes["no covariates before treatment"] = of_units(baseline < 0)

    used = complete_rows(causes, columns.size)
    outcomes = table(np.where(used, outcome, np.nan))
    kept = ~np.isnan(cluster) & (weight > 0) & ((baseline >= 0) | (not parsed.terms))
    kept &= (adoption.cohort < len(outcomes)) | ~np.isnan(outcomes).all(axis=0)
    units = np.flatnonzero(kept)[np.argsort(adoption.cohort[kept], kind="stable")]
    dropped = {cause: int(rows.sum()) for cause, rows in causes.items() if rows.any()}
    if not used.any():
        raise CausalCurveError(f"The data have no rows left. Dropped: {listing(list(dropped))}.")
    if not np.any(np.fmax.reduce(outcomes) > np.fmin.reduce(outcomes)):
        raise CausalCurveError(f"The outcome {label(outcome_code)} never changes within a unit, so it shows no effect.")
    covariates, design = _covariates(columns, baseline[units])
    meta = PanelMetadata(
        formula=" ".join(formula.split()),
        outcome=label(outcome_code),
        dose=label(parsed.dose),
        event=event(of_outcome, outcome_code, outcome[used]),
        dose_unit=dose_unit(of_dose, parsed.dose),
        outcome_logarithm=None,
        dose_logarithm=None,
        exposure=None,
        weights=roles.weights,
        cluster=roles.cluster,
        given=columns.size,
        used=int(used.sum()),
        index=pd.Index([]),
        position=np.empty(0, dtype=int),
        dropped_rows=dropped,
        dropped_columns=dict.fromkeys(parsed.row_numbers, "row numbers"),
    )
    panel = Panel(
        layout.calendar,
        outcomes.take(units, axis=1),
        adoption.cohort[units],
        adoption.dose[units],
        (adoption.dated & (adoption.cohort < len(outcomes)))[units],
        weight[units] / weight[units].mean(),
        np.unique(cluster[units], return_inverse=True)[1],
        covariates,
        meta,
    )
    return panel, design, parsed.overrides


def _parsed(formula: str, data: Any, scope: Mapping[str, Any], roles: PanelRoles) -> tuple[Frame, Parsed]:
    for option in ("unit", "time", "first_treated", "weights", "cluster"):
        if not isinstance(name := getattr(roles, option), str) and (name is not None or option in ("unit", "time")):
            raise CausalCurveError(f"{option} must be the name of one column, not a {type(name).__name__}.")
    if roles.unit == roles.time:
        raise CausalCurveError(f"unit and time are both {roles.unit!r}. Name a column for each.")
    frame, parsed = read(Request(formula, scope, cast(Any, roles), needs_memory="did()"), data)
    if parsed.roles or parsed.exposure:
        raise CausalCurveError(
            "did() takes an outcome, a dose and covariates, with no offset(), cbind() or other role. For a rate, "
            "write I(count / size) as the outcome."
        )
    if set(parsed.codes) - {parsed.outcome, parsed.dose, *chain(*parsed.terms)}:
        raise CausalCurveError(
            "did() already removes the effects of units and periods, so its formula has no part after a |. For trends "
            "that differ by region, add factor(region) as a covariate."
        )
    read_by_terms = parsed.aliases.columns_in(" ".join(chain(*parsed.terms)))
    if taken := [name for name in (roles.unit, roles.time, roles.first_treated) if name in read_by_terms]:
        raise CausalCurveError(
            f"{taken[0]} cannot be a covariate: did() already removes the effects of units and periods. Leave it out."
        )
    return cast(Frame, frame), parsed


def _layout(frame: Frame, roles: PanelRoles) -> tuple[Layout, Array, dict[str, Array]]:
    """With the rows that have a place, and why the others have none."""
    labels, (times, unit) = as_labels(frame.raw(roles.unit)), read_times(frame.raw(roles.time))
    causes = {f"{roles.unit} missing": np.asarray(labels.array.isna()), f"{roles.time} missing": np.isnan(times)}
    placed = complete_rows(causes, len(times))
    calendar, period = Calendar.from_times(roles.time, times[placed], unit)
    number, names = pd.factorize(complete_column(labels, placed), sort=True)
    if len(names) * len(calendar) > MOST_CELLS:
        raise CausalCurveError(
            f"{roles.unit} and {roles.time} make {len(names):,} units by {len(calendar):,} periods, and the limit is "
            f"{MOST_CELLS:,} cells. Round {roles.time} to periods that the units share."
        )
    if len(names) == len(number):
        raise CausalCurveError(
            f"Each {roles.unit} has only one row. did() follows units over time: average repeated cross-sections "
            "within the units that get the dose, and pass their sizes as weights."
        )
    return Layout(calendar, roles.unit, names, period, number), placed, causes


def _read_dates(frame: Frame, name: str, calendar: Calendar) -> Array:
    dates, unit = read_times(frame.raw(name))
    if unit.kind != calendar.unit.kind:
        raise CausalCurveError(
            f"{name} holds {unit.kind}s, and {calendar.name} holds {calendar.unit.kind}s. Give both in the same way."
        )
    return dates


def _first_weights(layout: Layout, weights: Array, name: str) -> Array:
    if (np.fmax.reduce(weights) > np.fmin.reduce(weights)).any():
        warn(f"The weights {name} change over time. Each unit has that of its first period throughout.")
    return weights[np.argmax(~np.isnan(weights), axis=0), np.arange(weights.shape[1])]


def _baseline_rows(columns: Columns, layout: Layout, placed: Array, cohort: Array) -> Array:
    """For each unit, its first row with every covariate, or -1. A later row serves only where none of them varies."""
    if not (codes := list(dict.fromkeys(chain(*columns.parsed.terms)))):
        return np.full(len(cohort), -1)
    complete = complete_rows(columns.missing(codes), columns.size)
    rows = layout.table(np.where(complete, np.arange(columns.size), np.nan)[placed])
    first = np.argmax(~np.isnan(rows), axis=0)
    baseline = np.nan_to_num(rows[first, np.arange(len(first))], nan=-1).astype(int)
    varying = []
    for name in columns.parsed.aliases.columns_in(" ".join(codes)):
        values = pd.factorize(columns.values[name])[0]
        if (values[placed] != values[baseline[layout.unit]])[complete[placed]].any():
            varying.append(name)
    if not varying:
        return baseline
    warn(
        f"{listing(varying)} change{'s' if len(varying) == 1 else ''} over time. Covariates are read in each unit's "
        "first period alone, as treatment may move later values."
    )
    return np.where(first < cohort, baseline, -1)


def _covariates(columns: Columns, rows: Array) -> tuple[Covariates, Design]:
    parsed, chosen = columns.parsed, np.zeros(columns.size, dtype=bool)
    chosen[rows] = True
    evaluator, values = columns.on(chosen, chain(*parsed.terms))
    design = Design.from_terms(parsed, evaluator, values)
    if not parsed.terms:
        return Covariates.from_numbers(np.empty((len(rows), 0))), design
    return evaluator.matrix(parsed.terms)[(np.cumsum(chosen) - 1)[rows]], design
