"""One group's sample and estimate: the state that a fit shares with the curves derived from it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.inference.fitted import FittedCurve
from causalcurve.inference.resampling import Replicates
from causalcurve.nuisance.extent import Extent
from causalcurve.nuisance.support import Support
from causalcurve.results.grids import Range, central_grid

if TYPE_CHECKING:
    from causalcurve.formula.model_frame import ModelFrame


@dataclass(frozen=True, eq=False)
class Analysis:
    part: "ModelFrame"
    estimate: FittedCurve
    replicates: Replicates | None = None
    cache: dict[Any, Any] = field(default_factory=dict)  # slow parts of sensitivity analyses

    @classmethod
    def from_fit(cls, part: "ModelFrame", estimate: FittedCurve) -> "Analysis":
        analysis = cls(part, estimate)
        if estimate.model and not part.sample.rows.in_memory:
            _ = analysis.extent  # now, so that predictions never need the frame
        return analysis

    @cached_property
    def extent(self) -> Extent:
        return Extent.from_sample(self.sample)

    @property
    def sample(self) -> Sample:
        return self.part.sample

    @property
    def df_resid(self) -> float:
        """A variance from few replicates is itself uncertain, which costs degrees of freedom."""
        return 1 / (1 / self.estimate.df_resid + (1 / (self.replicates.count - 1) if self.replicates else 0))

    @cached_property
    def support(self) -> Support:
        return Support.from_sample(self.estimate.weighted or self.sample, self.estimate.mass_points)

    @cached_property
    def unpenalised(self) -> "Analysis":
        """What tests are made on."""
        if self.estimate.unpenalised is None:
            return self
        plain = self.estimate.unpenalised()
        estimate = replace(
            self.estimate, curve=plain.curve, influence=plain.influence, df_resid=plain.df_resid, bias=None
        )
        return Analysis(self.part, estimate)

    @property
    def population(self) -> Sample | None:
        """The weighted rows that the curve is an average over. An outcome model averages over all rows alike."""
        return None if self.estimate.model else self.estimate.weighted

    def averaging_range(self, over: Range | None = None) -> Range:
        """By default, that of the grid which this group would have alone."""
        low, high = central_grid([self.sample])[[0, -1]] if over is None else over
        return max(float(low), self.sample.doses.low), min(float(high), self.sample.doses.high)

    def sloped_doses(self, over: Range | None) -> Distribution:
        """The observed doses that a slope is averaged over."""
        (low, high), doses = self.averaging_range(over), self.sample.doses.without(self.estimate.mass_points)
        inside = (low <= doses.values) & (doses.values <= high)
        if not inside.any():
            raise CausalCurveError("No observed dose with a slope lies in the range averaged over. Widen it.")
        return doses.where(inside)

    def values(self, at: Array, deriv: int) -> Array:
        values, family = self.estimate.curve(at, deriv), self.sample.family
        return values if deriv else np.clip(values, family.low, family.high)

    def influence(self, at: Array, deriv: int) -> Array:
        shape = self.replicates or self.estimate.influence
        # Residuals are smaller than the errors, by the share of the rows that fixed effects use up.
        left = 1 - len(self.sample.meta.absorbed_columns) / len(self.sample)
        return np.empty((0, len(at))) if shape is None else shape(at, deriv) / np.sqrt(left)

    def bias(self, at: Array, deriv: int) -> Array:
        return np.empty((0, len(at))) if self.estimate.bias is None else self.estimate.bias(at, deriv)
