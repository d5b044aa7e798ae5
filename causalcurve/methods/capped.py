"""Any weighting method, with its largest weights cut down."""

from dataclasses import dataclass, replace

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.inference.influence import EstimatingEquations, Weighting
from causalcurve.methods.weighted import WeightingMethod


@dataclass(frozen=True, kw_only=True)
class Capped(WeightingMethod):
    inner: WeightingMethod
    cap: float

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"{self.inner.title}, weights capped at {self.cap:g}"

    @property
    def scales_out(self) -> bool:
        return self.inner.scales_out

    def weigh(self, sample: Sample) -> Weighting:
        """The cut is made where the weights, once their mean is 1 again, reach the cap."""
        from scipy.optimize import brentq

        weighting = self.inner.weigh(sample)
        uncut = sample.assign(balancing=weighting.weights).drop_covariates()

        def mean(cut: float) -> float:
            return uncut.chunks.total(lambda rows: rows.weight @ np.minimum(rows.balancing, cut)) / len(sample)

        def excess(cut: float) -> float:
            return cut / mean(cut) - self.cap

        most = self.cap * mean(np.inf)
        if excess(1e-12 * most) >= 0:
            raise CausalCurveError(
                f"Too many weights are zero for the others to stay under cap={self.cap:g}. Raise it."
            )
        cut = brentq(excess, 1e-12 * most, 2 * most)
        return _Cut(weighting, cut, mean(cut))

    def describe(self, sample: Sample, weighting: Weighting | None = None) -> dict[str, str]:
        return self.inner.describe(sample, weighting.inner if isinstance(weighting, _Cut) else None)


@dataclass(frozen=True, eq=False)
class _Cut:
    inner: Weighting
    cut: float
    mean: float

    @property
    def batched(self) -> bool:
        return self.inner.batched

    def weights(self, rows: Rows) -> Array:
        return np.minimum(self.inner.weights(rows), self.cut) / self.mean

    def estimating_equations(self, rows: Rows) -> EstimatingEquations:
        uncut = self.inner.weights(rows)
        linear = self.inner.estimating_equations(replace(rows, balancing=uncut))
        return replace(linear, response=lambda values: linear.response(values * (uncut < self.cut)[:, None]))

    def refit(self, replicates: Sample) -> Sample:
        return self.inner.refit(replicates).assign(
            balancing=lambda rows: np.minimum(rows.balancing, self.cut) / self.mean
        )
