"""Entropy balancing for a continuous treatment (Tübbicke 2022; Vegetabile et al. 2021)."""

from dataclasses import dataclass

from causalcurve.balancing.divergences import Divergence
from causalcurve.methods.moments import MomentBalancing
from causalcurve.options import check_choice


@dataclass(frozen=True, kw_only=True)
class EntropyBalancing(MomentBalancing, name="ebal"):
    """The most even weights under which the dose is uncorrelated with the covariates, and their means are unchanged.

    Parameters
    ----------
    moments : int, optional
        Decorrelate the dose from powers of each covariate up to this one (1 to 3). With none of `moments`,
        `dose_moments` and `interactions`, the constraints are chosen from the data.
    dose_moments : int, optional
        Keep this many moments of the dose, and of each covariate, unchanged (1 to 3).
    interactions : bool, optional
        Also balance the product of each pair of covariates.
    tolerance : float
        The largest absolute correlation that may remain.
    max_weight : float, optional
        A cap on the weights, whose mean is 1.
    solver : {"auto", "cvxpy"}
        ``"auto"`` takes Newton steps on the dual. ``"cvxpy"`` solves the primal programme, which is far slower.
    smoother : str or smoother
        ``"spline"``, ``"loess"``, ``"gam"``, or a `Spline`, `Loess` or `GAM`.

    Notes
    -----
    The weights w minimise the sum of w log w, keep the means of the dose and the covariates, and make the dose
    uncorrelated with each covariate. The outcome is then smoothed on the dose under them. The curve is right if
    removing those correlations removes the dependence. So by default ranks, bends, mass points and products are added
    until no correlation beyond chance is left, without reading the outcome, and the summary lists them. With any of
    `moments`, `dose_moments` or `interactions`, nothing is added and the weights equal WeightIt's. The intervals allow
    for the weights' estimation, and take the choice of constraints as given.

    References
    ----------
    Tübbicke (2022). Entropy balancing for continuous treatments. Journal of Econometric Methods.

    Vegetabile et al. (2021). Nonparametric estimation of population average dose-response curves using entropy
    balancing weights for continuous exposures. Health Services and Outcomes Research Methodology.

    Examples
    --------
    >>> import causalcurve as cc
    >>> method = cc.EntropyBalancing(moments=2)
    >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), method)
    >>> bool(fit.balance().after.abs().max() < 1e-9)
    True
    """

    title = "Entropy balancing"
    divergence = Divergence

    solver: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("solver", self.solver, ("auto", "cvxpy"))

    @property
    def on_dual(self) -> bool:
        return self.solver == "auto"
