"""The plot of an event study."""

from typing import Any

import numpy as np
import pandas as pd

from causalcurve.report.plots import GREY, finish, legend_name, new_axes, style_of


def plot_events(ax: Any, table: pd.DataFrame, label: str, level: float) -> Any:
    """Points are hollow before adoption."""
    from matplotlib.ticker import MaxNLocator

    ax, times, percent = new_axes(ax), np.unique(table.event_time), f"{100 * level:.10g}%"
    groups = list(table.groupby("group", sort=False)) if "group" in table else [("Estimate", table)]
    step = np.diff(times).min() if len(times) > 1 else 1
    thick = float(np.clip(130 * step / (np.ptp(times) + step) / len(groups), 2, 5))
    for number, (name, rows) in enumerate(groups):
        style = style_of(number) | {"linestyle": "", "markersize": thick + 1.5, "zorder": 3}
        at, after = rows.event_time + 0.6 * step * ((number + 0.5) / len(groups) - 0.5), rows.event_time >= 0
        ax.plot(at[after], rows.estimate[after], **style, label=legend_name(str(name)))
        ax.plot(at[~after], rows.estimate[~after], **style, markerfacecolor="white")
        for kind, width in (("conf", thick), ("band", 1)):
            ax.vlines(at, rows[f"{kind}_low"], rows[f"{kind}_high"], style["color"], alpha=0.4, lw=width)
    for kind, width in (("pointwise", thick), ("simultaneous", 1)):
        ax.plot([], [], color=GREY, linewidth=width, label=f"{percent} {kind}")
    ax.axhline(0, color="0.3", linewidth=0.8, zorder=1)
    if times[0] < 0 <= times[-1]:
        ax.axvline(-step / 2, color=GREY, linewidth=0.8, linestyle=":", zorder=1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=times.dtype.kind == "i", steps=[1, 2, 5, 10]))
    return finish(ax, "Time since adoption", label)
