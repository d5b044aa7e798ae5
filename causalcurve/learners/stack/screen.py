"""Score every term that could join a model, by its correlation with the residuals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from causalcurve.core.arrays import Array
from causalcurve.learners.stack.terms import DOSE, Columns, Term
from causalcurve.regression import marginal_likelihood

SCREENED = 120  # covariates whose curves, and surfaces with the dose, are considered
MOST_HINTED = 400  # covariates, every product of whose lines is looked at
PAIRED = 16  # covariates whose pairs are considered
CURVE_SIZE, DOSE_SIZE, PAIR_SIZE = 7, 6, 4  # the smoothest functions, which hold most of a term
TRIPLE_DOSE_SIZE = 4

Factor = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Screen:
    columns: Columns
    scores: Array
    variances: Array  # of the scores, if no term is missing
    scaled: bool

    def ranked(self, strength: Array) -> list[int]:
        """The covariates, the likeliest to matter first. `strength` is how much each does so far."""
        return np.argsort(-strength - 0.05 * np.abs(self._lines) - self.hints, kind="stable")[:SCREENED].tolist()

    @cached_property
    def hints(self) -> Array:
        """How far beyond chance each covariate shows in a product with any other, or in the size of the residuals.

        One that acts only through products shows in no other way.
        """
        lines = self.columns.lines[:, :MOST_HINTED].astype(np.float32)
        pairs, squares = np.abs(self._statistics(lines, lines)), lines**2 - 1
        np.fill_diagonal(pairs, 0)
        sizes = self.scores**2 - self.variances * (self.scores @ self.scores) / (self.variances.sum() + 1e-300)
        spread = (sizes / (np.linalg.norm(sizes) + 1e-300)).astype(np.float32) @ squares / (squares.std(axis=0) + 0.1)
        chance = np.sqrt(2 * np.log(len(pairs) + 1))
        beyond = np.maximum(pairs.max(axis=0) - np.sqrt(2) * chance - 1, 0) + np.maximum(spread - chance, 0)
        return np.pad(beyond.astype(float), (0, self.columns.bases.width - len(pairs)))

    @cached_property
    def _lines(self) -> Array:
        return self._statistics(np.ones((self.columns.rows, 1)), self.columns.lines)[0]

    def candidates(self, strength: Array, *, by_dose: bool) -> list[tuple[float, Term]]:
        """Each term with its log Bayes factor."""
        bases, order = self.columns.bases, self.ranked(strength)
        found = {Term("line", ((j, 0, 1),), self.scaled): statistic for j, statistic in enumerate(self._lines)}
        found |= self._products(
            "curve", [], [(j, 1, min(CURVE_SIZE, bases.size(j))) for j in order if bases.size(j) > 1]
        )
        indices = [j for j, expansion in bases.expansions.items() if len(expansion.columns) > 1]
        found |= self._products(
            "index", [], [(j, 1, min(CURVE_SIZE, bases.size(j))) for j in indices if bases.size(j) > 1]
        )
        smoothest = [(j, 0, min(PAIR_SIZE, bases.size(j))) for j in [*bases.expansions, *order]]
        paired, lines = (
            sorted([one for one in smoothest if one[0] not in indices][:PAIRED]),
            [(j, 0, 1) for j in sorted(order[:PAIRED])],
        )
        for number, first in enumerate(paired):
            found |= self._products("pair", [first], paired[number + 1 :])
        if by_dose and (basis := bases.of_dose):
            found |= self._products("by dose", [(DOSE, 0, min(DOSE_SIZE, basis.smooth))], smoothest)
            for local in range(basis.smooth, basis.size):
                found |= self._products("by break", [(DOSE, local, local + 1)], lines)
        judged = self._judge(found)
        if not self.scaled:
            dose = [(DOSE, 0, min(TRIPLE_DOSE_SIZE, bases.size(DOSE)))] if by_dose else []
            judged += self._triples(dose + lines)
        return judged

    def _triples(self, factors: Sequence[Factor]) -> list[tuple[float, Term]]:
        """There are so many that each must first pay for its place among them."""
        found: dict[Term, Array] = {}
        lines = np.column_stack([self.columns.factor(*factor)[:, 0] for factor in factors]).astype(np.float32)
        for number, first in enumerate(factors[:-2]):
            left, rest = self.columns.factor(*first, crossed=True), lines[:, number + 1 :]
            products = (left.T[:, None] * rest.T).reshape(-1, len(rest)).T
            tables = self._statistics(products, rest).reshape(left.shape[1], rest.shape[1], -1)
            clear = np.triu((tables**2).sum(axis=0) > 2 * np.log(len(factors) ** 3) + len(tables), 1)
            for second, third in np.argwhere(clear):
                term = Term("triple", (first, factors[number + 1 + second], factors[number + 1 + third]))
                found[term] = tables[:, second, third]
        return self._judge(found)

    def _products(self, kind: str, firsts: list[Factor], seconds: Sequence[Factor]) -> dict[Term, Array]:
        if not seconds:
            return {}
        blocks = [self.columns.factor(*second) for second in seconds]
        left = self.columns.factor(*firsts[0], crossed=True) if firsts else np.ones((self.columns.rows, 1))
        ends = np.cumsum([block.shape[1] for block in blocks])
        tables = np.split(
            self._statistics(left, np.vstack([block.T for block in blocks], dtype=np.float32).T), ends[:-1], axis=1
        )
        terms = [Term(kind, (*firsts, second), self.scaled) for second in seconds]
        return dict(zip(terms, tables, strict=True))

    def _statistics(self, left: Array, right: Array) -> Array:
        """A z statistic for the product of each left column with each right one."""
        scores, variances = (
            (part * weight).astype(right.dtype) for part, weight in ((left.T, self.scores), (left.T**2, self.variances))
        )
        return scores @ right / np.sqrt((variances @ right**2).astype(float) + 1e-300)

    def _judge(self, found: dict[Term, Array]) -> list[tuple[float, Term]]:
        alike: dict[tuple[str, tuple[int, ...]], list[Term]] = {}
        for term in found:
            alike.setdefault((term.kind, term.shape), []).append(term)
        judged: list[tuple[float, Term]] = []
        for terms in alike.values():
            statistics = np.array([found[term].ravel() for term in terms])
            roughness = self.columns.bases.roughnesses(terms[0])
            factors = marginal_likelihood.log_bayes_factors(
                np.ones(1), statistics, roughness, marginal_likelihood.MODEST
            )[0].sum(axis=-1)
            judged += zip(logsumexp(factors, axis=0, b=1 / len(factors)).tolist(), terms, strict=True)
        return judged
