"""Stable balancing weights (Greifer 2020)."""

from dataclasses import dataclass

from causalcurve.balancing.divergences import Variance
from causalcurve.methods.moments import MomentBalancing


@dataclass(frozen=True, kw_only=True)
class StableBalancing(MomentBalancing, name="stable"):
    """The weights of least variance, and so the largest effective sample, that meet entropy balancing's constraints.

    Many can be nearly zero. The options are those of `EntropyBalancing`, without ``solver``.

    Examples
    --------
    >>> import causalcurve as cc
    >>> formula, nhefs = "~ dose(smkintensity82_71) + age + smokeintensity", cc.datasets.nhefs()
    >>> cc.balance_weights(formula, nhefs, cc.StableBalancing()).ess > cc.balance_weights(formula, nhefs, "ebal").ess
    True
    """

    title = "Stable balancing weights"
    divergence = Variance
