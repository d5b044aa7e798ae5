"""Several curves in one table and one plot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError, listing
from causalcurve.options import check_between, checked
from causalcurve.report.summary import Displayed, Summary
from causalcurve.report.tables import side_by_side
from causalcurve.results import facts, tables
from causalcurve.results.curve import Curve
from causalcurve.results.drawing import draw, series
from causalcurve.results.grids import common_range, read_doses


class Comparison(Displayed):
    """What `compare` returns: several curves over one dose.

    Examples
    --------
    >>> import causalcurve as cc
    >>> formula, nhefs = "wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs()
    >>> slopes = {name: cc.dose_response(formula, nhefs, name).slope() for name in ("ebal", "ipw")}
    >>> list(cc.compare(slopes).tidy(at=[0]).model)
    ['ebal', 'ipw']
    """

    def __init__(self, curves: Mapping[Any, Curve]) -> None:
        if not isinstance(curves, Mapping) or not curves or not all(isinstance(c, Curve) for c in curves.values()):
            raise CausalCurveError(
                'compare() takes fits or curves by their labels, as in {"first": fit, "second": other}.'
            )
        self._curves: dict[str, Curve] = {}
        for name, curve in curves.items():
            by = curve._results.by
            self._curves |= {
                f"{name}, {by} = {label}" if by else str(name): curve._only(label) for label in curve._labels
            }
        self._first, self._samples = (
            next(iter(self._curves.values())),
            [sample for one in self._curves.values() for sample in one._results.samples],
        )
        if len(doses := list(dict.fromkeys(sample.meta.dose for sample in self._samples))) > 1:
            raise CausalCurveError(f"The curves are over different doses: {listing(doses)}. Fit them on the same one.")
        asked = [one._estimand for one in self._curves.values()]
        if len({(e.is_ratio and e.scale, e.deriv, e.kind, e.reference, e.against is None, e.null) for e in asked}) > 1:
            kinds = "; ".join(dict.fromkeys(one._label for one in self._curves.values()))
            raise CausalCurveError(f"The curves show different quantities ({kinds}). Derive each in the same way.")
        (low, high), grid = common_range(self._samples), self._first._results.grid
        inside = grid[(low <= grid) & (grid <= high)]
        self._grid = inside if len(inside) else np.linspace(low, high, len(grid))

    @checked
    def tidy(self, at: ArrayLike | None = None, level: float = 0.95, intervals: bool = True) -> pd.DataFrame:
        """Each curve's `Curve.tidy`, one below the other.

        Parameters
        ----------
        at : array_like, optional
            By default, the doses of the first curve's grid that every curve's data reach.
        level : float
            The confidence level.
        intervals : bool
            If false, leave out the intervals, and any bootstrap behind them.

        Returns
        -------
        DataFrame
            With a first column, ``model``. Bands cover one model at a time.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> both = cc.compare({"Analytic": fit, "Refitted": fit.bootstrap(20)})
        >>> both.tidy(at=[0]).model.tolist()
        ['Analytic', 'Refitted']
        """
        check_between("level", level, 0, 1)
        doses = self._grid if at is None else self._doses(at)
        own = {name: tables.at_doses(curve, doses, level, intervals=intervals) for name, curve in self._curves.items()}
        table = tables.stacked(own, "model", "model").drop(columns="group", errors="ignore")
        if at is None and not any(curve._has_gap(doses) for curve in self._curves.values()):
            return table.drop(columns="thin", errors="ignore")
        return table.assign(thin=table.thin.fillna(0).astype(int)) if "thin" in table else table

    @checked
    def summary(self, at: ArrayLike | None = None) -> Summary:
        """A column for each curve, with standard errors in parentheses.

        Parameters
        ----------
        at : array_like, optional
            By default, a few round doses.

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and converts to Markdown or LaTeX.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> both = cc.compare({"Analytic": fit, "Refitted": fit.bootstrap(20)})
        >>> both.summary().title
        'Dose-response curves compared'
        """
        doses = tables.shown_doses(self._first, self._grid) if at is None else self._doses(at)
        curves, found = self._curves, [curve._results for curve in self._curves.values()]
        parts = {name: [tables.at_doses(curve, doses, 0.95, band=False)] for name, curve in curves.items()}
        notes = ["Standard errors are in parentheses."]
        averages = [average for curve in curves.values() if (average := tables.usual_average(curve, 0.95)) is not None]
        if len(averages) == len(curves):
            for own, average in zip(parts.values(), averages, strict=True):
                own.append(average)
            notes.append(f"{facts.AVERAGED} {self._in_each(list(map(facts.averaged_range, found)))}.")
        if partial := [name for name, curve in curves.items() if facts.bias_notes(curve._results)]:
            notes.append(f"For {listing(partial)}, they show sampling variability only, and not the method's bias.")
        notes += facts.thin_notes(pd.concat(own[0] for own in parts.values()))

        metas = [results.sample.meta for results in found]
        footer = [
            ["Event", *(meta.event or "" for meta in metas)],
            [
                "Rows",
                *(
                    f"{sum(sample.meta.used for sample in results.samples[: len(results.groups)]):,}"
                    for results in found
                ),
            ],
            ["Clusters", *(f"{results.sample.units:,}" if results.sample.clustered else "" for results in found)],
        ]
        lines = {
            "Outcome": [meta.named_outcome for meta in metas],
            "Method": [results.method for results in found],
            "Sampling weights": [meta.weights or "none" for meta in metas],
            "Standard errors": [facts.about_inference(results)["Standard errors"] for results in found],
            "Formula": [meta.formula for meta in metas],
        }
        about = {name: self._in_each(texts) for name, texts in lines.items() if set(texts) != {"none"}}
        about |= facts.about_warnings(self._warnings())
        table = side_by_side(self._label, metas[0].dose_label, parts, [row for row in footer if any(row[1:])])
        return Summary(
            f"{self._first._estimand.title}s compared" if self._first._estimand.is_level else "Effects compared",
            about,
            [table],
            notes,
        )

    @checked
    def plot(self, ax: Any = None, *, level: float = 0.95, intervals: bool = True) -> Any:
        """Draw every curve with its pointwise intervals, over the first one's doses.

        Parameters
        ----------
        ax : matplotlib Axes or Figure, optional
            Where to draw. By default, in a new figure.
        level : float
            The confidence level.
        intervals : bool
            If false, leave out the intervals, and any bootstrap behind them.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> both = cc.compare({"Analytic": fit, "Refitted": fit.bootstrap(20)})
        >>> ax = both.plot()
        """
        check_between("level", level, 0, 1)
        events = {name: curve._results.sample.meta.event for name, curve in self._curves.items()}
        names = {
            name: f"{name} ({event})" if event and len(set(events.values())) > 1 else name
            for name, event in events.items()
        }
        curves = [series(names[name], curve, self._grid, level, intervals) for name, curve in self._curves.items()]
        return draw(ax, self._first, curves, self._label, level=level)

    @property
    def _label(self) -> str:
        labels = {curve._label for curve in self._curves.values()}
        return labels.pop() if len(labels) == 1 else self._first._estimand.title

    def _warnings(self) -> list[str]:
        given: dict[str, list[str]] = {}
        for name, curve in self._curves.items():
            for text in curve._results.warnings:
                given.setdefault(text, []).append(name)
        return [
            f"[{'; '.join(names)}] {text}" if len(names) < len(self._curves) else text for text, names in given.items()
        ]

    def _doses(self, at: ArrayLike) -> Array:
        return read_doses(self._samples, "at", at)

    def _in_each(self, texts: list[str]) -> str:
        names: dict[str, list[str]] = {}
        for name, text in zip(self._curves, texts, strict=True):
            names.setdefault(text, []).append(name)
        parts = (text if who == [text] else f"{text} [{'; '.join(who)}]" for text, who in names.items())
        return texts[0] if len(names) == 1 else "; ".join(parts)
