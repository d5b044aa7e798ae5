"""The state that a fit shares with the curves derived from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.estimate import Estimate
from causalcurve.core.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.inference.resampling import Replicates, bootstrap
from causalcurve.options import as_numbers

MOST_DOSES = 100_000


@dataclass(frozen=True, eq=False)
class Analysis:
    sample: Sample
    estimate: Estimate
    grid: Array
    method: str
    seed: int
    progress: bool
    requested: Replicates | None = None  # the bootstrap that the user asked for

    @cached_property
    def replicates(self) -> Replicates | None:
        if self.requested or self.estimate.spread:
            return self.requested
        count = self.estimate.resampling.count
        return bootstrap(self.sample, self.estimate, count, self.seed, workers=-1, shown=self.progress)

    @property
    def freedom(self) -> float:
        """A variance from few replicates is itself uncertain, which costs degrees of freedom."""
        return 1 / (1 / self.estimate.freedom + (1 / (self.replicates.count - 1) if self.replicates else 0))

    def values(self, at: Array, order: int) -> Array:
        values, family = self.estimate.curve(at, order), self.sample.family
        return values if order else np.clip(values, family.low, family.high)

    def root(self, at: Array, order: int) -> Array:
        """Rows whose cross-product is the covariance, with the allowance for smoothing bias."""
        parts = (self.replicates or self.estimate.spread, self.estimate.bias)
        return np.vstack([part(at, order) for part in parts if part is not None])


def read_doses(sample: Sample, name: str, given: object) -> Array:
    doses, low, high = as_numbers(name, given), sample.doses.low, sample.doses.high
    if len(doses) > MOST_DOSES:
        raise CausalCurveError(f"{name} has {len(doses):,} doses, and the limit is {MOST_DOSES:,}. Use a coarser grid.")
    inside = np.clip(doses, low, high)
    outside = np.abs(doses - inside) > 1e-12 * (high - low)
    if outside.any():
        raise CausalCurveError(
            f"{name} has the dose {doses[outside][0]:.10g}, outside the observed range of {sample.ledger.dose}, "
            f"{low:.10g} to {high:.10g}. The data say nothing there: choose doses inside it."
        )
    return inside


def read_grid(sample: Sample, grid: object) -> Array:
    return sample.doses.default_grid() if grid is None else read_doses(sample, "grid", grid)
