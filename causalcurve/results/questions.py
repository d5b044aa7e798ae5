"""Tests, projections and effects."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError
from causalcurve.inference import shapes
from causalcurve.options import check_choice
from causalcurve.report import numbers
from causalcurve.report.summary import Table
from causalcurve.report.tables import estimate_table
from causalcurve.results import facts, tables
from causalcurve.results.answers import Coefficients, Test

if TYPE_CHECKING:
    from causalcurve.results.curve import Curve

POLYNOMIAL_TERMS = {"zero": 0, "flat": 1, "linear": 2, "quadratic": 3}
DEGREES = {"linear": 1, "quadratic": 2, "cubic": 3}
MOST_TESTED = 1_000  # doses; the p-value is cubic in them


def shape_test(curve: "Curve", hypothesis: str, at: object) -> Test:
    check_choice("hypothesis", hypothesis, (*POLYNOMIAL_TERMS, "equal_groups"))
    doses, terms, results = np.unique(curve._doses(at)), POLYNOMIAL_TERMS.get(hypothesis, 0), curve._results
    if not terms < len(doses) <= MOST_TESTED:
        raise CausalCurveError(f"The {hypothesis} test needs {terms + 1} to {MOST_TESTED:,} doses, not {len(doses):,}.")
    tested = curve._with()
    if all(group.fitted.unpenalised for group in results.all_groups):
        tested = type(tested)(results.with_groups(lambda group: group.unpenalised), curve._estimand)
    if hypothesis == "equal_groups":
        if len(results.groups) < 2:
            raise CausalCurveError("equal_groups compares the groups of one fit. Fit it with by=.")
        tested = tested._with(against=None)
    elif terms < 2 and curve._estimand.is_ratio and curve._estimand.against is None:
        tested = tested._with(scale="difference")  # the same hypothesis, with no logarithm to estimating_equations
    estimate = tested._estimate(doses)
    size = np.linalg.norm(estimate.map(lambda rows: shapes.departures(rows, doses, 0)).std_error)
    if hypothesis == "equal_groups":
        estimate = estimate.map(lambda rows: rows - rows.mean(axis=1, keepdims=True))
    left = estimate.map(lambda rows: shapes.departures(rows, doses, terms))
    departure, noise = np.sum(left.values**2), np.linalg.norm(left.std_error)
    if noise > 1e-7 * size:
        statistic = departure / noise**2
        p_value = shapes.quadratic_tail(statistic, left.cov_root / noise, left.df_joint)
    elif results.first.fitted.unpenalised:  # the outcome has no noise, so the curve speaks for itself
        statistic, p_value = (0.0, 1.0) if np.sqrt(departure) <= 1e-3 * size else (np.inf, 0.0)
    else:
        raise CausalCurveError(
            f"The curve is {hypothesis} by construction, so there is nothing to test. Fit a more flexible one."
        )

    claim = {"equal_groups": "the same in every group", "zero": f"{curve._estimand.null or 0:g} at every dose"}.get(
        hypothesis, hypothesis
    )
    if hypothesis != "equal_groups" and len(curve._labels) > 1:
        claim += " in every group"
    subject = "curve's logarithm" if curve._estimand.is_ratio and terms > 1 else "curve"
    notes = [f"The hypothesis is that the {subject} is {claim}, {_range(curve, doses)}."]
    if results.first.fitted.unpenalised:
        notes.append("The test uses an unpenalised spline and its influence function, so smoothing favours no answer.")
    notes += facts.bias_notes(results) + _thin_notes(curve, doses)
    frame = pd.DataFrame({"hypothesis": [hypothesis], "statistic": statistic, "p_value": p_value})
    row = [hypothesis.replace("_", " "), f"{statistic:,.2f}", numbers.p_value(p_value)]
    return Test(
        tested._results,
        "Test of shape",
        frame,
        Table(curve._label, ["Hypothesis", "Statistic", "p-value"], [row]),
        notes,
    )


def projection(curve: "Curve", shape: str, at: object, level: float) -> Coefficients:
    check_choice("shape", shape, DEGREES)
    degree, dose = DEGREES[shape], curve._results.sample.meta.dose
    doses = np.setdiff1d(curve._doses(at), curve._results.mass_points)
    if len(doses) <= degree:
        raise CausalCurveError(f"A {shape} projection needs at least {degree + 1} doses. Use a finer grid.")
    if curve._estimand.is_ratio:
        raise CausalCurveError(
            "A ratio has no projection here. Project the fit, or a contrast on the difference scale."
        )
    terms, matrix = ["intercept", dose, f"{dose}^2", f"{dose}^3"][: degree + 1], shapes.projection(doses, degree)
    frame = tables.by_group(curve, lambda one: tables.coefficients(one, terms, one._estimate(doses)[0] @ matrix, level))
    note = f"The {shape} function nearest to the curve, with equal weight on each dose, {_range(curve, doses)}."
    if curve._results.unit.kind == "date":
        note += " Dates count as days since 1970."
    return _coefficients(curve, f"{shape.capitalize()} projection", frame, level, [note, *_thin_notes(curve, doses)])


def effects(curve: "Curve", doses: Array, level: float) -> pd.DataFrame:
    """A derived curve at some doses, as terms."""
    dose, labels = curve._results.sample.meta.dose, numbers.dose_labels(curve._results.unit.shown(doses))
    if curve._estimand.reference is None:
        terms = [f"{dose} = {label}" for label in labels]
    else:
        terms = [f"{dose} = {label} vs {curve._results.unit.text(curve._estimand.reference)}" for label in labels]
    frame = tables.by_group(curve, lambda one: tables.coefficients(one, terms, one._estimate(doses)[0], level))
    return tables.marked_thin(frame, curve, doses)


def effect(curve: "Curve", doses: Array, level: float) -> Coefficients:
    frame = effects(curve, doses, level)
    return _coefficients(curve, "Effect of a change in dose", frame, level, facts.thin_notes(frame))


def _coefficients(curve: "Curve", title: str, frame: pd.DataFrame, level: float, notes: list[str]) -> Coefficients:
    frame.attrs["level"] = level
    table = estimate_table(curve._label, "", frame, level, curve._results.by)
    return Coefficients(curve._results, title, frame, table, [*notes, *facts.interval_notes(curve._results)])


def _range(curve: "Curve", doses: Array) -> str:
    low, high = (numbers.near(dose, np.ptp(doses) or abs(dose), curve._results.unit) for dose in doses[[0, -1]])
    return f"for {curve._results.sample.meta.dose} from {low} to {high}"


def _thin_notes(curve: "Curve", doses: Array) -> list[str]:
    return ["Some of these doses have little support: see overlap()."] if curve._thin(doses).any() else []
