"""The causal effect of a continuous treatment, from an R-style formula."""

from causalcurve import datasets, simulate
from causalcurve.api import balance_weights, compare, dose_response
from causalcurve.errors import CausalCurveError, CausalCurveWarning
from causalcurve.methods.entropy import EntropyBalancing
from causalcurve.methods.unadjusted import Unadjusted
from causalcurve.results.comparison import Comparison
from causalcurve.results.curve import Curve
from causalcurve.results.fit import Fit
from causalcurve.results.weights import Weights
from causalcurve.smoothers.gam import GAM
from causalcurve.smoothers.loess import Loess
from causalcurve.smoothers.spline import Spline

__version__ = "0.1.0"

__all__ = [
    "GAM",
    "CausalCurveError",
    "CausalCurveWarning",
    "Comparison",
    "Curve",
    "EntropyBalancing",
    "Fit",
    "Loess",
    "Spline",
    "Unadjusted",
    "Weights",
    "balance_weights",
    "compare",
    "datasets",
    "dose_response",
    "simulate",
]
