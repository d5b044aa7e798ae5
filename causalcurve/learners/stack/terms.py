"""The terms of a spline model: one variable's basis functions, or the products of two variables'."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.basis import SplineBasis
from causalcurve.core.distribution import Distribution
from causalcurve.core.splines import knot_count
from causalcurve.learners.base import Training

DOSE = -1
COVARIATE_KNOTS = 20  # half the dose's most, since covariates are many


@dataclass(frozen=True, order=True)
class Term:
    kind: str
    factors: tuple[tuple[int, int, int], ...]  # a variable, and the start and stop of its basis functions
    scaled: bool = False  # multiplied by the slope of an outer surface

    @cached_property
    def variables(self) -> tuple[int, ...]:
        return tuple(factor[0] for factor in self.factors)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(stop - start for _, start, stop in self.factors)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def label(self) -> str:
        """Terms with one label share a prior."""
        return f"{self.kind}*" if self.scaled else self.kind

    @property
    def identity(self) -> tuple[str, tuple[int, ...], bool]:
        return self.kind, self.variables, self.scaled

    def widened(self, stops: Sequence[int]) -> "Term":
        return replace(
            self, factors=tuple((*factor[:2], stop) for factor, stop in zip(self.factors, stops, strict=True))
        )


class Bases:
    """The basis of each variable. Those of the covariates are built when first needed."""

    def __init__(self, training: Training, dose: SplineBasis | None = None) -> None:
        self._training = training
        self.scale = training.scale(training.covariates)
        self._bases: dict[int, SplineBasis | None] = {DOSE: dose}
        self.has_dose = training.dose is not None
        if training.dose is not None and dose is None:
            doses = Distribution.from_values(training.dose, training.weight)
            mass_points = np.intersect1d(training.mass_points, doses.values)
            self._bases[DOSE] = SplineBasis(doses, knot_count(len(training)), mass_points)

    def __getstate__(self) -> dict[str, object]:
        """A fitted model has built every basis that it uses, so it travels without the rows."""
        return vars(self) | {"_training": None}

    def dose(self, doses: Array, deriv: int = 0, *, continuous: bool = False) -> Array:
        """The columns that a model's loadings multiply."""
        basis = self.basis(DOSE)
        return np.ones((1, 1)) if basis is None else basis.with_constant(doses, deriv, continuous=continuous)

    def basis(self, variable: int) -> SplineBasis | None:
        """None for a covariate with too few values to bend."""
        if variable not in self._bases:
            values = Distribution.from_values(self._training.covariates[:, variable], self._training.weight)
            curved = len(values.values) > 2 and np.isfinite(self.scale.sd[variable])
            self._bases[variable] = SplineBasis(values, COVARIATE_KNOTS) if curved else None
        return self._bases[variable]

    @property
    def crossing(self) -> Array:
        basis = self.basis(DOSE)
        assert basis
        return basis.crossing

    def roughness(self, variable: int) -> Array:
        basis = self.basis(variable)
        return np.ones(1) if basis is None else basis.roughness

    def size(self, variable: int) -> int:
        return len(self.roughness(variable))

    def roughnesses(self, term: Term) -> Array:
        if term.kind == "line":
            return np.ones(1)
        parts = [self.roughness(variable)[start:stop] for variable, start, stop in term.factors]
        product = reduce(np.multiply.outer, parts, np.ones(1)).ravel()
        return product / product.min()


class Columns:
    """The bases, evaluated on some rows."""

    def __init__(self, bases: Bases, dose: Array | None, covariates: Array) -> None:
        self.bases, self.rows = bases, len(covariates)
        self._dose, self._covariates = dose, covariates
        self._evaluated: dict[int, Array] = {}
        self._crossed: dict[int, Array] = {}  # the first so many functions of the dose that products use

    def with_covariates(self, bases: Bases, covariates: Array) -> "Columns":
        """The same rows, whose dose has the same basis."""
        other = Columns(bases, self._dose, covariates)
        other._evaluated, other._crossed = {DOSE: self._evaluated[DOSE]} if bases.has_dose else {}, self._crossed
        return other

    @cached_property
    def lines(self) -> Array:
        return np.asfortranarray(self.bases.scale(self._covariates))

    def factor(self, variable: int, start: int, stop: int, *, crossed: bool = False) -> Array:
        if variable != DOSE and stop == 1:
            return self.lines[:, variable, None]
        if variable not in self._evaluated:
            basis = self.bases.basis(variable)
            assert basis is not None
            values = self._dose if variable == DOSE else self._covariates[:, variable]
            self._evaluated[variable] = np.asfortranarray(basis(np.asarray(values)))
        if crossed and variable == DOSE:
            if stop not in self._crossed:
                self._crossed[stop] = (self.bases.crossing[:, :stop].T @ self._evaluated[DOSE].T).T
            return self._crossed[stop][:, start:]
        return self._evaluated[variable][:, start:stop]

    def features(self, terms: Sequence[Term], slope: Array | None = None) -> Array:
        starts = np.cumsum([0, *(term.size for term in terms)])
        features = np.empty((starts[-1], self.rows))
        for term, start, stop in zip(terms, starts, starts[1:], strict=False):
            parts = [self.factor(*factor, crossed=len(term.factors) > 1).T for factor in term.factors]
            if len(parts) == 2:
                np.multiply(parts[0][:, None], parts[1], out=features[start:stop].reshape(*term.shape, -1))
            else:
                features[start:stop] = parts[0] if parts else 1
            if term.scaled and slope is not None:
                features[start:stop] *= slope
        return features.T

    def slope(self, terms: Sequence[Term], coefficients: Array) -> Array:
        """The derivative of the terms' sum in the only covariate."""
        basis, slope = self.bases.basis(0), np.zeros(self.rows)
        slopes = basis(self._covariates[:, 0], 1) if basis else np.full((self.rows, 1), 1 / self.bases.scale.sd)
        for term, values in zip(terms, np.split(coefficients, np.cumsum([term.size for term in terms])), strict=False):
            if 0 in term.variables:
                *of_dose, (_, start, stop) = term.factors
                values = self.factor(*of_dose[0], crossed=True) @ values.reshape(term.shape) if of_dose else values
                slope += np.vecdot(values, slopes[:, start:stop])
        return slope

    def loadings(self, terms: Sequence[Term], coefficients: Array) -> Array:
        """The terms' sum, as each row's coefficients on a constant and on the dose's basis."""
        loadings, position = np.zeros((1 + self.bases.size(DOSE) * self.bases.has_dose, self.rows)), 0
        slopes = np.zeros(self._covariates.shape[1])
        for term in terms:
            values = coefficients[position : position + term.size].reshape(term.shape or 1)
            position += term.size
            if term.kind == "line":
                slopes[term.variables] += values[0]
                continue
            on_dose = term.variables[:1] == (DOSE,)
            place = slice(1 + term.factors[0][1], 1 + term.factors[0][2]) if on_dose else slice(1)
            parts = [self.factor(*factor).T for factor in term.factors[on_dose:]]
            if len(parts) == 2:
                loadings[0] += np.einsum("ij,ij->j", values.T @ parts[0], parts[1])
            elif on_dose and parts:
                loadings[1:] += self.bases.crossing[:, slice(*term.factors[0][1:])] @ values @ parts[0]
            else:
                loadings[place] += values @ parts[0] if parts else values[:, None]
        loadings[0] += self.lines @ slopes
        return loadings.T
