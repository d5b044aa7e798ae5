"""Steps in one column, such as a rule of eligibility, found in the cumulative sums of a model's residuals."""

from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array

FEWEST_ROWS = 10  # on either side; fewer could not be told from outliers
CHANCE = 12  # added to twice the log of the places, for a squared z that a smooth curve's noise seldom reaches
MOST_STEPS = 4  # in one look at a column


@dataclass(frozen=True, eq=False)
class Step:
    """With mean 0 and variance 1."""

    column: int
    place: float
    share: float  # of the rows that lie above it

    @property
    def columns(self) -> tuple[int]:
        return (self.column,)

    @property
    def roughness(self) -> Array:
        return np.ones(1)

    def __call__(self, covariates: Array, coefficients: Array) -> Array:
        above = covariates[:, self.column, None] > self.place
        return (above - self.share) / np.sqrt(self.share * (1 - self.share)) * coefficients


def find_steps(covariates: Array, column: int, smooth: Array, weight: Array, residual: Array) -> list[Step]:
    """Those that the `smooth` functions, a row each, cannot follow. A residual has a variance of about `1 / weight`."""
    order = np.argsort(covariates[:, column])
    values, root = covariates[order, column], np.sqrt(weight[order])
    cuts = np.flatnonzero(np.diff(values))
    cuts = cuts[(cuts >= FEWEST_ROWS) & (cuts < len(values) - FEWEST_ROWS)]
    known, residual, steps = np.vstack([root, smooth[:, order] * root]), residual[order] * root, list[Step]()
    while len(cuts) and len(steps) < MOST_STEPS:
        sizes, axes = np.linalg.eigh(known @ known.T)
        basis = (axes / np.sqrt(np.maximum(sizes, 1e-10 * sizes[-1]))).T @ known
        residual = residual - basis @ residual @ basis
        mass, taken_up = np.cumsum(root**2)[cuts], np.cumsum(basis * root, axis=1)[:, cuts]
        information = np.maximum(mass - np.einsum("ij,ij->j", taken_up, taken_up), 1e-6 * mass)
        best = int(np.argmax(np.cumsum(residual * root)[cuts] ** 2 / information))
        above = root * (np.arange(len(values)) > cuts[best])
        left = above - basis @ above @ basis
        # Judged by the noise of the rows that bear on it, where that is more than the usual.
        variance = max(left**2 @ residual**2, information[best])
        if (left @ residual) ** 2 < (2 * np.log(len(cuts)) + CHANCE) * variance:
            break
        steps.append(
            Step(column, float(values[cuts[best] : cuts[best] + 2].mean()), float(above @ root / (root @ root)))
        )
        known = np.vstack([known, above])
    return steps
