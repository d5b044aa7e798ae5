"""One file an estimator."""

from collections.abc import Callable

from causalcurve.methods.admit import ADMIT
from causalcurve.methods.base import Method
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

DEFAULT = "doubly_robust"

METHODS: dict[str, Callable[[], Method]] = {
    "doubly_robust": DoublyRobust,
    "ebal": EntropyBalancing,
    "stable": StableBalancing,
    "cbgps": CBGPS,
    "ipw": IPW,
    "gps": HiranoImbens,
    "dml": ColangeloLee,
    "plugin": PlugIn,
    "admit": ADMIT,
    "vcnet": VCNet,
    "drnet": DRNet,
    "scigan": SCIGAN,
    "subclass": Subclassification,
    "unadjusted": Unadjusted,
}
