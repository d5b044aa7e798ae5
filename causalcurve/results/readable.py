"""Reading a curve: its table, covariance, summary and plot."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError
from causalcurve.options import check_between, checked
from causalcurve.report.numbers import round_doses
from causalcurve.report.plots import Series, plot_curves, with_dates
from causalcurve.report.summary import Summary
from causalcurve.report.tables import estimate_table
from causalcurve.results import facts, questions
from causalcurve.results.answers import Tabled
from causalcurve.results.view import View, flat

MOST_COVARIANCE_DOSES = 5_000


class Readable(Tabled):
    def __init__(self, view: View) -> None:
        self._view = view
        self._study = view.study

    @property
    def grid(self) -> Any:
        """The doses that are shown by default."""
        return self._study.unit.shown(self._study.grid.copy())

    @checked
    def tidy(self, at: ArrayLike | None = None, level: float = 0.95, intervals: bool = True) -> pd.DataFrame:
        """The curve as a table, one row a dose (and group).

        Parameters
        ----------
        at
            Doses inside the observed range. By default, the grid.
        level
            The confidence level.
        intervals
            If false, give ``dose`` and ``estimate`` alone.

        Returns
        -------
        DataFrame
            ``conf_low`` and ``conf_high`` cover each dose on its own. ``band_low`` and ``band_high`` cover all the
            rows in the table at once. They and ``std_error`` allow for smoothing bias. If `at` has doses with little
            support (see `Fit.overlap`), or the grid crosses a gap in the data, a last column, ``thin``, marks them.
        """
        check_between("level", level, 0, 1)
        table = self._view.table(self._view.doses(at), level, intervals=intervals)
        if at is None and "thin" in table and not self._view.has_gap(self._study.grid):
            del table["thin"]  # the ends of most grids are thin in a small sample, and scripts rely on the columns
        return table

    @checked
    def coef(self, at: ArrayLike | None = None) -> pd.Series:
        """The curve's values, labelled as `vcov` is."""
        doses = self._view.doses(at)
        values = self._view.shown(self._view.rows(doses, intervals=False)).ravel()
        return pd.Series(values, index=self._index(doses), name="estimate")

    @checked
    def vcov(self, at: ArrayLike | None = None) -> pd.DataFrame:
        """The joint covariance of the curve at some doses (and of all groups), which label its rows and columns."""
        doses = self._view.doses(at)
        if len(labels := self._index(doses)) > MOST_COVARIANCE_DOSES:
            raise CausalCurveError(f"vcov() is limited to {MOST_COVARIANCE_DOSES:,} doses. Use a coarser grid.")
        rows = flat(self._view.rows(doses))
        root = rows[1:] * self._view.stretch(rows[0])
        return pd.DataFrame(root.T @ root, index=labels, columns=labels)

    @checked
    def summary(self, at: ArrayLike | None = None, level: float = 0.95) -> Summary:
        """How the curve was estimated, and its values at a few doses, as text, Markdown, HTML or LaTeX."""
        check_between("level", level, 0, 1)
        view, study = self._view, self._study
        table = view.table(shown_doses(view) if at is None else view.doses(at), level, band=False)
        tables = [estimate_table(view.label, study.sample.meta.dose_label, table, level, study.by)]
        if (average := averaged(view, level)) is not None:
            tables.append(estimate_table(facts.averaged_over(study), "", average, level, study.by))
        notes = facts.interval_notes(view) + facts.trim_notes(study) + facts.thin_notes(table)
        notes += facts.difference_notes(view) * (average is not None)
        return Summary(view.title, self._about() | facts.about_inference(study), tables, notes)

    @checked
    def plot(self, ax: Any = None, *, level: float = 0.95, intervals: bool = True, color: Any = None) -> Any:
        """Draw the curve, its intervals and band, and where the doses lie. Doses with little support are hatched.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on. By default, those of a new figure.
        level, intervals
            As in `tidy`. Several groups are drawn with their pointwise intervals alone.
        color
            Any matplotlib colour.

        Returns
        -------
        matplotlib.axes.Axes
        """
        check_between("level", level, 0, 1)
        view, by = self._view, self._study.by
        against = "" if view.against is None else f" vs {view.against}"
        names = {label: f"{by} = {label}{against}" if by else "Estimate" for label in view.labels}
        curves = [series(name, view.only(label), view.study.grid, level, intervals) for label, name in names.items()]
        return draw(ax, view, curves, level=level, color=color)

    def _about(self) -> dict[str, str]:
        return facts.about_study(self._study)

    def _index(self, doses: Array) -> pd.Index:
        doses = self._study.unit.shown(doses)
        if self._study.by is None:
            return pd.Index(doses, name="dose")
        return pd.MultiIndex.from_product([self._view.labels, doses], names=["group", "dose"])

    def _coefficients(self) -> pd.DataFrame:
        """A level has no null worth testing, so a fit gives its effects against the middle dose."""
        view, doses = self._view, shown_doses(self._view)
        if view.is_level and len(doses) > 1:
            view = replace(view, reference=float(doses[(len(doses) - 1) // 2]))
        effects = questions.effects(view, doses[doses != view.reference], 0.95)
        return pd.concat([effects, averaged(self._view, 0.95)], ignore_index=True)


def shown_doses(view: View, grid: Array | None = None) -> Array:
    """A few round doses. A dose with its own level is among them, except for a slope, which it has not."""
    grid = view.study.grid if grid is None else grid
    rounded = partial(round_doses, dates=view.study.unit.kind == "date")
    doses, mass_points = rounded(grid), np.intersect1d(view.study.mass_points, grid)
    if not len(mass_points) or len(mass_points) == len(grid):
        return doses
    doses = rounded(np.setdiff1d(grid, mass_points))
    return doses if view.deriv else np.union1d(doses, mass_points)


def averaged(view: View, level: float) -> pd.DataFrame | None:
    """The average slope or elasticity that goes with a curve, where there is one."""
    with suppress(CausalCurveError):
        if not view.deriv:
            return view.slope().average("average slope", level)
        if view.reference is None:
            return view.average("average slope" if view.kind == "slope" else f"average {view.kind}", level)
    return None


def plotted_doses(view: View, grid: Array) -> tuple[Array, Array]:
    """The doses to draw, and which of them stand apart from the line."""
    doses, mass_points, at = view.study.sample.doses, view.study.mass_points, np.unique(grid)
    if view.reference is not None and at[0] < view.reference < at[-1]:
        at = np.union1d(at, [view.reference])
    if view.deriv and not np.isin(at, mass_points).all():
        at = np.setdiff1d(at, mass_points)
    return at, np.isin(at, mass_points) | (len(at) == 1) | (doses.few and np.isin(at, doses.values).all())


def series(name: str, view: View, grid: Array, level: float, intervals: bool) -> Series:
    at, apart = plotted_doses(view, grid)
    table = view.table(at, level, intervals=intervals).assign(dose=at, thin=view.thin(at)[0])
    return Series(name, table, apart)


def draw(ax: Any, view: View, curves: list[Series], label: str | None = None, **options: Any) -> Any:
    sample = view.study.sample
    labels, doses = (sample.meta.dose_label, label or view.label), (sample.doses.values, sample.doses.mass)
    return with_dates(plot_curves(ax, curves, doses=doses, labels=labels, null=view.null, **options), view.study.unit)
