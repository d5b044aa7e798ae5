"""Array types and linear algebra."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# A column is redundant when earlier ones leave less than this share of its sum of squares.
REDUNDANT = 1e-11


def independent_columns(gram: Array) -> Array:
    """Mark the columns that the columns before them do not span."""
    scale = np.sqrt(np.diag(gram))
    scale = np.where(scale > 0, scale, 1)
    gram = gram / np.outer(scale, scale)
    factor = np.zeros_like(gram)
    kept = np.zeros(len(gram), dtype=bool)
    for column in range(len(gram)):
        left = gram[column:, column] - factor[column:, :column] @ factor[column, :column]
        if left[0] > REDUNDANT:
            kept[column] = True
            factor[column:, column] = left / np.sqrt(left[0])
    return kept


def weighted_gram(columns: Array, weight: Array) -> Array:
    """columns' diag(weight) columns, in the symmetric form that BLAS computes at half the cost."""
    scaled = columns * np.sqrt(weight)[:, None]
    return scaled.T @ scaled


def matrix_root(covariance: Array) -> Array:
    """Rows R with R'R = covariance, which may be singular."""
    scale = np.sqrt(np.maximum(np.diag(covariance), 0))
    scale = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    return (vectors * np.sqrt(np.maximum(values, 0))).T * scale


def matvec(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]
