"""The dose's density, from a learned mean and scale."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array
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
    scores: Callable[[Rows], Array]
    size: int  # the rows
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

        mean = mean.with_spread(sample)
        scores = sample.tabulated(mean.scores)

        def standardised(rows: Rows) -> Array:
            location, log_scale = scores(rows).T
            return (mean.transform(rows.dose) - location) / np.exp(log_scale)

        # The residuals stand in for the dose and the outcome, so that they are computed once.
        standard = sample.rows.assign(
            dose=standardised, outcome=lambda rows: mean.transform(rows.dose) - scores(rows)[:, 0]
        ).drop_covariates()
        size = standard.chunks().total(lambda rows: np.abs(rows.outcome).sum()) / len(sample)
        least = blur * mean.transform.slope(sample.doses.quantile([0.5])).item() / size
        low, lower, upper, high = standard.doses().quantile([0, 0.25, 0.75, 1])
        bandwidth = max(0.7 * max(upper - lower, 0.3) * len(sample) ** -0.2, least)
        span = low - 5 * bandwidth, high + 5 * bandwidth
        mass = standard.chunks().total(
            lambda rows: np.histogram(rows.dose, DENSITY_NODES, span, weights=rows.weight)[0]
        )
        step = np.ptp(span) / DENSITY_NODES
        heights = gaussian_filter1d(mass / mass.sum() / step, bandwidth / step, mode="constant")
        design = LinearDesign.from_sample(sample) if LinearDesign.fits(sample) else None
        return cls(mean, scores, len(sample), span[0] + step * (np.arange(DENSITY_NODES) + 0.5), heights, design)

    @property
    def learned(self) -> Sequence[Model]:
        return self.mean.learned

    def grown(self, sample: Sample, patterns: Mapping[str, Pattern]) -> "LocationScale":
        return self.from_mean(sample, self.mean.grown(sample, patterns))

    def scale(self, rows: Rows) -> Array:
        return np.exp(self.parameters(rows)[:, 1])

    def parameters(self, rows: Rows) -> Array:
        return self.scores(rows)

    def density(self, dose: Array, rows: Rows, parameters: Array) -> Array:
        scale = np.exp(parameters[:, 1:])
        # The nodes are evenly spaced, so no search is needed, and np.interp's would be most of the time.
        step = np.ptp(self.nodes) / (len(self.nodes) - 1)
        place = (self.mean.transform(dose) - (parameters[:, :1] + self.nodes[0] * scale)) / (step * scale)
        node = np.clip(place, 0, len(self.nodes) - 1, out=place).astype(np.intp)
        place -= node
        place *= np.diff(self.heights, append=0).take(node, mode="clip")
        place += self.heights.take(node, mode="clip")
        return place / scale * self.mean.transform.slope(dose)

    def estimating_equations(self, rows: Rows) -> EstimatingEquations | None:
        """A learner has no equations. It is taken to respond to a row as a ridge regression on the covariates would."""
        if self.design is None:
            return None
        residual = self.mean.transform(rows.dose) - self.parameters(rows)[:, 0]
        ridge, none = self.design.size * len(rows) / self.size, np.zeros(len(rows))
        return regression_equations(self.design(rows.covariates), rows, residual, none + 1, none, 1, ridge)
