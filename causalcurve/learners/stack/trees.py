"""Boosted trees on what the splines leave: kinks, steps and deeper interactions of the covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, bin_numbers
from causalcurve.core.threads import one_thread
from causalcurve.learners.base import Training
from causalcurve.learners.stack.columns import ALL_ROWS, Fold
from causalcurve.learners.stack.ridge import working

GROUPS = 3  # of folds: trees are slow, so several folds share one fit
FEWEST_ROWS = 300  # on fewer, the held-out gain is noise
MOST_COLUMNS = 40  # the trees' time is in proportion to them
BINS = 63  # a quarter of scikit-learn's, for speed
LEAST_GAIN = 0.004  # of the held-out squared error


@dataclass(frozen=True, eq=False)
class Trees:
    models: Sequence[Any]
    edges: dict[int, Array]  # of the bins of each column that is used

    def predict(self, covariates: Array, fold: Fold) -> Array:
        inputs, groups = _bin(covariates, self.edges), np.broadcast_to(fold, len(covariates)) % len(self.models)
        with one_thread("openmp"):
            if np.all(fold == ALL_ROWS):
                return np.mean([model.predict(inputs) for model in self.models], axis=0)
            predicted = np.empty(len(inputs))
            for group in np.unique(groups):
                predicted[groups == group] = self.models[group].predict(inputs[groups == group])
            return predicted


def _bin(covariates: Array, edges: dict[int, Array]) -> Array:
    """Binned once here, since scikit-learn's weighted quantiles cost more than the trees."""
    return np.column_stack([bin_numbers(-covariates[:, column], -cuts) for column, cuts in edges.items()])


def fit_trees(training: Training, held_out_eta: Array, used: Sequence[int]) -> Trees | None:
    """None unless they lower the held-out error. Of many covariates, those `used` by the splines come first."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    groups = min(GROUPS, training.folds)
    if len(training) < FEWEST_ROWS or groups < 2:
        return None
    columns = list(dict.fromkeys([*used, *range(training.covariates.shape[1])]))[:MOST_COLUMNS]
    cuts = np.quantile(training.covariates[:, columns], np.arange(1, BINS) / BINS, axis=0, method="lower")
    edges = dict(zip(columns, cuts.T, strict=True))
    inputs, (weight, response) = _bin(training.covariates, edges), working(training, held_out_eta)
    residual, models, rounds = response - held_out_eta, [], 200
    for group in range(groups):
        held = training.fold % groups == group
        model = HistGradientBoostingRegressor(
            max_iter=rounds,
            max_leaf_nodes=8,
            max_features=0.5,
            early_stopping=not group,
            tol=0,
            random_state=training.random_state,
        )
        validation = (
            {} if group else {"X_val": inputs[held], "y_val": residual[held], "sample_weight_val": weight[held]}
        )
        with one_thread("openmp"):
            models.append(model.fit(inputs[~held], residual[~held], weight[~held], **validation))
        if not group:
            scores = model.validation_score_
            if scores[-1] < (1 - LEAST_GAIN) * scores[0]:
                return None
            rounds = model.n_iter_
    return Trees(models, edges)
