"""The dose model that a learner gives, on a method's own folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.data.linear import LinearDesign
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.data.transform import Transform
from causalcurve.inference.influence import EstimatingEquations
from causalcurve.learners.base import Learner, Model, Training
from causalcurve.nuisance.crossfit import CrossFit, CrossFitting
from causalcurve.nuisance.dose_model import DoseDensity, DoseModel, regression_equations
from causalcurve.regression.neighbours import Pattern

DENSITY_NODES = 2048  # many to a bandwidth, so that interpolating between them adds no error
LEAST_SCALE = 0.2  # of the typical one; a scale near zero would give a row a spike for a density


@dataclass(frozen=True, eq=False)
class ExpectedDose(DoseModel):
    """E[T | X], for the symmetrised dose; and, once asked for, its spread: the mean absolute residual."""

    transform: Transform
    regression: CrossFit
    spread: CrossFit | None = None
    typical_spread: float = 1

    @classmethod
    def fit(cls, sample: Sample, learner: Learner, crossfitting: CrossFitting) -> "ExpectedDose":
        transform = sample.treatment.symmetrising
        return cls(transform, crossfitting.fit(learner, _of_dose(sample, learner, crossfitting)))

    def refit(self, sample: Sample) -> "ExpectedDose":
        return self.fit(sample, self.regression.learner, self.regression.crossfitting)

    def with_spread(self, sample: Sample) -> "ExpectedDose":
        if self.spread:
            return self
        training = self._of_spread(sample)
        spread = self.regression.crossfitting.fit(self.regression.learner, training)
        return replace(self, spread=spread, typical_spread=float(training.target.mean()))

    def grown(self, sample: Sample, patterns: Mapping[str, Pattern]) -> "ExpectedDose":
        fit, model = self.regression, self
        if "mean" in patterns:
            model = replace(
                self, regression=fit.grown(_of_dose(sample, fit.learner, fit.crossfitting), [patterns["mean"]])
            )
        if "spread" in patterns and self.spread:
            return replace(model, spread=self.spread.grown(self._of_spread(sample), [patterns["spread"]]))
        return model.with_spread(sample) if "spread" in patterns else model

    @property
    def learned(self) -> Sequence[Model]:
        return [fit.models[0] for fit in (self.regression, self.spread) if fit]

    def location(self, rows: Rows) -> Array:
        return self.regression.predict(rows, with_dose=False)

    def scale(self, rows: Rows) -> Array:
        return self._floored(self.spread.predict(rows, with_dose=False)) if self.spread else super().scale(rows)

    def scores(self, rows: Rows) -> Array:
        """A column for the location, and one for the log scale if it varies."""
        return np.column_stack([self.location(rows), *([np.log(self.scale(rows))] if self.spread else [])])

    def of_new_rows(self, covariates: Array) -> Array:
        """Their `scores`."""
        location, *scale = (
            fit.of_new_rows(lambda model: model.predict(None, covariates))
            for fit in (self.regression, self.spread)
            if fit
        )
        return np.column_stack([location, *(np.log(self._floored(values)) for values in scale)])

    def _floored(self, scale: Array) -> Array:
        return np.maximum(scale, LEAST_SCALE * self.typical_spread) + 1e-12

    def _of_spread(self, sample: Sample) -> Training:
        fit = self.regression
        sample = replace(sample, rows=sample.collect(fit.learner.most_rows))
        training = _of_dose(sample, fit.learner, fit.crossfitting)
        return training.of_dose(np.abs(training.target - sample.chunks.stack(self.location)))


def _of_dose(sample: Sample, learner: Learner, crossfitting: CrossFitting) -> Training:
    training = crossfitting.training(sample, learner)
    return training.of_dose(sample.treatment.symmetrising(np.asarray(training.dose)))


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
