"""Grow a sparse model: fit, drop the idle terms, widen the busy ones, and add those that the residuals ask for."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.learners.base import Training
from causalcurve.learners.stack.ridge import Ridge, working
from causalcurve.learners.stack.screen import Screen
from causalcurve.learners.stack.terms import DOSE, Columns, Term
from causalcurve.regression import marginal_likelihood
from causalcurve.regression.breaks import unlisted

MOST_FEATURES = 700  # besides the lines
MOST_LINES = 600  # a fit is cubic in its features
NEW_TERMS = 14  # a round; screened terms overlap, so a refit must judge between them
IDLE = 0.15  # effective parameters
BUSY = 0.3  # the share of its wiggliest functions that a term keeps


@dataclass(eq=False)
class Search:
    training: Training
    columns: Columns
    terms: list[Term]
    eta: Array
    variances: dict[Term, Array] = field(default_factory=dict)
    kept: dict[Term, Array] = field(default_factory=dict)
    considered: Counter[str] = field(default_factory=Counter)
    slope: Array | None = None
    offset: Array | float = 0

    def fit(self, steps: int) -> None:
        roughnesses = [self.columns.bases.roughnesses(term) for term in self.terms]
        kinds = [term.label for term in self.terms]
        layout = marginal_likelihood.Layout(
            roughnesses, kinds, self.considered - Counter(kinds) + unlisted(self.columns.bases.of_dose)
        )
        variance = [
            self.variances.get(term, marginal_likelihood.starting_variance(roughness, term.kind))
            for term, roughness in zip(self.terms, roughnesses, strict=True)
        ]
        self.features = self.columns.features(self.terms, self.slope)
        self.ridge = Ridge.fit(
            self.training, self.features, layout, np.concatenate(variance), self.eta, steps, self.offset
        )
        self.eta = self.ridge.eta
        self.variances = dict(zip(self.terms, np.split(self.ridge.variance, layout.starts[1:-1]), strict=True))
        self.kept = dict(zip(self.terms, np.split(self.ridge.kept, layout.starts[1:-1]), strict=True))

    def busy(self) -> list[Term]:
        """The terms without the idle ones."""
        return [
            term for term in self.terms if term.kind == "line" or term.of_dose_alone or self.kept[term].sum() > IDLE
        ]

    def resized(self, most: int) -> tuple[list[Term], int, bool]:
        """The busy terms, widened where they need it; the room left of `most`; and whether any was widened."""
        terms = self.busy()
        room, changed = most - sum(term.size for term in terms if term.kind != "line"), False
        for number, term in sorted(enumerate(terms), key=lambda pair: -self.kept[pair[1]].mean()):
            wider = self._widen(term)
            if 0 < (extra := wider.size - term.size) <= room:
                terms[number], room, changed = wider, room - extra, True
        return terms, room, changed

    def grow(self, *, plain: bool = True, by_dose: bool = False) -> bool:
        """Whether any term was added or widened. New terms are scaled by the slope, if there is one, or `plain`."""
        terms, room, changed = self.resized(MOST_FEATURES)
        present = {term.identity for term in self.terms}
        candidates = self.screen().candidates(self.strength(), by_dose=by_dose) if plain else []
        candidates += [] if self.slope is None else self.screen(self.slope).candidates(self.strength(), by_dose=by_dose)
        self.considered = Counter(term.label for _, term in candidates)
        ranked = sorted((pair for pair in candidates if pair[1].identity not in present), reverse=True)
        lines = [term for gain, term in ranked if term.kind == "line" and gain > 1]
        lines = lines[: max(MOST_LINES - sum(term.kind == "line" for term in terms), 0)][: len(self.training) // 10]
        for _, term in [pair for pair in ranked if pair[1].kind != "line" and pair[0] > 0][:NEW_TERMS]:
            if term.size <= room:
                terms.append(term)
                room, changed = room - term.size, True
        self.terms = terms + lines
        return changed or bool(lines)

    def strength(self) -> Array:
        """How much each covariate matters so far."""
        strength = np.zeros(self.training.covariates.shape[1])
        for term, kept in self.kept.items():
            strength[self.columns.bases.columns_of(term)] += kept.sum() + 0.1 * np.log1p(self.variances[term].sum())
        return strength

    def screen(self, slope: Array | None = None) -> Screen:
        weight, response = working(self.training, self.eta)
        multiplier = 1 if slope is None else slope
        scores, variances = multiplier * weight * (response - self.eta), multiplier**2 * weight * self.ridge.noise
        return Screen(self.columns, scores, variances, scaled=slope is not None)

    def partial_residuals(self, chosen: Callable[[Term], bool]) -> tuple[Array, Array]:
        """The working weights, and the working residuals with the chosen terms put back."""
        weight, response = working(self.training, self.eta)
        back = np.repeat([chosen(term) for term in self.kept], [term.size for term in self.kept])
        return weight, response - self.eta + self.features @ (back * self.ridge.coefficients)

    def _widen(self, term: Term) -> Term:
        if term.kind in ("line", "by break") or term.of_dose_alone:
            return term
        kept = self.kept[term].reshape(term.shape)
        stops = []
        for axis, (variable, _, stop) in enumerate(term.factors):
            edge = np.moveaxis(kept, axis, 0)[-1].ravel()
            busy = edge[: (len(edge) + 1) // 2].mean() > BUSY
            stops.append(min(round(1.7 * stop), self.columns.bases.size(variable)) if busy else stop)
        return term.widened(stops)


def dose_terms(columns: Columns) -> list[Term]:
    """The constant, and the dose's own curve."""
    dose = columns.bases.of_dose
    if dose is None:
        return [Term("free", ())]
    curved = [Term("dose", ((DOSE, dose.free, dose.smooth),))] if dose.smooth > dose.free else []
    local = [Term(kind, ((DOSE, at, at + 1),)) for at, kind in enumerate(dose.kinds, dose.smooth)]
    return [Term("free", ()), Term("free", ((DOSE, 0, dose.free),)), *curved, *local]


def line_terms(training: Training, *, scaled: bool = False) -> list[Term]:
    """A line for every covariate, unless there are so many that the search must pick."""
    count = training.covariates.shape[1]
    return [Term("line", ((j, 0, 1),), scaled) for j in range(count * (count <= min(MOST_LINES, len(training) / 2)))]
