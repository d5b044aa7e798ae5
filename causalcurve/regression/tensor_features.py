"""The products of the dose's basis with other functions, at a cost a row that does not grow with the knots."""

from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array, runs, small_argsort, weighted_gram
from causalcurve.core.dose_basis import DoseBasis
from causalcurve.regression.glm import Features


@dataclass(frozen=True, eq=False)
class TensorFeatures(Features):
    """Within a piece of the spline, each function of the dose is a sum of a few local ones.

    The `values` are the products of those with the other functions, and their rows are sorted by piece.
    """

    order: Array
    stretches: list[tuple[int, slice]]  # the rows of each piece
    pieces: Array  # by piece, local function and function of the dose
    cells: tuple[Array, ...]  # for each feature, its function of the dose and its other one

    @classmethod
    def from_bases(cls, basis: DoseBasis, dose: Array, others: Array, cells: tuple[Array, ...]) -> "TensorFeatures":
        from patsy import te

        piece, local = basis.piecewise(dose)
        order = small_argsort(piece)
        values = te(local.take(order, axis=0), others.take(order, axis=0))
        return cls(values, order, runs(piece[order]), basis.pieces, cells)

    @property
    def _shape(self) -> tuple[int, int, int, int]:
        """The numbers of pieces, local functions, functions of the dose, and other functions."""
        pieces, local, size = self.pieces.shape
        return pieces, local, size, self.values.shape[1] // local

    def times(self, matrix: Array) -> Array:
        pieces, local, size, others = self._shape
        table = np.zeros((size, others, *matrix.shape[1:]))
        table[self.cells] = matrix
        tables = self.pieces.reshape(-1, size) @ table.reshape(size, -1)
        tables = tables.reshape(pieces, local * others, *matrix.shape[1:])
        products = np.empty((len(self.order), *matrix.shape[1:]))
        for piece, rows in self.stretches:
            products[self.order[rows]] = self.values[rows] @ tables[piece]
        return products

    def sums(self, weight: Array) -> Array:
        pieces, local, size, others = self._shape
        weight, sums = weight[self.order], np.zeros((pieces, local * others))
        for piece, rows in self.stretches:
            sums[piece] = weight[rows] @ self.values[rows]
        return (self.pieces.reshape(-1, size).T @ sums.reshape(-1, others))[self.cells]

    def gram(self, weight: Array) -> Array:
        pieces, local, size, others = self._shape
        weight, grams = weight[self.order], np.zeros((pieces, local * others, local * others))
        for piece, rows in self.stretches:
            grams[piece] = weighted_gram(self.values[rows], weight[rows])
        half = grams @ self._loadings()
        gram = self.pieces.reshape(-1, size).T @ half.reshape(pieces * local, -1)
        return gram.reshape(size, others, -1)[self.cells]

    def quadratic(self, matrix: Array) -> Array:
        pieces, local, size, others = self._shape
        table = np.zeros((size, others, len(matrix)))
        table[self.cells] = matrix
        half = (self.pieces.reshape(-1, size) @ table.reshape(size, -1)).reshape(pieces, local * others, -1)
        forms, squares = half @ self._loadings().mT, np.empty(len(self.order))
        for piece, rows in self.stretches:
            squares[self.order[rows]] = np.vecdot(self.values[rows] @ forms[piece], self.values[rows])
        return squares

    def dense(self) -> Array:
        return self.times(np.eye(len(self.cells[0])))

    def _loadings(self) -> Array:
        """For each piece, from the values to the features."""
        pieces, local, _, others = self._shape
        loadings = np.zeros((pieces, local, others, len(self.cells[0])))
        loadings[:, :, self.cells[1], np.arange(len(self.cells[0]))] = self.pieces[:, :, self.cells[0]]
        return loadings.reshape(pieces, local * others, -1)
