"""Averages by time since adoption."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalcurve.core.arrays import Array
from causalcurve.core.units import Unit
from causalcurve.errors import CausalCurveError, listing, quoted
from causalcurve.estimands.did import Differences
from causalcurve.inference import critical
from causalcurve.inference.estimate import Estimate
from causalcurve.options import check_between, check_choice, checked
from causalcurve.panel.cells import Cell, seen_in
from causalcurve.panel.regression import UnidentifiedError
from causalcurve.report.event_plots import plot_events
from causalcurve.report.numbers import dose_labels
from causalcurve.report.summary import Summary
from causalcurve.report.tables import estimate_table
from causalcurve.results import facts, tables
from causalcurve.results.answers import Tabled
from causalcurve.results.curve import Curve
from causalcurve.results.grids import read_doses

QUANTITIES = {"effect": "Average effect", "slope": "Average slope of the effect", "per_dose": "Effect per unit of dose"}


@dataclass(frozen=True, eq=False)
class Point:
    group: str | None
    time: float
    estimate: Estimate
    units: int
    cohorts: int


def points(
    differences: Differences, quantity: str, cells: Sequence[Cell], among: Array, group: str | None = None
) -> tuple[list[Point], list[float]]:
    """With the event times that have too few units for an estimate and its standard error."""
    panel, found, skipped = differences.panel, [], []
    for time, own in differences.by_event_time(cells).items():
        own = [cell for cell in own if (cell.seen(panel) & among[panel.members(cell.cohort)]).any()]
        seen = seen_in(panel, own) & among
        coefficients = len(own) + 1 if quantity in ("slope", "tilt") else 1
        try:
            if seen.sum() <= coefficients or panel.count_clusters(1.0 * seen) < 2:
                raise UnidentifiedError
            estimate = getattr(differences, quantity)(own, among)
        except UnidentifiedError:
            skipped += [time] if own else []
        else:
            found.append(Point(group, time, estimate, int(seen.sum()), len(own)))
    return found, skipped


class EventStudy(Tabled):
    """What `DiD.event_study` returns.

    Notes
    -----
    Event time 0 is the first treated period. Where periods are numbers, it counts in their units; where they are dates,
    in their usual step.

    Examples
    --------
    >>> import causalcurve as cc
    >>> did = cc.did("y ~ dose(d)", cc.simulate.panel(600).data, unit="id", time="year")
    >>> did.event_study("slope").summary().title
    'Event study'
    """

    def __init__(
        self, curve: Curve, differences: Differences, quantity: str, split: Any, base: str, window: Any, balanced: bool
    ) -> None:
        check_choice("quantity", quantity, QUANTITIES)
        check_choice("base", base, ("varying", "universal"))
        self._curve, self._results, self._universal = curve, curve._results, base == "universal"
        self._label = f"{QUANTITIES[quantity]} on {self._results.sample.meta.named_outcome}"
        self._by = None if split is None else "Doses"
        first, last = _read_window(window)
        calendar, cells = differences.panel.calendar, [*differences.before(universal=self._universal)]
        cells = [c for c in [*cells, *differences.after] if first <= calendar.since(c.cohort, c.period) <= last]
        if balanced:
            later = [own for time, own in differences.by_event_time(cells).items() if time >= 0]
            cells = [cell for cell in cells if all(any(c.cohort == cell.cohort for c in own) for own in later)]
        bases = {calendar.since(cell.cohort, cell.cohort - 1) for cell in cells} if self._universal else set()
        self._points, skipped = list[Point](), set[float]()
        for group, among in _groups(curve, differences, split).items():
            own, lost = points(differences, quantity, cells, among, group)
            if not own:
                where = f" where {group}" if group else ""
                raise CausalCurveError(f"No event time has enough units{where}. Widen the window, or split elsewhere.")
            for time in bases - {point.time for point in own} - set(lost):
                zero = Estimate.from_influence(np.zeros(1), np.zeros((1, 1)), units=np.zeros(1, dtype=int))
                own += [Point(group, time, zero, 0, 0)] if first <= time <= last else []
            self._points += sorted(own, key=lambda point: point.time)
            skipped |= set(lost)
        self._notes = [
            "Before adoption, each period is compared with "
            + ("the last untreated one, which is zero by construction." if self._universal else "the one before it."),
            "After it, "
            + ("slopes need strong parallel trends." if quantity == "slope" else "effects need parallel trends."),
        ]
        if skipped:
            times = listing([f"{time:g}" for time in sorted(skipped)])
            self._notes.append(f"Left out, for too few treated units or clusters: event times {times}.")
        if len({point.cohorts for point in self._points if point.time >= 0}) > 1:
            self._notes.append("The mix of cohorts changes along the path. window= with balanced=True holds it fixed.")

    @checked
    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each event time (and group of doses).

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``conf_low`` and ``conf_high`` cover each row on its own, and ``band_low`` and ``band_high`` all at once.
            ``n_units`` and ``n_cohorts`` count the treated behind a row.

        Examples
        --------
        >>> import causalcurve as cc
        >>> did = cc.did("y ~ dose(d)", cc.simulate.panel(600).data, unit="id", time="year")
        >>> did.event_study().tidy().n_cohorts.tolist()
        [1, 1, 2, 3, 3, 2, 2, 1]
        """
        check_between("level", level, 0, 1)
        joint, times = Estimate.stack([p.estimate for p in self._points]), np.array([p.time for p in self._points])
        values, error = joint.values.ravel(), joint.std_error.ravel()
        df_resid = np.array([point.estimate.df_complete for point in self._points])
        # The band gives each row the same chance of a miss, whatever its degrees of freedom.
        each = 2 * special.ndtr(critical.simultaneous(joint.cov_root, level, 1e8)) - 1
        columns = {"group": [point.group for point in self._points]} if self._by else {}
        table = pd.DataFrame(columns | {"event_time": times if (times % 1).any() else times.astype(int)})
        table = table.assign(estimate=values, std_error=error)
        for name, chance in (("conf", level), ("band", each)):
            width = critical.pointwise(chance, df_resid) * error
            table[f"{name}_low"], table[f"{name}_high"] = values - width, values + width
        return table.assign(n_units=[p.units for p in self._points], n_cohorts=[p.cohorts for p in self._points])

    @checked
    def summary(self, level: float = 0.95) -> Summary:
        """The path, with notes on the sample and the inference.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and converts to Markdown or LaTeX.

        Examples
        --------
        >>> import causalcurve as cc
        >>> did = cc.did("y ~ dose(d)", cc.simulate.panel(600).data, unit="id", time="year")
        >>> "toprule" in did.event_study().summary().to_latex()
        True
        """
        rows = self.tidy(level).rename(columns={"event_time": "dose"})
        table = estimate_table(self._label, "Event time", rows, level, self._by)
        notes = ["Intervals are pointwise. " + " ".join(self._notes), *facts.bias_notes(self._results)]
        return Summary("Event study", facts.in_brief(self._results), [table], notes)

    @checked
    def plot(self, ax: Any = None, *, level: float = 0.95) -> Any:
        """Draw the path, with its pointwise intervals and its band.

        Parameters
        ----------
        ax : matplotlib Axes or Figure, optional
            Where to draw. By default, in a new figure.
        level : float
            The confidence level.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import causalcurve as cc
        >>> did = cc.did("y ~ dose(d)", cc.simulate.panel(600).data, unit="id", time="year")
        >>> did.event_study(split="median").plot().get_ylabel()
        'Average effect on y'
        """
        return plot_events(ax, self.tidy(level), self._label, level)

    def _coefficients(self) -> pd.DataFrame:
        shown = [point for point in self._points if point.units]
        labels = dose_labels([point.time for point in shown])
        rows = (
            tables.coefficients(
                self._curve, [", ".join(filter(None, [f"event time {label}", p.group]))], p.estimate, 0.95
            )
            for label, p in zip(labels, shown, strict=True)
        )
        return pd.concat(rows, ignore_index=True)


def _read_window(window: Any) -> tuple[float, float]:
    try:
        first, last = (None, None) if window is None else window
        ends = [
            end if given is None else Unit().read("window", given).item()
            for given, end in ((first, -np.inf), (last, np.inf))
        ]
    except (TypeError, ValueError):
        ends = [1, 0]
    if ends[0] > ends[1]:
        raise CausalCurveError(f"window must be the first and last event time, as in (-3, 5), not {quoted(window)}.")
    return ends[0], ends[1]


def _groups(curve: Curve, differences: Differences, split: Any) -> dict[str | None, Array]:
    if split is None:
        return {None: differences.everyone}
    meta, doses, dose = curve._results.sample.meta, differences.treatment.reported.doses, differences.panel.dose
    if isinstance(split, str):
        check_choice("split, unless it lists doses,", split, ("median",))
        split = np.minimum(doses.quantile([0.5]), doses.values[-2])
    cuts = np.unique(read_doses(curve._results.samples, "split", split))
    texts = [f"{cut:.4g}" for cut in cuts]
    texts = texts if len(set(texts)) == len(texts) else list(map(meta.dose_unit.text, cuts))
    names = [
        f"{meta.dose} <= {texts[0]}",
        *(f"{a} < {meta.dose} <= {b}" for a, b in pairwise(texts)),
        f"{meta.dose} > {texts[-1]}",
    ]
    edges = pairwise(np.r_[-np.inf, cuts, np.inf])
    return {name: (low < dose) & (dose <= high) for name, (low, high) in zip(names, edges, strict=True)}
