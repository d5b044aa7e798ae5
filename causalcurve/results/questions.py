"""Tests, projections and effects."""

from dataclasses import replace

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError
from causalcurve.inference import shapes
from causalcurve.options import check_choice
from causalcurve.report import numbers
from causalcurve.report.summary import Table
from causalcurve.report.tables import estimate_table
from causalcurve.results import facts
from causalcurve.results.answers import Coefficients, Test
from causalcurve.results.view import View, flat

POLYNOMIAL_TERMS = {"zero": 0, "flat": 1, "linear": 2, "quadratic": 3}
DEGREES = {"linear": 1, "quadratic": 2, "cubic": 3}
MOST_TESTED = 1_000


def shape_test(view: View, hypothesis: str, at: object) -> Test:
    check_choice("hypothesis", hypothesis, (*POLYNOMIAL_TERMS, "equal_groups"))
    doses, terms, study = np.unique(view.doses(at)), POLYNOMIAL_TERMS.get(hypothesis, 0), view.study
    if not terms < len(doses) <= MOST_TESTED:
        raise CausalCurveError(f"The {hypothesis} test needs {terms + 1} to {MOST_TESTED:,} doses, not {len(doses):,}.")
    tested = replace(view, study=study.tested)
    if hypothesis == "equal_groups":
        if len(study.groups) < 2:
            raise CausalCurveError("equal_groups compares the groups of one fit. Fit it with by=.")
        tested = replace(tested, against=None)
    elif terms < 2 and view.is_ratio and view.against is None:
        tested = replace(tested, scale="difference")  # the same hypothesis, with no logarithm to estimating_equations
    rows = tested.rows(doses)
    size = np.linalg.norm(shapes.departures(rows[1:], doses, 0))
    if hypothesis == "equal_groups":
        rows = rows - rows.mean(axis=1, keepdims=True)
    left = flat(shapes.departures(rows, doses, terms))
    noise = np.linalg.norm(left[1:])
    if noise > 1e-7 * size:
        statistic = left[0] @ left[0] / noise**2
        p_value = shapes.quadratic_tail(statistic, left[1:] / noise, tested.df_resid)
    elif study.analyses[0].estimate.unpenalised:  # the outcome has no noise, so the curve speaks for itself
        statistic, p_value = (0.0, 1.0) if np.linalg.norm(left[0]) <= 1e-3 * size else (np.inf, 0.0)
    else:
        raise CausalCurveError(
            f"The curve is {hypothesis} by construction, so there is nothing to test. Fit a more flexible one."
        )

    claim = {"equal_groups": "the same in every group", "zero": f"{view.null or 0:g} at every dose"}.get(
        hypothesis, hypothesis
    )
    if hypothesis != "equal_groups" and len(view.labels) > 1:
        claim += " in every group"
    subject = "curve's logarithm" if view.is_ratio and terms > 1 else "curve"
    notes = [f"The hypothesis is that the {subject} is {claim}, {_range(view, doses)}."]
    if study.analyses[0].estimate.unpenalised:
        notes.append("The test uses an unpenalised spline and its influence function, so smoothing favours no answer.")
    notes += facts.bias_notes(study) + _thin_notes(view, doses)
    frame = pd.DataFrame({"hypothesis": [hypothesis], "statistic": statistic, "p_value": p_value})
    row = [hypothesis.replace("_", " "), f"{statistic:,.2f}", numbers.p_value(p_value)]
    return Test(
        tested.study, "Test of shape", frame, Table(view.label, ["Hypothesis", "Statistic", "p-value"], [row]), notes
    )


def projection(view: View, shape: str, at: object, level: float) -> Coefficients:
    check_choice("shape", shape, DEGREES)
    degree, dose = DEGREES[shape], view.study.sample.meta.dose
    doses = np.setdiff1d(view.doses(at), view.study.mass_points)
    if len(doses) <= degree:
        raise CausalCurveError(f"A {shape} projection needs at least {degree + 1} doses. Use a finer grid.")
    if view.is_ratio:
        raise CausalCurveError(
            "A ratio has no projection here. Project the fit, or a contrast on the difference scale."
        )
    terms, matrix = ["intercept", dose, f"{dose}^2", f"{dose}^3"][: degree + 1], shapes.projection(doses, degree)
    frame = view.by_group(lambda one: one.coefficients(terms, one.rows(doses)[:, 0] @ matrix, level))
    note = f"The {shape} function nearest to the curve, with equal weight on each dose, {_range(view, doses)}."
    note += " Dates count as days since 1970." * (view.study.unit.kind == "date")
    return _coefficients(view, f"{shape.capitalize()} projection", frame, level, [note, *_thin_notes(view, doses)])


def effects(view: View, doses: Array, level: float) -> pd.DataFrame:
    """A derived curve at some doses, as terms."""
    dose, labels = view.study.sample.meta.dose, numbers.dose_labels(view.study.unit.shown(doses))
    if view.reference is None:
        terms = [f"{dose} = {label}" for label in labels]
    else:
        terms = [f"{dose} = {label} vs {view.study.unit.text(view.reference)}" for label in labels]
    frame = view.by_group(lambda one: one.coefficients(terms, one.rows(doses)[:, 0], level))
    thin = view.thin(doses).ravel()
    return frame.assign(thin=thin.astype(int)) if thin.any() else frame


def effect(view: View, doses: Array, level: float) -> Coefficients:
    frame = effects(view, doses, level)
    return _coefficients(view, "Effect of a change in dose", frame, level, facts.thin_notes(frame))


def _coefficients(view: View, title: str, frame: pd.DataFrame, level: float, notes: list[str]) -> Coefficients:
    frame.attrs["level"] = level
    table = estimate_table(view.label, "", frame, level, view.study.by)
    return Coefficients(view.study, title, frame, table, [*notes, *facts.interval_notes(view)])


def _range(view: View, doses: Array) -> str:
    low, high = (numbers.near(dose, np.ptp(doses) or abs(dose), view.study.unit) for dose in doses[[0, -1]])
    return f"for {view.study.sample.meta.dose} from {low} to {high}"


def _thin_notes(view: View, doses: Array) -> list[str]:
    return ["Some of these doses have little support: see overlap()."] * bool(view.thin(doses).any())
