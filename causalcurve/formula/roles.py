"""Check the variables that have a role of their own: outcome, dose, sampling weights and clusters."""

from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array, at_most_two_values
from causalcurve.core.family import Binomial, Family, Poisson
from causalcurve.errors import CausalCurveError, counted, listing
from causalcurve.formula.frames import refuse_numbers_as_text, tidy_column, truth_values
from causalcurve.formula.terms import Evaluator, is_categorical
from causalcurve.options import check_choice

MOST_GROUPS = 20


def _vector(evaluator: Evaluator, code: str, role: str, value: object) -> Array:
    label = evaluator.label(code)
    if is_categorical(value):
        levels = pd.Categorical(value).remove_unused_categories().categories
        if not pd.api.types.is_numeric_dtype(levels):
            refuse_numbers_as_text(label, levels, codes_allowed=False)
            raise CausalCurveError(
                f"The {role} {label} must be numeric, but holds {listing([repr(level) for level in levels], 4)}."
            )
    numbers = evaluator.numbers(code, value)
    if numbers.size != len(numbers):
        raise CausalCurveError(f"The {role} {label} must be one column, not {numbers.shape[1]}.")
    # A copy, so that later edits to the frame cannot reach the fit.
    return numbers.flatten()


def read_dose(evaluator: Evaluator, code: str) -> Array:
    dose = _vector(evaluator, code, "dose", evaluator.evaluate(code))
    if at_most_two_values(dose):
        raise CausalCurveError(
            f"The dose {evaluator.label(code)} {'is constant' if np.ptp(dose) == 0 else 'takes only two values'}. "
            "A curve needs at least three; for a binary treatment, use a method made for one."
        )
    return dose


def read_outcome(evaluator: Evaluator, code: str) -> tuple[Array, str | None]:
    """The outcome as numbers and, where it was not numeric, the value that counts as the event."""
    value, event = evaluator.evaluate(code), None
    if is_categorical(value):
        category = pd.Categorical(value).remove_unused_categories()
        levels = category.categories
        meanings = truth_values(levels)
        if meanings is None and len(levels) == 2 and not pd.api.types.is_numeric_dtype(levels):
            meanings = [False, True]
        if meanings is not None:
            value, event = np.array(meanings)[category.codes], str(levels[np.argmax(meanings)])
    elif np.asarray(value).dtype == bool:
        event = "True"
    outcome = _vector(evaluator, code, "outcome", value)
    if np.ptp(outcome) == 0:
        raise CausalCurveError(f"The outcome {evaluator.label(code)} is constant, so there is no curve to estimate.")
    return outcome, event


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
    if is_categorical(column):
        raise CausalCurveError(f"The sampling weights {column.name} must be numbers, not text or categories.")
    weight = column.to_numpy(dtype=float, na_value=np.nan)
    for fault, rows in (("negative", weight < 0), ("infinite", np.isinf(weight))):
        if rows.any():
            raise CausalCurveError(
                f"The sampling weights {column.name} are {fault} in {counted(rows.sum(), 'row')}. "
                "Correct or remove those rows."
            )
    return weight


def read_labels(column: pd.Series) -> pd.Series:
    """Names of clusters or groups. Whole numbers stay as they are: as floats, long identifiers would merge."""
    return column if column.dtype.kind in "iuM" else tidy_column(column)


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
