"""The raw association between dose and outcome."""

from dataclasses import dataclass, replace

from causalcurve.data.sample import Sample
from causalcurve.inference.fitted import FittedCurve
from causalcurve.inference.influence import Sandwich
from causalcurve.methods.base import Method, Run
from causalcurve.smoothers import as_smoother
from causalcurve.smoothers.base import Smoother


@dataclass(frozen=True, kw_only=True)
class Unadjusted(Method, name="unadjusted"):
    """The mean outcome at each dose, with no adjustment.

    Parameters
    ----------
    smoother : str or smoother
        ``"spline"``, ``"loess"``, ``"gam"``, or a `Spline`, `Loess` or `GAM`.

    Notes
    -----
    E[Y | T = t] is the causal curve only if doses were randomised. Covariates in the formula still decide which rows
    are complete, and appear in the balance table.

    References
    ----------
    Wood (2017). Generalized Additive Models: An Introduction with R.

    Examples
    --------
    >>> import causalcurve as cc
    >>> design = cc.simulate.hirano_imbens(500)
    >>> fit = cc.dose_response(design.formula, design.data, cc.Unadjusted(smoother="loess"))
    >>> fit.coef([0.1, 1]).is_monotonic_decreasing
    True
    """

    title = "Unadjusted"
    scales_out = True
    takes_two_way_clusters = True

    smoother: str | Smoother = "spline"

    def __post_init__(self) -> None:
        as_smoother(self.smoother)

    def fit(self, sample: Sample, run: Run) -> FittedCurve:
        return replace(as_smoother(self.smoother).smooth(sample, Sandwich(sample), run.seed), weighted=sample)
