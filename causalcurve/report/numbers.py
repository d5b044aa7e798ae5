"""Numbers as tables show them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.units import Unit

MOST_SHOWN = 12  # rows of a summary's table
DATES_SHOWN = 8  # about as many as round doses give


def round_doses(grid: Array, *, dates: bool = False) -> Array:
    """A short grid itself; otherwise a few round doses in its range."""
    if len(grid) <= MOST_SHOWN or not np.ptp(grid):
        return grid[:MOST_SHOWN]
    if dates:
        return np.sort(grid)[np.linspace(0, len(grid) - 1, DATES_SHOWN).round().astype(int)]
    power = 10 ** np.floor(np.log10(np.ptp(grid) / 10))
    step = next(size * power for size in (1, 2, 2.5, 5, 10) if np.ptp(grid) / (size * power) < 10)
    doses = np.arange(np.ceil(grid.min() / step), np.floor(grid.max() / step) + 1) * step
    return np.clip(doses, grid.min(), grid.max()) + 0.0


def to_precision(values: Iterable[float], unit: float) -> list[str]:
    """Fixed decimals that give `unit`, such as a typical standard error, three significant digits."""
    decimals = max(2 - int(np.floor(np.log10(unit))), 0) if unit > 0 else 3
    return [f"{value:z.4e}" if decimals > 9 or unit > 1e15 else f"{value:z,.{decimals}f}" for value in values]


def dose_labels(doses: Any) -> list[str]:
    """The fewest decimals that show each dose, to a thousandth of the smallest gap between them."""
    if pd.api.types.is_datetime64_any_dtype(doses):
        return pd.DatetimeIndex(doses).tz_localize(None).round("s").astype(str).tolist()
    doses = np.asarray(doses)
    gaps = np.diff(np.unique(doses))
    unit = gaps.min() if len(gaps) else abs(doses[0]) or 1
    decimals = next((count for count in range(15) if np.abs(doses.round(count) - doses).max() < 1e-3 * unit), None)
    return [f"{dose:.4e}" if decimals is None else f"{dose:z,.{decimals}f}" for dose in doses]


def near(dose: float, span: float, unit: Unit | None = None) -> str:
    """A dose that was estimated, to a few thousandths of the range searched."""
    if unit and unit.kind == "date":
        return unit.text(dose)[: len("2020-06-01" if span > 30 else "2020-06-01 12:00:00")]
    return to_precision([dose], span)[0]


def p_value(value: float) -> str:
    if np.isnan(value):
        return ""
    return "<0.001" if value < 0.001 else f"{value:.3f}"
