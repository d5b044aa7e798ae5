"""The simulation designs of Ding and Xu, Colangelo and Lee, and Hirano and Imbens."""

import numpy as np
from scipy.special import ndtr

from causalcurve.core.arrays import Array
from causalcurve.options import check_between, checked
from causalcurve.simulate.simulation import Simulation, generator


@checked
def friedman(n: int = 10_000, seed: int = 0, *, dose_noise: float = 1) -> Simulation:
    """Ding and Xu's (2023) Friedman design: four normal covariates, one of which multiplies the dose inside a sine.

    Parameters
    ----------
    n : int
        The number of rows.
    seed : int
        Fixes every random draw.
    dose_noise : float
        The standard deviation of noise in the dose. The paper prints none, so that the covariates fix the dose and no
        generalised propensity score exists. The true curve is the same for any value.

    Returns
    -------
    Simulation
        The frame, its formula and the true curve.

    References
    ----------
    Ding and Xu (2023). Continuous treatment: methods comparison.

    Examples
    --------
    >>> friedman(100).truth([0, 3]).round(2)
    array([ 5.82, 25.  ])
    """
    check_between("dose_noise", dose_noise, 0, ends="[)")
    rng = generator(n, seed)
    a, b, c, d = x = rng.standard_normal((4, n))
    t = np.sin(a * b) - np.cos(b * c) + np.sin(d**2) + np.sin(c - d**2) + dose_noise * rng.standard_normal(n)
    y = 20 * np.sin(np.pi * t * a + 5) + 20 * (b - 0.5) ** 2 + 10 * c + 5 * d + 5 * rng.standard_normal(n)
    return Simulation.from_arrays("Friedman", y, t, x.T, _friedman_curve)


def _friedman_curve(t: Array) -> Array:
    return 25 + 20 * np.sin(5) * np.exp(-((np.pi * t) ** 2) / 2)


@checked
def colangelo_lee(n: int = 1_000, seed: int = 0) -> Simulation:
    """Colangelo and Lee's design: 100 correlated covariates, of which few matter, and the curve 1.2 t + t^2.

    Parameters
    ----------
    n : int
        The number of rows.
    seed : int
        Fixes every random draw.

    Returns
    -------
    Simulation
        The frame, its formula and the true curve.

    References
    ----------
    Colangelo and Lee. Double debiased machine learning nonparametric inference with continuous treatments.
    arXiv:2004.03036.

    Examples
    --------
    >>> colangelo_lee(50).data.shape
    (50, 102)
    """
    rng = generator(n, seed)
    shocks = rng.standard_normal((n, 101))
    x = (shocks[:, 1:] + shocks[:, :-1]) / np.sqrt(2)  # neighbours have correlation 0.5, and the others none
    index = x @ np.arange(1, 101) ** -2.0
    t = ndtr(3 * index) + 0.75 * rng.standard_normal(n) - 0.5
    y = _colangelo_lee_curve(t) + t * x[:, 0] + 1.2 * index + (0.5 + ndtr(x[:, 0])) * rng.standard_normal(n)
    return Simulation.from_arrays("Colangelo-Lee", y, t, x, _colangelo_lee_curve)


def _colangelo_lee_curve(t: Array) -> Array:
    return 1.2 * t + t**2


@checked
def hirano_imbens(n: int = 1_000, seed: int = 0) -> Simulation:
    """Hirano and Imbens's (2004) design: an exponential dose whose rate is the sum of two exponential covariates.

    Parameters
    ----------
    n : int
        The number of rows.
    seed : int
        Fixes every random draw.

    Returns
    -------
    Simulation
        The frame, its formula and the true curve.

    References
    ----------
    Hirano and Imbens (2004). The propensity score with continuous treatments. In Applied Bayesian Modeling and Causal
    Inference from Incomplete-Data Perspectives.

    Examples
    --------
    >>> hirano_imbens(100).truth([0, 1])
    array([2.  , 1.25])
    """
    rng = generator(n, seed)
    x = rng.standard_exponential((n, 2))
    rate = x.sum(axis=1)
    t = rng.standard_exponential(n) / rate
    y = t + rate * np.exp(-rate * t) + rng.standard_normal(n)
    return Simulation.from_arrays("Hirano-Imbens", y, t, x, _hirano_imbens_curve)


def _hirano_imbens_curve(t: Array) -> Array:
    return t + 2 / (1 + t) ** 3
