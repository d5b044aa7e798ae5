"""What every method returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.core.sample import Sample

# Doses and a derivative order (0 or 1) in; one curve, or a row for each of several, out.
Shape = Callable[[Array, int], Array]


@dataclass(frozen=True, eq=False)
class Estimate:
    """A curve and its uncertainty.

    `spread` and `bias` each give rows R whose cross-product R'R is a covariance: of the sampling error, and of the
    allowance for smoothing bias. Any linear map of the curve is the same map of those rows.

    `refit` takes the sample with a row of weights for each bootstrap replicate, and returns the curves of those that
    did not fail.
    """

    curve: Shape
    spread: Shape
    refit: Callable[[Sample], Shape]
    freedom: float
    bias: Shape | None = None
    batched: bool = False  # `refit` solves many replicates together, in NumPy calls that threads can share
    link: Family = field(default_factory=Family)  # the scale on which intervals for the level are symmetric
    piles: Array = field(default_factory=lambda: np.empty(0))  # doses that were given a level of their own
    weighted: Sample | None = None  # the sample with the method's balancing weights
    facts: dict[str, str] = field(default_factory=dict)  # lines for the summary


@dataclass(frozen=True, eq=False)
class Stacked:
    """The rows of several shapes, one below the other."""

    parts: Sequence[Shape]

    def __call__(self, at: Array, order: int) -> Array:
        return np.vstack([np.empty((0, len(at))), *(part(at, order) for part in self.parts)])


@dataclass(frozen=True, eq=False)
class Differenced:
    """A shape whose slope is the central difference of its values."""

    values: Callable[[Array], Array]
    step: float
    low: float
    high: float

    @classmethod
    def over(cls, sample: Sample, values: Callable[[Array], Array], share: float = 0.01) -> "Differenced":
        """With a step of `share` of the range in which most doses lie."""
        doses = sample.doses
        central = doses.spread_quantiles(np.linspace(0.05, 0.95, 19))
        return cls(values, share * float(np.ptp(central)), doses.low, doses.high)

    def __call__(self, at: Array, order: int) -> Array:
        if not order:
            return self.values(at)
        below, above = np.maximum(at - self.step, self.low), np.minimum(at + self.step, self.high)
        values = self.values(np.r_[below, above])
        return (values[..., len(at) :] - values[..., : len(at)]) / (above - below)


@dataclass(frozen=True, eq=False)
class Tabulated:
    """Curves known at many doses, with their slopes, and interpolated between them."""

    nodes: Array
    tables: Array  # order, curve, node

    def __call__(self, at: Array, order: int) -> Array:
        return np.array([np.interp(at, self.nodes, row) for row in self.tables[order]]).reshape(-1, len(at))
