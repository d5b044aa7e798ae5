"""Residuals as a jackknife would find them. A fit's own hide the part of each error that it took up."""

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.data.sample import Sample

MOST_LEVERAGE = 0.9  # a row that is fitted exactly would otherwise divide by zero


def beyond_even_share(leverage: Array, sample: Sample) -> Array:
    """A cluster's leverage, less the 1 / G that the factor G / (G - 1) already allows for."""
    return 1 - (1 - leverage) / (1 - 1 / sample.units)


def hc3(residuals: Array, leverage: Array) -> Array:
    return residuals / (1 - np.minimum(leverage, MOST_LEVERAGE))
