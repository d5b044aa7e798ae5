"""The bases, evaluated on some rows; and sums of terms, with each fold's own coefficients."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce

import numpy as np

from causalcurve.core.arrays import Array, runs
from causalcurve.learners.stack.terms import DOSE, Bases, Factor, Term, by_term

ALL_ROWS = -1
CROSSED_SIZE = 10  # functions of the dose, which is as many as most products use

Fold = int | Array  # one for all the rows, or a sorted one for each
Runs = list[tuple[int, slice]]


class Columns:
    def __init__(self, bases: Bases, dose: Array | None, covariates: Array) -> None:
        self.bases, self.rows = bases, len(covariates)
        self._dose, self._covariates = dose, covariates
        self._evaluated: dict[int, Array] = {}  # a row for each of the first so many functions
        self._of_dose: dict[bool, Array] = {}  # likewise, as they are and as products use them
        self._bins: dict[int, Array] = {}

    def with_covariates(self, bases: Bases, covariates: Array) -> "Columns":
        """The same rows, whose dose has the same basis."""
        other = Columns(bases, self._dose, covariates)
        other._of_dose = self._of_dose
        return other

    def forget_dose(self) -> None:
        """Once its basis has changed."""
        self._of_dose.clear()

    @cached_property
    def lines(self) -> Array:
        """A row for each covariate."""
        scale = self.bases.scale
        lines = np.subtract(self._covariates.T, scale.centre[:, None], order="C")
        return np.multiply(lines, 1 / scale.sd[:, None], out=lines)

    @cached_property
    def rough_lines(self) -> Array:
        return self.lines.astype(np.float32)

    def factor(self, variable: int, start: int, stop: int, *, crossed: bool = False) -> Array:
        """A row for each function."""
        if variable == DOSE:
            return self._dose_functions(stop, crossed=crossed and start < self.bases.size(DOSE))[start:stop]
        if stop == 1 and variable < self.bases.width:
            return self.lines[variable, None]
        if len(self._evaluated.get(variable, ())) < stop:
            self._evaluated[variable] = np.ascontiguousarray(self._sums_of(variable)(np.eye(stop)).T)
        return self._evaluated[variable][start:stop]

    def rough(self, factors: Sequence[Factor]) -> Array:
        """As products use them, in single precision, and with each covariate's curves read from a table."""
        functions = np.empty((sum(stop - start for _, start, stop in factors), self.rows), np.float32)
        position = 0
        for variable, start, stop in factors:
            own, position = functions[position : position + stop - start], position + stop - start
            if not 0 <= variable < self.bases.width:
                own[:] = self.factor(variable, start, stop, crossed=True)
                continue
            own[0] = self.rough_lines[variable]
            for number in range(max(start, 1), stop):
                self.bases.table(variable).functions[number].take(
                    self.bins(variable), out=own[number - start], mode="wrap"
                )
        return functions

    def bins(self, variable: int) -> Array:
        if variable not in self._bins:
            self._bins[variable] = self.bases.table(variable).bins(self.rough_lines[variable])
        return self._bins[variable]

    def features(self, terms: Sequence[Term], slope: Array | None = None) -> Array:
        starts = np.cumsum([0, *(term.size for term in terms)])
        features = np.empty((starts[-1], self.rows))
        for term, start, stop in zip(terms, starts, starts[1:], strict=False):
            parts = [self.factor(*factor, crossed=len(term.factors) > 1) for factor in term.factors]
            if len(parts) > 1:
                out = features[start:stop].reshape(-1, term.shape[-1], self.rows)
                np.multiply(_products(parts[:-1])[:, None], parts[-1], out=out)
            else:
                features[start:stop] = parts[0] if parts else 1
            if term.scaled and slope is not None:
                features[start:stop] *= slope
        return features.T

    def slope(self, terms: Sequence[Term], coefficients: Array) -> Array:
        """The derivative of the terms' sum in the only covariate."""
        basis, slope = self.bases.basis(0), np.zeros(self.rows)
        slopes = basis(self._covariates[:, 0], 1) if basis else np.full((self.rows, 1), 1 / self.bases.scale.sd)
        for term, values in by_term(terms, coefficients):
            if 0 in term.variables:
                *of_dose, (_, start, stop) = term.factors
                values = self.factor(*of_dose[0], crossed=True).T @ values.reshape(term.shape) if of_dose else values
                slope += np.vecdot(values, slopes[:, start:stop])
        return slope

    def predict(self, terms: Sequence[Term], coefficients: Array, fold: Fold = ALL_ROWS) -> Array:
        """The terms' sum. The coefficients have a row for each fold."""
        level, curve, products, stretches = self._parts(terms, coefficients, fold)
        if curve.any():
            level += self._sums([(DOSE, 0, curve.shape[1])], curve[:, None], stretches)[0]
        for factor, loadings in products:
            level += np.einsum("ij,ij->j", self.factor(*factor, crossed=True), loadings)
        return level

    def curves(self, terms: Sequence[Term], coefficients: Array, fold: Fold, dose: Array, out: Array) -> None:
        """Adds the terms' sum to `out`, which has a column for each of `dose`: a constant, then the dose's basis."""
        level, curve, products, stretches = self._parts(terms, coefficients, fold)
        varying = np.vstack([level, *(loadings for _, loadings in products)])
        shapes = np.vstack(
            [dose[0], *(self.bases.crossing[:, start:stop].T @ dose[1:] for (_, start, stop), _ in products)]
        )
        for number, rows in stretches:
            out[rows] += varying[:, rows].T @ shapes + curve[number] @ dose[1:]

    def _parts(
        self, terms: Sequence[Term], coefficients: Array, fold: Fold
    ) -> tuple[Array, Array, list[tuple[Factor, Array]], Runs]:
        """What is free of the dose; each fold's coefficients on its basis; and each row's, on some functions of it."""
        stretches = runs(fold) if isinstance(fold, np.ndarray) else [(0, slice(None))]
        coefficients = coefficients if isinstance(fold, np.ndarray) else coefficients[fold, None]
        folds, dose = len(coefficients), self.bases.of_dose
        level, slopes = np.zeros(self.rows), np.zeros((folds, self.bases.width))
        curve, products = np.zeros((folds, dose.size if dose else 0)), dict[Factor, Array]()
        for term, values in by_term(terms, coefficients):
            if term.kind == "line":
                slopes[:, term.variables[0]] += values[:, 0]
            elif term.variables[:1] != (DOSE,):
                level += self._sums(term.factors, values[:, None], stretches)[0]
            elif len(term.factors) == 1:
                curve[:, slice(*term.factors[0][1:])] += values
            else:
                sums = self._sums(term.factors[1:], values.reshape(folds, term.shape[0], -1), stretches)
                products[term.factors[0]] = products.get(term.factors[0], 0) + sums
        for number, rows in stretches if slopes.any() else ():
            level[rows] += slopes[number] @ self.lines[:, rows]
        return level, curve, list(products.items()), stretches

    def _sums(self, factors: Sequence[Factor], coefficients: Array, stretches: Runs) -> Array:
        """Of the factors' products. The coefficients are by fold, sum and product."""
        folds, count, _ = coefficients.shape
        if not factors:
            return _by_fold(coefficients, np.ones((1, self.rows)), stretches)
        variable, start, stop = factors[0]
        at_hand = self._of_dose.get(False, ()) if variable == DOSE else self._evaluated.get(variable, ())
        if len(factors) == 1 and max(folds * count, len(at_hand)) < stop:
            padded = np.zeros((stop, folds * count))
            padded[start:] = coefficients.reshape(folds * count, -1).T
            every = self._sums_of(variable)(padded).reshape(self.rows, folds, count)
            return np.concatenate([every[rows, number] for number, rows in stretches]).T
        *others, last = (self.factor(*factor) for factor in factors)
        sums = _by_fold(coefficients.reshape(folds, -1, len(last)), last, stretches)
        return np.einsum("kij,ij->kj", sums.reshape(count, -1, self.rows), _products(others)) if others else sums

    def _sums_of(self, variable: int) -> Callable[[Array], Array]:
        """From coefficients on the first so many functions, a column a sum, to the sums."""
        if expansion := self.bases.expansions.get(variable):
            return lambda coefficients: expansion(self._covariates, coefficients)
        basis = self.bases.of_dose if variable == DOSE else self.bases.basis(variable)
        values = self._dose if variable == DOSE else self._covariates[:, variable]
        assert basis is not None and values is not None
        return lambda coefficients: basis.sums(values, coefficients)

    def _dose_functions(self, stop: int, *, crossed: bool) -> Array:
        if len(self._of_dose.get(crossed, ())) < stop:
            crossing = self.bases.crossing
            coefficients = crossing[:, : max(stop, CROSSED_SIZE)] if crossed else np.eye(len(crossing))
            self._of_dose[crossed] = np.ascontiguousarray(self._sums_of(DOSE)(coefficients).T)
        return self._of_dose[crossed]


def _by_fold(coefficients: Array, functions: Array, stretches: Runs) -> Array:
    sums = np.empty((coefficients.shape[1], functions.shape[1]))
    for number, rows in stretches:
        np.matmul(coefficients[number], functions[:, rows], out=sums[:, rows])
    return sums


def _products(parts: Sequence[Array]) -> Array:
    """Of each row of the first with each of the next."""
    return reduce(lambda left, right: (left[:, None] * right).reshape(-1, right.shape[1]), parts)
