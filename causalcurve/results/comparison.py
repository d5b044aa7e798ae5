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
from causalcurve.results import facts
from causalcurve.results.curve import Curve
from causalcurve.results.grids import common_range, read_doses
from causalcurve.results.readable import averaged, draw, series, shown_doses
from causalcurve.results.view import View, stacked


class Comparison(Displayed):
    """What `compare` returns.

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
        self._views: dict[str, View] = {}
        for name, curve in curves.items():
            view, by = curve._view, curve._view.study.by
            self._views |= {f"{name}, {by} = {label}" if by else str(name): view.only(label) for label in view.labels}
        views = list(self._views.values())
        self._first, self._samples = views[0], [sample for view in views for sample in view.study.samples]
        if len(doses := list(dict.fromkeys(sample.meta.dose for sample in self._samples))) > 1:
            raise CausalCurveError(f"The curves are over different doses: {listing(doses)}. Fit them on the same one.")
        if (
            len(
                {
                    (view.is_ratio and view.scale, view.deriv, view.kind, view.reference, view.against is None)
                    for view in views
                }
            )
            > 1
        ):
            kinds = "; ".join(dict.fromkeys(view.label for view in views))
            raise CausalCurveError(f"The curves show different quantities ({kinds}). Derive each in the same way.")
        (low, high), grid = common_range(self._samples), self._first.study.grid
        inside = grid[(low <= grid) & (grid <= high)]
        self._grid = inside if len(inside) else np.linspace(low, high, len(grid))

    @checked
    def tidy(self, at: ArrayLike | None = None, level: float = 0.95, intervals: bool = True) -> pd.DataFrame:
        """Each curve's `Curve.tidy`, under a first column ``model``. Bands cover one model at a time.

        By default, the doses are those of the first curve's grid that every curve's data reach.
        """
        check_between("level", level, 0, 1)
        doses = self._grid if at is None else self._doses(at)
        tables = {name: view.table(doses, level, intervals=intervals) for name, view in self._views.items()}
        table = stacked(tables, "model", "model").drop(columns="group", errors="ignore")
        if at is None and not any(view.has_gap(doses) for view in self._views.values()):
            return table.drop(columns="thin", errors="ignore")
        return table.assign(thin=table.thin.fillna(0).astype(int)) if "thin" in table else table

    @checked
    def summary(self, at: ArrayLike | None = None) -> Summary:
        """A column for each curve, with standard errors in parentheses, as text, Markdown, HTML or LaTeX."""
        doses = shown_doses(self._first, self._grid) if at is None else self._doses(at)
        views, studies = self._views, [view.study for view in self._views.values()]
        parts = {name: [view.table(doses, 0.95, band=False)] for name, view in views.items()}
        notes = ["Standard errors are in parentheses."]
        averages = [average for view in views.values() if (average := averaged(view, 0.95)) is not None]
        if len(averages) == len(views):
            for tables, average in zip(parts.values(), averages, strict=True):
                tables.append(average)
            notes.append(f"{self._in_each([facts.averaged_over(study) for study in studies])}.")
        if partial := [name for name, view in views.items() if facts.bias_notes(view.study)]:
            notes.append(f"For {listing(partial)}, they show sampling variability only, and not the method's bias.")
        notes += facts.thin_notes(pd.concat(tables[0] for tables in parts.values()))

        metas = [study.sample.meta for study in studies]
        footer = [
            ["Event", *(meta.event or "" for meta in metas)],
            ["Rows", *(f"{sum(sample.meta.used for sample in study.samples):,}" for study in studies)],
            ["Clusters", *(f"{study.sample.units:,}" if study.sample.clustered else "" for study in studies)],
        ]
        lines = {
            "Outcome": [meta.named_outcome for meta in metas],
            "Method": [study.method for study in studies],
            "Sampling weights": [meta.weights or "none" for meta in metas],
            "Standard errors": [facts.about_inference(study)["Standard errors"] for study in studies],
            "Formula": [meta.formula for meta in metas],
        }
        about = {name: self._in_each(texts) for name, texts in lines.items() if set(texts) != {"none"}}
        about |= facts.about_warnings(self._warnings())
        table = side_by_side(self._label, metas[0].dose_label, parts, [row for row in footer if any(row[1:])])
        return Summary(
            f"{self._first.title}s compared" if self._first.is_level else "Effects compared", about, [table], notes
        )

    @checked
    def plot(self, ax: Any = None, *, level: float = 0.95, intervals: bool = True) -> Any:
        """Draw every curve with its pointwise intervals, over the first one's doses, and return the axes."""
        check_between("level", level, 0, 1)
        events = {name: view.study.sample.meta.event for name, view in self._views.items()}
        names = {
            name: f"{name} ({event})" if event and len(set(events.values())) > 1 else name
            for name, event in events.items()
        }
        curves = [series(names[name], view, self._grid, level, intervals) for name, view in self._views.items()]
        return draw(ax, self._first, curves, self._label, level=level)

    @property
    def _label(self) -> str:
        labels = {view.label for view in self._views.values()}
        return labels.pop() if len(labels) == 1 else self._first.title

    def _warnings(self) -> list[str]:
        given: dict[str, list[str]] = {}
        for name, view in self._views.items():
            for text in view.study.warnings:
                given.setdefault(text, []).append(name)
        return [f"[{'; '.join(names)}] " * (len(names) < len(self._views)) + text for text, names in given.items()]

    def _doses(self, at: ArrayLike) -> Array:
        return read_doses(self._samples, "at", at)

    def _in_each(self, texts: list[str]) -> str:
        names: dict[str, list[str]] = {}
        for name, text in zip(self._views, texts, strict=True):
            names.setdefault(text, []).append(name)
        parts = (text if who == [text] else f"{text} [{'; '.join(who)}]" for text, who in names.items())
        return texts[0] if len(names) == 1 else "; ".join(parts)
