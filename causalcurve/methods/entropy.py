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
    moments
        Decorrelate the dose from powers of each covariate up to this one (1 to 3).
    dose_moments
        Keep this many moments of the dose, and of each covariate, unchanged (1 to 3).
    interactions
        Also balance the product of each pair of covariates.
    tolerance
        The largest absolute correlation that may remain.
    max_weight
        A cap on the weights, whose mean is 1.
    solver
        ``"auto"`` takes Newton steps on the dual. ``"cvxpy"`` solves the primal programme, which is far slower.
    smoother
        ``"spline"``, ``"loess"``, ``"gam"``, or a `Spline`, `Loess` or `GAM`.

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
