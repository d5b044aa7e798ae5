"""A search that has its terms from some rows, and goes on by sums over all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.learners.base import Training, WholeSample
from causalcurve.learners.stack.columns import Columns
from causalcurve.learners.stack.ridge import Ridge, Scatter, excess_noise, fold_sums, shrink, squared_scores, working
from causalcurve.learners.stack.screen import Residuals, Screen
from causalcurve.learners.stack.search import Search, residuals
from causalcurve.learners.stack.terms import Term, selected
from causalcurve.regression import marginal_likelihood
from causalcurve.regression.glm import LONGEST_STEP

PRIOR_STEPS = 8  # each is cheap beside the pass
FAR_OFF = 0.25  # of the squared error
MOST_PASSES = 8  # under a link; a rare level that the search never saw may need several


class Path(NamedTuple):
    """The steps so far, from which any chunk's linear predictor follows."""

    span: tuple[float, float]
    fits: tuple[tuple[Sequence[Term], Array], ...] = ()


@dataclass(frozen=True, eq=False)
class View:
    """A chunk as a regression sees it: terms are added to the `offset`, and some are scaled by the `slope`."""

    columns: Columns
    start: Callable[[], Array]  # the linear predictor before any refit
    slope: Array | None = None
    offset: Array | float = 0

    def eta(self, family: Family, path: Path) -> Array:
        """Under a link, each fit moves a row only so far, and an outlier that the search never saw starts in range."""
        if family.linear:
            return self._predict(*path.fits[-1]) if path.fits else self.start()
        eta = np.clip(self.start(), *path.span)
        for fit in path.fits:
            eta = eta + np.clip(self._predict(*fit) - eta, -LONGEST_STEP, LONGEST_STEP)
        return eta

    def _predict(self, terms: Sequence[Term], coefficients: Array) -> Array:
        if self.slope is None:
            return self.offset + self.columns.predict(terms, coefficients[None])
        plain = self.columns.predict(*selected(terms, coefficients[None], lambda term: not term.scaled))
        index = self.columns.predict(*selected(terms, coefficients[None], lambda term: term.scaled))
        return self.offset + plain + self.slope * index


@dataclass(eq=False, kw_only=True)
class Refit(Search):
    whole: WholeSample
    family: Family
    view: Callable[[Training], View]
    absorbed: float
    path: Path

    def fit(self) -> float:
        """Gives the chi-square that it gained."""
        gains = [self._step()]
        # Least squares needs one step, unless its noise was measured on residuals that were far off.
        settled = FAR_OFF * self.rows if self.family.linear else 1 + self.ridge.kept.sum()
        while len(gains) < MOST_PASSES and gains[-1] > settled:
            gains.append(self._step())
        return sum(gains)

    def _step(self) -> float:
        """One of Newton's, with the prior learned afresh. Gives its squared length, in standard errors."""
        whole, (layout, variance) = self.whole, self._prior()
        read = partial(_sums, self.view, tuple(self.terms), self.path, whole.folds, whole.clusters)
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
        self._record(Ridge(coefficients, variance, kept, noise, self.absorbed, self.path.span))
        self.path = Path(self.path.span, (*self.path.fits, (list(self.terms), coefficients)))
        self._sums = grams, moments
        return float(lengths[0] - left) / noise

    def screen(self, *, scaled: bool = False) -> Screen:
        read = partial(_residuals, self.view, self.path, self.ridge.noise, scaled)
        return Screen(self.bases, self.whole.chunks.map(read), scaled)

    def fold_sums(self) -> tuple[Array, Array]:
        return self._sums


def _sums(
    view: Callable[[Training], View],
    terms: Sequence[Term],
    path: Path,
    folds: int,
    clusters: int,
    chunk: Training,
) -> tuple[object, ...]:
    seen = view(chunk := chunk.by_fold())
    features = seen.columns.features(terms, seen.slope)
    eta = seen.eta(chunk.family, path)
    weight, response = working(chunk, eta)
    lengths = np.array([response - eta, response - seen.offset]) ** 2 @ weight
    equations = fold_sums(chunk, features, eta, seen.offset, folds)
    return *equations, squared_scores(chunk, eta, features), lengths, *Scatter.measure(chunk, eta, clusters)


def _residuals(view: Callable[[Training], View], path: Path, noise: float, scaled: bool, chunk: Training) -> Residuals:
    seen = view(chunk)
    return residuals(chunk, seen.columns, seen.eta(chunk.family, path), noise, seen.slope if scaled else None)
