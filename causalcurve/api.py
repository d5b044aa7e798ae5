"""The entry points."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from causalcurve.errors import CausalCurveError, quoted, warnings_recorded
from causalcurve.estimands.curve import Estimand
from causalcurve.inference.fitted import FittedCurve
from causalcurve.methods.base import METHODS, Method, Run
from causalcurve.methods.capped import Capped
from causalcurve.methods.doubly_robust import DoublyRobust
from causalcurve.methods.weighted import WeightingMethod
from causalcurve.options import caller_scope, check_between, check_choice, check_jobs, check_whole, checked, resolve
from causalcurve.results.comparison import Comparison
from causalcurve.results.curve import Curve
from causalcurve.results.fit import Fit
from causalcurve.results.fitting import fit_groups
from causalcurve.results.grids import central_grid, read_doses, with_mass_points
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
    cluster: str | Sequence[str] | None = None,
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
    formula : str
        ``"y ~ dose(t) + x1 + x2"``, where the covariates are the confounders. For a rate, add ``offset(log(pop))``; for
        a share of trials, write ``cbind(wins, losses) ~ ...``. ``dose(t, transform="log", mass_points=[0])`` models the
        dose on the log scale, gives zero a level of its own, and still reports in the units of ``t``. Fixed effects
        follow a bar, as in ``"y ~ dose(t) + x | firm + state^year"``. Formulas run Python code,
        so never pass one that you do not trust.
    data : DataFrame or list of DataFrame
        A pandas or polars frame. Or one that need not fit in memory, and is read once: a lazy polars frame, a DuckDB
        relation, an Arrow table, dataset, scanner or reader, a Dask frame, or a Spark frame such as a Hive table. The
        networks, a ``tolerance`` and ``missing="impute"`` need the rows in memory, and refuse the last two. A list
        holds imputed copies of one data set, which are pooled by Rubin's rules.
    method : str or Method
        A name from the table below, or an object that holds its options, such as ``EntropyBalancing(moments=2)``.
    grid : array_like, optional
        The doses that tables and plots show. By default, 50 over the central 90% of doses.
    weights : str, optional
        The column that holds sampling weights.
    cluster : str or list of str, optional
        The column that holds clusters, within which rows may be correlated; or two, as in ``["firm", "year"]``. A
        panel with fixed effects is clustered by its units unless this says otherwise.
    by : str, optional
        The column that holds groups. Each gets its own fit, on a common grid, with the covariance between them.
    family : {"gaussian", "binomial", "poisson"}, optional
        By default, binomial for a two-valued outcome or ``cbind()``, poisson with an ``offset()``, and gaussian
        otherwise. The curve is always a mean on the outcome's own scale.
    trim : (low, high), optional
        The lowest and highest dose to keep; None leaves an end open. The curve is then for the units that had such
        doses, and `Fit.population` shows how they differ.
    cap : float, optional
        For a method that weights: cut the weights, whose mean is 1, down to this. It trades balance for precision.
    missing : {"drop", "impute"}
        ``"drop"`` drops the rows that lack a variable in use, and counts them in the summary. ``"impute"`` keeps those
        that lack only covariates, by multiple imputation.
    imputations : int
        The number of copies that ``missing="impute"`` makes. Each is fitted.
    seed : int
        Fixes every random choice.
    n_jobs : int, optional
        The number of cores for bootstrap refits, where -1 is all. By default, the refits behind the intervals of
        ``"plugin"`` and ``"subclass"`` take one. The result does not depend on it.
    progress : bool
        Show a progress bar for slow work.

    Returns
    -------
    Fit
        The curve, with ``summary()``, ``tidy()`` and ``plot()``; slopes, contrasts and tests; and diagnostics.

    Raises
    ------
    CausalCurveError
        If the formula, the data or an option cannot be used. The message names the cause.

    See Also
    --------
    balance_weights : The weights alone, before any outcome is seen.
    compare : Several fits in one table and one plot.

    Notes
    -----
    The estimand is mu(t) = E[Y(t)], the mean outcome had every unit received the dose t. With an exposure or trials N,
    it is E[Y(t)] / E[N]. Every method but ``"unadjusted"`` assumes that the covariates hold all the confounders, and
    that each kind of unit could have had each dose shown. `Curve.sensitivity` and `Fit.overlap` probe the two. With
    fixed effects, the default is the within estimator, which gives each of their levels the same shape of curve.

    =================  ===================  ==========================================================
    method             object               what it does
    =================  ===================  ==========================================================
    "doubly_robust"    `DoublyRobust`       an outcome model, corrected by balancing weights
    "ebal"             `EntropyBalancing`   the most even weights that remove correlations
    "stable"           `StableBalancing`    the weights of least variance that do so
    "cbgps"            `CBGPS`              normal-density weights, fitted to balance
    "ipw"              `IPW`                inverse probability weights
    "gps"              `HiranoImbens`       regression on the generalised propensity score
    "subclass"         `Subclassification`  regressions within classes of the expected dose
    "dml"              `ColangeloLee`       kernel double machine learning
    "plugin"           `PlugIn`             an outcome model alone
    "admit"            `ADMIT`              a re-weighted network
    "vcnet"            `VCNet`              a baseline network, with splines of the dose
    "drnet"            `DRNet`              a baseline network, with a head for each range of doses
    "scigan"           `SCIGAN`             a baseline network, trained on generated outcomes
    "unadjusted"       `Unadjusted`         the raw association
    =================  ===================  ==========================================================

    References
    ----------
    Hirano and Imbens (2004). The propensity score with continuous treatments. In Applied Bayesian Modeling and Causal
    Inference from Incomplete-Data Perspectives.

    Barnard and Rubin (1999). Small-sample degrees of freedom with multiple imputation. Biometrika.

    Examples
    --------
    >>> import causalcurve as cc
    >>> formula = "wt82_71 ~ dose(smkintensity82_71) + sex + age + wt71"
    >>> fit = cc.dose_response(formula, cc.datasets.nhefs())
    >>> fit.nobs
    1566

    The weight gained from ten fewer cigarettes a day, and whether the dose matters at all:

    >>> fit.effect(0, -10).tidy().term[0]
    'smkintensity82_71 = -10 vs 0'
    >>> fit.test("flat").p_value < 0.05
    True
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
    cluster, crossed = _read_clusters(cluster, chosen, by)
    request = Request(
        formula,
        caller_scope(),
        Roles(weights, cluster, by, crossed),
        trim,
        family,
        needs_memory="Two-way clustering" if crossed else _needs_memory(chosen),
        demeans=isinstance(chosen, DoublyRobust),
    )
    with warnings_recorded() as warned:
        copies = made_copies(request, data, imputations, seed) if missing == "impute" else given_copies(request, frames)
        samples = [frame.sample for copy in copies for frame in copy.groups.values()]
        doses = central_grid(samples) if grid is None else read_doses(samples, "grid", grid)
        title, groups = fit_groups(chosen, [copy.groups for copy in copies], by, Run(seed, progress, n_jobs))
    if grid is None:
        doses = with_mass_points(doses, samples, [group.mass_points for own in groups for group in own.values()])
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
    formula : str
        ``"~ dose(t) + x1 + x2"``. An outcome on the left is not read, but keeps that column out of ``.``.
    data : DataFrame
        As in `dose_response`, but not a list.
    method : str or Method
        ``"ebal"``, ``"stable"``, ``"cbgps"`` or ``"ipw"``, or its object.
    weights : str, optional
        The column that holds sampling weights.
    trim : (low, high), optional
        The lowest and highest dose to keep; None leaves an end open.
    cap : float, optional
        Cut the weights, whose mean is 1, down to this.

    Returns
    -------
    Weights
        The weights, with their balance and overlap.

    Notes
    -----
    Under weights that make the dose independent of the covariates, the mean outcome at each dose is the causal curve.
    Choosing them without the outcome keeps the choice from favouring a result.

    References
    ----------
    Tübbicke (2022). Entropy balancing for continuous treatments. Journal of Econometric Methods.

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
    request = Request(formula, caller_scope(), Roles(weights), trim, None, False, _needs_memory(chosen))
    with warnings_recorded() as warned:
        frame = prepare(request, data).whole.on_model_scale()
        sample, weighting = chosen.weighted(frame.sample)
    about: dict[str, Any] = {"facts": chosen.describe(sample, weighting), "mass_points": sample.treatment.mass_points}
    group = Group(frame, FittedCurve(weighted=sample, **about), Run())
    return Weights(Results([{None: group}], [], None, central_grid([sample]), chosen.title, 0, warned))


@checked
def compare(fits: Mapping[Any, Curve]) -> Comparison:
    """Put several fits, or curves derived from them in the same way, in one table and one plot.

    Parameters
    ----------
    fits : dict
        The curves, by the labels to show. They must be over the same dose.

    Returns
    -------
    Comparison
        With ``summary()``, ``tidy()`` and ``plot()``.

    Notes
    -----
    Each curve keeps its own intervals. Fits on the same rows are correlated, so overlap between intervals is no test of
    their difference.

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


def _read_clusters(cluster: Any, method: Method, by: str | None) -> tuple[Any, Any]:
    if not isinstance(cluster, list | tuple):
        return cluster, None
    if len(cluster) == 1:
        return cluster[0], None
    if len(cluster) != 2 or not all(isinstance(name, str) for name in cluster) or cluster[0] == cluster[1]:
        raise CausalCurveError(f"cluster must name one column, or two different ones, not {quoted(cluster)}.")
    if not method.takes_two_way_clusters:
        able = [repr(name) for name, make in METHODS.items() if make.takes_two_way_clusters]
        raise CausalCurveError(
            f"{method.title} has no standard errors for two-way clusters. Cluster by one column, or use "
            f"{' or '.join(able)}."
        )
    if by is not None:
        raise CausalCurveError(
            "Two-way clusters give no covariance between groups. Cluster by one column, or fit each group's rows apart."
        )
    return cluster[0], cluster[1]


def _needs_memory(method: Method) -> str:
    return "" if method.scales_out else f"{method.title}, with these options,"


def _weighting(method: Method, fault: str) -> WeightingMethod:
    if not isinstance(method, WeightingMethod):
        able = [repr(name) for name, make in METHODS.items() if isinstance(make(), WeightingMethod)]
        raise CausalCurveError(f"{method.title} {fault}. Use {' or '.join(able)}.")
    return method
