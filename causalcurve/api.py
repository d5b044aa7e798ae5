"""The entry points."""

import inspect
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from causalcurve.errors import CausalCurveError
from causalcurve.methods import METHODS
from causalcurve.methods.base import Method, Run
from causalcurve.methods.unadjusted import Unadjusted
from causalcurve.methods.weighted import WeightingMethod
from causalcurve.options import check_whole, checked, resolve
from causalcurve.results.analysis import Analysis, read_grid
from causalcurve.results.fit import Fit
from causalcurve.results.weights import Weights


@checked
def dose_response(
    formula: str,
    data: Any,
    method: str | Method = "ebal",
    *,
    grid: ArrayLike | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    family: str | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Estimate the mean outcome if every unit had a given dose, at each dose.

    Parameters
    ----------
    formula
        ``"y ~ dose(t) + x1 + x2"``, where the covariates are the confounders. Formulas run Python code, so never
        pass one that you do not trust.
    data
        A pandas or polars frame. Rows that miss a variable in use are dropped, and counted in the summary.
    method
        A method's name, or an object that holds its options, such as `EntropyBalancing`.
    grid
        The doses that tables and plots show. By default, 50 over the central 90% of doses.
    weights, cluster
        Names of the columns that hold sampling weights and clusters.
    family
        ``"gaussian"``, ``"binomial"`` or ``"poisson"``. By default, binomial for a two-valued outcome and gaussian
        otherwise. The curve is always a mean on the outcome's own scale.
    seed
        Fixes every random choice.
    progress
        Show a progress bar for slow work.

    Examples
    --------
    >>> import causalcurve as cc
    >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + sex + age + wt71", cc.datasets.nhefs())
    >>> fit.nobs
    1566
    """
    # Imported here because formulaic is slow to load.
    from causalcurve.formula.build import build_sample

    chosen = resolve("method", method, METHODS, Method)
    check_whole("seed", seed, 0)
    sample = build_sample(formula, data, _caller_scope(), weights=weights, cluster=cluster, family=family)
    doses = read_grid(sample, grid)
    if not sample.terms:
        chosen = Unadjusted(smoother=getattr(chosen, "smoother", "spline"))
    estimate = chosen.estimate(sample, Run(seed, progress))
    return Fit(Analysis(sample, estimate, doses, chosen.title, seed, progress))


@checked
def balance_weights(formula: str, data: Any, method: str | Method = "ebal", *, weights: str | None = None) -> Weights:
    """Find balancing weights, and check them, before any outcome is seen.

    Parameters
    ----------
    formula
        ``"~ dose(t) + x1 + x2"``. An outcome on the left is not read, but keeps that column out of ``.``.
    data, method, weights
        As in `dose_response`. The method must be one that weights.

    Examples
    --------
    >>> import causalcurve as cc
    >>> found = cc.balance_weights("~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs())
    >>> list(found.balance().term)
    ['age', 'wt71']
    """
    from causalcurve.formula.build import build_sample

    chosen = resolve("method", method, METHODS, Method)
    if not isinstance(chosen, WeightingMethod):
        able = [repr(name) for name, make in METHODS.items() if isinstance(make(), WeightingMethod)]
        raise CausalCurveError(f"{chosen.title} makes no weights without an outcome. Use {' or '.join(able)}.")
    sample = build_sample(formula, data, _caller_scope(), weights=weights, with_outcome=False)
    return Weights(chosen.weighted(sample)[0], chosen.title, chosen.describe())


def _caller_scope() -> Mapping[str, Any]:
    """The names that the user could see where they made the call."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame = frame.f_back
    return ChainMap(frame.f_locals, frame.f_globals) if frame else {}
