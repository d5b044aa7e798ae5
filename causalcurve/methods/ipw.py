"""Stabilised inverse probability weights (Robins, Hernán and Brumback 2000)."""

from dataclasses import dataclass

from causalcurve.balancing.ratio import mixture_ratio, textbook_ratio
from causalcurve.data.linear import LinearDesign
from causalcurve.data.sample import Sample
from causalcurve.data.transform import Transform
from causalcurve.inference.influence import Weighting
from causalcurve.methods.weighted import WeightingMethod
from causalcurve.options import check_choice

_RATIOS = {"mixture": mixture_ratio, "normal": textbook_ratio}


@dataclass(frozen=True, kw_only=True)
class IPW(WeightingMethod, name="ipw"):
    """Weights that divide by the dose's density under a normal linear model of it.

    Parameters
    ----------
    numerator : {"mixture", "normal"}
        ``"mixture"`` is the average of the rows' densities, as in WeightIt. ``"normal"`` is one normal density.
    transform : bool
        Model a skewed dose by its logarithm, and draw outlying doses in. If false, the dose is taken as it is.
    smoother : str or smoother
        ``"spline"``, ``"loess"``, ``"gam"``, or a `Spline`, `Loess` or `GAM`.

    Notes
    -----
    The weights are p(T) / f(T | X). They are right if the dose, once transformed, is normal with a constant variance
    and a mean linear in X. They have infinite variance once the covariates explain a quarter of the dose's variance.

    References
    ----------
    Robins, Hernán and Brumback (2000). Marginal structural models and causal inference in epidemiology. Epidemiology.

    Examples
    --------
    >>> import causalcurve as cc
    >>> design = cc.simulate.hirano_imbens(500)
    >>> fit = cc.dose_response(design.formula, design.data, cc.IPW(numerator="normal"))
    >>> fit.coef([0.1, 1]).is_monotonic_decreasing
    True
    """

    title = "Inverse probability weighting"
    scales_out = True

    numerator: str = "mixture"
    transform: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("numerator", self.numerator, _RATIOS)

    def weigh(self, sample: Sample) -> Weighting:
        return _RATIOS[self.numerator](sample, LinearDesign.from_sample(sample), self._transform(sample))

    def describe(self, sample: Sample, weighting: Weighting | None = None) -> dict[str, str]:
        return {
            "Dose model": f"normal and linear for the {self._transform(sample).name}, with a {self.numerator} numerator"
        }

    def _transform(self, sample: Sample) -> Transform:
        """No transformation makes a mass point normal."""
        return (
            sample.treatment.symmetrising
            if self.transform and not len(sample.treatment.mass_points)
            else sample.treatment.identity
        )
