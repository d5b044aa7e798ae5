"""The designs of Wang et al. (2022): their simulation, and News and TCGA on any covariates."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError
from causalcurve.options import check_between, check_whole, checked
from causalcurve.simulate import stand_ins
from causalcurve.simulate.simulation import Simulation, generator

NOISE = 0.5  # this and the sizes are the paper's
NEWS_ROWS = 5_000
TCGA_ROWS = 9_659
# The mean of 4 max(x1, x6)^3 sin(x4) / (1 + 2 x3^2) over uniform covariates.
_WANG_MEAN = 1.6 * (1 - np.cos(1)) * np.arctan(np.sqrt(2)) / np.sqrt(2)

Source = ArrayLike | str | os.PathLike[str] | None


@checked
def wang(n: int = 3_350, seed: int = 0) -> Simulation:
    """Wang et al.'s simulation: six uniform covariates that nearly fix the dose.

    The dose's index is bracketed as in the authors' code, where the 10 multiplies the sine alone.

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
    Wang, Lyu, Wu, Wu and Chen (2022). Generalization bounds for estimating causal effects of continuous treatments.
    NeurIPS.

    Examples
    --------
    >>> wang(100).truth([0, 0.5]).round(3)
    array([-0.497,  0.747])
    """
    rng = generator(n, seed)
    x1, x2, x3, x4, x5, x6 = x = rng.random((6, n))
    top = 10 * np.sin(np.maximum.reduce([x1, x2, x3])) + np.maximum.reduce([x3, x4, x5]) ** 3
    rest = np.sin(0.5 * x3) * (1 + np.exp(x4 - 0.5 * x3)) + x3**2 + 2 * np.sin(x4) + 2 * x5
    t = expit(rng.normal(top / (1 + (x1 + x5) ** 2) + rest - 6.5, NOISE))
    y = rng.normal(_wang_outcome(4 * np.maximum(x1, x6) ** 3 * np.sin(x4) / (1 + 2 * x3**2), t), NOISE)
    return Simulation.from_arrays("Wang", y, t, x.T, partial(_wang_outcome, _WANG_MEAN))


def _wang_outcome(level: Array | float, t: Array) -> Array:
    return np.cos(2 * np.pi * (t - 0.5)) * (t**2 + level)


@checked
@checked
def news(n: int | None = None, seed: int = 0, *, covariates: Source = None, selection_bias: float = 2) -> Simulation:
    """Wang et al.'s News design, in which the dose and outcome depend on three random projections of word counts.

    Parameters
    ----------
    n : int, optional
        The number of rows. By default, all of those given, or 5,000.
    seed : int
        Fixes the projections, the doses, the noise and any generated covariates.
    covariates : array_like or path, optional
        A matrix, or the path of one: ``.npy``, ``.csv`` with a header, or News's own ``.x``. By default, a stand-in:
        counts of 3,477 words from a topic model.
    selection_bias : float
        The first parameter of the dose's beta distribution, at least 1. The paper calls it gamma.

    Returns
    -------
    Simulation
        The frame, its formula and the true curve.

    References
    ----------
    Wang, Lyu, Wu, Wu and Chen (2022). Generalization bounds for estimating causal effects of continuous treatments.
    NeurIPS.

    Examples
    --------
    >>> news(20).name
    'News (stand-in)'
    """
    check_between("selection_bias", selection_bias, 1, ends="[)")
    rng = generator(1 if n is None else n, seed)
    x = stand_ins.word_counts(rng, n or NEWS_ROWS) if covariates is None else _read(covariates, n, rng)
    x, scores = _project(x, rng)
    t = rng.beta(selection_bias, np.maximum(np.abs(_ratio(scores[0], 2 * scores[1], 0)), 1e-6))
    return _with_outcome("News", covariates is None, x, scores, t, rng)


@checked
@checked
def tcga(n: int | None = None, seed: int = 0, *, covariates: Source = None, selection_bias: float = 2) -> Simulation:
    """Wang et al.'s TCGA design, in which the dose and outcome depend on three random projections of gene expression.

    Parameters
    ----------
    n : int, optional
        The number of rows. By default, all of those given, or 9,659.
    seed : int
        Fixes every random draw.
    covariates : array_like or path, optional
        As in `news`. The stand-in has 4,000 columns from a factor model.
    selection_bias : float
        How tightly doses gather round each row's own mode, at least 1. At 1, doses are uniform.

    Returns
    -------
    Simulation
        The frame, its formula and the true curve.

    References
    ----------
    Wang, Lyu, Wu, Wu and Chen (2022). Generalization bounds for estimating causal effects of continuous treatments.
    NeurIPS.

    Examples
    --------
    >>> tcga(20, selection_bias=4).data.shape
    (20, 4002)
    """
    check_between("selection_bias", selection_bias, 1, ends="[)")
    rng = generator(1 if n is None else n, seed)
    x = stand_ins.expression(rng, n or TCGA_ROWS) if covariates is None else _read(covariates, n, rng)
    span = np.ptp(x, axis=0)
    x, scores = _project((x - x.min(axis=0)) / np.where(span > 0, span, 1), rng)
    mode = _ratio(scores[2], 2 * scores[1], 0)
    # The printed parameter can be negative outside this range, where the authors' code takes 1.
    inside = (mode > 0.001) & (mode < 1)
    t = rng.beta(selection_bias, (selection_bias - 1) / np.where(inside, mode, 1) + 2 - selection_bias)
    return _with_outcome("TCGA", covariates is None, x, scores, t, rng)


def _project(x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows of unit length, and their three scores."""
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    x = x / np.where(lengths > 0, lengths, 1)
    directions = rng.standard_normal((3, x.shape[1]))
    return x, directions / np.linalg.norm(directions, axis=1, keepdims=True) @ x.T


def _ratio(top: Array, bottom: Array, shift: float) -> Array:
    return (top + shift) / np.where(bottom + shift == 0, 1e-12, bottom + shift)


def _with_outcome(name: str, stand_in: bool, x: Array, scores: Array, t: Array, rng: np.random.Generator) -> Simulation:
    """The true curve averages over the rows drawn."""
    s1, s2, s3 = scores
    size = np.maximum(-2, np.exp(np.minimum(_ratio(s2, s3, 1e-5) - 0.3, np.log(2))) + 10 * s1)
    y = rng.normal(_scaled_outcome(size, t), NOISE)
    return Simulation.from_arrays(
        f"{name} (stand-in)" if stand_in else name, y, t, x, partial(_scaled_outcome, size.mean())
    )


def _scaled_outcome(size: Array | float, t: Array) -> Array:
    return 8 * (t - 0.5) ** 2 * np.sin(np.pi * t / 2) * size


def _read(source: Source, n: int | None, rng: np.random.Generator) -> Array:
    try:
        x = np.asarray(_load(Path(source)) if isinstance(source, str | os.PathLike) else source, dtype=float)
    except (OSError, EOFError, ValueError, TypeError, IndexError) as error:
        raise CausalCurveError(
            f"covariates cannot be read: {error}. Give a matrix of numbers, or the path of a .npy, .csv or .x file."
        ) from error
    if x.ndim != 2 or not x.size or not np.isfinite(x).all():
        raise CausalCurveError("covariates must be a matrix of finite numbers. Drop or fill the missing values.")
    if n is None:
        return x
    check_whole("n", n, 1, len(x))
    return x[np.sort(rng.permutation(len(x))[:n])]


def _load(path: Path) -> Array:
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix != ".x":
        return pd.read_csv(path).to_numpy()
    # The matrix's size, and then a row, column and count on each line, numbered from 1.
    entries = pd.read_csv(path, names=["row", "column", "count"]).to_numpy()
    rows, columns = entries[:, :2].astype(int).T
    x = np.zeros((rows[0], columns[0]))
    x[rows[1:] - 1, columns[1:] - 1] = entries[1:, 2]
    return x
