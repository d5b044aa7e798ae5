"""Models that are a sum of products, each of a function of the dose and a function of the covariates."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.learners.base import Model

CELLS = 2**19  # so that a block stays in the processor's cache


class Dictionary(Protocol):
    """Each method gives a row for each product."""

    def of_dose(self, dose: Array, deriv: int) -> Array: ...

    def of_covariates(self, covariates: Array) -> Array: ...


def features(dictionary: Dictionary, dose: Array | None, covariates: Array) -> Array:
    values = dictionary.of_covariates(covariates)
    return (values if dose is None else values * dictionary.of_dose(dose, 0)).T


def multiply_rows(table: Array, factors: Array) -> Array:
    """For each row of `factors`, the product of the table's rows that it names."""
    product = table[factors[:, 0]]
    for column in factors.T[1:]:
        product *= table[column]
    return product


@dataclass(frozen=True, eq=False)
class ProductModel(Model):
    smooth = True

    dictionary: Dictionary
    coefficients: Array
    intercept: Array

    def predict(self, dose: Array | None, covariates: Array) -> Array:
        parts = [
            features(self.dictionary, None if dose is None else dose[rows], covariates[rows]) @ self.coefficients
            for rows in self._slices(covariates)
        ]
        return self.intercept + np.concatenate(parts)

    def curves(self, covariates: Array, at: Array, deriv: int = 0) -> Array:
        loadings = self.coefficients[:, None] * self.dictionary.of_dose(at, deriv)
        parts = [self.dictionary.of_covariates(covariates[rows]).T @ loadings for rows in self._slices(covariates)]
        return (1 - deriv) * self.intercept + np.concatenate(parts)

    def _slices(self, covariates: Array) -> list[slice]:
        size = CELLS // (1 + len(self.coefficients))
        return [slice(start, start + size) for start in range(0, len(covariates), size)]
