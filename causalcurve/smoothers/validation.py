"""Cross-validation on narrow bins of the dose, so that its cost does not grow with the rows."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample

T = TypeVar("T")

FOLDS = 5  # the usual number
BINS = 300  # several to the narrowest span


def cell_sums(sample: Sample, cell: Callable[[Rows], Array], count: int) -> Array:
    """In each of `count` cells: the mass, and its products with the standardised dose and outcome."""

    def sums(rows: Rows) -> Array:
        index, mass = cell(rows), rows.mass + 1e-30
        columns = (1, sample.dose_scale(rows.dose), sample.outcome_scale(rows.outcome))
        return np.array([np.bincount(index, mass * column, count) for column in columns])

    return sample.drop_covariates().chunks.total(sums)


def cross_validate(
    sample: Sample, candidates: Sequence[T], predict: Callable[[T, Array, Array, Array], Array], seed: int
) -> T:
    """The candidate with the least held-out weighted squared error.

    `predict(candidate, dose, outcome, mass)` returns its fit at the same doses. Dose and outcome are standardised.
    """
    edges = sample.doses.distinct_quantiles(np.linspace(0, 1, BINS))
    folds = min(FOLDS, sample.units)
    fold = sample.folds(folds, seed)

    cells = cell_sums(
        sample, lambda rows: fold[rows.unit] * len(edges) + edges.searchsorted(rows.dose), folds * len(edges)
    )
    cells = cells.reshape(3, folds, -1)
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
