"""Cross-validation on narrow bins of the dose, so that its cost does not grow with the rows."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.rows import Rows
from causalcurve.core.sample import Sample

T = TypeVar("T")

FOLDS = 5
BINS = 300


def cross_validate(
    sample: Sample, candidates: Sequence[T], predict: Callable[[T, Array, Array, Array], Array], seed: int
) -> T:
    """The candidate with the least held-out weighted squared error.

    `predict(candidate, dose, outcome, mass)` returns its fit at the same doses. Dose and outcome are standardised.
    """
    edges = sample.doses.spread_quantiles(np.linspace(0, 1, BINS))
    folds = min(FOLDS, sample.units)
    fold = sample.folds(folds, seed)

    def sums(rows: Rows) -> Array:
        cell = fold[rows.unit] * len(edges) + np.searchsorted(edges, rows.dose)
        columns = (1, sample.dose_scale(rows.dose), sample.outcome_scale(rows.outcome))
        return np.array([np.bincount(cell, rows.mass * column, folds * len(edges)) for column in columns])

    cells = sample.narrow().chunks.total(sums).reshape(3, folds, -1)
    mass, dose, outcome = cells[..., cells[0].sum(axis=0) > 0]
    dose = dose.sum(axis=0) / mass.sum(axis=0)
    errors = np.zeros(len(candidates))
    for held_mass, held_outcome in zip(mass, outcome, strict=True):
        training_mass = np.maximum(mass.sum(axis=0) - held_mass, 1e-9)
        training_mean = (outcome.sum(axis=0) - held_outcome) / training_mass
        for number, candidate in enumerate(candidates):
            fitted = predict(candidate, dose, training_mean, training_mass)
            errors[number] += held_mass @ fitted**2 - 2 * held_outcome @ fitted
    # Candidates come smoothest first, and a tie goes to the smoothest.
    return candidates[int(np.argmax(errors <= errors.min() + 1e-9 * len(sample)))]
