"""The dose's density, from a learned mean and scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.data.linear import LinearDesign
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.inference.influence import EstimatingEquations
from causalcurve.learners.base import Learner, Model
from causalcurve.nuisance.crossfit import CrossFitting
from causalcurve.nuisance.dose_model import DoseDensity, regression_equations
from causalcurve.nuisance.learned_dose import ExpectedDose
from causalcurve.regression.neighbours import Pattern

DENSITY_NODES = 2048  # many to a bandwidth, so that interpolating between them adds no error


@dataclass(frozen=True, eq=False)
class LocationScale(DoseDensity):
    """A learned mean and scale, and a kernel density of the standardised residuals."""

    scale_varies = True

    mean: ExpectedDose
    values: Array  # each row's parameters
    nodes: Array
    heights: Array
    design: LinearDesign | None

    @property
    def name(self) -> str:  # type: ignore[override]
        transform = self.mean.transform
        return "location-scale" if transform.is_identity else f"location-scale for the {transform.name}"

    @classmethod
    def fit(cls, sample: Sample, learner: Learner, crossfitting: CrossFitting) -> "LocationScale":
        return cls.from_mean(sample, ExpectedDose.fit(sample, learner, crossfitting))

    @classmethod
    def from_mean(cls, sample: Sample, mean: ExpectedDose, blur: float = 0) -> "LocationScale":
        """`blur` is the least bandwidth of the density, in the dose's units at its median."""
        from scipy.ndimage import gaussian_filter1d

        mean, weight = mean.with_spread(sample), sample.rows.weight
        location, scale = sample.chunks.stack(mean.location), sample.chunks.stack(mean.scale)
        residual = mean.transform(sample.rows.dose) - location
        least = blur * mean.transform.slope(sample.doses.quantile([0.5])).item() / np.abs(residual).mean()
        low, lower, upper, high = Distribution.from_values(residual / scale, weight).quantile([0, 0.25, 0.75, 1])
        bandwidth = max(0.7 * max(upper - lower, 0.3) * len(sample) ** -0.2, least)
        heights, edges = np.histogram(
            residual / scale, DENSITY_NODES, (low - 5 * bandwidth, high + 5 * bandwidth), weights=weight, density=True
        )
        heights = gaussian_filter1d(heights, bandwidth / (edges[1] - edges[0]), mode="constant")
        design = LinearDesign.from_sample(sample) if LinearDesign.fits(sample) else None
        return cls(mean, np.column_stack([location, np.log(scale)]), (edges[1:] + edges[:-1]) / 2, heights, design)

    @property
    def learned(self) -> Sequence[Model]:
        return self.mean.learned

    def grown(self, sample: Sample, patterns: Mapping[str, Pattern]) -> "LocationScale":
        return self.from_mean(sample, self.mean.grown(sample, patterns))

    def scale(self, rows: Rows) -> Array:
        return np.exp(self.parameters(rows)[:, 1])

    def parameters(self, rows: Rows) -> Array:
        return self.values[rows.position]

    def density(self, dose: Array, rows: Rows, parameters: Array) -> Array:
        scale = np.exp(parameters[:, 1:])
        standard = (self.mean.transform(dose) - parameters[:, :1]) / scale
        return np.interp(standard, self.nodes, self.heights) / scale * self.mean.transform.slope(dose)

    def estimating_equations(self, rows: Rows) -> EstimatingEquations | None:
        """A learner has no equations. It is taken to respond to a row as a ridge regression on the covariates would."""
        if self.design is None:
            return None
        residual = self.mean.transform(rows.dose) - self.parameters(rows)[:, 0]
        ridge, none = self.design.size * len(rows) / len(self.values), np.zeros(len(rows))
        return regression_equations(self.design(rows.covariates), rows, residual, none + 1, none, 1, ridge)
