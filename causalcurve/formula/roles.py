"""Check the variables that have a role of their own: outcome, dose, sampling weights and clusters."""

import ast
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array, at_most_two_values
from causalcurve.core.family import Binomial, Family, Poisson
from causalcurve.core.units import Unit, as_floats, kind_of
from causalcurve.data.rows import Rows
from causalcurve.errors import CausalCurveError, counted
from causalcurve.formula.columns import is_categorical, tidy_column
from causalcurve.formula.levels import read_levels
from causalcurve.formula.parse import Parsed
from causalcurve.formula.terms import Evaluator
from causalcurve.formula.text import events
from causalcurve.options import check_choice

MOST_GROUPS = 20  # more cannot be read in one table or plot


def read_rows(
    evaluator: Evaluator, parsed: Parsed, weight: Array, unit: Array, position: Array, *, stacked: bool = True
) -> Rows:
    """Every variable, by its role."""
    dose = evaluator.vector(parsed.dose, "dose")
    outcome = outcome_values(evaluator, parsed.outcome) if parsed.outcome else np.zeros(len(dose))
    roles = {
        role: np.column_stack([evaluator.vector(code, role) for code in own]) for role, own in parsed.roles.items()
    }
    if parsed.effects:
        roles["effects"] = read_levels(evaluator, parsed.effects)
    covariates = evaluator.matrix(parsed.terms, stacked=stacked)
    return Rows(dose, outcome, covariates, weight, np.ones(len(dose)), unit, position, roles)


def require_variation(rows: Rows, dose: str, outcome: str) -> None:
    if at_most_two_values(rows.dose):
        raise CausalCurveError(
            f"The dose {dose} {'is constant' if np.ptp(rows.dose) == 0 else 'takes only two values'}. "
            "A curve needs at least three; for a binary treatment, use a method made for one."
        )
    if outcome and np.ptp(rows.outcome) == 0:
        raise CausalCurveError(f"The outcome {outcome} is constant, so there is no curve to estimate.")


def dose_unit(evaluator: Evaluator, code: str) -> Unit:
    """Arithmetic is done in days, so of computed doses only the time between two dates keeps a unit."""
    match ast.parse(code, mode="eval").body:
        case ast.BinOp(ast.Name(id=end), ast.Sub(), ast.Name(id=start)) if {end, start} <= set(
            evaluator.aliases.columns
        ):
            return Unit("duration" if all(kind_of(evaluator.evaluate(c)) == "date" for c in (end, start)) else "number")
        case ast.Name():
            return Unit.from_column(evaluator.evaluate(code))
    return Unit()


def outcome_values(evaluator: Evaluator, code: str) -> Array:
    value = evaluator.evaluate(code)
    if evaluator.learning and is_categorical(value):
        levels = pd.Categorical(value).remove_unused_categories().categories
        if (meanings := events(levels)) is not None:
            evaluator.learned[code].events = dict(zip(levels, map(float, meanings), strict=True))
    coded = evaluator.learned[code].events
    return evaluator.vector(code, "outcome", value.astype(object).map(coded).astype(float) if coded else value)


def event(evaluator: Evaluator, code: str, outcome: Array) -> str | None:
    """The value that counts as the event, where the outcome was not numeric."""
    if coded := evaluator.learned[code].events:
        return str(max(coded, key=coded.__getitem__))
    return "True" if at_most_two_values(outcome) and evaluator.evaluate(code).dtype == bool else None


def choose_family(name: str | None, outcome: Array, label: str) -> Family:
    if name is not None:
        check_choice("family", name, ("gaussian", "binomial", "poisson"))
    low, high = float(outcome.min()), float(outcome.max())
    if name in (None, "binomial") and at_most_two_values(outcome):
        return Binomial(low, high)
    family = {"binomial": Binomial(), "poisson": Poisson()}.get(name or "", Family(stated=name is not None))
    if low < family.low or high > family.high:
        raise CausalCurveError(
            f"family={name!r} needs an outcome from {family.low:g} to {family.high:g}, "
            f"but {label} runs from {low:g} to {high:g}."
        )
    return family


def read_weights(column: pd.Series) -> Array:
    """Sampling weights, with NaN where they are missing."""
    column = tidy_column(column)
    if is_categorical(column):
        raise CausalCurveError(f"The sampling weights {column.name} must be numbers, not text or categories.")
    weight = as_floats(column)
    for fault, rows in (("negative", weight < 0), ("infinite", np.isinf(weight))):
        if rows.any():
            raise CausalCurveError(
                f"The sampling weights {column.name} are {fault} in {counted(rows.sum(), 'row')}. "
                "Correct or remove those rows."
            )
    return weight


def read_groups(column: pd.Series) -> tuple[Array, list[Any]]:
    group, names = pd.factorize(column, sort=True)
    if not 2 <= len(names) <= MOST_GROUPS:
        raise CausalCurveError(
            f"by={column.name!r} makes {counted(len(names), 'group')}, and must make 2 to {MOST_GROUPS}. "
            "Cut a continuous variable into a few groups first, as with pd.qcut."
        )
    return group, names.tolist()


def read_clusters(column: pd.Series) -> Array:
    # Sorted, so that folds and bootstrap weights follow a cluster's name and not the order of the rows.
    unit, names = pd.factorize(column, sort=True)
    if len(names) < 2:
        raise CausalCurveError(f"cluster={column.name!r} has only one cluster. Standard errors need several.")
    return unit
