"""Predictions for each row from a model that never saw it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.core.keyed import Folds
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.learners.base import Learner, Model, Training
from causalcurve.progress import progress_bar

INNER_FOLDS = 5


def outcome_training(sample: Sample, folds: int, seed: int, most: int | None = None) -> Training:
    """Without cross-fitting, learners still get folds, for their own tuning."""
    rows, dealt = sample.collect(most), sample.folds(min(INNER_FOLDS if folds == 1 else folds, sample.units), seed)
    columns = rows.dose, rows.covariates.dense(), rows.outcome, rows.weight, rows.unit
    return Training(*columns, dealt[rows.unit], sample.family, seed, dealt, sample.treatment.mass_points)


def dose_training(training: Training, target: Array | None = None) -> Training:
    """The regression of the dose, or of a function of it, on the covariates."""
    return replace(training, dose=None, target=np.asarray(training.dose if target is None else target), family=Family())


@dataclass(frozen=True, eq=False)
class CrossFit:
    models: Sequence[Model]
    folds: Folds | None  # None without cross-fitting

    @classmethod
    def fit(cls, learner: Learner, training: Training, folds: int, progress: bool = False) -> "CrossFit":
        if folds == 1:
            return cls([learner.fit(training)], None)
        with progress_bar(training.folds, "Cross-fitting", progress) as bar:
            return cls(learner.cross_fit(training, bar.update), training.dealt)

    @property
    def smooth(self) -> bool:
        return self.models[0].smooth

    def describe(self, learner: object) -> str:
        """`learner` is as the user gave it."""
        name = learner if isinstance(learner, str) else type(learner).__name__
        folds = [f"cross-fitted in {len(self.models)} folds"] * (len(self.models) > 1)
        return ", ".join([name, *self.models[0].choices(), *folds])

    def predict(self, rows: Rows, *, with_dose: bool = True) -> Array:
        return self.each(
            rows, lambda model, part: model.predict(part.dose if with_dose else None, part.covariates.dense())
        )

    def curves(self, rows: Rows, at: Array, deriv: int = 0) -> Array:
        return self.each(rows, lambda model, part: model.curves(part.covariates.dense(), at, deriv))

    def average(self, covariates: Array, at: Array) -> Array:
        return self.of_new_rows(lambda model: model.curves(covariates, at))

    def of_new_rows(self, read: Callable[[Model], Array]) -> Array:
        whole = self.models[0].whole()
        return read(whole) if whole else reduce(np.add, map(read, self.models)) / len(self.models)

    def each(self, rows: Rows, read: Callable[[Model, Rows], Array]) -> Array:
        fold = self.folds[rows.unit] if self.folds else np.zeros(len(rows), dtype=int)
        parts = [read(self.models[number], rows[fold == number] if self.folds else rows) for number in np.unique(fold)]
        values = np.empty((len(rows), *parts[0].shape[1:]))
        values[np.argsort(fold, kind="stable")] = np.concatenate(parts)
        if not np.isfinite(values).all():
            raise CausalCurveError("The learner predicted values that are not finite. Try another learner.")
        return values


def held_out_residuals(learner: Learner, seed: int, fitted: tuple[Sample, CrossFit], sample: Sample) -> Array:
    """`FittedCurve.residuals`. The `fitted` models serve for their own sample, if they were cross-fitted."""
    own, outcome = fitted
    if sample.rows.covariates is not own.rows.covariates or len(outcome.models) == 1:
        folds = max(len(outcome.models), INNER_FOLDS)
        outcome = CrossFit.fit(learner, outcome_training(sample, folds, seed), folds)
    return sample.chunks.stack(lambda rows: rows.outcome - outcome.predict(rows))
