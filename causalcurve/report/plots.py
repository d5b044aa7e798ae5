"""Plots. They draw on the axes given, and leave matplotlib's global style alone."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.units import Unit
from causalcurve.errors import CausalCurveError, quoted

BLUE = "#0b5394"
GREY = "0.6"
COLOURS = (BLUE, "#d55e00", "#009e73", "#cc79a7", "#000000", "#e69f00", "#56b4e9")  # after Okabe and Ito
DASHES = ("-", "--", "-.", ":", (0, (6, 1, 1, 1, 1, 1)))
MARKERS = "os^Dv"
_SHIELD = "\u200b"
HISTOGRAM_SHARE = 0.12  # of the axes' height, below the curve
HISTOGRAM_BINS = 40  # each wide enough to see


def new_axes(ax: Any, size: tuple[float, float] = (6.4, 4.2)) -> Any:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(figsize=size, layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    elif hasattr(ax, "gca"):
        ax = ax.gca()
    if not hasattr(ax, "fill_between"):
        raise CausalCurveError(f"ax must be one matplotlib Axes, or a figure, not {quoted(ax)}.")
    return ax


def with_dates(ax: Any, unit: Unit) -> Any:
    """Dates are drawn as days since 1970, as matplotlib itself holds them."""
    if unit.kind == "date":
        from matplotlib import dates

        ax.xaxis_date(unit.zone)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator(), unit.zone))
    return ax


@dataclass(frozen=True)
class Series:
    """A tidy table in order of dose. Rows that stand `apart` are drawn as points, and the others as a line."""

    name: str
    table: pd.DataFrame
    apart: Array


def plot_curves(
    ax: Any,
    curves: Sequence[Series],
    *,
    doses: tuple[Array, Array],
    labels: tuple[str, str],
    level: float,
    null: float | None,
    color: Any = None,
    bands: Mapping[str, str] | None = None,
) -> Any:
    """One curve gets two shaded `bands`, named by their columns' prefix. Several get their pointwise intervals."""
    from matplotlib.colors import is_color_like

    if color is not None and not is_color_like(color):
        raise CausalCurveError(f"color must be a matplotlib colour, such as 'red' or '#0b5394', not {quoted(color)}.")
    ax, several, percent = new_axes(ax), len(curves) > 1, f"{100 * level:.10g}%"
    bands = bands or {"conf": f"{percent} pointwise"} | ({} if several else {"band": f"{percent} simultaneous"})
    low, high = min(curve.table.dose.min() for curve in curves), max(curve.table.dose.max() for curve in curves)
    for number, curve in enumerate(curves):
        style = style_of(number) | ({} if color is None else {"color": color})
        dodge = (number - (len(curves) - 1) / 2) * (high - low) / 80
        _draw_curve(ax, curve, style, bands, dodge, several=several)
    if several and "conf_low" in curves[0].table:
        ax.fill_between([], [], facecolor="0.93", edgecolor="0.4", linewidth=0.6, label=bands["conf"])
    if null is not None:
        ax.axhline(null, color="0.3", linewidth=0.8, zorder=1)
    mark_thin(ax, [curve.table for curve in curves])
    _draw_doses(ax, *doses, low, high)
    return finish(ax, *labels)


def style_of(number: int) -> dict[str, Any]:
    """Series differ in dash and marker as well as in colour, so that they can be told apart without it."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "linestyle": DASHES[number % len(DASHES)],
        "marker": MARKERS[number % len(MARKERS)],
    }


def finish(ax: Any, xlabel: str, ylabel: str) -> Any:
    """Label the axes, and put the legend below them, where it hides nothing."""
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(textwrap.fill(ylabel, 48, break_long_words=False), parse_math=False)
    handles, names = ax.get_legend_handles_labels()
    if entries := dict(zip(names, handles, strict=True)):
        # About how many characters of the legend's font fit across the axes.
        room = ax.get_position().width * ax.figure.get_figwidth() * 18
        rows = int(np.ceil(sum(len(name) + 7 for name in entries) / room))
        legend = ax.legend(  # below the axis's label, which leaves room for a title
            entries.values(), entries, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=-(-len(entries) // rows),
            frameon=False, fontsize="small", borderaxespad=4.4, columnspacing=1.0, handlelength=2, handletextpad=0.5,
        )  # fmt: skip
        for text in legend.get_texts():
            text.set(parse_math=False, text=text.get_text().removeprefix(_SHIELD))
    return ax


def legend_name(name: str) -> str:
    """matplotlib leaves a label that starts with an underscore out of the legend."""
    return _SHIELD + name if name.startswith("_") else name


def mark_thin(ax: Any, tables: Sequence[pd.DataFrame]) -> None:
    """Hatch the stretches of dose at which any of the tables is thin."""
    table = pd.concat(tables)
    if "thin" not in table:
        return
    thin = table.thin.fillna(0).astype(bool).groupby(table.dose.to_numpy()).any()
    doses = thin.index.to_numpy()
    half = np.median(np.diff(doses)) / 2 if len(doses) > 1 else 0
    changes = np.flatnonzero(np.diff(np.r_[False, thin, False]))
    for start, end in zip(doses[changes[::2]], doses[changes[1::2] - 1], strict=True):
        ax.axvspan(
            start - half, end + half, fill=False, hatch="///", color="0.75", lw=0, zorder=0, label="Thin support"
        )


def _draw_curve(
    ax: Any, curve: Series, style: dict[str, Any], bands: Mapping[str, str], dodge: float, *, several: bool
) -> None:
    line, points, color = curve.table[~curve.apart], curve.table[curve.apart], style["color"]
    points, name = points.assign(dose=points.dose + dodge), legend_name(curve.name)
    if len(line):
        ax.plot(line.dose, line.estimate, **style | {"marker": ""}, linewidth=2, label=name, zorder=3)
    if len(points):
        ax.plot(points.dose, points.estimate, **style | {"linestyle": ""}, label=None if len(line) else name, zorder=3)
    for (kind, label), alpha, width in zip(bands.items(), (0.14 if several else 0.25, 0.13), (5, 1.5), strict=False):
        if f"{kind}_low" not in curve.table:
            continue
        shown, limits = None if several else label, ["dose", f"{kind}_low", f"{kind}_high"]
        if len(line):
            ax.fill_between(*line[limits].to_numpy().T, color=color, alpha=alpha, linewidth=0, label=shown)
        if len(line) and several:
            ax.plot(line.dose, line[limits[1:]], color=color, linestyle=style["linestyle"], linewidth=0.6, alpha=0.7)
        if len(points):
            ax.vlines(*points[limits].to_numpy().T, color, alpha=0.4, lw=width, label=None if len(line) else shown)


def plot_history(ax: Any, history: pd.DataFrame) -> Any:
    ax = new_axes(ax)
    for (name, losses), style in zip(history.items(), itertools.cycle(["-", "--", ":", "-."]), strict=False):
        ax.plot(losses.dropna(), style, label=name)
    ax.set(xlabel=history.index.name, ylabel="Loss")
    ax.legend(frameon=False)
    return ax


def _draw_doses(ax: Any, values: Array, mass: Array, low: float, high: float) -> None:
    """A histogram in a strip below the curve."""
    if low == high:
        low, high = values[0], values[-1]
    inside = (low <= values) & (values <= high)
    values, mass = values[inside], mass[inside]
    if not len(values):
        return
    width = (high - low) / HISTOGRAM_BINS
    gap = np.diff(values).min() if len(values) > HISTOGRAM_BINS else 0
    if gap > width / 20:
        # Bins of whole steps, so that evenly spaced doses do not look ragged.
        width = gap * np.ceil(width / gap)
        low = values[0] - gap / 2 + width / 2
    heights = np.bincount(np.maximum(np.round((values - low) / width), 0).astype(int), mass)
    edges = low + width * (np.arange(len(heights) + 1) - 0.5)
    ax.autoscale(axis="y")
    bottom, top = ax.get_ylim()
    ax.fill_between(
        edges,
        np.r_[heights, 0] * HISTOGRAM_SHARE / heights.max(),
        step="post",
        transform=ax.get_xaxis_transform(),
        color=GREY,
        alpha=0.6,
        linewidth=0,
        label="Observed doses",
    )
    ax.set_ylim(bottom - (top - bottom) * HISTOGRAM_SHARE / (1 - HISTOGRAM_SHARE), top)
