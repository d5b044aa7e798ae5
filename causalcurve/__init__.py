"""The causal effect of a continuous treatment, from an R-style formula."""

from causalcurve import datasets, learners, simulate
from causalcurve.api import balance_weights, compare, dose_response
from causalcurve.errors import CausalCurveError, CausalCurveWarning
from causalcurve.methods.admit import ADMIT
from causalcurve.methods.cbgps import CBGPS
from causalcurve.methods.dml import ColangeloLee
from causalcurve.methods.doubly_robust import DoublyRobust
from causalcurve.methods.drnet import DRNet
from causalcurve.methods.entropy import EntropyBalancing
from causalcurve.methods.gps import HiranoImbens
from causalcurve.methods.ipw import IPW
from causalcurve.methods.plugin import PlugIn
from causalcurve.methods.scigan import SCIGAN
from causalcurve.methods.stable import StableBalancing
from causalcurve.methods.subclass import Subclassification
from causalcurve.methods.unadjusted import Unadjusted
from causalcurve.methods.vcnet import VCNet
from causalcurve.results.comparison import Comparison
from causalcurve.results.curve import Curve
from causalcurve.results.fit import Fit
from causalcurve.results.weights import Weights
from causalcurve.smoothers.gam import GAM
from causalcurve.smoothers.loess import Loess
from causalcurve.smoothers.spline import Spline

__version__ = "0.1.0"

__all__ = [
    "ADMIT",
    "CBGPS",
    "GAM",
    "IPW",
    "SCIGAN",
    "CausalCurveError",
    "CausalCurveWarning",
    "ColangeloLee",
    "Comparison",
    "Curve",
    "DRNet",
    "DoublyRobust",
    "EntropyBalancing",
    "Fit",
    "HiranoImbens",
    "Loess",
    "PlugIn",
    "Spline",
    "StableBalancing",
    "Subclassification",
    "Unadjusted",
    "VCNet",
    "Weights",
    "balance_weights",
    "compare",
    "datasets",
    "dose_response",
    "learners",
    "simulate",
]
