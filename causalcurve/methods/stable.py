"""Stable balancing weights (Greifer 2020)."""

from dataclasses import dataclass

from causalcurve.balancing.divergences import Variance
from causalcurve.methods.moments import MomentBalancing


@dataclass(frozen=True, kw_only=True)
class StableBalancing(MomentBalancing, name="stable"):
    """The weights of least variance, and so the largest effective sample, that meet entropy balancing's constraints.

    Parameters
    ----------
    smoother : str or smoother
        ``"spline"``, ``"loess"``, ``"gam"``, or a `Spline`, `Loess` or `GAM`.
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

    Notes
    -----
    The weights w minimise the sum of (w - 1)², and many can be nearly zero. The constraints are chosen as in
    `EntropyBalancing`, and the curve is right if removing those correlations with the dose removes the dependence.

    References
    ----------
    Greifer (2020). Estimating balancing weights for continuous treatments using constrained optimization. Dissertation,
    University of North Carolina.

    Examples
    --------
    >>> import causalcurve as cc
    >>> formula, nhefs = "~ dose(smkintensity82_71) + age + smokeintensity", cc.datasets.nhefs()
    >>> cc.balance_weights(formula, nhefs, cc.StableBalancing()).ess > cc.balance_weights(formula, nhefs, "ebal").ess
    True
    """

    title = "Stable balancing weights"
    divergence = Variance
