"""The two-way fixed-effects coefficient, for comparison."""

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.inference.estimate import Estimate
from causalcurve.panel.units import Panel


def two_way_coefficient(panel: Panel) -> Estimate:
    """Of the outcome on the dose received, with an effect for each unit and period."""
    dose = np.where(np.arange(panel.never)[:, None] >= panel.cohort, panel.dose, 0)
    seen = ~np.isnan(panel.outcome + dose)
    weight, share = seen * panel.weight, seen / np.maximum(seen.sum(axis=0), 1)
    # With the units' means removed, the periods' effects solve a small system.
    inverse = np.linalg.pinv(np.diag(weight.sum(axis=1)) - weight @ share.T, rcond=1e-10, hermitian=True)

    def demeaned(values: Array) -> Array:
        values = np.where(seen, values, 0)
        values -= np.vecdot(share.T, values.T)
        effects = inverse @ np.vecdot(weight, values)
        return values - effects[:, None] + effects @ share

    dose, outcome = demeaned(dose), demeaned(panel.outcome)
    loadings = weight * dose / np.sum(weight * dose**2)
    slope = np.sum(loadings * outcome)
    influence = panel.by_cluster(np.sum(loadings * (outcome - slope * dose), axis=0))[:, None]
    count = panel.clusters
    return Estimate.from_influence(np.array([slope]), influence * np.sqrt(count / (count - 1)), None, count - 1)
