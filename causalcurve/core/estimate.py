"""What every method returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.doses import Doses
from causalcurve.core.family import Family
from causalcurve.core.sample import Sample
from causalcurve.core.warp import Warp

# Doses and a derivative order (0 or 1) in; one curve, or a row for each of several, out.
Shape = Callable[[Array, int], Array]
# Covariate rows, as the sample holds them, and doses in; each row's mean outcome at each dose out.
OutcomeModel = Callable[[Array, Array], Array]

MOST_READ = 500
MOST_PREDICTED = 100  # where a learner predicts every row afresh at each dose


@dataclass(frozen=True)
class Resampling:
    """How a method's bootstrap refits are best run."""

    batch: int = 4  # the replicates that one call of `refit` takes
    parallel: Literal["processes", "threads", "itself"] = "processes"  # "itself": one call already fills the machine
    count: int = 100  # the refits that stand in for a missing `spread`


VECTORISED = Resampling(batch=25, parallel="threads")


@dataclass(frozen=True, eq=False)
class Estimate:
    """A curve and its uncertainty.

    `spread` and `bias` each give rows R whose cross-product R'R is a covariance: of the sampling error, and of the
    allowance for smoothing bias. Any linear map of the curve is the same map of those rows. With no `spread`, a
    bootstrap supplies one when it is first needed.

    `refit` takes the sample with a row of weights for each bootstrap replicate, and returns the curves of those that
    did not fail.
    """

    curve: Shape
    spread: Shape | None
    refit: Callable[[Sample], Shape]
    freedom: float
    bias: Shape | None = None
    resampling: Resampling = field(default_factory=Resampling)
    unshrunk: Callable[[], "Estimate"] | None = None  # for tests, where the data chose how much to smooth `curve`
    link: Family = field(default_factory=Family)  # the scale on which intervals for the level are symmetric
    piles: Array = field(default_factory=lambda: np.empty(0))  # doses that were given a level of their own
    weighted: Sample | None = None  # the sample with the method's balancing weights
    facts: dict[str, str] = field(default_factory=dict)  # lines for the summary
    sampling_only: bool = False  # the intervals cannot cover the method's bias
    model: OutcomeModel | None = None
    residuals: Callable[[Sample], Array] | None = None  # out-of-fold residuals of the outcome model, on any sample
    balance: Callable[[], pd.DataFrame] | None = None  # the method's own check, where it has no weights
    history: pd.DataFrame | None = None  # training losses, one column each, indexed by step


@dataclass(frozen=True, eq=False)
class Stacked:
    """The rows of several shapes, one below the other."""

    parts: Sequence[Shape]

    def __call__(self, at: Array, order: int) -> Array:
        return np.vstack([np.empty((0, len(at))), *(part(at, order) for part in self.parts)])


def read_sparingly(shape: Shape, at: Array, order: int, most: int = MOST_READ) -> Array:
    """For a shape that passes over the rows at each dose. A very long table is interpolated from some of its doses."""
    if len(at) <= most:
        return shape(at, order)
    from scipy.interpolate import make_interp_spline

    doses = np.unique(at)
    if len(doses) <= most:
        return shape(doses, order)[..., doses.searchsorted(at)]
    by_rank = np.linspace(1, len(doses) - 2, most // 2).astype(int)
    by_value = doses.searchsorted(np.linspace(doses[0], doses[-1], most // 2))
    nodes = doses[np.union1d(by_rank, by_value)]
    return make_interp_spline(nodes, shape(nodes, order), k=1, axis=-1)(at)


@dataclass(frozen=True, eq=False)
class Differenced:
    """A shape whose slope is the central difference of its values."""

    values: Callable[[Array], Array]
    warp: Warp
    step: float  # in the warped dose
    doses: Doses  # those that have a slope
    most: int = MOST_READ

    @classmethod
    def over(cls, sample: Sample, values: Callable[[Array], Array], share: float = 0.01) -> "Differenced":
        """With a step of `share` of the range in which most doses lie."""
        warp, central = Warp.evening(sample), sample.doses.spread_quantiles(np.linspace(0.05, 0.95, 19))
        return cls(values, warp, share * float(np.ptp(warp(central))), sample.doses)

    def __call__(self, at: Array, order: int) -> Array:
        return read_sparingly(self._read, at, order, self.most)

    def _read(self, at: Array, order: int) -> Array:
        if not order:
            return self.values(at)
        at = np.clip(at, self.doses.low, self.doses.high)
        step = self.step / self.warp.slope(at)
        below, above = np.maximum(at - step, self.doses.low), np.minimum(at + step, self.doses.high)
        values = self.values(np.r_[below, above])
        return (values[..., len(at) :] - values[..., : len(at)]) / (above - below)


@dataclass(frozen=True, eq=False)
class Tabulated:
    """Curves known at many doses, with their slopes, and interpolated between them."""

    nodes: Array
    tables: Array  # order, curve, node
    failure: str = ""  # why the last curve that is missing could not be fitted

    def __call__(self, at: Array, order: int) -> Array:
        return np.array([np.interp(at, self.nodes, row) for row in self.tables[order]]).reshape(-1, len(at))
