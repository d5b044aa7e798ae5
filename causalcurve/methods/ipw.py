"""Stabilised inverse probability weights (Robins, Hernán and Brumback 2000)."""

from dataclasses import dataclass

from causalcurve.balancing.ratio import mixture_ratio, textbook_ratio
from causalcurve.core.linear import LinearDesign
from causalcurve.core.sample import Sample
from causalcurve.inference.influence import Weighting
from causalcurve.methods.weighted import WeightingMethod
from causalcurve.options import check_choice

_RATIOS = {"mixture": mixture_ratio, "normal": textbook_ratio}


@dataclass(frozen=True, kw_only=True)
class IPW(WeightingMethod):
    """Weights that divide by the dose's density under a normal linear model of it.

    They have infinite variance once the covariates explain a quarter of the dose's variance.

    Parameters
    ----------
    numerator
        ``"mixture"`` is the average of the rows' densities, as in WeightIt. ``"normal"`` is one normal density.
    smoother
        As in `EntropyBalancing`.

    Examples
    --------
    >>> IPW(numerator="normal")
    IPW(smoother='spline', numerator='normal')
    """

    title = "Inverse probability weighting"

    numerator: str = "mixture"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("numerator", self.numerator, _RATIOS)

    def weigh(self, sample: Sample) -> Weighting:
        return _RATIOS[self.numerator](sample, LinearDesign.of(sample))

    def describe(self) -> dict[str, str]:
        return {"Dose model": f"normal and linear, with a {self.numerator} numerator"}
