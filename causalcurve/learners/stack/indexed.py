"""The stack's single-index members."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.learners.base import Training, WholeSample
from causalcurve.learners.stack.columns import ALL_ROWS, Columns, Fold
from causalcurve.learners.stack.members import Additive
from causalcurve.learners.stack.refit import View
from causalcurve.learners.stack.ridge import working
from causalcurve.learners.stack.search import SearchInMemory, dose_terms, line_terms
from causalcurve.learners.stack.terms import DOSE, Bases, Term

ALTERNATIONS = 7  # between the index and its surface; each is two refits
GROWING_ALTERNATIONS = (0, 1, 3)  # early, so that later ones can settle
BENT = 3  # a prior variance, over a coefficient's sampling variance
SETTLED = 0.08  # a step's squared length, over that of the fit's own sampling error


@dataclass(frozen=True, eq=False)
class Indexed:
    """f(x) + G(t, h(x)), which holds a product b(t) h(x) and a link on h(x) as special cases."""

    inner: Additive  # whose scaled terms are h, and whose other terms in the covariates are f
    surface: Additive
    surface_bases: Bases

    @property
    def rows(self) -> int:
        return self.surface.rows

    @cached_property
    def _parts(self) -> tuple[Additive, Additive]:
        return _parts(self.inner)

    def _read(self, columns: Columns, fold: Fold) -> tuple[Array, Array, Columns]:
        """f, h, and the columns of G."""
        rest, index = (part.predict(columns, fold) for part in self._parts)
        return rest, index, columns.with_covariates(self.surface_bases, index[:, None])

    def predict(self, columns: Columns, fold: Fold) -> Array:
        rest, _, on_index = self._read(columns, fold)
        return rest + self.surface.predict(on_index, fold)

    def curves(self, columns: Columns, fold: Fold, dose: Array, out: Array) -> None:
        rest, _, on_index = self._read(columns, fold)
        self.surface.curves(on_index, fold, dose, out)
        out += rest[:, None] * dose[0]

    def refitted(self, whole: WholeSample, bases: Bases, family: Family, *, grow: bool) -> "Indexed":
        """One more alternation."""

        def for_index(chunk: Training) -> View:
            rest, index, on_index = self._read(columns := Columns(bases, chunk.dose, chunk.covariates), ALL_ROWS)
            slope, surface = (
                on_index.slope(self.surface.terms, self.surface.coefficients[ALL_ROWS]),
                self.surface.predict(on_index),
            )
            return View(columns, lambda: rest + surface, slope, surface - slope * index)

        inner = self.inner.resume(whole, bases, family, for_index, grow=grow)
        inner.fit()
        if grow and inner.grow(plain=any(map(_is_rest, inner.terms)), scaled=True):
            inner.fit()
        moved = replace(self, inner=Additive.from_search(inner))

        def for_surface(chunk: Training) -> View:
            rest, _, on_index = moved._read(Columns(bases, chunk.dose, chunk.covariates), ALL_ROWS)
            return View(on_index, lambda: rest + moved.surface.predict(on_index), offset=rest)

        outer = self.surface.resume(whole, self.surface_bases, family, for_surface, grow=grow)
        outer.fit()
        return replace(moved, surface=Additive.from_search(outer))


def fit_indexed(
    training: Training, columns: Columns, index: Array, additive: Additive, eta: Array, *, with_rest: bool
) -> Indexed | None:
    """Alternate between the surface G and a Gauss-Newton step for the index h, from a first guess at it.

    None where G starts flat and the additive model has at most one product, since it would only repeat that model.
    """
    mains = additive.part(_is_rest)
    rest = with_rest * mains.predict(columns)
    outer = _fit_surface(training, columns, index, rest, eta, None)
    flat = all(prior.max() < BENT for term, prior in outer.variances.items() if _bends_index(term))
    if flat and additive.products <= 1:
        return None
    scaled = line_terms(columns.bases.width, len(training), scaled=True)
    scaled += [replace(term, scaled=True) for term in mains.terms if not with_rest]
    terms = [*dose_terms(columns.bases), *dict.fromkeys(scaled), *(mains.terms if with_rest else [])]
    inner = SearchInMemory.start(training, columns, terms, eta)
    for step in range(ALTERNATIONS):
        slope, last = outer.columns.slope(outer.terms, outer.ridge.coefficients), outer.eta
        inner.slope = slope / (np.sqrt(training.weight @ slope**2 / len(training)) + 1e-300)
        inner.offset, inner.eta = outer.eta - rest - slope * index, outer.eta
        inner.fit(3)
        if step in GROWING_ALTERNATIONS:
            inner.grow(plain=with_rest, scaled=True)
        if inner.terms != list(inner.kept):
            inner.fit(4)
        rest, index = (part.predict(columns) for part in _parts(Additive.from_search(inner, folds=False)))
        outer = _fit_surface(training, columns, index, rest, inner.eta, outer)
        moved = working(training, last)[0] @ (outer.eta - last) ** 2 / outer.ridge.noise
        if step and moved < SETTLED * (inner.ridge.kept.sum() + outer.ridge.kept.sum()):
            break
    return Indexed(Additive.from_search(inner), Additive.from_search(outer), outer.bases)


def _parts(fitted: Additive) -> tuple[Additive, Additive]:
    """The rest, and the index."""
    return fitted.part(_is_rest), fitted.part(lambda term: term.scaled)


def _bends_index(term: Term) -> bool:
    return term.kind != "free" and not term.of_dose_alone


def _is_rest(term: Term) -> bool:
    return bool(term.variables) and DOSE not in term.variables and not term.scaled


def _fit_surface(
    training: Training, columns: Columns, index: Array, offset: Array, eta: Array, last: SearchInMemory | None
) -> SearchInMemory:
    on_index = replace(training, covariates=index[:, None])
    bases = Bases(on_index, WholeSample.from_training(on_index.of_dose(index)), columns.bases.of_dose)
    size = bases.size(0)
    terms = [*dose_terms(bases), Term("free", ((0, 0, 1),))]
    if size > 1:
        terms.append(Term("curve", ((0, 1, min(size, 8)),)))
    if training.dose is not None:
        terms.append(Term("slope", ((DOSE, 0, len(bases.roughness(DOSE))), (0, 0, 1))))
        if size > 1:
            terms.append(Term("by dose", ((DOSE, 0, min(bases.size(DOSE), 10)), (0, 1, min(size, 5)))))
    search = SearchInMemory.start(on_index, columns.with_covariates(bases, on_index.covariates), terms, eta)
    search.variances, search.offset = dict(last.variances) if last else {}, offset
    search.fit(5)
    return search
