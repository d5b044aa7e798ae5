"""Give a search what its splines cannot see: where the dose's curve bends and breaks, an index, and cycles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.basis import SplineBasis
from causalcurve.core.distribution import Distribution
from causalcurve.learners.stack.search import Search, dose_terms
from causalcurve.learners.stack.terms import COVARIATE_KNOTS, DOSE, Term
from causalcurve.regression.breaks import find_breaks
from causalcurve.regression.crowding import learn_crowding
from causalcurve.regression.cycles import Periodogram
from causalcurve.regression.neighbours import EXAMINED

CYCLE_SIZE = 6  # three harmonics, to start with
CLEAR = 2  # a log Bayes factor


@dataclass(frozen=True, eq=False)
class Index:
    """A spline of a weighted sum of columns."""

    columns: Sequence[int]
    centre: Array
    slopes: Array
    basis: SplineBasis

    @property
    def roughness(self) -> Array:
        return self.basis.roughness

    def __call__(self, covariates: Array, coefficients: Array) -> Array:
        values = self.basis((covariates[:, self.columns] - self.centre) @ self.slopes)
        return values[:, : len(coefficients)] @ coefficients


class Structure:
    def __init__(self, search: Search) -> None:
        self._search, self._training, self._bases = search, search.training, search.columns.bases
        self._periodograms: dict[int, Periodogram] = {}

    def learn_crowding(self) -> None:
        search, dose = self._search, self._training.dose
        if dose is not None:
            weight, response = search.partial_residuals(_is_dose_curve)
            crowding = learn_crowding(self._bases.dose_basis, dose, response, weight / search.ridge.noise)
            search.columns.change_dose_basis(self._bases.dose_basis(crowding))
            search.terms = dose_terms(search.columns) + [term for term in search.terms if not term.of_dose_alone]

    def add_dose_index(self) -> None:
        """Offer curves of the dose's linear predictor, which would otherwise pass for curves of the dose."""
        training, columns = self._training, self._search.columns
        if training.dose is None or self._bases.width < 2:
            return
        dose, share = columns.factor(DOSE, 0, 1, crossed=True)[:, 0], training.weight / len(training)
        moments = share * dose @ columns.lines
        chosen = np.sort(np.argsort(-np.abs(moments))[: min(EXAMINED, len(training) // 10)])
        gram = weighted_gram(columns.lines[:, chosen], share) + np.eye(len(chosen)) * len(chosen) / len(training)
        slopes = np.linalg.solve(gram, moments[chosen]) / self._bases.scale.sd[chosen]
        centre = self._bases.scale.centre[chosen]
        values = Distribution.from_values(
            ((training.covariates[:, chosen] - centre) @ slopes).round(9), training.weight
        )
        if len(values.values) > 2:
            self._bases.expand(Index(chosen.tolist(), centre, slopes, SplineBasis(values, COVARIATE_KNOTS)))

    def add_breaks(self) -> bool:
        search, basis, dose = self._search, self._bases.of_dose, self._training.dose
        if basis is None or dose is None:
            return False
        weight, response = search.partial_residuals(_is_dose_curve)
        if breaks := find_breaks(basis, dose, response, weight, search.ridge.noise):
            search.columns.change_dose_basis(self._bases.dose_basis(basis.crowding, breaks))
            search.terms = list(dict.fromkeys([*dose_terms(search.columns), *search.terms]))
            # The spline bent to follow them, and must now earn that afresh.
            search.variances = {term: prior for term, prior in search.variances.items() if term.kind != "dose"}
        return bool(breaks)

    def add_cycles(self) -> bool:
        search, screen, covariates = self._search, self._search.screen(), self._training.covariates
        columns, added = screen.ranked(search.strength())[:EXAMINED], False
        for column in columns:
            if column not in self._periodograms:
                self._periodograms[column] = Periodogram(covariates, column)
            periodogram = self._periodograms[column]
            if periodogram.peak(screen.scores, screen.variances.sum())[0] > CLEAR + np.log(len(columns)):
                # A spline that has followed part of the cycle would shift the peak.
                wiggly = {term for term in search.kept if term.variables == (column,) and term.size > CYCLE_SIZE}
                weight, response = search.partial_residuals(wiggly.__contains__)
                cycle = periodogram.cycle(weight, response, screen.variances.sum())
                search.terms.append(Term("cycle", ((self._bases.expand(cycle), 0, CYCLE_SIZE),)))
                added = True
        return added


def _is_dose_curve(term: Term) -> bool:
    return term.of_dose_alone and term.kind != "heap"
