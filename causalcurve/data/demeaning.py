"""Weighted least squares on fixed effects, for any number of levels.

One pass sums the columns by level. The factor with the most levels is then eliminated exactly, and SciPy's conjugate
gradients solve for the others. Effects that are nested, or fall into unconnected sets, leave the residuals unique.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from causalcurve.core.arrays import Array, independent_columns, weighted_gram
from causalcurve.core.chunks import Chunks
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError

TOLERANCE = 1e-10  # of the solver, for columns of unit length
MOST_ITERATIONS = 20_000  # a chain of levels, each linked only to the next, takes one for each
ABSORBED = 1e-9  # a column that keeps less of its sum of squares holds only the solver's error
CHUNK_ROWS = 2**16  # each chunk's sums have a row for every level, so fewer chunks are cheaper
MOST_CELLS = 100_000_000  # of the sums by level, of which the solver holds a few copies


@dataclass(frozen=True, eq=False)
class Columns:
    """Some rows, with their weights in the regression."""

    rows: Rows
    weight: Array
    values: Array


def long_chunks(sample: Sample) -> Chunks[Rows]:
    return sample.rows.chunks(CHUNK_ROWS)


def indicators(levels: Array, counts: Sequence[int]) -> Any:
    """From each row's level of each factor, a sparse matrix with a column for every level of them all."""
    columns = (levels + np.cumsum([0, *counts[:-1]])).ravel()
    starts = np.arange(0, columns.size + 1, len(counts))
    return sparse.csr_array((np.ones(columns.size), columns, starts), shape=(len(levels), sum(counts)))


@dataclass(frozen=True, eq=False)
class Demeaned:
    counts: Sequence[int]  # each factor's levels
    totals: Array  # each level's weight
    effects: Array  # by level and column
    squares: Array  # of each column as it was given
    gram: Array  # of the residuals

    @classmethod
    def fit(cls, sample: Sample, chunks: Chunks[Columns], width: int) -> tuple["Demeaned", Chunks[Columns]]:
        """With the residuals. The columns should be about centred."""
        counts = list(sample.meta.effects.values())
        if sum(counts) * width > MOST_CELLS:
            raise CausalCurveError(
                f"{sum(counts):,} fixed effects with {width:,} columns need more than {MOST_CELLS:,} sums. Use fewer "
                "covariates, or move factors after the |."
            )

        def sums(chunk: Columns) -> tuple[Any, ...]:
            members = indicators(chunk.rows.roles["effects"], counts)
            weighted = members.T @ sparse.diags_array(chunk.weight)
            squares = np.einsum("i,ij,ij->j", chunk.weight, chunk.values, chunk.values)
            return (weighted @ members).tocsr(), weighted @ chunk.values, squares

        crossed, moments, squares = chunks.total(sums)
        size = np.sqrt(np.where(squares > 0, squares, 1))
        effects = _solve(crossed, moments / size, counts) * size

        def residuals(chunk: Columns) -> Columns:
            fitted = indicators(chunk.rows.roles["effects"], counts) @ effects
            return replace(chunk, values=np.subtract(chunk.values, fitted, out=fitted))

        left = chunks.map(residuals, cells=len(sample) * width)
        gram = left.total(lambda chunk: weighted_gram(chunk.values, chunk.weight))
        return cls(counts, crossed.diagonal(), effects, squares, gram), left

    def independent(self, columns: Array) -> Array:
        """Those of these columns that neither the effects nor the ones before them span."""
        columns = columns[np.diag(self.gram)[columns] > ABSORBED * self.squares[columns]]
        return columns[independent_columns(self.gram[np.ix_(columns, columns)])]

    def partialling(self, columns: Array, out: Array) -> Array:
        """The matrix that takes all the columns to what regression on those `out` leaves of these."""
        matrix = np.eye(len(self.gram))[:, columns]
        matrix[out] = -np.linalg.solve(self.gram[np.ix_(out, out)], self.gram[np.ix_(out, columns)])
        return matrix


def _solve(crossed: Any, moments: Array, counts: Sequence[int]) -> Array:
    from scipy.sparse.linalg import LinearOperator, cg

    # Scaled to a unit diagonal, which both preconditions and makes the largest factor's own block the identity.
    totals = crossed.diagonal()
    scale = np.divide(1, np.sqrt(totals), out=np.zeros(len(totals)), where=totals > 0)
    crossed, moments = sparse.diags_array(scale) @ crossed @ sparse.diags_array(scale), moments * scale[:, None]
    largest = np.repeat(np.arange(len(counts)) == np.argmax(counts), counts)
    rest = np.flatnonzero(~largest)
    links, inner = crossed[np.flatnonzero(largest)][:, rest], crossed[rest][:, rest]
    target = moments[rest] - links.T @ moments[largest]
    if len(rest) ** 2 <= links.nnz:  # the product is then the cheaper form
        inner, links_left = inner - links.T @ links, links[:0]
    else:
        links_left = links

    def times(flat: Array) -> Array:
        matrix = flat.reshape(target.shape)
        return (inner @ matrix - links_left.T @ (links_left @ matrix)).ravel()

    if len(rest):
        system = LinearOperator((target.size, target.size), times, dtype=float)
        found, failed = cg(system, target.ravel(), rtol=0, atol=TOLERANCE, maxiter=MOST_ITERATIONS)
        if failed:
            raise CausalCurveError(
                "The fixed effects could not be solved for: too few rows link the levels of one to those of another. "
                "Use fewer, or coarser ones."
            )
        moments[rest] = found.reshape(target.shape)
        moments[largest] -= links @ moments[rest]
    return moments * scale[:, None]
