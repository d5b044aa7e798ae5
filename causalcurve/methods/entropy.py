"""Entropy balancing for a continuous treatment (Tübbicke 2022; Vegetabile et al. 2021)."""

from dataclasses import dataclass

from causalcurve.balancing.constraints import Constraints
from causalcurve.balancing.programme import Programme
from causalcurve.balancing.weightings import balance
from causalcurve.core.sample import Sample
from causalcurve.inference.influence import Weighting
from causalcurve.methods.weighted import WeightingMethod
from causalcurve.options import check_between, check_choice, check_whole


@dataclass(frozen=True, kw_only=True)
class EntropyBalancing(WeightingMethod):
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
        ``"auto"`` takes Newton steps for exact balance and cvxpy otherwise; ``"cvxpy"`` always takes cvxpy.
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

    moments: int = 1
    dose_moments: int = 1
    interactions: bool = False
    tolerance: float = 0
    max_weight: float | None = None
    solver: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("moments", self.moments, 1, 3)
        check_whole("dose_moments", self.dose_moments, 1, 3)
        check_choice("interactions", self.interactions, (True, False))
        check_between("tolerance", self.tolerance, 0, 1, ends="[]")
        check_choice("solver", self.solver, ("auto", "cvxpy"))
        if self.max_weight is not None:
            check_between("max_weight", self.max_weight, 1)

    def weigh(self, sample: Sample) -> Weighting:
        constraints = Constraints(sample, self.moments, self.dose_moments, self.interactions)
        programme = Programme(constraints, "entropy", self.tolerance, self.max_weight)
        return balance(sample, programme, fast=self.solver == "auto" and not self.tolerance and not self.max_weight)

    def describe(self) -> dict[str, str]:
        parts = {
            f"covariate moments: {self.moments}": True,
            f"dose moments: {self.dose_moments}": True,
            "interactions": self.interactions,
            f"correlations within {self.tolerance:g}": self.tolerance,
            f"weights at most {self.max_weight}": self.max_weight,
        }
        return {"Constraints": ", ".join(part for part, holds in parts.items() if holds)}
