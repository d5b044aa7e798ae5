"""The omitted-variable bound: |bias| <= |rho| sigma nu sqrt(outcome_share dose_share / (1 - dose_share))."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from causalcurve.core.arrays import Array
from causalcurve.inference import critical
from causalcurve.inference.estimate import Estimate

# From a confounder's partial R² with the dose to each estimate's nu, were that confounder adjusted for too.
Sizes = Callable[[float], Array]

SEARCHED_R2 = np.r_[0, expit(np.linspace(-7, 4, 34))]  # dense where robustness values lie


@dataclass(frozen=True)
class Confounder:
    outcome_share: float
    of_dose: float
    as_r2: bool = False  # `of_dose` is a partial R² with the dose, and not a share of the representer
    rho: float = 1


def bounds(estimate: Estimate, variance: float, sizes: Sizes, confounder: Confounder, level: float) -> pd.DataFrame:
    """`variance` is the outcome's residual one."""
    values, error, size = estimate.values, estimate.std_error, sizes(0)
    scale, width = confounder.rho * np.sqrt(variance) * size, critical.pointwise(level, estimate.df_resid) * error
    share = _dose_share(sizes, confounder.of_dose) if confounder.as_r2 else np.full(len(size), confounder.of_dose)
    bias = _bias(scale, confounder.outcome_share, share)
    by_r2 = np.array([_bias(scale, r2, _dose_share(sizes, r2)) for r2 in SEARCHED_R2]).T
    columns = {"estimate": values, "std_error": error, "bound_low": values - bias, "bound_high": values + bias}
    columns |= {"conf_low": values - bias - width, "conf_high": values + bias + width}
    distances = {"": np.abs(values), "_conf": np.maximum(np.abs(values) - width, 0)}
    columns |= {f"robustness{end}": _robustness(distance, scale) for end, distance in distances.items()}
    for end, distance in distances.items():
        columns[f"robustness_r2{end}"] = np.array(list(map(_reaching, distance, by_r2)))
    return pd.DataFrame(columns | ({"dose_share": share} if confounder.as_r2 else {}))


def gain(larger: float, smaller: float) -> float:
    """What a covariate adds, as a share of what is there without it. A confounder as strong is taken to have that."""
    return float(np.clip(larger / smaller - 1, 0, 1)) if smaller else 0.0


def partial_r2(sizes: Sizes, dose_share: float) -> float:
    """Of the confounder that has this share of one estimate's representer."""
    return _reaching(dose_share, np.array([_dose_share(sizes, r2).item() for r2 in SEARCHED_R2]))


def _dose_share(sizes: Sizes, dose_r2: float) -> Array:
    short, long = sizes(0), sizes(dose_r2)
    return 1 - np.divide(short, long, out=np.ones_like(short), where=long > short) ** 2


def _bias(scale: Array, outcome_share: float, dose_share: Array) -> Array:
    above = scale * np.sqrt(outcome_share * dose_share)
    return np.divide(above, np.sqrt(1 - dose_share), out=np.where(above > 0, np.inf, 0), where=dose_share < 1)


def _robustness(distance: Array, scale: Array) -> Array:
    """The share r at which scale * r / sqrt(1 - r) is the distance."""
    below = distance + np.hypot(distance, 2 * scale)
    return np.divide(2 * distance, below, out=np.zeros_like(below), where=below > 0)


def _reaching(target: float, by_r2: Array) -> float:
    """The partial R² at which a quantity that grows with it reaches the target."""
    return float(np.interp(target, np.maximum.accumulate(by_r2), SEARCHED_R2, right=1)) if target > 0 else 0.0
