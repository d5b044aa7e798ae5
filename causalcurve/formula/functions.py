"""The functions that a formula can call, with R's names and habits."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_transform

from causalcurve.core.arrays import Array
from causalcurve.core.splines import NaturalSpline
from causalcurve.core.units import as_floats
from causalcurve.formula.columns import as_labels, is_categorical


def factor(values: Any, levels: Any = None, labels: Any = None, *_coding: Any, **_options: Any) -> pd.Categorical:
    """Codings are accepted and ignored: every level gets a column, so none changes a result."""
    category = pd.Categorical(as_labels(pd.Series(values)))
    category = category.set_categories(levels) if isinstance(levels, list) else category
    return category.rename_categories(labels) if isinstance(labels, list) else category


def relevel(values: Any, ref: Any) -> pd.Categorical:
    """The order of the levels matters only to an outcome, whose event is the last."""
    category = factor(values)
    return category.set_categories([ref, *(level for level in category.categories if level != ref)])


def interaction(*columns: Any, sep: str = ".", **_options: Any) -> pd.Categorical:
    """Levels are named by their parts, with any `sep` in those escaped, so that no two combinations merge."""

    def names(column: Any) -> pd.Series:
        category = factor(column)
        texts = (f"{level:.15g}" if isinstance(level, float) else str(level) for level in category.categories)
        return pd.Series(np.array([*(text.replace(sep, f"\\{sep}") for text in texts), None])[category.codes])

    sep = sep or "."
    return pd.Categorical(functools.reduce(lambda first, second: first + sep + second, map(names, columns)))


@stateful_transform
def cut(
    x: Any, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True, _state: Any = None
) -> Any:
    x = as_floats(x)
    if "breaks" not in _state:
        # R stretches equal intervals by a thousandth at each end.
        even = None if np.ndim(breaks) else np.linspace(np.nanmin(x), np.nanmax(x), int(breaks) + 1)
        if even is not None:
            even[[0, -1]] += np.array([-1, 1]) * np.ptp(even) / 1000
        _state["breaks"] = np.sort(np.asarray(breaks, dtype=float)) if even is None else even
    edges = _state["breaks"]
    codes = np.searchsorted(edges, x, "left" if right else "right") - 1
    codes[include_lowest & (x == edges[0 if right else -1])] = 0 if right else len(edges) - 2
    if outside := np.sum(((codes < 0) | (codes > len(edges) - 2)) & ~np.isnan(x)):
        raise ValueError(f"{outside:,} of its values lie outside the breaks. Widen them, or add include.lowest=TRUE.")
    codes[np.isnan(x)] = -1
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1)
    intervals = pd.IntervalIndex.from_breaks(edges, "right" if right else "left")
    brackets = "(]" if right else "[)"
    names = [f"{brackets[0]}{part.left:.10g}, {part.right:.10g}{brackets[1]}" for part in intervals]
    return pd.Categorical.from_codes(codes, labels or names, ordered=True)


@stateful_transform
def ns(
    x: Any, df: int = 1, knots: Sequence[float] | None = None, Boundary_knots: Any = None, _state: Any = None
) -> Array:
    """Spans what R's `ns` spans."""
    x = np.asarray(x, dtype=float)
    if "knots" not in _state:
        low, high = (x.min(), x.max()) if Boundary_knots is None else Boundary_knots
        inner = np.quantile(x[(low <= x) & (x <= high)], np.arange(1, df) / df) if knots is None else knots
        _state["knots"] = np.unique(np.r_[low, inner, high])
    return NaturalSpline(_state["knots"])(x)[:, 1:]


def log(x: Any, base: float = np.e) -> Any:
    return np.log(x * 1.0) / np.log(base)


def ifelse(test: Any, yes: Any, no: Any) -> Array:
    test = as_floats(test)
    kind = object if any(isinstance(side, str) or is_categorical(side) for side in (yes, no)) else None
    values = np.where(test != 0, np.asarray(yes, dtype=kind), np.asarray(no, dtype=kind))
    return np.where(np.isnan(test), np.nan, values) if np.isnan(test).any() else values


def _parallel(keeping_missing: np.ufunc, skipping_missing: np.ufunc) -> Callable[..., Array]:
    def extreme(*values: Any, na_rm: bool = False) -> Array:
        return functools.reduce(skipping_missing if na_rm else keeping_missing, map(as_floats, values))

    return extreme


def _over_rows(function: Callable[..., Any]) -> Callable[..., Any]:
    def statistic(x: Any, *args: Any, na_rm: bool = False, **options: Any) -> Any:
        x = as_floats(x)
        return function(x[~np.isnan(x)] if na_rm else x, *args, **options)

    return statistic


def _quantile(x: Array, probs: Any = (0, 0.25, 0.5, 0.75, 1)) -> Any:
    return np.quantile(x, probs)


def seq(start: float, end: float, by: float = 1, length_out: int | None = None) -> list[float]:
    if length_out is None:
        return (start + by * np.arange(int((end - start) / by + 1e-10) + 1)).tolist()
    return np.linspace(start, end, length_out).tolist()


def c(*values: Any) -> list[Any]:
    return [item for value in values for item in (value if pd.api.types.is_list_like(value) else [value])]


# They get a column as it is, with its dates and long identifiers, and not as floats.
LABELLING = (factor, relevel, interaction)

FUNCTIONS: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in ("I", "bs", "cc", "cr", "center", "poly", "scale", "contr", "Treatment")},
    **{
        name: getattr(np, name)
        for name in (
            *("abs", "cos", "exp", "expm1", "floor", "log10", "log1p", "log2"),
            *("pi", "round", "sign", "sin", "sqrt", "tan", "tanh"),
        )
    },
    **{name: _over_rows(getattr(np, name)) for name in ("max", "mean", "median", "min", "sum")},
    **{function.__name__: function for function in (c, cut, ifelse, interaction, log, ns, relevel, seq)},
    **dict.fromkeys(["C", "factor", "as.factor", "ordered"], factor),
    "as.integer": lambda x: np.trunc(as_floats(x)),
    "as.numeric": as_floats,
    "as.Date": pd.Timestamp,
    "asinh": np.arcsinh,
    "cbind": lambda *columns: np.column_stack(columns),
    "ceiling": np.ceil,
    "is.na": pd.isna,
    "np": np,
    "pmax": _parallel(np.maximum, np.fmax),
    "pmin": _parallel(np.minimum, np.fmin),
    "quantile": _over_rows(_quantile),
    "sd": _over_rows(functools.partial(np.std, ddof=1)),
    **{"TRUE": True, "T": True, "FALSE": False, "F": False, "NA": np.nan, "Inf": np.inf},
}
