"""The spline models that the stack combines. On the scale of the link, each is linear in the dose's basis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.learners.base import Training
from causalcurve.learners.stack.ridge import working
from causalcurve.learners.stack.search import Search, dose_terms, line_terms
from causalcurve.learners.stack.structure import Structure
from causalcurve.learners.stack.terms import DOSE, Bases, Columns, Term

ALL_ROWS = -1
ROUNDS = 4  # of growth; each is a screen and a refit
MOST_ROUNDS = 8  # while cycles are still being found
ALTERNATIONS = 7  # between the index and its surface; each is two refits
GROWING_ALTERNATIONS = (0, 1, 3)  # early, so that later ones can settle
SETTLED = 0.08  # a step's squared length, over that of the fit's own sampling error
CLEAR_VARIANCE = 10  # a prior's, over a coefficient's sampling variance


class Member(Protocol):
    def loadings(self, columns: Columns, fold: int) -> Array:
        """Each row's coefficients on a constant and the dose's basis, from the fit that left out `fold`."""


@dataclass(frozen=True, eq=False)
class Additive:
    """A sum of curves of one variable and surfaces of two."""

    terms: Sequence[Term]
    coefficients: Array  # a row for each fold left out, then one for all rows
    variances: Mapping[Term, Array] = field(default_factory=dict)  # the prior's

    @classmethod
    def from_search(cls, search: Search, *, folds: bool = True) -> "Additive":
        if not folds:
            return cls(list(search.terms), search.ridge.coefficients[None])
        return cls(
            list(search.terms),
            search.ridge.leaving_out_folds(search.training, search.features, search.offset),
            search.variances,
        )

    @property
    def products(self) -> int:
        """The terms in several variables that the data clearly ask for."""
        return sum(len(term.variables) > 1 and prior.max() > CLEAR_VARIANCE for term, prior in self.variances.items())

    def loadings(self, columns: Columns, fold: int) -> Array:
        return columns.loadings(self.terms, self.coefficients[fold])

    def part(self, chosen: Callable[[Term], bool]) -> "Additive":
        features = np.repeat([chosen(term) for term in self.terms], [term.size for term in self.terms])
        return Additive(list(filter(chosen, self.terms)), self.coefficients[:, features])


@dataclass(frozen=True, eq=False)
class Indexed:
    """f(x) + G(t, h(x)), which holds a product b(t) h(x) and a link on h(x) as special cases."""

    rest: Additive
    index: Additive
    surface: Additive
    surface_bases: Bases

    def loadings(self, columns: Columns, fold: int) -> Array:
        index = Columns(self.surface_bases, None, self.index.loadings(columns, fold)[:, :1])
        return self.surface.loadings(index, fold) + self.rest.loadings(columns, fold)


def fit_additive(training: Training, columns: Columns) -> tuple[Additive, Additive, Array]:
    """The model with only a line in each covariate, the model grown from it, and its residuals' `hints`."""
    start = np.full(len(training), training.family.link(training.weight @ training.target / len(training)))
    search = Search(training, columns, dose_terms(columns) + line_terms(training), start)
    search.fit(4)
    structure = Structure(search)
    structure.learn_crowding()
    search.fit(4)
    simple = Additive.from_search(search)
    structure.add_dose_index()
    for number in range(MOST_ROUNDS):
        changed = search.grow(by_dose=training.dose is not None)
        cycled = (number > 0 or not changed) and structure.add_cycles()
        search.fit(5)
        if not (cycled or (changed and number < ROUNDS - 1)):
            break
    if structure.add_breaks():
        search.fit(5)
        search.grow(by_dose=True)
    search.fit(5)
    return simple, Additive.from_search(search), search.screen().hints


def fit_indexed(
    training: Training, columns: Columns, index: Array, additive: Additive, eta: Array, *, with_rest: bool
) -> Indexed | None:
    """Alternate between the surface G and a Gauss-Newton step for the index h, from a first guess at it.

    None where G starts flat and the additive model needed no product, since it would only repeat that model.
    """
    mains = additive.part(_is_rest)
    rest = with_rest * mains.loadings(columns, ALL_ROWS)[:, 0]
    outer = _fit_surface(training, columns, index, rest, eta, None)
    if not additive.products and all(kept.max() < 0.5 for term, kept in outer.kept.items() if _bends_index(term)):
        return None
    scaled = line_terms(training, scaled=True) + [replace(term, scaled=True) for term in mains.terms if not with_rest]
    inner = Search(
        training, columns, [*dose_terms(columns), *dict.fromkeys(scaled), *(mains.terms if with_rest else [])], eta
    )
    for step in range(ALTERNATIONS):
        slope, last = outer.columns.slope(outer.terms, outer.ridge.coefficients), outer.eta
        inner.slope = slope / (np.sqrt(training.weight @ slope**2 / len(training)) + 1e-300)
        inner.offset, inner.eta = outer.eta - rest - slope * index, outer.eta
        inner.fit(3)
        if step in GROWING_ALTERNATIONS:
            inner.grow(plain=with_rest)
        if inner.terms != list(inner.kept):
            inner.fit(4)
        rest, index = (
            part.loadings(columns, ALL_ROWS)[:, 0] for part in _parts(Additive.from_search(inner, folds=False))
        )
        outer = _fit_surface(training, columns, index, rest, inner.eta, outer)
        moved = working(training, last)[0] @ (outer.eta - last) ** 2 / outer.ridge.noise
        if step and moved < SETTLED * (inner.ridge.kept.sum() + outer.ridge.kept.sum()):
            break
    return Indexed(*_parts(Additive.from_search(inner)), Additive.from_search(outer), outer.columns.bases)


def _parts(fitted: Additive) -> tuple[Additive, Additive]:
    """The rest, and the index."""
    return fitted.part(_is_rest), fitted.part(lambda term: term.scaled)


def _bends_index(term: Term) -> bool:
    return term.kind != "free" and not term.of_dose_alone


def _is_rest(term: Term) -> bool:
    return bool(term.variables) and DOSE not in term.variables and not term.scaled


def _fit_surface(
    training: Training, columns: Columns, index: Array, offset: Array, eta: Array, last: Search | None
) -> Search:
    on_index = replace(training, covariates=index[:, None])
    bases = Bases(on_index, columns.bases.of_dose)
    surface = columns.with_covariates(bases, on_index.covariates)
    size = bases.size(0)
    terms = [*dose_terms(surface), Term("free", ((0, 0, 1),))]
    if size > 1:
        terms.append(Term("curve", ((0, 1, min(size, 8)),)))
    if training.dose is not None:
        terms.append(Term("slope", ((DOSE, 0, len(bases.roughness(DOSE))), (0, 0, 1))))
        if size > 1:
            terms.append(Term("by dose", ((DOSE, 0, min(bases.size(DOSE), 10)), (0, 1, min(size, 5)))))
    search = Search(on_index, surface, terms, eta, dict(last.variances) if last else {}, offset=offset)
    search.fit(5)
    return search
