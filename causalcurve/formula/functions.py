"""The functions that a formula can call, with R's names and habits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_transform

from causalcurve.core.arrays import Array
from causalcurve.core.splines import NaturalSpline


def factor(values: Any, *_coding: Any, **_options: Any) -> pd.Categorical:
    """Codings and reference levels are accepted and ignored: every level gets a column, so none changes a result."""
    return pd.Categorical(values)


@stateful_transform
def ns(x: Any, df: int = 1, knots: Sequence[float] | None = None, _state: Any = None) -> Array:
    """Spans what R's `ns` spans."""
    x = np.asarray(x, dtype=float)
    if "knots" not in _state:
        inner = np.quantile(x, np.arange(1, df) / df) if knots is None else knots
        _state["knots"] = np.unique(np.r_[x.min(), inner, x.max()])
    return NaturalSpline(_state["knots"])(x)[:, 1:]


def log(x: Any, base: float = np.e) -> Any:
    return np.log(x) / np.log(base)


FUNCTIONS: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in ("I", "bs", "cc", "cr", "center", "poly", "scale", "contr", "Treatment")},
    **{
        name: getattr(np, name)
        for name in (
            *("abs", "cos", "exp", "expm1", "floor", "log10", "log1p", "log2", "max", "mean", "median", "min"),
            *("pi", "round", "sign", "sin", "sqrt", "tan", "tanh"),
        )
    },
    "C": factor,
    "factor": factor,
    "as.factor": factor,
    "as.numeric": lambda x: np.asarray(x, dtype=float),
    "asinh": np.arcsinh,
    "c": lambda *values: list(values),
    "ceiling": np.ceil,
    "ifelse": np.where,
    "log": log,
    "np": np,
    "ns": ns,
    "pmax": np.maximum,
    "pmin": np.minimum,
    "sd": lambda x: np.std(x, ddof=1),
    "TRUE": True,
    "FALSE": False,
}
