"""Plots. They draw on the axes given, and leave matplotlib's global style alone."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array

BLUE = "#0b5394"
GREY = "0.6"
HISTOGRAM_SHARE = 0.12
HISTOGRAM_BINS = 40


def new_axes(ax: Any, size: tuple[float, float] = (6.4, 4.2)) -> Any:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(figsize=size, layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_curve(
    ax: Any,
    table: pd.DataFrame,
    *,
    apart: Array,
    doses: tuple[Array, Array],
    labels: tuple[str, str],
    level: float,
    zero_line: bool,
    color: Any,
) -> Any:
    """Rows of the tidy `table` that stand `apart` are drawn as points, and the others as a line."""
    ax, color = new_axes(ax), BLUE if color is None else color
    line, points = table[~apart], table[apart]
    if len(line):
        ax.plot(line.dose, line.estimate, color=color, linewidth=2, label="Estimate", zorder=3)
    if len(points):
        ax.plot(points.dose, points.estimate, "o", color=color, label=None if len(line) else "Estimate", zorder=3)
    for kind, name, alpha, width in (("conf", "pointwise", 0.25, 5), ("band", "simultaneous", 0.13, 1.5)):
        if f"{kind}_low" not in table:
            continue
        label, limits = f"{100 * level:.10g}% {name}", ["dose", f"{kind}_low", f"{kind}_high"]
        if len(line):
            ax.fill_between(*line[limits].to_numpy().T, color=color, alpha=alpha, linewidth=0, label=label)
        if len(points):
            ax.vlines(*points[limits].to_numpy().T, color, alpha=0.4, lw=width, label=None if len(line) else label)
    if zero_line:
        ax.axhline(0, color="0.3", linewidth=0.8, linestyle=(0, (4, 3)), zorder=1)
    _draw_doses(ax, *doses, table.dose.min(), table.dose.max())
    ax.set_xlabel(labels[0], parse_math=False)
    ax.set_ylabel(labels[1], parse_math=False)
    ax.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize="small", borderaxespad=0.2,
        columnspacing=1.2, handlelength=1.4,
    )  # fmt: skip
    return ax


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
