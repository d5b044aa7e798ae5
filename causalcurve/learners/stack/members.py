"""What the stack combines, and its additive members. On the link's scale, each is linear in the dose's basis."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, Self

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.learners.base import Training, WholeSample
from causalcurve.learners.stack.columns import ALL_ROWS, Columns, Fold
from causalcurve.learners.stack.refit import Path, Refit, View
from causalcurve.learners.stack.search import Search, SearchInMemory, dose_terms, line_terms
from causalcurve.learners.stack.structure import Structure
from causalcurve.learners.stack.terms import Bases, Term, selected
from causalcurve.regression.marginal_likelihood import FREE
from causalcurve.regression.neighbours import EXACT

FAINT = 0.1  # a prior variance, over a coefficient's sampling variance
ROUNDS = 4  # of growth; each is a screen and a refit
MOST_ROUNDS = 8  # while steps or cycles are still being found
WORTH_A_ROUND = 100  # a chi-square; after a round that gained less, the next could hardly move a curve
CLEAR_VARIANCE = 10  # a prior's, over a coefficient's sampling variance


class Member(Protocol):
    @property
    def rows(self) -> int:
        """That it was fitted on."""

    def predict(self, columns: Columns, fold: Fold) -> Array:
        """From the fit that left out `fold`."""

    def curves(self, columns: Columns, fold: Fold, dose: Array, out: Array) -> None:
        """As `Columns.curves`."""

    def refitted(self, whole: WholeSample, bases: Bases, family: Family, *, grow: bool) -> Self:
        """On more rows. To `grow` is to add the terms that only these show."""


@dataclass(frozen=True, eq=False)
class Additive:
    """A sum of curves of one variable and surfaces of a few."""

    terms: Sequence[Term]
    coefficients: Array  # a row for each fold left out, then one for all rows
    variances: Mapping[Term, Array] = field(default_factory=dict)  # the prior's
    rows: int = 0
    absorbed: float = 0
    span: tuple[float, float] = (-np.inf, np.inf)
    considered: Counter[str] = field(default_factory=Counter)

    @classmethod
    def from_search(cls, search: Search, *, folds: bool = True) -> "Additive":
        ridge = search.ridge
        coefficients = ridge.leaving_out_folds(*search.fold_sums()) if folds else ridge.coefficients[None]
        return cls(
            list(search.kept),
            coefficients,
            search.variances,
            search.rows,
            ridge.absorbed,
            ridge.span,
            search.considered,
        )

    @property
    def products(self) -> int:
        """The terms in several variables that the data clearly ask for."""
        return sum(len(term.variables) > 1 and prior.max() > CLEAR_VARIANCE for term, prior in self.variances.items())

    def predict(self, columns: Columns, fold: Fold = ALL_ROWS) -> Array:
        return columns.predict(self.terms, self.coefficients, fold)

    def curves(self, columns: Columns, fold: Fold, dose: Array, out: Array) -> None:
        columns.curves(self.terms, self.coefficients, fold, dose, out)

    def part(self, chosen: Callable[[Term], bool]) -> "Additive":
        return Additive(*selected(self.terms, self.coefficients, chosen))

    def with_terms(self, terms: Sequence[Term]) -> "Additive":
        """Those that it lacks start at zero."""
        present = {term.identity for term in self.terms}
        added = [term for term in terms if term.identity not in present]
        coefficients = np.pad(self.coefficients, ((0, 0), (0, sum(term.size for term in added))))
        return replace(self, terms=[*self.terms, *added], coefficients=coefficients)

    def refitted(self, whole: WholeSample, bases: Bases, family: Family, *, grow: bool) -> "Additive":
        def view(chunk: Training) -> View:
            columns = Columns(bases, chunk.dose, chunk.covariates)
            return View(columns, partial(self.predict, columns))

        search = self.resume(whole, bases, family, view, grow=grow)
        search.fit()
        for _ in range(ROUNDS * grow):
            if not search.grow(by_dose=bases.of_dose is not None) or search.fit() < WORTH_A_ROUND:
                break
        return Additive.from_search(search)

    def resume(
        self, whole: WholeSample, bases: Bases, family: Family, view: Callable[[Training], View], *, grow: bool
    ) -> Refit:
        """The search that gave it. A prior is in units of a sampling variance, which falls with the rows."""
        variances = {term: np.minimum(prior * whole.size / self.rows, FREE) for term, prior in self.variances.items()}
        terms = list(self.terms)
        if not grow:
            trimmed = (_trimmed(term, variances[term]) for term in terms)
            variances = {term: prior for term, prior in trimmed if term.size}
        return Refit(
            bases=bases,
            rows=whole.size,
            terms=terms if grow else list(variances),
            variances=variances,
            considered=self.considered,
            whole=whole,
            family=family,
            view=view,
            absorbed=self.absorbed,
            path=Path(self.span),
        )


def _trimmed(term: Term, variance: Array) -> tuple[Term, Array]:
    """Without the wiggliest functions, where the prior would leave nearly nothing of them."""
    if term.kind in ("line", "free") or term.of_dose_alone:
        return term, variance
    variance = variance.reshape(term.shape)
    sizes = (np.argwhere(variance > FAINT).max(axis=0, initial=-1) + 1).tolist()
    stops = [start + size for (_, start, _), size in zip(term.factors, sizes, strict=True)]
    return term.widened(stops), variance[tuple(map(slice, sizes))].ravel()


def fit_additive(training: Training, columns: Columns, whole: WholeSample) -> tuple[Additive, Additive, Array]:
    """The model with only a line in each covariate, the model grown from it, and its residuals' `hints`."""
    start = np.full(len(training), training.family.link(training.weight @ training.target / len(training)))
    terms = dose_terms(columns.bases) + line_terms(columns.bases.width, len(training))
    search = SearchInMemory.start(training, columns, terms, start)
    search.fit(4)
    structure = Structure(search, whole)
    structure.learn_crowding()
    search.fit(6)
    simple = Additive.from_search(search)
    if search.ridge.noise < EXACT**2:
        return simple, simple, np.zeros(columns.bases.width)
    structure.add_dose_index()
    for number in range(MOST_ROUNDS):
        changed = search.grow(by_dose=training.dose is not None)
        found = (number > 0 or not changed) and (structure.add_steps() or structure.add_cycles())
        if changed or found:
            search.fit(5)
        if not (found or (changed and number < ROUNDS - 1)):
            break
    if structure.add_breaks():
        search.fit(5)
        search.grow(by_dose=True)
    if search.terms == simple.terms:
        return simple, simple, search.screen().hints
    search.fit(5)
    return simple, Additive.from_search(search), search.screen().hints
