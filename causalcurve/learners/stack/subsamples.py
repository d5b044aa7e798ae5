"""How many rows each stage of the stack sees.

A term that both models miss in m rows biases a curve by about 1 / m, and its standard error falls as the root of all
the rows. So the stages that choose terms grow with that root. Coefficients are fitted on every row.
"""

import numpy as np

from causalcurve.learners.base import Training

FEWEST_SEARCHED = 10_000
SEARCHED_A_ROOT = 32
CHECKED = 4  # times the rows searched: here the terms are refitted, and the residuals screened for more
ROWS_A_COVARIATE = 10  # so that each can have a line
USUAL_KURTOSIS = 50  # beyond it, as with rare events, so few rows hold the information that more are needed
MOST_CELLS = 30_000_000  # so that the search's features fit in about 3 GB


def checked_rows(size: int) -> int:
    return CHECKED * _searched_rows(size)


def typical(training: Training, size: int) -> Training:
    """Chosen without the target, for the covariates' knots."""
    return _at_most(training, _searched_rows(size), 1)


def searched(training: Training, size: int) -> Training:
    return _at_most(training, _searched_rows(size), _scarcity(training)).by_fold()


def checked(training: Training, size: int) -> Training:
    """All, where a subsample would save little."""
    rows = _at_most(training, _searched_rows(size), CHECKED * _scarcity(training))
    return training if 2 * len(rows) > size else rows


def _searched_rows(size: int) -> int:
    return max(FEWEST_SEARCHED, round(SEARCHED_A_ROOT * size**0.5))


def _scarcity(training: Training) -> float:
    squares = (training.weight * training.scale(training.target)(training.target)) ** 2
    return max(float(np.mean(squares**2) / (np.mean(squares) ** 2 + 1e-300)) / USUAL_KURTOSIS, 1)


def _at_most(training: Training, rows: int, times: float) -> Training:
    width = training.covariates.shape[1]
    return training.at_most(int(min(times * max(rows, ROWS_A_COVARIATE * width), MOST_CELLS / width)))
