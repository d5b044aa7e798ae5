"""One file an estimator."""

from collections.abc import Callable

from causalcurve.methods.base import Method
from causalcurve.methods.doubly_robust import DoublyRobust
from causalcurve.methods.entropy import EntropyBalancing
from causalcurve.methods.unadjusted import Unadjusted

METHODS: dict[str, Callable[[], Method]] = {
    "doubly_robust": DoublyRobust,
    "ebal": EntropyBalancing,
    "unadjusted": Unadjusted,
}
