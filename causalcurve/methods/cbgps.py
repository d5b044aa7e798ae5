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

    Unlike entropy balancing, they do not keep the covariates' means.

    Parameters
    ----------
    smoother
        As in `EntropyBalancing`.

    Examples
    --------
    >>> import causalcurve as cc
    >>> found = cc.balance_weights("~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), cc.CBGPS())
    >>> bool(found.balance().after.abs().max() < 1e-8)
    True
    """

    title = "Covariate balancing propensity score"

    def weigh(self, sample: Sample) -> Weighting:
        return balancing_ratio(sample, LinearDesign.from_sample(sample), sample.treatment.identity)
