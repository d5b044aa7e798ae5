"""Predictions for each row from a model that never saw it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, runs, small_argsort
from causalcurve.core.family import Family
from causalcurve.core.keyed import Folds
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.learners.base import Learner, Model, Training, WholeSample
from causalcurve.progress import progress_bar
from causalcurve.regression.neighbours import Pattern

INNER_FOLDS = 5  # for a learner's own tuning, where there is no cross-fitting


@dataclass(frozen=True, eq=False)
class CrossFitting:
    """A method's folds, which all its nuisance models share."""

    folds: Folds
    held_out: bool = True
    bases: dict[tuple[str, ...], dict[int, Any]] = field(default_factory=dict)  # by the covariates' names

    @classmethod
    def deal(cls, sample: Sample, count: int, seed: int, *, shuffle: bool = True) -> "CrossFitting":
        """Unless shuffled, folds are consecutive runs of units."""
        held_out, units = count > 1, sample.units
        count = min(count if held_out else INNER_FOLDS, units)
        if not shuffle:
            return cls(Folds(count, seed, np.arange(units) * count // units), held_out)
        return cls(sample.folds(count, seed), held_out)

    def training(self, sample: Sample, learner: Learner, of_dose: Callable[[Rows], Array] | None = None) -> Training:
        """Of the outcome; or else of a function of the dose, on the covariates alone."""
        folds, family, treatment = self.folds, Family() if of_dose else sample.family, sample.treatment

        def read(rows: Rows) -> Training:
            dose, target = (None, of_dose(rows)) if of_dose else (rows.dose, rows.outcome)
            columns = dose, rows.covariates.dense(), target, rows.weight, rows.unit, folds[rows.unit]
            return Training(*columns, family, folds.seed)

        sizes = len(sample), sample.units * sample.clustered, folds.count
        doses = None if of_dose else treatment.reference
        whole = WholeSample(
            sample.chunks.map(read), *sizes, sample.covariate_scale, doses, self.bases.setdefault(sample.terms, {})
        )
        rows = sample.collect(learner.most_rows(len(sample)))
        heaps = np.empty(0) if of_dose else treatment.heaps(rows.dose)
        return replace(read(rows), mass_points=treatment.mass_points, heaps=heaps, whole=whole)

    def fit(self, learner: Learner, training: Training, progress: bool = False) -> "CrossFit":
        if not self.held_out:
            return CrossFit(learner, self, [learner.fit(training)], training.heaps)
        with progress_bar(training.folds, "Cross-fitting", progress) as bar:
            return CrossFit(learner, self, learner.cross_fit(training, bar.update), training.heaps)

    def fit_outcome(self, sample: Sample, learner: Learner, progress: bool = False) -> "CrossFit":
        """g(t, x) = E[Y | t, x]."""
        return self.fit(learner, self.training(sample, learner), progress)


@dataclass(frozen=True, eq=False)
class CrossFit:
    learner: Learner
    crossfitting: CrossFitting
    models: Sequence[Model]
    heaps: Array

    @property
    def smooth(self) -> bool:
        return self.models[0].smooth

    def describe(self, learner: object) -> str:
        """`learner` is as the user gave it."""
        name = learner if isinstance(learner, str) else type(learner).__name__
        folds = [f"cross-fitted in {len(self.models)} folds"] if self.crossfitting.held_out else []
        return ", ".join([name, *self.models[0].choices(), *folds])

    def grown(self, training: Training, patterns: Sequence[Pattern]) -> "CrossFit":
        return replace(self, models=self.learner.grow(self.models, training, patterns))

    def keeps_terms(self, sample: Sample) -> bool:
        return self.learner.keeps_terms(len(sample), len(sample.terms))

    def reweighted(self, training: Training) -> "CrossFit":
        """For a bootstrap, where it `keeps_terms`."""
        return replace(self, models=self.learner.refit(self.models, training))

    def outcome_reweighted(self, sample: Sample) -> "CrossFit":
        return self.reweighted(self.crossfitting.training(sample, self.learner))

    def predict(self, rows: Rows, *, with_dose: bool = True) -> Array:
        return self.each(
            rows, lambda model, part: model.predict(part.dose if with_dose else None, part.covariates.dense())
        )

    def curves(self, rows: Rows, at: Array, deriv: int = 0) -> Array:
        return self.each(rows, lambda model, part: model.curves(part.covariates.dense(), at, deriv))

    def projected(self, rows: Rows, at: Array, projection: Array) -> Array:
        return self.each(rows, lambda model, part: model.projected(part.covariates.dense(), at, projection))

    def average(self, covariates: Array, at: Array) -> Array:
        return self.of_new_rows(lambda model: model.curves(covariates, at))

    def of_new_rows(self, read: Callable[[Model], Array]) -> Array:
        whole = self.models[0].whole()
        return read(whole) if whole else reduce(np.add, map(read, self.models)) / len(self.models)

    def each(self, rows: Rows, read: Callable[[Model, Rows], Array]) -> Array:
        if self.crossfitting.held_out:
            fold = self.crossfitting.folds[rows.unit]
            order = small_argsort(fold)
            fold, rows = fold[order], rows[order]
            joint = self.models[0].held_out(fold)
            parts = [(joint, rows)] if joint else [(self.models[number], rows[own]) for number, own in runs(fold)]
            found = [read(*part) for part in parts]
            values = np.empty((len(rows), *found[0].shape[1:]))
            values[order] = found[0] if joint else np.concatenate(found)
        else:
            values = read(self.models[0], rows)
        if not np.isfinite(values).all():
            raise CausalCurveError("The learner predicted values that are not finite. Try another learner.")
        return values

    def residual_variance(self, sample: Sample, *, refit: bool) -> float:
        """Out of fold. With `refit`, the sample may have other covariates than the fit's."""
        outcome = self
        if refit or not self.crossfitting.held_out:
            outcome = replace(self.crossfitting, held_out=True).fit_outcome(sample, self.learner)
        return sample.chunks.total(lambda rows: rows.weight @ (rows.outcome - outcome.predict(rows)) ** 2) / len(sample)
