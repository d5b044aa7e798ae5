"""Look for jumps and kinks in a curve of the dose, by the marginal likelihood of a spline with and without each.

A break has an unknown place, height and sharpness, and the spline an unknown smoothness. All four are averaged over.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.distribution import Distribution
from causalcurve.core.dose_basis import Break, DoseBasis
from causalcurve.regression.marginal_likelihood import DECAY, FREE, SIZE, SLAB, SPIKE

PRIOR_ODDS = {"jump": 0.1, "kink": 0.1}
UNLISTED = {"jump": 30, "kink": 10}  # about how many distinct places the search chose from
LEAST_ODDS = 0.5  # for a break to join the basis, where the regression may still shrink it away
HEIGHTS = np.geomspace(0.2, 20, 5)  # the prior's standard deviations, in those of the response
ROUNDINGS = np.array([0, 0.01, 0.025, 0.06, 0.15])  # the share of the rows, on each side, over which a break may ease
BINS = 128  # of the rows; as many again are spent round a break once it is found
EDGE = 0.02  # of the rows. A break nearer an end could not be told from a few outliers.
MOST_BREAKS = 24  # each is a search
DRAWS = 48  # from a break's posterior


def find_breaks(basis: DoseBasis, dose: Array, response: Array, weight: Array, noise: float) -> list[Break]:
    """`response` is net of all but the dose's own curve, and has variance `noise / weight`."""
    kept = ~np.isin(dose, np.r_[basis.mass_points, basis.heaps])
    if kept.sum() * EDGE < 2:
        return []
    order = np.flatnonzero(kept)[np.argsort(dose[kept], kind="stable")]
    dose, response, weight = dose[order], response[order], weight[order] / noise
    doses = Distribution.from_values(dose, np.ones(len(dose)))
    if len(doses.values) < 6:
        return []
    edges, breaks = doses.distinct_quantiles(np.linspace(0, 1, BINS + 1))[1:], list[Break]()
    while len(breaks) < MOST_BREAKS:
        scan = _Scan(basis, breaks, doses, dose, response, weight, edges)
        kind, found = max(((kind, scan.posterior(kind)) for kind in PRIOR_ODDS), key=lambda pair: pair[1].log_odds)
        if found.log_odds < np.log(LEAST_ODDS):
            break
        low, high = found.places[found.draws()[[0, -1]]]
        inside = np.clip(edges.searchsorted([low, high]) + np.array([-2, 1]), 0, len(edges) - 1)
        near = doses.between(*edges[inside]).distinct_quantiles(np.linspace(0, 1, BINS))
        finer = _Scan(basis, breaks, doses, dose, response, weight, np.union1d(edges, near[near > dose[0]]))
        breaks.append(finer.averaged(kind))
        edges = np.union1d(edges, doses.values[doses.values.searchsorted(breaks[-1].place)])
    return breaks


@dataclass(frozen=True, eq=False)
class _Posterior:
    """Over candidates, in order of place."""

    places: Array
    widths: Array
    chances: Array
    log_odds: float
    heights: Array
    taken_up: Array  # by the spline, of each candidate: its coefficients

    def draws(self) -> Array:
        return np.cumsum(self.chances).searchsorted((np.arange(DRAWS) + 0.5) / DRAWS)


class _Scan:
    """The regression on bins of the rows. Candidates lie between the bins."""

    def __init__(
        self,
        basis: DoseBasis,
        breaks: list[Break],
        doses: Distribution,
        dose: Array,
        response: Array,
        weight: Array,
        edges: Array,
    ) -> None:
        self._basis, self._breaks, self._doses = basis, list(breaks), doses
        starts = np.unique(np.r_[0, dose.searchsorted(edges)])
        self._weight = np.add.reduceat(weight, starts)
        self._dose, means = (np.add.reduceat(weight * values, starts) / self._weight for values in (dose, response))
        centre, total = self._weight @ means / self._weight.sum(), self._weight.sum()
        self._scale = np.sqrt(weight @ (response - centre) ** 2 / total)
        share, places = starts[1:] / len(dose), (dose[starts[1:]] + dose[starts[1:] - 1]) / 2
        inner = (share > EDGE) & (share < 1 - EDGE)
        self._places, self._spans = places[inner], np.gradient(np.r_[0, share, 1])[1:-1][inner]
        above, below = (
            doses.quantile(np.clip(share[inner, None] + side * ROUNDINGS, EDGE, 1 - EDGE)) for side in (1, -1)
        )
        self._widths = (above - below) / 4

        self._design = self._functions(self._dose, 0)
        self._response = means - centre
        gram, moments = weighted_gram(self._design, self._weight) / total, self._weight * self._response @ self._design
        roughness = basis.roughness[basis.free : basis.smooth]
        variances = np.full((len(SIZE), len(gram)), FREE)
        variances[:, 2 : 2 + len(roughness)] = SIZE[:, None] * (roughness / 2) ** -DECAY[:, None] + 1e-12
        precisions = gram + np.eye(len(gram)) / variances[:, None]
        self._covariances = np.linalg.inv(precisions) / total
        self._coefficients = self._covariances @ moments
        penalty = np.linalg.slogdet(precisions)[1] + np.log(variances).sum(axis=1)
        evidence = np.log(SLAB + SPIKE / 2) + (self._coefficients @ moments - penalty) / 2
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
        if kind == "kink" and not deriv:
            return np.logaddexp(0, distance) * widths / span
        step = expit(distance)
        if kind == "kink":
            return step / span
        return ~sharp * step * (1 - step) / widths if deriv else step

    def posterior(self, kind: str) -> _Posterior:
        places, widths = np.repeat(self._places, len(ROUNDINGS)), self._widths.ravel()
        if not len(places):
            return _Posterior(places, widths, places, -np.inf, places, places)
        shapes = self._shapes(kind, self._dose, places, widths)
        cross = (shapes * self._weight) @ self._design
        taken_up = cross @ self._covariances  # axes from here: smoothness, candidate
        precision = np.maximum(shapes**2 @ self._weight - np.vecdot(taken_up, cross), 0)
        score = shapes @ (self._weight * self._response) - self._coefficients @ cross.T
        variance = (self._scale * HEIGHTS)[:, None, None] ** 2
        gain = variance / (1 + variance * precision)
        # Half of the prior is on a break that is perfectly sharp.
        prior = np.outer(self._spans / self._spans.sum(), np.where(ROUNDINGS, 0.5 / (len(ROUNDINGS) - 1), 0.5)).ravel()
        logs = (np.log(gain / variance) + gain * score**2) / 2 + self._evidence[:, None]
        joint = np.exp(logs - logs.max()) * prior
        log_odds = logs.max() + np.log(joint.sum() / len(HEIGHTS) * PRIOR_ODDS[kind])
        chances = joint.sum(axis=(0, 1)) + 1e-300
        heights = (joint * gain * score).sum(axis=(0, 1)) / chances
        smoothness = joint.sum(axis=(0, 2)) / joint.sum()
        return _Posterior(
            places, widths, chances / chances.sum(), log_odds, heights, np.tensordot(smoothness, taken_up, 1)
        )

    def averaged(self, kind: str) -> Break:
        found, doses = self.posterior(kind), self._doses
        drawn = found.draws()
        places, widths, heights = found.places[drawn], found.widths[drawn], found.heights[drawn]
        heights = heights / np.median(heights)
        reach = np.clip([(places - 8 * widths).min(), (places + 8 * widths).max()], doses.low, doses.high)
        sides = places[:, None] + 1e-9 * (doses.high - doses.low) * np.array([-1, 1])
        nodes = np.unique(np.r_[doses.low, self._dose, doses.high, np.linspace(*reach, 4 * BINS), sides.ravel()])
        shapes = np.array([self._shapes(kind, nodes, places, widths, deriv) for deriv in (0, 1)])
        rivals = shapes - found.taken_up[drawn] @ np.array([self._functions(nodes, deriv).T for deriv in (0, 1)])
        rivals *= heights[:, None]
        doubt = (rivals - rivals.mean(axis=1, keepdims=True)) / np.sqrt(DRAWS)
        return Break(kind, float(places[DRAWS // 2]), nodes, shapes.mean(axis=1), doubt)
