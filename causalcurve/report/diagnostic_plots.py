"""Plots of balance, weights and overlap. Each draws the numbers of a table, and no others."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.report.plots import BLUE, finish, legend_name, mark_thin, new_axes, style_of

MOST_TERMS = 40  # whose labels fit on a page


def plot_balance(ax: Any, balance: pd.DataFrame, before: str, after: str, label: str) -> Any:
    """A love plot, with the terms that started worst at the top."""
    table = balance.iloc[np.argsort(balance[[before, after]].abs().max(axis=1).to_numpy(), kind="stable")]
    if len(table) > MOST_TERMS:
        label += f" (worst {MOST_TERMS} of {len(table):,} terms)"
    table = table.tail(MOST_TERMS).sort_values(before, key=np.abs, kind="stable")
    names = table.term.astype(str) + (" (" + table.group.astype(str) + ")" if "group" in table else "")
    ax, heights = new_axes(ax, (6.4, max(2.4, 1.2 + 0.22 * len(table)))), np.arange(len(table))
    ax.plot(table[before], heights, "o", markerfacecolor="white", color="0.25", label="Before", zorder=3)
    ax.plot(table[after], heights, "D", markersize=4.5, color=BLUE, label="After", zorder=4)
    ax.hlines(heights, table[before], table[after], color="0.75", linewidth=1)
    ax.axvline(0, color="0.3", linewidth=0.8, zorder=1)
    ax.set_yticks(heights, list(names), parse_math=False)
    ax.set_ylim(-0.7, len(table) - 0.3)
    return finish(ax, label, "")


def plot_weights(ax: Any, weights: Mapping[str, Array]) -> Any:
    """A histogram of each group's weights. Counts are on a log scale, on which the few largest show."""
    ax = new_axes(ax)
    edges = np.linspace(0, max(values.max() for values in weights.values()) * 1.02, 51)
    for number, (name, values) in enumerate(weights.items()):
        style = style_of(number)
        del style["marker"]
        ax.stairs(np.histogram(values, edges)[0], edges, fill=len(weights) == 1, label=legend_name(name), **style)
    ax.set_yscale("log")
    ax.set_ylim(bottom=0.6)
    return finish(ax, "Weight (mean 1)", "Rows")


def plot_overlap(ax: Any, tables: Mapping[str, pd.DataFrame], dose: str, apart: Array) -> Any:
    """Doses that stand `apart` are drawn as points."""
    ax = new_axes(ax)
    for number, (name, table) in enumerate(tables.items()):
        style, alone = style_of(number), table.dose.isin(apart)
        drawn = [("ess", legend_name(name or "Effective sample size"), style)]
        if len(tables) == 1 and not np.allclose(table.rows, table.ess):
            drawn.append(("rows", "Rows", style_of(1) | {"color": "0.4"}))
        for column, label, look in drawn:
            ax.plot(table.dose[~alone], table[column][~alone], label=label, **look | {"marker": ""})
            ax.plot(table.dose[alone], table[column][alone], **look | {"linestyle": ""})
    mark_thin(ax, list(tables.values()))
    ax.set_ylim(bottom=0)
    return finish(ax, dose, "Sample size near the dose")
