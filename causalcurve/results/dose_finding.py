"""The best dose, and the dose that reaches a target. Each confidence set inverts a test at every dose."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError
from causalcurve.inference import critical, shapes
from causalcurve.report import numbers
from causalcurve.report.tables import labelled_table
from causalcurve.results import facts, tables
from causalcurve.results.answers import Answer

if TYPE_CHECKING:
    from causalcurve.results.curve import Curve

SEARCHED = 401  # doses, for an answer to a four-hundredth of the range
TESTED = 51  # fewer, since each is compared with every other


def best_dose(curve: "Curve", lowest: bool, level: float) -> Answer:
    word, sign = ("lowest", -1) if lowest else ("highest", 1)

    def find(one: "Curve") -> dict[str, Any]:
        few = one._results.sample.treatment.reported.doses.few
        fine = np.unique(one._results.grid) if few else _doses(one, SEARCHED)
        best = fine[np.argmax(sign * _values(one, fine))]
        doses = fine if few else _with(_doses(one, TESTED), best)
        estimate = one._estimate(doses)[0].map(lambda rows: sign * rows)
        values, errors = estimate.values, critical.difference_errors(estimate.cov_root)
        behind = np.divide(values - values[:, None], errors, out=np.zeros_like(errors), where=errors > 0).max(axis=1)
        margin = np.maximum(critical.against_the_best(estimate.cov_root, level, estimate.df_joint), 0) - behind
        found = shapes.intervals_where(doses, margin, _joined(one, doses) & (not few))
        notes = []
        if edge := best in (fine[0], fine[-1]):
            notes.append(f"The curve is {word} at an end of the doses searched, so a better dose may lie beyond them.")
        if (margin >= 0).all():
            notes.append("No dose searched can be ruled out as the best.")
        elif not edge and max(margin[0], margin[-1]) >= 0:
            notes.append("The confidence set reaches an end of the doses searched, so the curve may not turn at all.")
        return _finding(one, best, "boundary" if edge else "interior", found, notes)

    method = f"The confidence set holds the doses at which the curve is not significantly short of its {word} value."
    return _answer(curve, f"Dose at which the curve is {word}", find, level, method)


def dose_for(curve: "Curve", target: float, level: float) -> Answer:
    def find(one: "Curve") -> dict[str, Any]:
        doses = _doses(one, SEARCHED)
        gap = _values(one, doses) - target
        changes, joined = gap[:-1] * gap[1:] < 0, _joined(one, doses)
        at = np.flatnonzero(changes & joined)
        crossings = np.union1d(doses[gap == 0], doses[at] + np.diff(doses)[at] * gap[at] / (gap[at] - gap[at + 1]))
        doses = np.union1d(doses[::2] if joined.all() else doses, crossings)
        table = tables.at_doses(one, doses, level, band=False)
        margin = np.minimum(target - table.conf_low, table.conf_high - target).to_numpy()
        found = shapes.intervals_where(doses, margin, _joined(one, doses))
        notes = []
        if changes[~joined].any():
            notes.append(f"The curve jumps past {target:g} beside a dose that has its own level.")
        if not len(crossings):
            if not changes.any():
                notes.append(f"The curve stays {'above' if gap[0] > 0 else 'below'} {target:g} at every dose searched.")
            if found:
                notes.append("The data do not rule out that the true curve reaches it.")
            return _finding(one, np.nan, "none", found, notes)
        if len(crossings) > 1:
            others = ", ".join(numbers.near(dose, np.ptp(doses), one._results.unit) for dose in crossings[1:6])
            notes.append(f"The curve is also {target:g} at {others}{' and beyond' if len(crossings) > 6 else ''}.")
        if max(margin[0], margin[-1]) >= 0:
            notes.append("The confidence set reaches an end of the doses searched, and may go on beyond it.")
        status = "boundary" if crossings[0] in (doses[0], doses[-1]) else "interior"
        return _finding(one, crossings[0], status, found, notes)

    method = f"The confidence set holds the doses at which the curve does not differ significantly from {target:g}."
    return _answer(curve, f"Dose at which the curve reaches {target:g}", find, level, method)


def _values(curve: "Curve", doses: Array) -> Array:
    return curve._estimand.unlogged(curve._estimate(doses, intervals=False).values).ravel()


def _doses(curve: "Curve", count: int) -> Array:
    """Even doses over the grid's range, and those of its doses that have a level of their own."""
    grid, mass_points = curve._results.grid, curve._results.mass_points
    line = np.setdiff1d(grid, mass_points)
    if len(line) < 2:
        raise CausalCurveError("The search covers the grid's range, so the grid needs at least two doses.")
    return np.union1d(
        np.linspace(line[0], line[-1], count), np.intersect1d(grid, mass_points) if not curve._estimand.deriv else []
    )


def _with(doses: Array, dose: float) -> Array:
    """A dose within rounding error of another would give a difference of pure noise."""
    return np.union1d(doses[np.abs(doses - dose) > 1e-6 * np.ptp(doses)], [dose])


def _joined(curve: "Curve", doses: Array) -> Array:
    alone = np.isin(doses, curve._results.mass_points)
    return ~(alone[:-1] | alone[1:])


def _finding(
    curve: "Curve", dose: float, status: str, found: list[tuple[float, float]], notes: list[str]
) -> dict[str, Any]:
    exists = not np.isnan(dose)
    if exists and curve._thin(np.array([dose])).any():
        notes.append("That dose has little support: see overlap().")
    return {
        "dose": dose,
        "estimate": _values(curve, np.array([dose])).item() if exists else np.nan,
        "status": status,
        "conf_low": found[0][0] if found else np.nan,
        "conf_high": found[-1][1] if found else np.nan,
        "conf_set": found,
        "note": " ".join(notes),
    }


def _answer(curve: "Curve", title: str, find: Callable[["Curve"], dict[str, Any]], level: float, method: str) -> Answer:
    results, frame = curve._results, tables.by_group(curve, lambda one: pd.DataFrame([find(one)]))

    def text(dose: float) -> str:
        return "none" if np.isnan(dose) else numbers.near(dose, np.ptp(results.grid), results.unit)

    def set_text(found: list[tuple[float, float]]) -> str:
        return ", ".join(f"{text(low)} to {text(high)}" if high > low else text(low) for low, high in found) or "empty"

    unit = np.ptp(_values(curve, results.grid))
    columns = {
        f"Dose ({results.sample.meta.dose})": list(map(text, frame.dose)),
        "Estimate": ["" if np.isnan(value) else numbers.near(value, unit) for value in frame.estimate],
        f"{100 * level:.10g}% confidence set": list(map(set_text, frame.conf_set)),
    }
    table = labelled_table(curve._label, "", frame.drop(columns="dose"), columns, results.by)
    where = [f"Where {results.by} is {label}: " if results.by else "" for label in curve._labels]
    notes = [prefix + note for prefix, note in zip(where, frame.note, strict=True) if note]
    searched = f"Doses from {text(results.grid.min())} to {text(results.grid.max())} were searched."
    if results.unit.kind == "date":
        frame["conf_set"] = [[tuple(results.unit.shown(part)) for part in found] for found in frame.conf_set]
    frame = results.unit.in_table(frame, "conf_low", "conf_high")
    return Answer(results, title, frame, table, [*notes, f"{searched} {method}", *facts.bias_notes(results)])
