"""What a learner is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, small_argsort, take_rows
from causalcurve.core.chunks import Chunks
from causalcurve.core.distribution import Distribution
from causalcurve.core.dose_basis import DoseBasis
from causalcurve.core.family import Family
from causalcurve.core.scale import Scale
from causalcurve.data.rows import CHUNK_ROWS, is_drawn
from causalcurve.options import Options
from causalcurve.regression.kernel import Coordinates
from causalcurve.regression.neighbours import Pattern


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
    mass_points: Array = field(default_factory=lambda: np.empty(0))
    heaps: Array = field(default_factory=lambda: np.empty(0))  # doses that may have a level of their own
    whole: "WholeSample | None" = None  # of which these rows are all or a random part

    def __len__(self) -> int:
        return len(self.target)

    def part(self, rows: slice | Array) -> "Training":
        """With the weights and folds that they have here."""
        names = ("target", "weight", "unit", "fold", *(() if self.dose is None else ("dose",)))
        covariates = take_rows(self.covariates, rows)
        return replace(self, covariates=covariates, whole=None, **{name: getattr(self, name)[rows] for name in names})

    def __getitem__(self, index: Array) -> "Training":
        subset = self.part(np.arange(len(self))[index])
        fold = np.unique(subset.fold, return_inverse=True)[1]
        return replace(subset, weight=subset.weight / subset.weight.mean(), fold=fold)

    @property
    def folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def clusters(self) -> int:
        """None, where rows are independent."""
        counts = np.bincount(self.unit)
        return len(counts) * int(counts.max() > 1)

    @property
    def random_state(self) -> int:
        """The seed, in the range that scikit-learn takes."""
        return self.seed % 2**32

    def scale(self, values: Array) -> Scale:
        """A constant column gets an infinite sd, which standardises it to zero."""
        return _without_constants(Scale.from_chunks(Chunks([(values, self.weight)])))

    def by_fold(self) -> "Training":
        """Sorted, so that each fold is a slice."""
        return self.part(small_argsort(self.fold))

    def of_dose(self, target: Array) -> "Training":
        """The regression of a function of the dose on the covariates."""
        return replace(self, dose=None, target=target, family=Family(), whole=None)

    def at_most(self, rows: int) -> "Training":
        """A random subsample, where there are more rows than a learner can use."""
        return self if len(self) <= rows else self[is_drawn(np.arange(len(self)), rows / len(self))]


@dataclass(frozen=True, eq=False)
class WholeSample:
    """For a learner that searches on some rows, and then sums over all."""

    chunks: Chunks[Training]
    size: int
    clusters: int  # none, where rows are independent
    folds: int
    covariate_scale: Scale
    doses: Distribution | None
    bases: dict[int, Any] = field(default_factory=dict)  # of its covariates, which its regressions share

    @classmethod
    def from_training(cls, training: Training) -> "WholeSample":
        doses = None if training.dose is None else Distribution.from_values(training.dose, training.weight)
        step = CHUNK_ROWS // 2
        return cls(
            Chunks(range(0, len(training), step), lambda start: [training.part(slice(start, start + step))]),
            len(training),
            training.clusters,
            training.folds,
            training.scale(training.covariates),
            doses,
        )

    @property
    def scale(self) -> Scale:
        return _without_constants(self.covariate_scale)


def _without_constants(scale: Scale) -> Scale:
    return Scale(scale.centre, np.where(scale.sd > 1e-13 * np.abs(scale.centre), scale.sd, np.inf))


class Model(ABC):
    smooth = False  # whether `curves` can give derivatives

    def family(self, given: Family) -> Family:
        """The family that the model took, in the target's units."""
        return given

    def whole(self) -> "Model | None":
        """The fit to all rows, where one that left out a fold came with it."""
        return None

    def held_out(self, fold: Array) -> "Model | None":
        """Where every fold's fit came with it: one model for rows of these folds, which are sorted."""
        return None

    @property
    def dose_basis(self) -> DoseBasis | None:
        """That of its curves, if it learned one."""
        return None

    def importance(self, covariates: int) -> Array:
        """How much each matters, where the model can tell."""
        return np.zeros(covariates)

    def kernels(self) -> list[Coordinates]:
        """Where it measures how alike rows are."""
        return []

    def choices(self) -> list[str]:
        """What the learner decided that a summary should mention."""
        return []

    @abstractmethod
    def predict(self, dose: Array | None, covariates: Array) -> Array: ...

    def curves(self, covariates: Array, at: Array, deriv: int = 0) -> Array:
        """Each row's prediction at each dose."""
        return np.column_stack([self.predict(np.full(len(covariates), dose), covariates) for dose in at])

    def projected(self, covariates: Array, at: Array, projection: Array) -> Array:
        """The `curves` times a matrix."""
        return self.curves(covariates, at) @ projection


class Learner(Options, ABC):
    many_targets = False  # whether one fit can take a target with several columns

    def most_rows(self, size: int) -> int:
        """Of a sample of this size, that it needs in memory."""
        return size

    @abstractmethod
    def fit(self, training: Training) -> Model: ...

    def cross_fit(self, training: Training, tick: Callable[[], object]) -> Sequence[Model]:
        """For each fold, a model that has not seen it. `tick` reports a fold done."""
        models = []
        for fold in range(training.folds):
            models.append(self.fit(training[training.fold != fold]))
            tick()
        return models

    def keeps_terms(self, rows: int, covariates: int) -> bool:
        """Whether, on a sample so large, a bootstrap may `refit` its models and not start again."""
        return False

    def refit(self, models: Sequence[Model], training: Training) -> Sequence[Model]:
        """The same terms, under other weights."""
        raise NotImplementedError

    def grow(self, models: Sequence[Model], training: Training, patterns: Sequence[Pattern]) -> Sequence[Model]:
        """The models that `training` gave, with more room in the patterns' columns, if the learner can give it."""
        return models
