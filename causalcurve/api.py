"""The entry points."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from causalcurve.errors import CausalCurveError, warnings_recorded
from causalcurve.estimands.curve import Estimand
from causalcurve.formula.frames import is_partitioned
from causalcurve.inference.fitted import FittedCurve
from causalcurve.methods.base import METHODS, Method, Run
from causalcurve.methods.capped import Capped
from causalcurve.methods.weighted import WeightingMethod
from causalcurve.options import caller_scope, check_between, check_choice, check_jobs, check_whole, checked, resolve
from causalcurve.results.comparison import Comparison
from causalcurve.results.curve import Curve
from causalcurve.results.fit import Fit
from causalcurve.results.fitting import fit_groups
from causalcurve.results.grids import central_grid, read_doses
from causalcurve.results.group import Group
from causalcurve.results.results import Results
from causalcurve.results.weights import Weights


@checked
def dose_response(
    formula: str,
    data: Any,
    method: str | Method = "doubly_robust",
    *,
    grid: ArrayLike | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    by: str | None = None,
    family: str | None = None,
    trim: tuple[Any, Any] | None = None,
    cap: float | None = None,
    missing: str = "drop",
    imputations: int = 20,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Fit:
    """Estimate the mean outcome if every unit had a given dose, at each dose.

    Parameters
    ----------
    formula
        ``"y ~ dose(t) + x1 + x2"``, where the covariates are the confounders. Formulas run Python code, so never
        pass one that you do not trust.
    data
        A pandas or polars frame, or a Dask one for the default method, ``"ebal"`` and ``"stable"``. Rows that miss a
        variable in use are dropped, and counted in the summary.
    method
        A method's name, or an object that holds its options, such as `EntropyBalancing`.
    grid
        The doses that tables and plots show. By default, 50 over the central 90% of doses.
    weights, cluster
        Names of the columns that hold sampling weights and clusters.
    by
        The column that holds groups. Each gets its own fit, on a common grid, with the covariance between them.
    family
        ``"gaussian"``, ``"binomial"`` or ``"poisson"``. By default, binomial for a two-valued outcome and gaussian
        otherwise. The curve is always a mean on the outcome's own scale.
    trim
        The lowest and highest dose to keep; None leaves an end open. The curve is then for the units that had such
        doses, and `Fit.population` shows how they differ.
    cap
        For a method that weights: cut the weights, whose mean is 1, down to this. It trades balance for precision.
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
    from causalcurve.formula.build import Request
    from causalcurve.formula.complete_cases import Roles
    from causalcurve.formula.multiple import MOST_COPIES, given_copies, made_copies

    chosen, frames = _read_method(method, cap), data if isinstance(data, list | tuple) else [data]
    check_whole("seed", seed, 0)
    check_jobs("n_jobs", n_jobs)
    check_choice("missing", missing, ("drop", "impute"))
    check_whole("imputations", imputations, 2, MOST_COPIES)
    _require_scaling_out(chosen, frames)
    request = Request(formula, caller_scope(), Roles(weights, cluster, by), trim, family)
    with warnings_recorded() as warned:
        copies = made_copies(request, data, imputations, seed) if missing == "impute" else given_copies(request, frames)
        samples = [frame.sample for copy in copies for frame in copy.groups.values()]
        doses = central_grid(samples) if grid is None else read_doses(samples, "grid", grid)
        title, groups = fit_groups(chosen, [copy.groups for copy in copies], by, Run(seed, progress, n_jobs))
    wholes = [copy.whole.sample.drop_covariates() for copy in copies] if by else []
    return Fit(Results(groups, wholes, by, doses, title, seed, warned), Estimand())


@checked
def balance_weights(
    formula: str,
    data: Any,
    method: str | Method = "ebal",
    *,
    weights: str | None = None,
    trim: tuple[Any, Any] | None = None,
    cap: float | None = None,
) -> Weights:
    """Find balancing weights, and check them, before any outcome is seen.

    Parameters
    ----------
    formula
        ``"~ dose(t) + x1 + x2"``. An outcome on the left is not read, but keeps that column out of ``.``.
    data, method, weights, trim, cap
        As in `dose_response`. The method must be one that weights.

    Examples
    --------
    >>> import causalcurve as cc
    >>> found = cc.balance_weights("~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs())
    >>> list(found.balance().term)
    ['age', 'wt71']
    """
    from causalcurve.formula.build import Request, prepare
    from causalcurve.formula.complete_cases import Roles

    chosen = _weighting(_read_method(method, cap), "makes no weights without an outcome")
    _require_scaling_out(chosen, [data])
    with warnings_recorded() as warned:
        frame = prepare(Request(formula, caller_scope(), Roles(weights), trim, with_outcome=False), data).whole
        frame = frame.on_model_scale()
        sample = chosen.weighted(frame.sample)[0]
    about: dict[str, Any] = {"facts": chosen.describe(sample), "mass_points": sample.treatment.mass_points}
    group = Group(frame, FittedCurve(weighted=sample, **about), Run())
    return Weights(Results([{None: group}], [], None, central_grid([sample]), chosen.title, 0, warned))


@checked
def compare(fits: Mapping[Any, Curve]) -> Comparison:
    """Put several fits, or curves derived from them in the same way, in one table and one plot.

    Parameters
    ----------
    fits
        The curves, by the labels to show. They must be over the same dose.

    Examples
    --------
    >>> import causalcurve as cc
    >>> formula, nhefs = "wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs()
    >>> both = cc.compare({name: cc.dose_response(formula, nhefs, name) for name in ("unadjusted", "ebal")})
    >>> list(both.tidy(at=[0]).model)
    ['unadjusted', 'ebal']
    >>> "toprule" in both.to_latex()
    True
    """
    return Comparison(fits)


def _read_method(method: str | Method, cap: float | None) -> Method:
    chosen = resolve("method", method, METHODS, Method)
    if cap is None:
        return chosen
    check_between("cap", cap, 1)
    inner = _weighting(chosen, "has no weights to cap")
    return Capped(smoother=inner.smoother, inner=inner, cap=cap)


def _require_scaling_out(method: Method, frames: Any) -> None:
    if any(map(is_partitioned, frames)) and not method.scales_out:
        raise CausalCurveError(
            f"{method.title}, with these options, cannot run on a Dask frame. Use the default method, or "
            '"ebal" or "stable" without a tolerance; or fit on data.compute(), or on a sample.'
        )


def _weighting(method: Method, fault: str) -> WeightingMethod:
    if not isinstance(method, WeightingMethod):
        able = [repr(name) for name, make in METHODS.items() if isinstance(make(), WeightingMethod)]
        raise CausalCurveError(f"{method.title} {fault}. Use {' or '.join(able)}.")
    return method
