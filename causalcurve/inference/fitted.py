"""What every method returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.core.dose_basis import Break
from causalcurve.core.family import Family
from causalcurve.data.sample import Sample
from causalcurve.data.transform import Transform

# Doses and a derivative order (0 or 1) in; one curve, or a row for each of several, out.
CurveFunction = Callable[[Array, int], Array]
# Rows of the sample's covariates, then of any fixed effects' levels, and doses in; their mean outcome at each dose out.
Predictor = Callable[[Array, Array], Array]

MOST_READ = 500  # doses; between so many, a line is as good as the curve
MOST_PREDICTED = 100  # where a learner predicts every row afresh at each dose


@dataclass(frozen=True)
class Resampling:
    """How a method's bootstrap refits are best run."""

    batch: int = 4  # the replicates that one call of `refit` takes
    parallel: Literal["processes", "threads", "itself"] = "processes"  # "itself": one call already fills the machine
    count: int = 100  # the refits that stand in for a missing `influence`


VECTORISED = Resampling(batch=25, parallel="threads")


class AuditReport(Protocol):
    """What the test for missed confounding found."""

    def describe(self) -> str: ...

    def table(self) -> pd.DataFrame: ...


@dataclass(frozen=True, eq=False)
class FittedCurve:
    """A curve and its uncertainty.

    `curve`, `influence` and `bias` give the parts of an `Estimate` at any doses. With no `influence`, a bootstrap
    supplies one when it is first needed.

    `refit` takes the sample with a row of weights for each bootstrap replicate, and returns the curves of those that
    did not fail.
    """

    curve: CurveFunction = field(default_factory=lambda: Stacked([]))  # weights alone have none
    influence: CurveFunction | None = None
    refit: Callable[[Sample], CurveFunction] | None = None
    df_resid: float = np.inf
    bias: CurveFunction | None = None
    allows_for: str = "smoothing bias"  # what `bias` holds, in a summary's words
    resampling: Resampling = field(default_factory=Resampling)
    unpenalised: Callable[[], "FittedCurve"] | None = None  # for tests, where the data chose how much to smooth `curve`
    link: Family = field(default_factory=Family)  # the scale on which intervals for the level are symmetric
    mass_points: Array = field(default_factory=lambda: np.empty(0))  # doses that were given a level of their own
    breaks: Sequence[Break] = ()  # the jumps and kinks that the data clearly show
    audit: AuditReport | None = None
    weighted: Sample | None = None  # the sample with the method's balancing weights
    facts: dict[str, str] = field(default_factory=dict)  # lines for the summary
    sampling_only: bool = False  # the intervals cannot cover the method's bias
    predict: Predictor | None = None
    outcome_model: Any = None  # a `CrossFit`, where a learner gave one
    dose_model: Any = None  # the `DoseModel`, where there is one
    balance: Callable[[], pd.DataFrame] | None = None  # the method's own check, where it has no weights
    history: pd.DataFrame | None = None  # training losses, one column each, indexed by step


@dataclass(frozen=True, eq=False)
class Stacked:
    """The rows of several curve functions, one below the other."""

    parts: Sequence[CurveFunction]

    def __call__(self, at: Array, deriv: int) -> Array:
        return np.vstack([np.empty((0, len(at))), *(part(at, deriv) for part in self.parts)])


def read_sparingly(
    curve: CurveFunction, at: Array, deriv: int, most: int = MOST_READ, mass_points: ArrayLike = ()
) -> Array:
    """For a curve that passes over the rows at each dose. A very long table is interpolated from some of its doses."""
    if len(at) <= most:
        return curve(at, deriv)
    from scipy.interpolate import make_interp_spline

    doses = np.unique(at)
    if len(doses) <= most:
        return curve(doses, deriv)[..., doses.searchsorted(at)]
    by_rank = np.linspace(1, len(doses) - 2, most // 2).astype(int)
    by_value = doses.searchsorted(np.linspace(doses[0], doses[-1], most // 2))
    beside = np.flatnonzero(np.convolve(np.isin(doses, mass_points), np.ones(3), "same"))
    nodes = doses[np.unique(np.r_[by_rank, by_value, beside])]
    return make_interp_spline(nodes, curve(nodes, deriv), k=1, axis=-1)(at)


@dataclass(frozen=True, eq=False)
class Differenced:
    """A curve whose slope is the central difference of its values."""

    values: Callable[[Array], Array]
    transform: Transform
    step: float  # in the transformed dose
    doses: Distribution  # those that have a slope
    most: int = MOST_READ
    mass_points: ArrayLike = ()

    @classmethod
    def over(cls, sample: Sample, values: Callable[[Array], Array], share: float = 0.01) -> "Differenced":
        """With a step of `share` of the range in which most doses lie."""
        transform, central = (
            sample.treatment.symmetrising,
            sample.doses.distinct_quantiles(np.linspace(0.05, 0.95, 19)),
        )
        return cls(values, transform, share * float(np.ptp(transform(central))), sample.doses)

    def __call__(self, at: Array, deriv: int) -> Array:
        return read_sparingly(self._read, at, deriv, self.most, self.mass_points)

    def _read(self, at: Array, deriv: int) -> Array:
        if not deriv:
            return self.values(at)
        at = np.clip(at, self.doses.low, self.doses.high)
        step = self.step / self.transform.slope(at)
        below, above = np.maximum(at - step, self.doses.low), np.minimum(at + step, self.doses.high)
        values = self.values(np.r_[below, above])
        return (values[..., len(at) :] - values[..., : len(at)]) / (above - below)


@dataclass(frozen=True, eq=False)
class Tabulated:
    """Curves known at many doses, with their slopes, and interpolated between them."""

    nodes: Array
    tables: Array  # derivative, curve, node
    failure: str = ""  # why the last curve that is missing could not be fitted

    def __call__(self, at: Array, deriv: int) -> Array:
        return np.array([np.interp(at, self.nodes, row) for row in self.tables[deriv]]).reshape(-1, len(at))
