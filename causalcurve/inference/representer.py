"""The size of the Riesz representer of a curve that is smoothed to a spline.

The spline's value at t is z(t)' G^-1 E[z(T) w Y], for the basis z, its Gram matrix G and w = f(T) / f(T | X).
So the representers' second moments are z(t)' G^-1 E[z z' w^2] G^-1 z(t'): a shape, which any linear map can act on.
"""

from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array, matrix_root, weighted_gram
from causalcurve.core.doses import Doses
from causalcurve.core.rows import Rows
from causalcurve.core.sample import Sample
from causalcurve.core.splines import NaturalSpline
from causalcurve.core.threads import one_thread

MOST_ROWS = 20_000
MOST_CELLS = 2**23
FOLDS = 4
BIN_ROWS = 100
FEWEST_KNOTS, MOST_KNOTS = 4, 12


@dataclass(frozen=True, eq=False)
class Representer:
    """As a shape, rows whose cross-product is the second moment of the representers."""

    basis: NaturalSpline
    root: Array

    @classmethod
    def of(cls, sample: Sample, doses: Doses, basis: NaturalSpline, seed: int) -> "Representer":
        """`doses` are those over which the curve is smoothed."""
        rows = sample.local(min(MOST_ROWS, MOST_CELLS // (len(sample.terms) + 1)))
        starts = _bin_starts(doses, basis.piles, len(rows))
        bins = np.searchsorted(starts, rows.dose, side="right")
        inflation = np.ones(len(starts) + 1)
        if sample.terms:
            with one_thread("blas"):
                scores = _dose_scores(sample, rows, sample.folds(min(FOLDS, sample.units), seed)[rows.unit], seed)
                inflation[np.unique(bins)] = _mean_square_weights(scores, bins, rows.weight)
        share, powers = doses.mass / sample.doses.mass.sum(), basis.powers(doses.values)
        squares = inflation[np.searchsorted(starts, doses.values, side="right")]
        inverse = np.linalg.pinv(basis.gram(share @ powers), rcond=1e-12, hermitian=True)
        return cls(basis, matrix_root(basis.gram((share * squares) @ powers)) @ inverse)

    def __call__(self, at: Array, order: int) -> Array:
        return self.root @ self.basis(at, order).T


def resolution(doses: Doses, piles: Array, at: Array, values: Array, errors: Array) -> NaturalSpline:
    """The coarsest spline that follows the estimated curve to within half a standard error."""
    for count in range(FEWEST_KNOTS, MOST_KNOTS + 1):
        basis = NaturalSpline(doses.without(piles).spread_quantiles(np.linspace(0, 1, count)), piles)
        missed = values - basis(at) @ np.linalg.lstsq(basis(at), values)[0]
        if np.linalg.norm(missed) <= np.linalg.norm(errors) / 2:
            break
    return basis


def _bin_starts(doses: Doses, piles: Array, rows: int) -> Array:
    """Bins of about equal mass. Each pile has its own, and so do the doses below and above the range."""
    rest = doses.without(piles)
    inner = rest.spread_quantiles(np.linspace(0, 1, int(np.clip(rows // BIN_ROWS, 4, 16)), endpoint=False))
    return np.unique(np.r_[inner, piles, np.nextafter(np.r_[piles, rest.high], np.inf)])


def _dose_scores(sample: Sample, rows: Rows, fold: Array, seed: int) -> Array:
    """Out-of-fold predictions of the dose's location and spread, which stand in for the covariates."""
    from scipy.special import ndtri
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.linear_model import RidgeCV

    doses = sample.doses
    rank = (doses.cumulative - doses.mass / doses.mass.sum() / 2)[np.searchsorted(doses.values, rows.dose)]
    # Rounded, so that a change of units cannot move a tree's splits.
    dose, covariates = ndtri(rank).round(8), sample.covariate_scale(rows.covariates).round(6)
    ridge = RidgeCV(alphas=np.logspace(-1, 5, 13))
    trees = HistGradientBoostingRegressor(
        max_iter=60, max_depth=3, learning_rate=0.12, max_bins=63, early_stopping=False, random_state=seed
    )

    def held_out(target: Array) -> Array:
        predictions = np.empty((len(rows), 2))
        for held in (fold == number for number in np.unique(fold)):
            train, weight = covariates[~held], rows.weight[~held]
            line = ridge.fit(train, target[~held], weight).predict(covariates)
            predictions[held, 0] = line[held]
            with one_thread("openmp"):
                # Any weights, even equal ones, make scikit-learn's binning many times slower.
                trees.fit(train, (target - line)[~held].round(8), weight if np.ptp(weight) else None)
                predictions[held, 1] = trees.predict(covariates[held])
        return predictions

    def blend(predictions: Array, target: Array) -> Array:
        centred = predictions - np.average(predictions, axis=0, weights=rows.weight)
        slopes = np.linalg.lstsq(weighted_gram(centred, rows.weight), (rows.weight * target) @ centred)[0]
        return centred @ np.maximum(slopes, 0)

    location = blend(held_out(dose), dose)
    distance = np.abs(dose - np.average(dose, weights=rows.weight) - location)
    return np.column_stack([location, location**2, blend(held_out(distance), distance)])


def _mean_square_weights(scores: Array, bins: Array, weight: Array) -> Array:
    """E[w^2] in each bin, which is the whole population's mean of P(bin) / P(bin | X).

    Every row enters that mean, so it does not wait for the rare rows of large weight that a bin's own would.
    """
    from sklearn.linear_model import LogisticRegression

    spread = scores.std(axis=0)
    scores = (scores - scores.mean(axis=0)) / np.where(spread > 1e-9, spread, np.inf)
    chance = LogisticRegression(C=100, max_iter=500, tol=1e-6).fit(scores, bins, weight).predict_proba(scores)
    share = np.average(chance, axis=0, weights=weight)
    # The data cannot tell a chance below one in all the rows from none.
    return np.average(share / np.maximum(chance, 1 / len(bins)), axis=0, weights=weight)
