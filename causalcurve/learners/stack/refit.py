"""A search that has its terms from some rows, and goes on by sums over all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.learners.base import Training, WholeSample
from causalcurve.learners.stack.columns import Columns
from causalcurve.learners.stack.ridge import Ridge, Scatter, excess_noise, fold_sums, shrink, squared_scores, working
from causalcurve.learners.stack.screen import Residuals, Screen
from causalcurve.learners.stack.search import Search, residuals
from causalcurve.learners.stack.terms import Term
from causalcurve.regression import marginal_likelihood
from causalcurve.regression.glm import LONGEST_STEP

PRIOR_STEPS = 8  # each is cheap beside the pass
MOST_PASSES = 8  # under a link; a rare level that the search never saw may need several

Fitted = tuple[Sequence[Term], Array]


@dataclass(frozen=True, eq=False)
class View:
    """A chunk as a regression sees it: terms are added to the `offset`, and some are scaled by the `slope`."""

    columns: Columns
    start: Callable[[], Array]  # the linear predictor before any refit
    slope: Array | None = None
    offset: Array | float = 0

    def eta(self, family: Family, fits: Sequence[Fitted]) -> Array:
        """Under a link, each fit moves a row only so far."""
        if family.linear and fits:
            return self._predict(*fits[-1])
        eta = self.start()
        for fit in fits:
            eta = eta + np.clip(self._predict(*fit) - eta, -LONGEST_STEP, LONGEST_STEP)
        return eta

    def _predict(self, terms: Sequence[Term], coefficients: Array) -> Array:
        if self.slope is None:
            return self.offset + self.columns.predict(terms, coefficients[None])
        scaled = np.repeat([term.scaled for term in terms], [term.size for term in terms])
        plain, index = (
            self.columns.predict([term for term in terms if term.scaled == own], coefficients[None, scaled == own])
            for own in (False, True)
        )
        return self.offset + plain + self.slope * index


@dataclass(eq=False, kw_only=True)
class Refit(Search):
    whole: WholeSample
    family: Family
    view: Callable[[Training], View]
    absorbed: float
    _fits: list[Fitted] = field(default_factory=list)

    def fit(self) -> float:
        """Gives the chi-square that it gained."""
        gains = [self._step()]
        while not self.family.linear and len(gains) < MOST_PASSES and gains[-1] > 1 + self.ridge.kept.sum():
            gains.append(self._step())
        return sum(gains)

    def _step(self) -> float:
        """One of Newton's, with the prior learned afresh. Gives its squared length, in standard errors."""
        whole, (layout, variance) = self.whole, self._prior()
        read = partial(_sums, self.view, tuple(self.terms), tuple(self._fits), whole.folds, whole.clusters)
        grams, moments, squares, lengths, *sums = whole.chunks.total(read)
        gram, moment, scatter = grams.sum(axis=0), moments.sum(axis=0), Scatter(*sums)
        excess, before = excess_noise(squares, gram), scatter.noise(0, self.absorbed)
        total, noise = gram[0, 0], before
        for step in range(PRIOR_STEPS):
            variance, covariance, kept = shrink(self.family, gram, variance, noise)
            coefficients = covariance @ moment / total
            # The scores were measured before the step, which takes this share of their squares away.
            left = lengths[1] - 2 * coefficients @ moment + coefficients @ gram @ coefficients
            noise = max(before * float(np.clip(left / (lengths[0] + 1e-300), 1e-6, 1)), 1e-10)
            if step < PRIOR_STEPS - 1:
                mean = coefficients * np.sqrt(total / noise / excess)
                variance = marginal_likelihood.update_variances(layout, variance, covariance, mean)
        self._record(Ridge(coefficients, variance, kept, noise, self.absorbed))
        self._fits.append((list(self.terms), coefficients))
        self._sums = grams, moments
        return float(lengths[0] - left) / noise

    def screen(self, *, scaled: bool = False) -> Screen:
        read = partial(_residuals, self.view, tuple(self._fits), self.ridge.noise, scaled)
        return Screen(self.bases, self.whole.chunks.map(read), scaled)

    def fold_sums(self) -> tuple[Array, Array]:
        return self._sums


def _sums(
    view: Callable[[Training], View],
    terms: Sequence[Term],
    fits: Sequence[Fitted],
    folds: int,
    clusters: int,
    chunk: Training,
) -> tuple[object, ...]:
    seen = view(chunk := chunk.by_fold())
    features = seen.columns.features(terms, seen.slope)
    eta = seen.eta(chunk.family, fits)
    weight, response = working(chunk, eta)
    lengths = np.array([response - eta, response - seen.offset]) ** 2 @ weight
    equations = fold_sums(chunk, features, eta, seen.offset, folds)
    return *equations, squared_scores(chunk, eta, features), lengths, *Scatter.measure(chunk, eta, clusters)


def _residuals(
    view: Callable[[Training], View], fits: Sequence[Fitted], noise: float, scaled: bool, chunk: Training
) -> Residuals:
    seen = view(chunk)
    return residuals(chunk, seen.columns, seen.eta(chunk.family, fits), noise, seen.slope if scaled else None)
