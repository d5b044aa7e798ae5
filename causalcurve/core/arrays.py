"""Array types and linear algebra."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]
Matrix = Any  # an array, or a sparse one of SciPy's

# A column is redundant when earlier ones leave less than this share of its sum of squares.
REDUNDANT = 1e-11
PANEL = 64  # columns at a time, so that most of the work is matrix products


def at_most_two_values(values: Array) -> Any:
    """Of a vector, or of each column."""

    def at_extremes(part: Array) -> Array:
        return np.all((part == part.min(axis=0)) | (part == part.max(axis=0)), axis=0)

    columns = values if values.ndim > 1 else values[:, None]
    # A glance at a few rows rules out nearly every column that has many values.
    found = at_extremes(columns[:16])
    found[found] = at_extremes(columns[:, found])
    return found.reshape(values.shape[1:])


def bin_numbers(values: Array, edges: Array) -> Array:
    """How many edges are at most each value. With so few, counting is several times faster than a binary search."""
    return np.add.reduce((values >= edges[:, None]).view(np.uint8), dtype=np.min_scalar_type(len(edges))).astype(
        np.intp
    )


def runs(ordered: Array) -> list[tuple[int, slice]]:
    """Each of some sorted whole numbers that occurs, and where."""
    starts = ordered.searchsorted(np.arange(int(ordered[-1]) + 2 if len(ordered) else 0)).tolist()
    return [(number, slice(*ends)) for number, ends in enumerate(pairwise(starts)) if ends[0] < ends[1]]


def small_argsort(numbers: Array) -> Array:
    """Stable, and linear in the rows, for whole numbers below 65,536."""
    return numbers.astype(np.uint16).argsort(kind="stable")


def take_rows(matrix: Array, rows: slice | Array) -> Array:
    """In the matrix's own layout, which indexing would lose."""
    if isinstance(rows, slice) or matrix.strides[0] > matrix.strides[1]:
        return matrix[rows]
    numbers = np.arange(len(matrix))[rows]
    taken = np.empty((matrix.shape[1], len(numbers)), matrix.dtype)
    for column, own in zip(matrix.T, taken, strict=True):
        column.take(numbers, out=own, mode="wrap")  # the default mode copies twice
    return taken.T


def independent_columns(gram: Array) -> Array:
    """Mark the columns that the columns before them do not span: a Cholesky factorisation that skips the others."""
    scale = np.sqrt(np.diag(gram))
    scale = np.where(scale > 0, scale, 1)
    gram = gram / np.outer(scale, scale)
    factor = np.zeros_like(gram)
    kept = np.zeros(len(gram), dtype=bool)
    for start in range(0, len(gram), PANEL):
        panel = slice(start, start + PANEL)
        gram[start:, panel] -= factor[start:, :start] @ factor[panel, :start].T
        for column in range(len(gram))[panel]:
            left = gram[column:, column] - factor[column:, start:column] @ factor[column, start:column]
            if left[0] > REDUNDANT:
                kept[column] = True
                factor[column:, column] = left / np.sqrt(left[0])
    return kept


def side_by_side(*blocks: Matrix) -> Matrix:
    """Vectors and matrices as the columns of one matrix, which is sparse if any of them is."""
    if not any(map(sparse.issparse, blocks)):
        return np.column_stack(blocks)
    return sparse.hstack([sparse.csr_array(block.reshape(block.shape[0], -1)) for block in blocks], format="csr")


def scale_rows(matrix: Matrix, factors: Array) -> Matrix:
    return sparse.diags_array(factors) @ matrix if sparse.issparse(matrix) else matrix * factors[:, None]


def row_products(first: Matrix, second: Array) -> Array:
    return first.multiply(second).sum(axis=1) if sparse.issparse(first) else np.vecdot(first, second)


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def weighted_gram(columns: Matrix, weight: Array) -> Array:
    """columns' diag(weight) columns, in the symmetric form that BLAS computes at half the cost."""
    if len(weight) and weight.min() == weight.max():
        return dense(columns.T @ columns) * weight[0]
    scaled = scale_rows(columns, np.sqrt(weight))
    return dense(scaled.T @ scaled)


def matrix_root(covariance: Array) -> Array:
    """Rows R with R'R = covariance, which may be singular."""
    scale = np.sqrt(np.maximum(np.diag(covariance), 0))
    scale = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    return (vectors * np.sqrt(np.maximum(values, 0))).T * scale


def matvec(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]
