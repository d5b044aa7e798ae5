"""What the plots of a curve are given."""

from typing import TYPE_CHECKING, Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.report.plots import Series, plot_curves, with_dates
from causalcurve.results import tables

if TYPE_CHECKING:
    from causalcurve.results.curve import Curve


def plotted_doses(curve: "Curve", grid: Array) -> tuple[Array, Array]:
    """The doses to draw, and which of them stand apart from the line."""
    results, reference, at = curve._results, curve._estimand.reference, np.unique(grid)
    doses, mass_points = results.sample.treatment.reported.doses, results.mass_points
    if reference is not None and at[0] < reference < at[-1]:
        at = np.union1d(at, [reference])
    if curve._estimand.deriv and not np.isin(at, mass_points).all():
        at = np.setdiff1d(at, mass_points)
    return at, np.isin(at, mass_points) | (len(at) == 1) | (doses.few and np.isin(at, doses.values).all())


def series(name: str, curve: "Curve", grid: Array, level: float, intervals: bool) -> Series:
    at, apart = plotted_doses(curve, grid)
    table = tables.at_doses(curve, at, level, intervals=intervals).assign(dose=at, thin=curve._thin(at)[0])
    return Series(name, table, apart)


def draw(ax: Any, curve: "Curve", lines: list[Series], label: str | None = None, **options: Any) -> Any:
    sample = curve._results.sample
    doses, labels = sample.treatment.reported.doses, (sample.meta.dose_label, label or curve._label)
    ax = plot_curves(ax, lines, doses=(doses.values, doses.mass), labels=labels, null=curve._estimand.null, **options)
    return with_dates(ax, sample.meta.dose_unit)
