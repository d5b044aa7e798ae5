"""Ridge regression that learns each term's size and smoothness from the marginal likelihood.

A term is a block of near-orthonormal features. Their prior variances are `size * roughness ** -decay`, or all zero.
Every term averages over those choices, under a prior that terms of one kind learn together. So idle terms vanish,
strong ones are hardly shrunk, and many weak ones are pooled.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from causalcurve.core.arrays import Array
from causalcurve.core.threads import one_thread

# Sizes are in units of a coefficient's sampling variance.
_SIZES = np.geomspace(1, 1e8, 17)
_DECAYS = np.array([2.0, 4, 7, 11])  # from the roughness of a kink to that of a very smooth curve
SIZE, DECAY = np.r_[0, np.repeat(_SIZES, len(_DECAYS))], np.r_[0, np.tile(_DECAYS, len(_SIZES))]
_DECAY_NUMBER = _DECAYS.searchsorted(DECAY)
SLAB = np.r_[0, np.repeat(_SIZES**-0.1, len(_DECAYS))]  # nearly even in the log of the size
SLAB = SLAB / SLAB.sum()
MODEST = slice(1, 1 + 8 * len(_DECAYS))  # the sizes that screening considers
SPIKE = 1.0 * (SIZE == 0)
FREE = 1e10  # a variance that shrinks nothing
LEAST = 1e-7  # a variance that leaves nothing, yet lets a term return
DAMPING = 0.3  # all terms move at once, and would otherwise oscillate


@dataclass(frozen=True, eq=False)
class Layout:
    """The terms, in the order of their features."""

    roughnesses: Sequence[Array]
    kinds: Sequence[str]  # "free" terms are not shrunk
    unlisted: dict[str, int]  # candidates of each kind that were looked at and left out

    @property
    def starts(self) -> Array:
        return np.cumsum([0, *map(len, self.roughnesses)])


def starting_variance(roughness: Array, kind: str) -> Array:
    return np.full(len(roughness), FREE) if kind == "free" else 100 * roughness**-2.0


def log_bayes_factors(precision: Array, score: Array, roughness: Array) -> tuple[Array, Array]:
    """For each choice of prior (first axis) and feature: the log Bayes factor, and the share that is shrunk away."""
    variance = SIZE[:, None] * (roughness ** -_DECAYS[:, None])[_DECAY_NUMBER]
    shrunk_away = 1 / (1 + variance * precision)
    return (np.log(shrunk_away) + variance * shrunk_away * score**2) / 2, shrunk_away


def screened(statistics: Array, roughness: Array) -> Array:
    """The log Bayes factor of each row's term, from a z statistic for each of its features."""
    variance = SIZE[MODEST, None] * roughness ** -DECAY[MODEST, None]
    return _log_mean_exp(((variance / (1 + variance)) @ statistics.T**2 - np.log1p(variance).sum(axis=1)[:, None]) / 2)


def any_present(gains: Array) -> float:
    """The log Bayes factor for some of these terms against none: one that is clear, or many that are faint."""
    shares = np.geomspace(1 / (len(gains) + 1), 0.5, 5)[:, None]
    return float(_log_mean_exp(np.logaddexp(np.log1p(-shares), np.log(shares) + gains).sum(axis=1)))


def _log_mean_exp(logs: Array) -> Array:
    return logs.max(axis=0) + np.log(np.exp(logs - logs.max(axis=0)).mean(axis=0))


def posterior(precision: Array, variance: Array) -> Array:
    """The inverse of the data's precision plus the prior's."""
    scale = 1 / np.sqrt(np.diag(precision) + 1 / variance)
    scaled = precision * scale * scale[:, None]
    np.fill_diagonal(scaled, 1 + 1e-12)
    with one_thread("blas"):
        factor = linalg.cholesky(scaled.T, lower=True, overwrite_a=True, check_finite=False)
        lower = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0].T
    inverse = lower + lower.T
    np.fill_diagonal(inverse, np.diag(lower))
    inverse *= scale
    return np.multiply(inverse, scale[:, None], out=inverse)


def update_variances(layout: Layout, variance: Array, covariance: Array, mean: Array) -> Array:
    """One damped step."""
    chance, shrunk_away, precision, _ = _choices(layout, variance, covariance, mean)
    target = np.clip((1 / (chance * shrunk_away).sum(axis=0) - 1) / precision, LEAST, FREE)
    return np.where(_is_free(layout), FREE, variance**DAMPING * target ** (1 - DAMPING))


def rivals(layout: Layout, variance: Array, covariance: Array, mean: Array) -> Array:
    """A row for each choice of prior. A term's columns are a root of its covariance between the choices."""
    chance, shrunk_away, precision, score = _choices(layout, variance, covariance, mean)
    departures = shrunk_away - (chance * shrunk_away).sum(axis=0)
    return np.sqrt(chance) * departures * (score / precision * ~_is_free(layout))


def _is_free(layout: Layout) -> Array:
    return np.repeat(np.array(layout.kinds) == "free", np.diff(layout.starts))


def _choices(layout: Layout, variance: Array, covariance: Array, mean: Array) -> tuple[Array, Array, Array, Array]:
    """By choice and coefficient, the chance and the share shrunk away; and the precision and score that they rest on.

    Those are what the data say of each coefficient with its own prior divided out.
    """
    own = np.diag(covariance)
    precision, score = np.maximum(1 / own - 1 / variance, 1e-9), mean / own
    log_factors, shrunk_away = log_bayes_factors(precision, score, np.concatenate(layout.roughnesses))
    starts = layout.starts
    log_factors = np.add.reduceat(log_factors, starts[:-1], axis=1)
    likelihood = np.exp(log_factors - log_factors.max(axis=0))

    chance, kinds = np.empty_like(likelihood), np.array(layout.kinds)
    for kind in set(layout.kinds):
        members = likelihood[:, kinds == kind]
        counts = SLAB + SPIKE * (0.5 + layout.unlisted.get(kind, 0))
        weights = members * counts[:, None]
        weights /= weights.sum(axis=0)
        for _ in range(10 * (members.shape[1] > 1)):
            # Each term's prior is learned from the others.
            weights = members * (counts[:, None] + weights.sum(axis=1, keepdims=True) - weights)
            weights /= weights.sum(axis=0)
        chance[:, kinds == kind] = weights

    return np.repeat(chance, np.diff(starts), axis=1), shrunk_away, precision, score
