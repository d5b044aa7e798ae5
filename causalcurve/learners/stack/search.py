"""Grow a sparse model: fit, drop the idle terms, widen the busy ones, and add those that the residuals ask for."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.learners.base import Training
from causalcurve.learners.stack.ridge import Ridge, working
from causalcurve.learners.stack.screen import Screen
from causalcurve.learners.stack.terms import DOSE, Columns, Term
from causalcurve.regression import marginal_likelihood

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
        layout = marginal_likelihood.Layout(roughnesses, kinds, self.considered - Counter(kinds))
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

    def grow(self, *, plain: bool = True, by_dose: bool = False) -> bool:
        """Whether any term was added or widened. New terms are scaled by the slope, if there is one, or `plain`."""
        terms = [term for term in self.terms if term.kind in ("free", "line", "dose") or self.kept[term].sum() > IDLE]
        room = MOST_FEATURES - sum(term.size for term in terms if term.kind != "line")
        changed = False
        for number, term in sorted(enumerate(terms), key=lambda pair: -self.kept[pair[1]].mean()):
            wider = self._widen(term)
            if 0 < (extra := wider.size - term.size) <= room:
                terms[number], room, changed = wider, room - extra, True
        present = {term.identity for term in self.terms}
        candidates = self._screen(None, by_dose) if plain else []
        candidates += [] if self.slope is None else self._screen(self.slope, by_dose)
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

    def _screen(self, slope: Array | None, by_dose: bool) -> list[tuple[float, Term]]:
        weight, response = working(self.training, self.eta)
        strength = np.zeros(self.training.covariates.shape[1])
        for term, kept in self.kept.items():
            for variable in set(term.variables) - {DOSE}:
                strength[variable] += kept.sum() + 0.1 * np.log1p(self.variances[term].sum())
        multiplier = 1 if slope is None else slope
        scores, variances = multiplier * weight * (response - self.eta), multiplier**2 * weight * self.ridge.noise
        screen = Screen(self.columns, scores, variances, scaled=slope is not None)
        return screen.candidates(strength, by_dose=by_dose)

    def _widen(self, term: Term) -> Term:
        if term.kind in ("free", "line"):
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
    dose = columns.bases.basis(DOSE)
    if dose is None:
        return [Term("free", ())]
    curved = [Term("dose", ((DOSE, dose.free, dose.size),))] if dose.size > dose.free else []
    return [Term("free", ()), Term("free", ((DOSE, 0, dose.free),)), *curved]


def line_terms(training: Training, *, scaled: bool = False) -> list[Term]:
    """A line for every covariate, unless there are so many that the search must pick."""
    count = training.covariates.shape[1]
    return [Term("line", ((j, 0, 1),), scaled) for j in range(count * (count <= min(MOST_LINES, len(training) / 2)))]
