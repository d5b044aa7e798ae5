"""Grow a sparse model: fit, drop the idle terms, widen the busy ones, and add those that the residuals ask for."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks
from causalcurve.learners.base import Training
from causalcurve.learners.stack.columns import Columns
from causalcurve.learners.stack.ridge import Ridge, fold_sums, working
from causalcurve.learners.stack.screen import Residuals, Screen
from causalcurve.learners.stack.terms import DOSE, Bases, Term, by_term
from causalcurve.regression import marginal_likelihood
from causalcurve.regression.breaks import unlisted

MOST_FEATURES = 700  # besides the lines
MOST_LINES = 600  # a fit is cubic in its features
NEW_TERMS = 14  # a round; screened terms overlap, so a refit must judge between them
SUGGESTIVE = 0.5  # a log Bayes factor for some terms of a kind, below which none is tried
IDLE = 0.15  # effective parameters
BUSY = 0.3  # the share of its wiggliest functions that a term keeps


@dataclass(eq=False, kw_only=True)
class Search(ABC):
    """The choice of terms, however the rows are held."""

    bases: Bases
    rows: int
    terms: list[Term]
    variances: dict[Term, Array] = field(default_factory=dict)
    kept: dict[Term, Array] = field(default_factory=dict)
    considered: Counter[str] = field(default_factory=Counter)
    ridge: Ridge = field(init=False)

    @abstractmethod
    def screen(self, *, scaled: bool = False) -> Screen: ...

    @abstractmethod
    def fold_sums(self) -> tuple[Array, Array]: ...

    def _prior(self) -> tuple[marginal_likelihood.Layout, Array]:
        roughnesses = [self.bases.roughnesses(term) for term in self.terms]
        kinds = [term.label for term in self.terms]
        layout = marginal_likelihood.Layout(
            roughnesses, kinds, self.considered - Counter(kinds) + unlisted(self.bases.of_dose)
        )
        variance = [
            self.variances[term] if term in self.variances else marginal_likelihood.starting_variance(own, term.kind)
            for term, own in zip(self.terms, roughnesses, strict=True)
        ]
        return layout, np.concatenate(variance)

    def _record(self, ridge: Ridge) -> None:
        self.ridge, self.variances = ridge, dict(by_term(self.terms, ridge.variance))
        self.kept = dict(by_term(self.terms, ridge.kept))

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

    def grow(self, *, plain: bool = True, by_dose: bool = False, scaled: bool = False) -> bool:
        """Whether any term was added or widened. New terms are `plain`, or `scaled` by the slope."""
        terms, room, changed = self.resized(MOST_FEATURES)
        present, strength = {term.identity for term in self.terms}, self.strength()
        candidates = self.screen().candidates(strength, by_dose=by_dose) if plain else []
        candidates += self.screen(scaled=True).candidates(strength, by_dose=False) if scaled else []
        self.considered = Counter(term.label for _, term in candidates)
        ranked = [pair for pair in candidates if pair[1].identity not in present]
        evidence = {
            label: marginal_likelihood.any_present(np.array([gain for gain, term in ranked if term.label == label]))
            for label in {term.label for _, term in ranked}
        }
        ranked = sorted((pair for pair in ranked if pair[0] > 0 and evidence[pair[1].label] > SUGGESTIVE), reverse=True)
        lines = [term for gain, term in ranked if term.kind == "line" and gain > 1]
        lines = lines[: max(MOST_LINES - sum(term.kind == "line" for term in terms), 0)][: self.rows // 10]
        for _, term in [pair for pair in ranked if pair[1].kind != "line"][:NEW_TERMS]:
            if term.size <= room:
                terms.append(term)
                room, changed = room - term.size, True
        self.terms = terms + lines
        return changed or bool(lines)

    def strength(self) -> Array:
        """How much each covariate matters so far."""
        strength = np.zeros(self.bases.width)
        for term, kept in self.kept.items():
            strength[self.bases.columns_of(term)] += kept.sum() + 0.1 * np.log1p(self.variances[term].sum())
        return strength

    def _widen(self, term: Term) -> Term:
        if term.kind in ("line", "by break") or term.of_dose_alone:
            return term
        kept = self.kept[term].reshape(term.shape)
        stops = []
        for axis, (variable, _, stop) in enumerate(term.factors):
            edge = np.moveaxis(kept, axis, 0)[-1].ravel()
            busy = edge[: (len(edge) + 1) // 2].mean() > BUSY
            stops.append(min(round(1.7 * stop), self.bases.size(variable)) if busy else stop)
        return term.widened(stops)


@dataclass(eq=False, kw_only=True)
class SearchInMemory(Search):
    training: Training
    columns: Columns
    eta: Array
    slope: Array | None = None
    offset: Array | float = 0
    _screens: dict[bool, Screen] = field(default_factory=dict)

    @classmethod
    def start(cls, training: Training, columns: Columns, terms: Sequence[Term], eta: Array) -> "SearchInMemory":
        return cls(
            bases=columns.bases, rows=len(training), terms=list(terms), training=training, columns=columns, eta=eta
        )

    def fit(self, steps: int) -> None:
        self.features = self.columns.features(self.terms, self.slope)
        ridge, self.eta = Ridge.fit(self.training, self.features, *self._prior(), self.eta, steps, self.offset)
        self._record(ridge)
        self._screens.clear()

    def screen(self, *, scaled: bool = False) -> Screen:
        if scaled not in self._screens:
            self._screens[scaled] = Screen(self.bases, Chunks([self.residuals(scaled=scaled)]), scaled)
        return self._screens[scaled]

    def residuals(self, *, scaled: bool = False) -> Residuals:
        return residuals(self.training, self.columns, self.eta, self.ridge.noise, self.slope if scaled else None)

    def fold_sums(self) -> tuple[Array, Array]:
        return fold_sums(self.training, self.features, self.eta, self.offset, self.training.folds)

    def partial_residuals(self, chosen: Callable[[Term], bool]) -> tuple[Array, Array]:
        """The working weights, and the working residuals with the chosen terms put back."""
        weight, response = working(self.training, self.eta)
        back = np.repeat([chosen(term) for term in self.kept], [term.size for term in self.kept])
        return weight, response - self.eta + self.features @ (back * self.ridge.coefficients)


def residuals(training: Training, columns: Columns, eta: Array, noise: float, slope: Array | None) -> Residuals:
    weight, response = working(training, eta)
    multiplier = 1 if slope is None else slope
    # In units of the noise, which single precision could not hold where the fit is nearly exact.
    return Residuals(columns, multiplier * weight * (response - eta) / np.sqrt(noise), multiplier**2 * weight)


def dose_terms(bases: Bases) -> list[Term]:
    """The constant, and the dose's own curve."""
    dose = bases.of_dose
    if dose is None:
        return [Term("free", ())]
    curved = [Term("dose", ((DOSE, dose.free, dose.smooth),))] if dose.smooth > dose.free else []
    local = [Term(kind, ((DOSE, at, at + 1),)) for at, kind in enumerate(dose.kinds, dose.smooth)]
    return [Term("free", ()), Term("free", ((DOSE, 0, dose.free),)), *curved, *local]


def has_every_line(covariates: int, rows: int) -> bool:
    """Or else there are so many that the search must pick."""
    return covariates <= min(MOST_LINES, rows / 2)


def line_terms(covariates: int, rows: int, *, scaled: bool = False) -> list[Term]:
    return [Term("line", ((j, 0, 1),), scaled) for j in range(covariates * has_every_line(covariates, rows))]
