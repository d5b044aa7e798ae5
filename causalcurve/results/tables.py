"""A curve's estimates, with their intervals and bands, as data frames."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import BLOCK_CELLS
from causalcurve.core.family import Family
from causalcurve.errors import CausalCurveError
from causalcurve.inference import critical
from causalcurve.inference.estimate import Estimate
from causalcurve.report.numbers import round_doses

if TYPE_CHECKING:
    from causalcurve.results.curve import Curve

BAND_POINTS = 2_000  # in all groups; a finer table's band is that of so many of its doses


def stacked(tables: Mapping[Any, pd.DataFrame], by: str | None, name: str = "group") -> pd.DataFrame:
    """The groups' tables, one below the other, with a first column that names them."""
    if by is None:
        return next(iter(tables.values()))
    table = pd.concat(tables.values(), ignore_index=True)
    table.insert(0, name, [label for label, part in tables.items() for _ in range(len(part))])
    return table


def by_group(curve: "Curve", make: Callable[["Curve"], pd.DataFrame]) -> pd.DataFrame:
    return stacked({label: make(curve._only(label)) for label in curve._labels}, curve._results.by)


def at_doses(curve: "Curve", doses: Array, level: float, *, intervals: bool = True, band: bool = True) -> pd.DataFrame:
    results, estimand = curve._results, curve._estimand
    most = BAND_POINTS // len(results.groups)
    banded = doses if len(doses) <= most else np.sort(doses)[np.linspace(0, len(doses) - 1, most).astype(int)]
    joint = curve._estimate(banded, intervals=intervals)
    common = critical.simultaneous(joint.cov_root, level, joint.df_joint) if intervals and band else None

    def table(one: "Curve", at: Array, estimate: Estimate) -> pd.DataFrame:
        shown = estimand.shown(estimate)
        columns = {"dose": at, "estimate": shown.values}
        if intervals:
            columns["std_error"] = shown.std_error
            df_resid = replace(estimate, df_complete=one._results.df_complete).df_resid
            for name, width in (("conf", critical.pointwise(level, df_resid)), ("band", common)):
                if width is not None:
                    columns[f"{name}_low"], columns[f"{name}_high"] = _limits(one, estimate, width)
        return pd.DataFrame(columns)

    tables = {}
    for number, label in enumerate(curve._labels):
        one = curve._only(label)
        if banded is doses:
            tables[label] = table(one, doses, joint[number])
        else:
            height = len(one._estimate(banded, intervals=intervals).cov_root)
            blocks = np.array_split(doses, min(1 + len(doses) * height // BLOCK_CELLS, len(doses)))
            parts = [table(one, at, one._estimate(at, intervals=intervals)[0]) for at in blocks]
            tables[label] = pd.concat(parts, ignore_index=True)
    found = stacked(tables, results.by)
    return results.unit.in_table(marked_thin(found, curve, doses) if intervals else found)


def marked_thin(table: pd.DataFrame, curve: "Curve", doses: Array) -> pd.DataFrame:
    thin = curve._thin(doses).ravel()
    return table.assign(thin=thin.astype(int)) if thin.any() else table


def _limits(curve: "Curve", estimate: Estimate, critical_value: Array | float) -> Array:
    """Limits for a level are symmetric on the scale of the fit's link, and stay in the outcome's range."""
    results, values, width = curve._results, estimate.values, critical_value * estimate.std_error
    link, family = (results.first.fitted.link, results.sample.family) if curve._estimand.is_level else [Family()] * 2
    # Within half the width of a bound, the link's scale would stretch the interval over the whole range.
    margin = np.minimum(width, link.high - link.low) / 2
    centre = np.clip(values, link.low + margin, link.high - margin)
    eta = link.link(centre)
    width = width / link.gradient(eta)
    limits = link.mean(np.array([eta - width, eta + width])) + (values - centre)
    return curve._estimand.unlogged(np.clip(limits, family.low, family.high))


def coefficients(curve: "Curve", terms: list[str], estimate: Estimate, level: float) -> pd.DataFrame:
    shown, error = curve._estimand.shown(estimate), estimate.std_error
    statistic = estimate.values / np.maximum(error, 1e-150)
    width = critical.pointwise(level, estimate.df_resid) * error
    low, high = curve._estimand.unlogged(estimate.values + np.array([-width, width]))
    columns = {"term": terms, "estimate": shown.values, "std_error": shown.std_error, "statistic": statistic}
    p_value = 2 * special.stdtr(estimate.df_resid, -np.abs(statistic))
    return pd.DataFrame(columns | {"p_value": p_value, "conf_low": low, "conf_high": high})


def average(slope: "Curve", level: float, over: object = None) -> pd.DataFrame:
    unit = slope._results.unit
    given = None if over is None else unit.read_range("over", over)

    def row(one: "Curve") -> pd.DataFrame:
        ranges = {label: group.averaging_range(given) for label, group in one._results.groups.items()}
        estimate = one._results.pooled(partial(one._estimand.average, ranges=ranges))
        table, ends = coefficients(one, [f"average {one._estimand.kind}"], estimate, level), list(ranges.values())
        return table.assign(dose_low=np.min(ends), dose_high=np.max(ends))

    return unit.in_table(by_group(slope, row))


def usual_average(curve: "Curve", level: float) -> pd.DataFrame | None:
    """The average slope or elasticity that goes with a curve, where there is one."""
    with suppress(CausalCurveError):
        if not curve._estimand.deriv:
            return average(curve.slope(), level)
        if curve._estimand.reference is None:
            return average(curve, level)
    return None


def shown_doses(curve: "Curve", grid: Array | None = None) -> Array:
    """A few round doses. A mass point is among them, except for a slope, which it has not."""
    grid = curve._results.grid if grid is None else grid
    rounded = partial(round_doses, dates=curve._results.unit.kind == "date")
    mass_points = np.intersect1d(curve._results.mass_points, grid)
    if len(mass_points) in (0, len(grid)):
        return rounded(grid)
    doses = rounded(np.setdiff1d(grid, mass_points))
    return doses if curve._estimand.deriv else np.union1d(doses, mass_points)
