"""The dose model that a learner gives, on a method's own folds."""

from dataclasses import dataclass, replace

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.data.linear import LinearDesign
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.data.transform import Transform
from causalcurve.inference.influence import EstimatingEquations
from causalcurve.learners.base import Learner
from causalcurve.nuisance.crossfit import CrossFit, CrossFitting
from causalcurve.nuisance.dose_model import DoseDensity, DoseModel, regression_equations

DENSITY_NODES = 2048  # many to a bandwidth, so that interpolating between them adds no error
LEAST_SCALE = 0.2  # of the typical one; a scale near zero would give a row a spike for a density


@dataclass(frozen=True, eq=False)
class ExpectedDose(DoseModel):
    """E[T | X], for the symmetrised dose."""

    transform: Transform
    regression: CrossFit

    @classmethod
    def fit(cls, sample: Sample, learner: Learner, crossfitting: CrossFitting) -> "ExpectedDose":
        transform, training = sample.treatment.symmetrising, crossfitting.training(sample, learner)
        return cls(transform, crossfitting.fit(learner, training.of_dose(transform(np.asarray(training.dose)))))

    def refit(self, sample: Sample) -> "ExpectedDose":
        return self.fit(sample, self.regression.learner, self.regression.crossfitting)

    def location(self, rows: Rows) -> Array:
        return self.regression.predict(rows, with_dose=False)

    def of_new_rows(self, covariates: Array) -> Array:
        return self.regression.of_new_rows(lambda model: model.predict(None, covariates))

    def location_and_scale(self, sample: Sample) -> tuple[Array, Array]:
        """For each row of a sample in memory. The scale is the mean absolute residual, by the same learner."""
        learner, crossfitting, rows = self.regression.learner, self.regression.crossfitting, sample.rows
        location = sample.chunks.stack(self.location)
        distance = np.abs(self.transform(rows.dose) - location)
        training = crossfitting.training(replace(sample, rows=replace(rows, outcome=distance)), learner)
        fit = crossfitting.fit(learner, training.of_dose(training.target))
        scale = sample.chunks.stack(lambda chunk: fit.predict(chunk, with_dose=False))
        return location, np.maximum(scale, LEAST_SCALE * distance.mean()) + 1e-12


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
    def fit(cls, sample: Sample, learner: Learner, crossfitting: CrossFitting, *, blur: float = 0) -> "LocationScale":
        """`blur` is the least bandwidth of the density, in the dose's units at its median."""
        from scipy.ndimage import gaussian_filter1d

        mean, weight = ExpectedDose.fit(sample, learner, crossfitting), sample.rows.weight
        location, scale = mean.location_and_scale(sample)
        residual = mean.transform(sample.rows.dose) - location
        blur *= mean.transform.slope(sample.doses.quantile([0.5])).item() / np.abs(residual).mean()
        low, lower, upper, high = Distribution.from_values(residual / scale, weight).quantile([0, 0.25, 0.75, 1])
        bandwidth = max(0.7 * max(upper - lower, 0.3) * len(sample) ** -0.2, blur)
        heights, edges = np.histogram(
            residual / scale, DENSITY_NODES, (low - 5 * bandwidth, high + 5 * bandwidth), weights=weight, density=True
        )
        heights = gaussian_filter1d(heights, bandwidth / (edges[1] - edges[0]), mode="constant")
        design = LinearDesign.from_sample(sample) if LinearDesign.fits(sample) else None
        return cls(mean, np.column_stack([location, np.log(scale)]), (edges[1:] + edges[:-1]) / 2, heights, design)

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
