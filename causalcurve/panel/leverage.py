"""Residuals whose squares are unbiased for the errors' (Bell and McCaffrey's correction, for a cluster's mean)."""

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.inference.leverage import MOST_LEVERAGE
from causalcurve.panel.units import Panel
from causalcurve.regression.glm import Features


def corrected(
    panel: Panel, units: slice | Array, residuals: Array, weight: Array, features: Features, operator: Array
) -> Array:
    """For a fit to some units whose coefficients are `operator` times its moments."""
    found = _hc2(residuals, weight * features.quadratic(operator))
    if panel.clusters == len(panel):
        return found
    total = panel.by_cluster(weight, units) + 1e-300
    columns = panel.by_cluster(features.dense() * weight[:, None], units)
    sums = _hc2(panel.by_cluster(weight * residuals, units), np.vecdot(columns @ operator, columns) / total)
    return found + ((sums - panel.by_cluster(weight * found, units)) / total)[panel.cluster[units]]


def _hc2(residuals: Array, leverage: Array) -> Array:
    return residuals / np.sqrt(1 - np.minimum(leverage, MOST_LEVERAGE))
