"""What a learner is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.options import Options


@dataclass(frozen=True, eq=False)
class Training:
    """A regression of `target` on the covariates and, unless it is None, the dose. All are in the user's units."""

    dose: Array | None
    covariates: Array
    target: Array
    weight: Array
    unit: Array
    fold: Array
    family: Family = field(default_factory=Family)
    seed: int = 0

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, index: Array) -> "Training":
        names = ("covariates", "target", "weight", "unit", "fold", *(() if self.dose is None else ("dose",)))
        subset = replace(self, **{name: getattr(self, name)[index] for name in names})
        return replace(subset, weight=subset.weight / subset.weight.mean())

    @property
    def folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def inputs(self) -> Array:
        return join(self.dose, self.covariates)

    def at_most(self, rows: int) -> "Training":
        """A random subsample, where there are more rows than a learner can use."""
        if len(self) <= rows:
            return self
        return self[np.sort(np.random.default_rng(self.seed).choice(len(self), rows, replace=False))]


def join(dose: Array | None, covariates: Array) -> Array:
    """The dose, if there is one, is the first column."""
    return covariates if dose is None else np.column_stack([dose, covariates])


class Model(ABC):
    smooth = False  # whether `curves` can give derivatives

    @abstractmethod
    def predict(self, dose: Array | None, covariates: Array) -> Array: ...

    def curves(self, covariates: Array, at: Array, order: int = 0) -> Array:
        """Each row's prediction at each dose."""
        return np.column_stack([self.predict(np.full(len(covariates), dose), covariates) for dose in at])


class Learner(Options, ABC):
    @abstractmethod
    def fit(self, training: Training) -> Model: ...

    def cross_fit(self, training: Training, folds: int) -> Sequence[Model]:
        """For each fold, a model that has not seen it."""
        return [self.fit(training[training.fold != fold]) for fold in range(folds)]

    def fit_many(self, training: Training, targets: Array) -> Model:
        """One model whose predictions have a column for each column of `targets`."""
        return _SideBySide([self.fit(replace(training, target=target)) for target in targets.T])


@dataclass(frozen=True, eq=False)
class _SideBySide(Model):
    models: Sequence[Model]

    def predict(self, dose: Array | None, covariates: Array) -> Array:
        return np.column_stack([model.predict(dose, covariates) for model in self.models])
