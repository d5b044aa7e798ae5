"""The covariate balancing generalised propensity score (Fong, Hazlett and Imai 2018), just identified."""

from dataclasses import dataclass

from causalcurve.balancing.ratio import balancing_ratio
from causalcurve.data.linear import LinearDesign
from causalcurve.data.sample import Sample
from causalcurve.inference.influence import Weighting
from causalcurve.methods.weighted import WeightingMethod


@dataclass(frozen=True, kw_only=True)
class CBGPS(WeightingMethod, name="cbgps"):
    """Normal-density weights whose dose model is fitted so that they remove each covariate's correlation with it.

    Parameters
    ----------
    smoother : str or smoother
        ``"spline"``, ``"loess"``, ``"gam"``, or a `Spline`, `Loess` or `GAM`.

    Notes
    -----
    The weights are p(T) / f(T | X), with both densities normal and the mean of f linear in X. It assumes that model.
    Unlike entropy balancing, it does not keep the covariates' means, and for a skewed dose there may be no solution,
    which is refused.

    References
    ----------
    Fong, Hazlett and Imai (2018). Covariate balancing propensity score for a continuous treatment. Annals of Applied
    Statistics.

    Examples
    --------
    >>> import causalcurve as cc
    >>> found = cc.balance_weights("~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), cc.CBGPS())
    >>> bool(found.balance().after.abs().max() < 1e-8)
    True
    """

    title = "Covariate balancing propensity score"
    scales_out = True

    def weigh(self, sample: Sample) -> Weighting:
        return balancing_ratio(sample, LinearDesign.from_sample(sample), sample.treatment.identity)
