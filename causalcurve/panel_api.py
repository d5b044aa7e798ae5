"""The entry point for panels."""

from typing import Any

from numpy.typing import ArrayLike

from causalcurve.errors import CausalCurveError, warnings_recorded
from causalcurve.learners import as_learner
from causalcurve.methods.base import Run
from causalcurve.options import caller_scope, check_choice, check_whole, checked
from causalcurve.panel.quasi_untreated import QuasiUntreated
from causalcurve.results.did import DiD
from causalcurve.smoothers import as_smoother
from causalcurve.smoothers.base import Smoother
from causalcurve.smoothers.bspline import BSpline
from causalcurve.smoothers.spline import Spline


@checked
def did(
    formula: str,
    data: Any,
    *,
    unit: str,
    time: str,
    first_treated: str | None = None,
    control: str | QuasiUntreated = "not_yet",
    grid: ArrayLike | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    smoother: str | Smoother = "spline",
    method: str = "doubly_robust",
    learner: Any = "stack",
    seed: int = 0,
    progress: bool = True,
) -> DiD:
    """Estimate the effect of each dose from a panel, by difference in differences.

    Parameters
    ----------
    formula : str
        ``"y ~ dose(d)"``, or ``"y ~ dose(d) + x1 + x2"`` where trends are parallel only among units with the same
        covariates. Those are read in each unit's first period. Formulas run Python code, so never pass one that you do
        not trust.
    data : DataFrame
        A row for each unit and period, in any order. Rows may be missing.
    unit : str
        The column that identifies a unit.
    time : str
        The column of periods: numbers or dates, with or without gaps.
    first_treated : str, optional
        The column with each unit's first treated period; 0, missing or infinite for the never treated. Leave it out
        when the dose is zero until a unit is treated. A unit whose dose stays zero is never treated.
    control : {"not_yet", "never"} or QuasiUntreated
        Whether units that are treated later are controls until then. Where all units are treated at once, those with
        the least doses stand in: see `QuasiUntreated`.
    grid : array_like, optional
        The doses that tables and plots show. By default, 50 over the central 90% of the treated units' doses.
    weights : str, optional
        The column that holds each unit's sampling weight.
    cluster : str, optional
        The column that holds clusters of units. By default, each unit is its own.
    smoother : "spline", Spline or BSpline
        By default, a penalised spline whose shape the cohorts share as far as the data allow. A `BSpline`, or a
        `Spline` with knots, is fitted to each cohort and period alone, with no correction for leverage.
    method : {"doubly_robust", "regression", "sant_anna_zhao"}
        How covariates are adjusted for: by learned models of the trend, the cohort and the dose; by a linear regression
        among the controls; or by that and a logit, which is doubly robust for the average effect alone.
    learner : str or object
        For ``"doubly_robust"``, as in `DoublyRobust`.
    seed : int
        Fixes the learners' folds.
    progress : bool
        Show a progress bar for slow work.

    Returns
    -------
    DiD
        A `Curve` of effects, with ``average_effect()``, ``event_study()`` and ``test("pretrends")``.

    Raises
    ------
    CausalCurveError
        If a dose changes after adoption, a unit is treated from the start, a unit has two rows in a period, or the
        treated units are too few for a curve. The message names the cause.

    Notes
    -----
    For the cohort first treated in period g, and each period t from then on::

        ATT(g, t, d) = E[Y_t - Y_(g-1) | cohort g, dose d] - E[Y_t - Y_(g-1) | controls]

    The curve averages a cohort's periods equally, and the cohorts by size. Under parallel trends and no anticipation,
    it is the effect of each dose on the units that got it. Its slope is the response to the dose only under *strong*
    parallel trends: units that got different doses would have gained alike from the same one.

    References
    ----------
    Callaway, Goodman-Bacon and Sant'Anna. Difference-in-differences with a continuous treatment. arXiv:2107.02637.

    Sant'Anna and Zhao (2020). Doubly robust difference-in-differences estimators. Journal of Econometrics.

    Examples
    --------
    >>> import causalcurve as cc
    >>> panel = cc.simulate.panel(600).data
    >>> did = cc.did("y ~ dose(d)", panel, unit="id", time="year", first_treated="g")
    >>> did.event_study().tidy().event_time.tolist()
    [-4, -3, -2, -1, 0, 1, 2, 3]
    >>> bool(did.average_effect().conf_low.item() > 0)
    True
    """
    # Imported here because formulaic is slow to load.
    from causalcurve.panel.reading import PanelRoles, read_panel
    from causalcurve.results.did_fitting import METHODS, fit_did

    if not isinstance(control, QuasiUntreated):
        check_choice("control", control, ("not_yet", "never"))
    check_choice("method", method, METHODS)
    check_whole("seed", seed, 0)
    if not isinstance(spline := as_smoother(smoother), Spline | BSpline):
        raise CausalCurveError('did() needs a spline: use smoother="spline", cc.Spline(knots=...) or cc.BSpline().')
    roles, learner = PanelRoles(unit, time, first_treated, weights, cluster), as_learner(learner)
    with warnings_recorded() as warned:
        read = read_panel(formula, data, caller_scope(), roles)
        return fit_did(*read, control, spline, method, learner, grid, Run(seed, progress), warned)
