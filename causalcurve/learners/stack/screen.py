"""Score every term that could join a model, by its correlation with the residuals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from causalcurve.core.arrays import Array
from causalcurve.learners.stack.terms import DOSE, Columns, Term
from causalcurve.regression import marginal_likelihood

SCREENED = 120  # covariates whose curves, and surfaces with the dose, are considered
PAIRED = 16  # covariates whose pairs are considered
CURVE_SIZE, DOSE_SIZE, PAIR_SIZE = 7, 6, 4  # the smoothest functions, which hold most of a term

Factor = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Screen:
    columns: Columns
    scores: Array
    variances: Array  # of the scores, if no term is missing
    scaled: bool

    def candidates(self, strength: Array, *, by_dose: bool) -> list[tuple[float, Term]]:
        """Each term with its log Bayes factor. `strength` is how much each covariate matters so far."""
        bases = self.columns.bases
        lines = self._statistics(np.ones((self.columns.rows, 1)), self.columns.lines)[0]
        order = np.argsort(-strength - 0.05 * np.abs(lines), kind="stable")[:SCREENED].tolist()
        found = {Term("line", ((j, 0, 1),), self.scaled): statistic for j, statistic in enumerate(lines)}
        found |= self._products(
            "curve", None, [(j, 1, min(CURVE_SIZE, bases.size(j))) for j in order if bases.size(j) > 1]
        )
        if by_dose:
            dose = (DOSE, 0, min(DOSE_SIZE, bases.size(DOSE)))
            found |= self._products("by dose", dose, [(j, 0, min(PAIR_SIZE, bases.size(j))) for j in order])
        paired = [(j, 0, min(PAIR_SIZE, bases.size(j))) for j in sorted(order[:PAIRED])]
        for number, first in enumerate(paired):
            found |= self._products("pair", first, paired[number + 1 :])
        return self._judge(found)

    def _products(self, kind: str, first: Factor | None, seconds: Sequence[Factor]) -> dict[Term, Array]:
        if not seconds:
            return {}
        blocks = [self.columns.factor(*second) for second in seconds]
        left = np.ones((self.columns.rows, 1)) if first is None else self.columns.factor(*first, crossed=True)
        ends = np.cumsum([block.shape[1] for block in blocks])
        tables = np.split(
            self._statistics(left, np.vstack([block.T for block in blocks], dtype=np.float32).T), ends[:-1], axis=1
        )
        terms = [Term(kind, (second,) if first is None else (first, second), self.scaled) for second in seconds]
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
