"""One group's rows and fitted curve, read in the user's units."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.data.sample import Sample
from causalcurve.data.treatment import Treatment
from causalcurve.estimands.curve import Range
from causalcurve.inference.estimate import Estimate
from causalcurve.inference.fitted import CurveFunction, FittedCurve
from causalcurve.inference.resampling import Replicates, bootstrap
from causalcurve.methods.base import Run
from causalcurve.nuisance.extent import Extent
from causalcurve.nuisance.support import Support
from causalcurve.results.grids import central_grid

if TYPE_CHECKING:
    from causalcurve.formula.model_frame import ModelFrame


@dataclass(frozen=True, eq=False)
class Group:
    frame: "ModelFrame"
    fitted: FittedCurve
    run: Run
    refits: int = 0  # of the bootstrap, if that gives the covariance. They are made when first needed.
    cache: dict[Any, Any] = field(default_factory=dict)  # slow parts of sensitivity analyses

    @property
    def sample(self) -> Sample:
        return self.frame.sample

    @property
    def treatment(self) -> Treatment:
        return self.sample.treatment.reported

    @cached_property
    def mass_points(self) -> Array:
        """Those to which the method gave a level of their own."""
        user = self.treatment
        doses = np.union1d(user.mass_points, user.doses.values) if len(self.fitted.mass_points) else np.empty(0)
        return doses[np.isin(user.stated(doses), self.fitted.mass_points)]

    @property
    def breaks(self) -> list[tuple[float, str]]:
        """The dose near which each lies, and its kind."""
        doses = self.treatment.doses.values
        return sorted(
            (float(np.interp(one.place, self.treatment.stated(doses), doses)), one.kind) for one in self.fitted.breaks
        )

    @cached_property
    def sloped(self) -> Distribution:
        return self.treatment.doses.without(self.mass_points)

    @cached_property
    def replicates(self) -> Replicates | None:
        if not self.refits:
            return None
        run = self.run
        return bootstrap(self.sample, self.fitted, self.refits, run.seed, n_jobs=run.n_jobs or 1, shown=run.progress)

    @property
    def awaits_refits(self) -> bool:
        return bool(self.refits) and "replicates" not in vars(self)

    @property
    def df_resid(self) -> float:
        """A variance from few replicates is itself uncertain, which costs degrees of freedom."""
        return 1 / (1 / self.fitted.df_resid + (1 / (self.replicates.count - 1) if self.replicates else 0))

    def mean(self, at: Array, deriv: int, *, intervals: bool) -> Estimate:
        fitted, sample = self.fitted, self.sample
        values = self.read(fitted.curve, at, deriv)
        values = values if deriv else np.clip(values, sample.family.low, sample.family.high)
        if not intervals or not (influence := self.replicates or fitted.influence):
            return Estimate.from_influence(values)
        # Residuals are smaller than the errors, by the share of the rows that fixed effects use up.
        left = 1 - len(sample.meta.absorbed_columns) / len(sample)
        bias = self.read(fitted.bias, at, deriv) if fitted.bias else None
        units = self.replicates.numbers if self.replicates and sample.shared_units is not None else sample.shared_units
        return Estimate.from_influence(
            values, self.read(influence, at, deriv) / np.sqrt(left), bias, self.df_resid, units
        )

    def read(self, curve: CurveFunction, at: Array, deriv: int) -> Array:
        """A function of the modelled dose, at the user's doses."""
        modelled, slope = self.sample.treatment.on_model_scale(at, deriv)
        return curve(modelled, deriv) * slope if deriv else curve(modelled, 0)

    @cached_property
    def unpenalised(self) -> "Group":
        """What tests are made on."""
        plain = self.fitted.unpenalised() if self.fitted.unpenalised else None
        return Group(self.frame, replace(plain, mass_points=self.fitted.mass_points), self.run) if plain else self

    def overlap(self, at: Array) -> dict[str, Array]:
        return self._support.at(self.sample.treatment.on_model_scale(at)[0])

    @cached_property
    def _support(self) -> Support:
        return Support.from_sample(self.fitted.weighted or self.sample, self.fitted.mass_points, self.fitted.dose_model)

    @cached_property
    def extent(self) -> Extent:
        return Extent.from_sample(self.sample)

    @property
    def population(self) -> Sample | None:
        """The weighted rows that the curve is an average over. An outcome model averages over all rows alike."""
        return None if self.fitted.predict else self.fitted.weighted

    def averaging_range(self, over: Range | None = None) -> Range:
        """By default, that of the grid which this group would have alone."""
        grid = central_grid([self.sample])
        if self.sample.treatment.original:  # towards a mass point at zero, the slope of a logarithm has no bound
            grid = np.setdiff1d(grid, self.mass_points)
        low, high = grid[[0, -1]] if over is None else over
        return max(float(low), self.treatment.doses.low), min(float(high), self.treatment.doses.high)
