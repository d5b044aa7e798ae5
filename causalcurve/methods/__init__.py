"""One file an estimator."""

from collections.abc import Callable

from causalcurve.methods.base import Method
from causalcurve.methods.entropy import EntropyBalancing
from causalcurve.methods.unadjusted import Unadjusted

METHODS: dict[str, Callable[[], Method]] = {
    "ebal": EntropyBalancing,
    "unadjusted": Unadjusted,
}
