"""Look for jumps and kinks in a curve of the dose, by the marginal likelihood of a spline with and without each.

A break has an unknown place, height and sharpness, and the spline an unknown smoothness. All four are averaged over.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.ndimage import uniform_filter1d
from scipy.special import logsumexp

from causalcurve.core.arrays import Array, matvec, weighted_gram
from causalcurve.core.distribution import Distribution
from causalcurve.core.dose_basis import SMOOTHER, Break, DoseBasis
from causalcurve.regression.marginal_likelihood import DECAY, FREE, SIZE, SLAB, SPIKE

PRIOR_ODDS, AGAIN = 0.1, 0.4  # of a first jump or kink, and of another of its kind
LEAST_ODDS = 0.5  # for a break to join the basis, where the regression may still shrink it away
LOOK_AHEAD = 2  # in log odds, which is less than a search of a smooth curve loses at its first step
PLACES = {"jump": 30, "kink": 10}  # about how many distinct ones the search chose from
HEIGHTS = np.geomspace(0.25, 6, 4)  # the prior's standard deviations, in those of the response
ROUNDINGS = np.r_[0, np.geomspace(0.01, 0.22, 12)]  # the share of the rows, on each side, over which a break may ease
SHARP = ROUNDINGS[[0, 2, 6]]  # the search is for these alone, since the spline follows the rest as well
BINS = 128  # of the rows; up to as many again are spent round a break once it is found
FINER = 1024  # those, times the bins in which it may lie: a vague place needs few
EDGE = 0.02  # of the rows. A break nearer an end could not be told from a few outliers.
CLUMPED = 5  # times the usual density of doses. Inside such a clump, a break would follow tiny variation.
MOST_BREAKS = 24  # each is a search
COARSE, UNLIKELY = 10, 1e-3  # a first look, at every so many places, rules out each smoothness with less chance
DRAWS = 48  # from a break's posterior


def unlisted(basis: DoseBasis | None) -> Counter[str]:
    """For a regression's prior: the rivals among which each break was chosen, and each heap is one."""
    return Counter(PLACES | {"heap": len(basis.heaps) - 1}) if basis and basis.kinds else Counter()


def find_breaks(basis: DoseBasis, dose: Array, response: Array, weight: Array, noise: float) -> list[Break]:
    """`response` is net of all but the dose's own curve, and has variance `noise / weight`."""
    kept = np.flatnonzero(~np.isin(dose, basis.mass_points))
    order = kept[np.argsort(dose[kept])]
    if len(order) * EDGE < 2 or np.count_nonzero(np.diff(dose[order])) < 5:
        return []
    rows, breaks = _Rows(dose[order], response[order], weight[order] / noise), list[Break]()
    starts, log_odds = rows.starts(0, len(order), BINS), [0.0]
    # One step of a staircase explains little until the others are known, so the search looks past weak ones.
    while len(breaks) < MOST_BREAKS:
        scan = _Scan(basis, breaks, rows, starts)
        priors = {kind: np.log(AGAIN if kind in (one.kind for one in breaks) else PRIOR_ODDS) for kind in PLACES}
        found = max((scan.posterior(kind, SHARP) for kind in PLACES), key=lambda one: one.evidence + priors[one.kind])
        log_odds.append(log_odds[-1] + found.evidence + priors[found.kind] - np.log(LEAST_ODDS))
        if log_odds[-1] < max(log_odds) - LOOK_AHEAD:
            break
        around = starts.searchsorted(rows.dose.searchsorted(found.places[found.draws()[[0, -1]]])) + np.array([-1, 1])
        first, stop = np.r_[starts, len(order)][around]
        finer = np.union1d(starts, rows.starts(first, stop, min(FINER // np.ptp(around), BINS)))
        breaks.append(_Scan(basis, breaks, rows, finer).averaged(found.kind))
        starts = np.union1d(starts, rows.dose.searchsorted(breaks[-1].place))
    return breaks[: np.argmax(log_odds)]


class _Rows:
    """In order of dose, and weighted by the inverse of the noise near each, where that is more than was given."""

    def __init__(self, dose: Array, response: Array, weight: Array) -> None:
        self.dose, self.response, self.doses = dose, response, Distribution.from_values(dose, np.ones(len(dose)))
        squares = np.diff(response) ** 2 / (1 / weight[1:] + 1 / weight[:-1])
        self.weight = weight / np.maximum(uniform_filter1d(np.r_[squares, squares[-1]], len(dose) // 10), 1)

    def starts(self, first: int, stop: int, count: int) -> Array:
        """Of bins between two rows, none of which splits a tie or a clump."""
        doses = self.doses
        starts = np.unique(
            self.dose.searchsorted(self.dose[np.linspace(first, stop, count, endpoint=False).astype(int)])
        )
        window = doses.unskewed(doses.quantile(starts / len(self.dose) + np.array([[-EDGE], [EDGE]]) / 4))
        usual = np.ptp(doses.unskewed(doses.quantile([0.05, 0.95]))) * EDGE / 2
        return starts[(np.ptp(window, axis=0) * CLUMPED > usual) | (starts == 0)]


@dataclass(frozen=True, eq=False)
class _Posterior:
    """Over candidates, in order of place."""

    kind: str
    evidence: float  # the log Bayes factor
    places: Array
    widths: Array
    chances: Array
    heights: Array
    cross: Array  # of each candidate with the spline's functions
    smoothness: Array  # the chance of each

    def draws(self) -> Array:
        return np.cumsum(self.chances).searchsorted((np.arange(DRAWS) + 0.5) / DRAWS)


class _Scan:
    """The regression on bins of the rows, under each smoothness. Candidates lie between the bins."""

    def __init__(self, basis: DoseBasis, breaks: Sequence[Break], rows: _Rows, starts: Array) -> None:
        self._basis, self._breaks, self._doses = basis, breaks, rows.doses
        weight = np.add.reduceat(rows.weight, starts)
        self._dose, means = (np.add.reduceat(rows.weight * one, starts) / weight for one in (rows.dose, rows.response))
        self._response = means - weight @ means / weight.sum()
        self._scale = np.sqrt(np.cov(rows.response, aweights=rows.weight))
        shares = starts / len(rows.dose)
        inner = (shares > EDGE) & (shares < 1 - EDGE)
        self._places = (rows.dose[starts] + rows.dose[starts - 1])[inner] / 2
        self._shares, self._spans = shares[inner], np.gradient(np.r_[shares, 1])[:-1][inner]
        self._design = self._functions(self._dose, 0)
        self._fit(weight)
        # Bins that scatter round the spline by more than their noise have shocks of their own, and those are no breaks.
        steps = np.diff(self._response - self._design @ self._coefficients[self._evidence.argmax()])
        scatter = np.median(steps**2 / (1 / weight[1:] + 1 / weight[:-1])) / 0.455 if len(steps) else 0
        if (excess := scatter / (1 + 3 / np.sqrt(len(weight)))) > 1:
            self._fit(weight / excess)

    def _fit(self, weight: Array) -> None:
        self._weight, total = weight, weight.sum()
        gram, moments = weighted_gram(self._design, weight) / total, weight * self._response @ self._design
        roughness = self._basis.roughness[self._basis.free : self._basis.smooth]
        variances = np.full((len(SIZE), len(gram)), FREE)
        variances[:, 2 : 2 + len(roughness)] = (
            SIZE[:, None] * (roughness / roughness[:1]) ** -(SMOOTHER * DECAY[:, None]) + 1e-12
        )
        precisions = gram + np.eye(len(gram)) * (1 / variances[:, None] + 1e-10 * np.diag(gram))
        # By roots: a break can be so nearly a sum of the other functions that an inverse would lose the difference.
        factors = np.linalg.cholesky(precisions)
        self._roots = np.array([linalg.lapack.dtrtri(factor, lower=True)[0] for factor in factors]) / np.sqrt(total)
        self._whitened = self._roots @ moments
        self._coefficients = matvec(self._roots.mT, self._whitened)
        penalty = 2 * np.log(np.diagonal(factors, 0, 1, 2)).sum(axis=1) + np.log(variances).sum(axis=1)
        evidence = np.log(SLAB + SPIKE / 2) + (np.vecdot(self._whitened, self._whitened) - penalty) / 2
        self._evidence = evidence - logsumexp(evidence)

    def _functions(self, at: Array, deriv: int) -> Array:
        basis = self._basis
        spline = basis.with_constant(at, deriv, continuous=True)[:, np.r_[:2, 1 + basis.free : 1 + basis.smooth]]
        return np.column_stack([spline, *(one(at, deriv) for one in self._breaks)])

    def _shapes(self, kind: str, at: Array, places: Array, widths: Array, deriv: int = 0) -> Array:
        """A row for each candidate: the logistic function for a jump, and its integral for a kink."""
        span = np.ptp(self._doses.quantile([0.1, 0.9])) or self._doses.high - self._doses.low
        sharp = widths[:, None] == 0
        widths = np.where(sharp, 1e-15 * span, widths[:, None])
        distance = (at - places[:, None]) / widths
        tail = np.exp(-np.minimum(np.abs(distance), 40))  # several times faster than logaddexp and expit
        if kind == "kink" and not deriv:
            return (np.maximum(distance, 0) + np.log(1 + tail)) * widths / span
        step = np.where(distance > 0, 1, tail) / (1 + tail)
        if kind == "kink":
            return step / span
        return ~sharp * step * (1 - step) / widths if deriv else step

    def posterior(self, kind: str, roundings: Array, every: int = 1, likely: Array | slice = slice(None)) -> _Posterior:
        """Over `every` so many places, and under the `likely` ones of the smoothnesses."""
        places, shares, spans = (
            np.repeat(self._places[::every], len(roundings)),
            self._shares[::every],
            self._spans[::every],
        )
        if not len(places):
            return _Posterior(kind, -np.inf, *[places] * 6)
        below, above = (np.clip(shares[:, None] + side * roundings, EDGE, 1 - EDGE) for side in (-1, 1))
        widths = (self._doses.quantile(above) - self._doses.quantile(below)).ravel() / 4
        shapes = self._shapes(kind, self._dose, places, widths)
        cross = (shapes * self._weight) @ self._design
        # Axes from here: height, smoothness, candidate.
        taken_up = np.array([np.vecdot(own := cross @ root.T, own) for root in self._roots[likely]])
        precision = np.maximum(shapes**2 @ self._weight - taken_up, 0)
        score = shapes @ (self._weight * self._response) - self._coefficients[likely] @ cross.T
        variance = (self._scale * HEIGHTS)[:, None, None] ** 2 + 1e-300
        gain = variance / (1 + variance * precision)
        # Half of the prior is on a break that is perfectly sharp.
        prior = np.outer(spans / spans.sum(), np.where(roundings, 0.5 / (len(roundings) - 1), 0.5)).ravel()
        logs = (np.log(gain / variance) + gain * score**2) / 2 + self._evidence[likely, None]
        joint = np.exp(np.maximum(logs - logs.max(), -200)) * prior
        chances, total = joint.sum(axis=(0, 1)), joint.sum()
        return _Posterior(
            kind,
            logs.max() + np.log(total / len(HEIGHTS)),
            places,
            widths,
            chances / total,
            (joint * gain * score).sum(axis=(0, 1)) / chances,
            cross,
            joint.sum(axis=(0, 2)) / total,
        )

    def averaged(self, kind: str) -> Break:
        sharp, coarse = self.posterior(kind, SHARP), self.posterior(kind, ROUNDINGS, every=COARSE)
        likely = sharp.smoothness + coarse.smoothness > UNLIKELY
        found, doses = self.posterior(kind, ROUNDINGS, likely=likely), self._doses
        drawn = found.draws()
        roots = self._roots[likely]
        taken_up = np.tensordot(found.smoothness, found.cross[drawn] @ roots.mT @ roots, 1)
        places, widths, heights = found.places[drawn], found.widths[drawn], found.heights[drawn]
        reach = np.clip([(places - 8 * widths).min(), (places + 8 * widths).max()], doses.low, doses.high)
        sides = places[:, None] + 1e-9 * (doses.high - doses.low) * np.array([-1, 1])
        nodes = np.unique(
            np.r_[doses.low, self._dose, doses.high, np.linspace(reach[0], reach[1], 4 * BINS), sides.ravel()]
        )
        shapes = np.array([self._shapes(kind, nodes, places, widths, deriv) for deriv in (0, 1)])
        rivals = shapes - taken_up @ np.array([self._functions(nodes, deriv).T for deriv in (0, 1)])
        rivals *= heights[:, None] / np.abs(heights).mean()
        doubt = (rivals - rivals.mean(axis=1, keepdims=True)) / np.sqrt(DRAWS)
        return Break(kind, float(places[DRAWS // 2]), nodes, shapes.mean(axis=1), doubt)
