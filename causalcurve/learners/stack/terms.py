"""The terms of a spline model: one variable's basis functions, or the products of two or three variables'."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Protocol

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.basis import SplineBasis
from causalcurve.core.distribution import Distribution
from causalcurve.core.dose_basis import Break, DoseBasis
from causalcurve.core.splines import knot_count
from causalcurve.learners.base import Training

DOSE = -1
COVARIATE_KNOTS = 20  # finer patterns are left to cycles and kernels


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
    def of_dose_alone(self) -> bool:
        return set(self.variables) <= {DOSE}

    @property
    def label(self) -> str:
        """Terms with one label share a prior."""
        return f"{self.kind}*" if self.scaled else self.kind

    @property
    def identity(self) -> tuple[str, tuple[tuple[int, int], ...], bool]:
        """What stays when it is widened."""
        return self.kind, tuple(factor[:2] for factor in self.factors), self.scaled

    def widened(self, stops: Sequence[int]) -> "Term":
        return replace(
            self, factors=tuple((*factor[:2], stop) for factor, stop in zip(self.factors, stops, strict=True))
        )


class Expansion(Protocol):
    """Functions of some columns that act as one more variable, such as the harmonics of a cycle."""

    @property
    def columns(self) -> Sequence[int]: ...

    @property
    def roughness(self) -> Array: ...

    def __call__(self, covariates: Array, coefficients: Array) -> Array: ...


class Bases:
    """The basis of each variable. Those of the covariates are built when first needed."""

    def __init__(self, training: Training, dose: DoseBasis | None = None) -> None:
        self._training = training
        self.scale, self.width = training.scale(training.covariates), training.covariates.shape[1]
        self._bases: dict[int, SplineBasis | None] = {}
        self.expansions: dict[int, Expansion] = {}  # numbered after the covariates
        self.of_dose = dose or (None if training.dose is None else self.dose_basis())

    def __getstate__(self) -> dict[str, object]:
        """A fitted model has built every basis that it uses, so it travels without the rows."""
        return vars(self) | {"_training": None}

    def dose_basis(self, crowding: float | None = None, breaks: Sequence[Break] = ()) -> DoseBasis:
        training = self._training
        assert training.dose is not None
        doses = Distribution.from_values(training.dose, training.weight)
        mass_points, heaps = (given[np.isin(given, doses.values)] for given in (training.mass_points, training.heaps))
        return DoseBasis(doses, knot_count(len(training)), mass_points, heaps, breaks, crowding)

    def dose(self, doses: Array, deriv: int = 0, *, continuous: bool = False) -> Array:
        """The columns that a model's loadings multiply."""
        return self.of_dose.with_constant(doses, deriv, continuous=continuous) if self.of_dose else np.ones((1, 1))

    def basis(self, variable: int) -> SplineBasis | None:
        """None for a covariate with too few values to bend."""
        if variable not in self._bases:
            values = Distribution.from_values(self._training.covariates[:, variable], self._training.weight)
            curved = len(values.values) > 2 and np.isfinite(self.scale.sd[variable])
            self._bases[variable] = SplineBasis(values, COVARIATE_KNOTS) if curved else None
        return self._bases[variable]

    def expand(self, expansion: Expansion) -> int:
        variable = self.width + len(self.expansions)
        self.expansions[variable] = expansion
        return variable

    def columns_of(self, term: Term) -> list[int]:
        """The covariates that it rests on."""
        owned = (self.expansions[one].columns if one in self.expansions else [one] for one in term.variables)
        return [column for columns in owned for column in columns if column != DOSE]

    @property
    def crossing(self) -> Array:
        assert self.of_dose
        return self.of_dose.crossing

    def roughness(self, variable: int) -> Array:
        basis = self.of_dose if variable == DOSE else self.expansions.get(variable) or self.basis(variable)
        return np.ones(1) if basis is None else basis.roughness

    def size(self, variable: int) -> int:
        """For the dose, that of its spline."""
        return self.of_dose.smooth if variable == DOSE and self.of_dose else len(self.roughness(variable))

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
        other._evaluated, other._crossed = {DOSE: self._evaluated[DOSE]} if bases.of_dose else {}, self._crossed
        return other

    def change_dose_basis(self, basis: DoseBasis) -> None:
        self.bases.of_dose = basis
        self._crossed.clear()
        self._evaluated.pop(DOSE)

    @cached_property
    def lines(self) -> Array:
        return np.asfortranarray(self.bases.scale(self._covariates))

    def factor(self, variable: int, start: int, stop: int, *, crossed: bool = False) -> Array:
        if expansion := self.bases.expansions.get(variable):
            if variable not in self._evaluated or self._evaluated[variable].shape[1] < stop:
                self._evaluated[variable] = np.asfortranarray(expansion(self._covariates, np.eye(stop)))
        elif variable != DOSE and stop == 1:
            return self.lines[:, variable, None]
        elif variable not in self._evaluated:
            basis = self.bases.of_dose if variable == DOSE else self.bases.basis(variable)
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
        for term, values in zip(terms, np.split(coefficients, np.cumsum([term.size for term in terms])), strict=False):
            if 0 in term.variables:
                *of_dose, (_, start, stop) = term.factors
                values = self.factor(*of_dose[0], crossed=True) @ values.reshape(term.shape) if of_dose else values
                slope += np.vecdot(values, slopes[:, start:stop])
        return slope

    def loadings(self, terms: Sequence[Term], coefficients: Array) -> Array:
        """The terms' sum, as each row's coefficients on a constant and on the dose's basis."""
        loadings, position = np.zeros((1 + (self.bases.of_dose.size if self.bases.of_dose else 0), self.rows)), 0
        slopes = np.zeros(self._covariates.shape[1])
        for term in terms:
            values = coefficients[position : position + term.size]
            position += term.size
            if term.kind == "line":
                slopes[term.variables] += values[0]
            elif term.variables[:1] != (DOSE,):
                loadings[0] += self._sums(term.factors, values[None])[0]
            elif len(term.factors) == 1:
                loadings[1 + term.factors[0][1] : 1 + term.factors[0][2]] += values[:, None]
            else:
                sums = self._sums(term.factors[1:], values.reshape(term.shape[0], -1))
                loadings[1:] += self.bases.crossing[:, slice(*term.factors[0][1:])] @ sums
        loadings[0] += self.lines @ slopes
        return loadings.T

    def _sums(self, factors: Sequence[tuple[int, int, int]], coefficients: Array) -> Array:
        """Of the factors' products, for each row of coefficients."""
        if not factors:
            return coefficients
        if len(factors) == 1 and factors[0][0] in self.bases.expansions and factors[0][0] not in self._evaluated:
            return self.bases.expansions[factors[0][0]](
                self._covariates, np.pad(coefficients.T, ((factors[0][1], 0), (0, 0)))
            ).T
        *others, last = (self.factor(*factor).T for factor in factors)
        sums = coefficients.reshape(-1, len(last)) @ last
        return (
            np.einsum("kij,ij->kj", sums.reshape(len(coefficients), -1, self.rows), _products(others))
            if others
            else sums
        )


def _products(parts: Sequence[Array]) -> Array:
    """Of each row of the first with each of the next."""
    return reduce(lambda left, right: (left[:, None] * right).reshape(-1, right.shape[1]), parts)
