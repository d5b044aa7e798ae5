"""The default learner, and its choice of link."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from causalcurve.core.family import Binomial, Family, Poisson
from causalcurve.core.threads import own_threads
from causalcurve.data.rows import SUBSAMPLE_ROWS
from causalcurve.learners.base import Learner, Model, Training, WholeSample
from causalcurve.learners.stack.model import StackModel
from causalcurve.learners.stack.search import has_every_line
from causalcurve.learners.stack.stacking import Stacking, reweighted
from causalcurve.learners.stack.subsamples import FEWEST_SEARCHED, checked_rows
from causalcurve.learners.stack.terms import Bases
from causalcurve.regression.neighbours import Pattern

USUAL_COVARIATES = 50  # beyond which a search is slow on fewer rows too
NEAR_FLOOR = 0.2  # where the first decile may lie, as a share of the way from the least outcome to the mean


@dataclass(frozen=True)
class Stack(Learner):
    """The default learner: sparse splines, kernels and trees, combined by held-out loss.

    Notes
    -----
    Its members are a linear model; a sparse additive model with cycles and products of two or three variables; two
    single-index models; and, where the residuals ask for it, a kernel model. Each has a prior learned by marginal
    likelihood. Boosted trees on the covariates are added where they lower the held-out error. The fit is smooth in the
    dose, but for any jumps, kinks and heaps that it finds. Beyond 10,000 rows it searches on
    a subsample, then refits on all rows and adds any terms that only they show.

    References
    ----------
    van der Laan, Polley and Hubbard (2007). Super learner. Statistical Applications in Genetics and Molecular Biology.

    Wood (2017). Generalized Additive Models: An Introduction with R.

    Examples
    --------
    >>> import causalcurve as cc
    >>> cc.PlugIn(learner=cc.learners.Stack())
    PlugIn(learner=Stack(), folds=1)
    """

    def most_rows(self, size: int) -> int:
        return max(SUBSAMPLE_ROWS, checked_rows(size))

    @own_threads()
    def fit(self, training: Training) -> StackModel:
        training = replace(training, whole=(whole := training.whole or WholeSample.from_training(training)))
        target, family = training.target, training.family
        mean = training.weight @ target / len(target)
        sd = np.sqrt(training.weight @ (target - mean) ** 2 / len(target))
        if sd <= 1e-14 * abs(mean):
            return StackModel(Bases(training, whole), [], Family(), mean, 0)
        if isinstance(family, Binomial):
            return Stacking.start(training, Binomial(), family.low, family.high - family.low).finish()
        if isinstance(family, Poisson):
            return Stacking.start(training, Poisson(), 0, mean).finish()

        rivals, floor = [Stacking.start(training, Family(), mean, sd)], target.min()
        count = floor >= 0 and (target == np.round(target)).all() and mean - floor < 5 * sd
        leaning = np.quantile(target, 0.1) - floor < NEAR_FLOOR * (mean - floor) and mean - floor < 1.5 * sd
        if training.dose is not None and not family.stated and (count or leaning):
            # A count, or any outcome that leans on a floor, may be better described by a log link.
            rivals.append(Stacking.start(training, Poisson(), floor, mean - floor))
        if len(rivals) == 1:
            return rivals[0].finish()
        searched, predicted = rivals[0].searched, np.array([rival.held_out_mean() for rival in rivals])
        weight = searched.weight / np.maximum(predicted.mean(axis=0) - floor, 0.2 * (mean - floor))
        return rivals[np.argmin((searched.target - predicted) ** 2 @ weight)].finish()

    def cross_fit(self, training: Training, tick: Callable[[], object]) -> Sequence[Model]:
        """Terms and penalties are chosen once, on all rows. Coefficients are fitted without the fold."""
        model = self.fit(training)
        return [replace(model, fold=fold) for fold in range((training.whole or training).folds)]

    def keeps_terms(self, rows: int, covariates: int) -> bool:
        """Where a search is slow, unless it is what chooses among the covariates."""
        return rows * max(covariates, USUAL_COVARIATES) > FEWEST_SEARCHED * USUAL_COVARIATES and has_every_line(
            covariates, rows
        )

    @own_threads()
    def refit(self, models: Sequence[Model], training: Training) -> Sequence[Model]:
        stacks = cast(Sequence[StackModel], models)
        model = reweighted(stacks[0], cast(WholeSample, training.whole))
        return [replace(model, fold=stack.fold) for stack in stacks]

    @own_threads()
    def grow(self, models: Sequence[Model], training: Training, patterns: Sequence[Pattern]) -> Sequence[Model]:
        """With a kernel for each pattern."""
        stacks = [model for model in models if isinstance(model, StackModel) and model.additive]
        if not stacks:
            return models
        model = Stacking(training, stacks[0]).grown(patterns)
        return models if model is stacks[0] else [replace(model, fold=stack.fold) for stack in stacks]
