"""The dose model that a learner gives, on a method's own folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.data.transform import Transform
from causalcurve.learners.base import Learner, Model, Training
from causalcurve.nuisance.crossfit import CrossFit, CrossFitting
from causalcurve.nuisance.dose_model import DoseModel
from causalcurve.regression.neighbours import Pattern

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

    def reweighted(self, sample: Sample) -> "ExpectedDose":
        """For a bootstrap, where the learner `keeps_terms`."""
        fit = self.regression
        model = replace(self, regression=fit.reweighted(_of_dose(sample, fit.learner, fit.crossfitting)))
        return replace(model, spread=self.spread.reweighted(model._of_spread(sample))) if self.spread else model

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
        fit, transform = self.regression, self.transform
        return fit.crossfitting.training(
            sample, fit.learner, lambda rows: np.abs(transform(rows.dose) - fit.predict(rows, with_dose=False))
        )


def _of_dose(sample: Sample, learner: Learner, crossfitting: CrossFitting) -> Training:
    transform = sample.treatment.symmetrising
    return crossfitting.training(sample, learner, lambda rows: transform(rows.dose))
