"""The constraints' columns for some rows, held as factors. Products with them never make the columns."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from causalcurve.core.arrays import Array, Matrix, scale_rows, side_by_side


@dataclass(frozen=True, eq=False)
class Columns:
    """In order: the `powers`, the features, each of the `doses` times the first `crossed` features, and the `added`."""

    powers: Array
    features: Matrix  # which are yet to be multiplied by their `factors`
    factors: Array
    doses: Array  # a row for each
    crossed: int
    added: Array

    def index(self, multipliers: Array) -> Array:
        """multipliers @ columns.T"""
        of_powers, of_features, *of_crossed, of_added = np.split(multipliers, self._starts, axis=-1)
        index = of_features * self.factors @ self.features.T
        index += of_powers @ self.powers.T
        if self.added.size:
            index += of_added @ self.added.T
        for dose, own in zip(self.doses, of_crossed, strict=True):
            index += own * self.factors[: self.crossed] @ self._crossed.T * dose
        return index

    def sums(self, weights: Array) -> Array:
        """weights @ columns, for a matrix of weights."""
        crossed = (weights * dose @ self._crossed * self.factors[: self.crossed] for dose in self.doses)
        return np.hstack(
            [weights @ self.powers, weights @ self.features * self.factors, *crossed, weights @ self.added]
        )

    def matrix(self) -> Matrix:
        if sparse.issparse(self.features):
            features = self.features @ sparse.diags_array(self.factors)
            crossed = (scale_rows(features[:, : self.crossed], dose) for dose in self.doses)
            return side_by_side(self.powers, features, *crossed, self.added)
        matrix = np.empty((len(self.powers), self._starts[-1] + self.added.shape[1]), order="F")
        powers, features, *blocks, added = np.split(matrix, self._starts, axis=1)
        powers[:], added[:] = self.powers, self.added
        np.multiply(self.features, self.factors, out=features)
        for dose, out in zip(self.doses, blocks, strict=True):
            np.multiply(features[:, : self.crossed], dose[:, None], out=out)
        return matrix

    @property
    def _crossed(self) -> Matrix:
        return self.features if self.crossed == len(self.factors) else self.features[:, : self.crossed]

    @property
    def _starts(self) -> Array:
        return np.cumsum([self.powers.shape[1], len(self.factors), *[self.crossed] * len(self.doses)])
