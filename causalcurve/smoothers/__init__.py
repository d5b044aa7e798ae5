"""Weighted regression of the outcome on the dose."""

from collections.abc import Callable
from functools import partial

from causalcurve.options import resolve
from causalcurve.smoothers.base import Smoother
from causalcurve.smoothers.gam import GAM
from causalcurve.smoothers.loess import Loess
from causalcurve.smoothers.spline import Spline

SMOOTHERS: dict[str, Callable[[], Smoother]] = {"spline": partial(Spline, piles=True), "loess": Loess, "gam": GAM}


def as_smoother(smoother: str | Smoother) -> Smoother:
    return resolve("smoother", smoother, SMOOTHERS, Smoother)
