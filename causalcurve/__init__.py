"""The causal effect of a continuous treatment, from an R-style formula."""

from causalcurve import datasets as datasets
from causalcurve import learners as learners
from causalcurve import simulate as simulate
from causalcurve.api import balance_weights as balance_weights
from causalcurve.api import compare as compare
from causalcurve.api import dose_response as dose_response
from causalcurve.errors import CausalCurveError as CausalCurveError
from causalcurve.errors import CausalCurveWarning as CausalCurveWarning
from causalcurve.methods.admit import ADMIT as ADMIT
from causalcurve.methods.cbgps import CBGPS as CBGPS
from causalcurve.methods.dml import ColangeloLee as ColangeloLee
from causalcurve.methods.doubly_robust import DoublyRobust as DoublyRobust
from causalcurve.methods.drnet import DRNet as DRNet
from causalcurve.methods.entropy import EntropyBalancing as EntropyBalancing
from causalcurve.methods.gps import HiranoImbens as HiranoImbens
from causalcurve.methods.ipw import IPW as IPW
from causalcurve.methods.plugin import PlugIn as PlugIn
from causalcurve.methods.scigan import SCIGAN as SCIGAN
from causalcurve.methods.stable import StableBalancing as StableBalancing
from causalcurve.methods.subclass import Subclassification as Subclassification
from causalcurve.methods.unadjusted import Unadjusted as Unadjusted
from causalcurve.methods.vcnet import VCNet as VCNet
from causalcurve.panel.quasi_untreated import QuasiUntreated as QuasiUntreated
from causalcurve.panel_api import did as did
from causalcurve.results.comparison import Comparison as Comparison
from causalcurve.results.curve import Curve as Curve
from causalcurve.results.did import DiD as DiD
from causalcurve.results.event_study import EventStudy as EventStudy
from causalcurve.results.fit import Fit as Fit
from causalcurve.results.weights import Weights as Weights
from causalcurve.smoothers.bspline import BSpline as BSpline
from causalcurve.smoothers.gam import GAM as GAM
from causalcurve.smoothers.loess import Loess as Loess
from causalcurve.smoothers.spline import Spline as Spline

__version__ = "0.3.0"
# Derived, so that an import above is all that a new method needs. Without it, * would bring `formula` and `results`.
__all__ = ["datasets", "learners", "simulate", *(name for name, value in globals().copy().items() if callable(value))]
