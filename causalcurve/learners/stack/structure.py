"""Give a search what its splines cannot see: where the dose's curve bends and breaks, an index, steps and cycles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.basis import SplineBasis
from causalcurve.core.distribution import Distribution
from causalcurve.core.dose_basis import Break
from causalcurve.data.rows import is_drawn
from causalcurve.learners.base import Training, WholeSample
from causalcurve.learners.stack.columns import Columns
from causalcurve.learners.stack.ridge import Ridge, working
from causalcurve.learners.stack.search import SearchInMemory, dose_terms
from causalcurve.learners.stack.terms import COVARIATE_KNOTS, DOSE, Bases, Term, selected
from causalcurve.regression.breaks import find_breaks
from causalcurve.regression.crowding import learn_crowding
from causalcurve.regression.cycles import Periodogram
from causalcurve.regression.neighbours import EXAMINED
from causalcurve.regression.steps import find_steps

CYCLE_SIZE = 6  # three harmonics, to start with
BREAK_ROWS = 1_000_000  # three numbers of each are gathered
BEYOND_SPAN = 0.1  # on the scale of the link
WIGGLY = 3  # effective parameters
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
        return self.basis.sums((covariates[:, self.columns] - self.centre) @ self.slopes, coefficients)


class Structure:
    def __init__(self, search: SearchInMemory, whole: WholeSample) -> None:
        self._whole = whole
        self._search, self._training, self._bases = search, search.training, search.columns.bases
        self._periodograms: dict[int, Periodogram] = {}

    def learn_crowding(self) -> None:
        search, dose = self._search, self._training.dose
        if dose is not None:
            weight, response = search.partial_residuals(_is_dose_curve)
            crowding = learn_crowding(self._bases.dose_basis, dose, response, weight / search.ridge.noise)
            self._change_dose_basis(crowding)
            search.terms = dose_terms(self._bases) + [term for term in search.terms if not term.of_dose_alone]

    def add_dose_index(self) -> None:
        """Offer curves of the dose's linear predictor, which would otherwise pass for curves of the dose."""
        training, columns = self._training, self._search.columns
        if training.dose is None or self._bases.width < 2:
            return
        dose, share = columns.factor(DOSE, 0, 1, crossed=True)[0], training.weight / len(training)
        moments = columns.lines @ (share * dose)
        chosen = np.sort(np.argsort(-np.abs(moments))[: min(EXAMINED, len(training) // 10)])
        gram = weighted_gram(columns.lines[chosen].T, share) + np.eye(len(chosen)) * len(chosen) / len(training)
        slopes = np.linalg.solve(gram, moments[chosen]) / self._bases.scale.sd[chosen]
        centre = self._bases.scale.centre[chosen]
        values = Distribution.from_values(
            ((training.covariates[:, chosen] - centre) @ slopes).round(9), training.weight
        )
        if len(values.values) > 2:
            self._bases.expand(Index(chosen.tolist(), centre, slopes, SplineBasis(values, COVARIATE_KNOTS)))

    def add_breaks(self) -> bool:
        """Sought in all the rows, since a break that was missed is an error of the curve itself."""
        search, basis = self._search, self._bases.of_dose
        if basis is None:
            return False
        share = min(BREAK_ROWS / self._whole.size, 1)
        read = partial(_net_of_covariates, self._bases, list(search.kept), search.ridge, share)
        dose, response, weight = self._whole.chunks.stack(read)
        if breaks := find_breaks(basis, dose, response, weight, search.ridge.noise):
            self._change_dose_basis(basis.crowding, breaks)
            search.terms = list(dict.fromkeys([*dose_terms(self._bases), *search.terms]))
            # The spline bent to follow them, and must now earn that afresh.
            search.variances = {term: prior for term, prior in search.variances.items() if term.kind != "dose"}
        return bool(breaks)

    def add_cycles(self) -> bool:
        search, screen, covariates = self._search, self._search.screen(), self._training.covariates
        columns, added, residuals = screen.ranked(search.strength())[:EXAMINED], False, search.residuals()
        for column in columns:
            if column not in self._periodograms:
                self._periodograms[column] = Periodogram(covariates, column)
            periodogram = self._periodograms[column]
            if periodogram.peak(residuals.scores, residuals.variances.sum())[0] > CLEAR + np.log(len(columns)):
                # A spline that has followed part of the cycle would shift the peak.
                wiggly = {term for term in search.kept if term.variables == (column,) and term.size > CYCLE_SIZE}
                weight, response = search.partial_residuals(wiggly.__contains__)
                cycle = periodogram.cycle(weight, response, residuals.variances.sum() * search.ridge.noise)
                search.terms.append(Term("cycle", ((self._bases.expand(cycle), 0, CYCLE_SIZE),)))
                added = True
        return added

    def add_steps(self) -> bool:
        """In the covariates whose curves are so wiggly that they may be following one."""
        search, added = self._search, False
        for term in [term for term, kept in search.kept.items() if term.kind == "curve" and kept.sum() > WIGGLY]:
            (column,), bases = term.variables, self._bases
            others = [one for one in search.kept if one.kind in ("step", "cycle") and bases.columns_of(one) == [column]]
            smooth = search.columns.features([Term("curve", ((column, 0, bases.size(column)),)), *others]).T
            weight, response = search.partial_residuals(term.__eq__)
            for step in find_steps(self._training.covariates, column, smooth, weight / search.ridge.noise, response):
                search.terms.append(Term("step", ((self._bases.expand(step), 0, 1),)))
                added = True
        return added

    def _change_dose_basis(self, crowding: float | None, breaks: Sequence[Break] = ()) -> None:
        self._bases.of_dose = self._bases.dose_basis(crowding, breaks)
        self._search.columns.forget_dose()


def _net_of_covariates(bases: Bases, terms: Sequence[Term], ridge: Ridge, share: float, chunk: Training) -> Array:
    """For a `share` of the rows: the dose, the working response less all but the dose's own curve, and the weight."""
    columns, coefficients = Columns(bases, chunk.dose, chunk.covariates), ridge.coefficients[None]
    curve = columns.predict(*selected(terms, coefficients, _is_dose_curve))
    rest = columns.predict(*selected(terms, coefficients, lambda term: not _is_dose_curve(term)))
    # An outlier that the search never saw could otherwise outweigh all the other rows.
    weight, response = working(chunk, eta := np.clip(curve + rest, *ridge.span))
    kept = is_drawn(np.arange(len(chunk)), share) & (np.abs(curve + rest - eta) < BEYOND_SPAN)
    return np.array([chunk.dose, response - rest, weight])[:, kept]


def _is_dose_curve(term: Term) -> bool:
    return term.of_dose_alone and term.kind != "heap"
