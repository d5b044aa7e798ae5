"""Residuals and degrees of freedom for a regression with fixed effects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalcurve.core import keyed
from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks
from causalcurve.data.demeaning import Columns, Demeaned, indicators
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.inference.leverage import MOST_LEVERAGE


@dataclass(frozen=True, eq=False)
class Leverage:
    """How much of each error the fixed effects take up, and how evenly the clusters share the dose's variation."""

    of_levels: Array  # for each unit of weight; 0 where an effect lies within the clusters, whose sums it leaves alone
    offsets: Array
    of_units: Array  # what each cluster's residuals are multiplied by
    df_resid: float

    @classmethod
    def measure(cls, sample: Sample, within: Demeaned, chunks: Chunks[Columns], line: Array) -> "Leverage":
        """`line` takes the demeaned columns to the dose's own variation."""
        sizes = [sample.units * sample.clustered]
        if sample.meta.crossed:
            sizes.append(int(sample.rows.roles["crossed"].max()) + 1)

        def sums(chunk: Columns) -> tuple[Any, ...]:
            information = chunk.weight * (chunk.values @ line) ** 2
            clusters = _clusters(chunk.rows)[: sample.clustered * len(sizes)]
            marks = np.reshape([keyed.uniform(own, 0) for own in clusters], (len(clusters), len(information))).T
            by_level = (
                indicators(chunk.rows.roles["effects"], within.counts).T @ np.c_[np.ones(len(marks)), marks, marks**2]
            )
            return by_level, *(np.bincount(own, information, size) for own, size in zip(clusters, sizes, strict=False))

        by_level, *by_cluster = chunks.total(sums)
        rows, offsets = by_level[:, :1], np.cumsum([0, *within.counts[:-1]])
        first, second = np.hsplit(by_level[:, 1:] / np.maximum(rows, 1), 2)
        # A level lies in one cluster if a random mark of the cluster does not vary in it.
        nested = (np.maximum.reduceat(second - first**2, offsets) < 1e-10).any(axis=1)
        counted = np.repeat(~nested, within.counts) & (within.totals > 0)
        of_levels = np.divide(1, within.totals, out=np.zeros(len(counted)), where=counted)
        if not by_cluster:
            largest = np.add.reduceat(within.totals > 0, offsets).max()
            return cls(of_levels, offsets, np.ones(1), float(len(sample) - largest))
        shares = [information / information.sum() for information in by_cluster]
        for name, share in zip((sample.meta.cluster, sample.meta.crossed), shares, strict=False):
            if not share.max() < MOST_LEVERAGE:
                raise CausalCurveError(
                    f"Given the fixed effects, nearly all the variation in {sample.meta.dose} is in one cluster of "
                    f"{name}, so the curve has no standard errors. It needs several in which the dose changes."
                )
        # Satterthwaite's count of the clusters, were the dose's slope all that is estimated.
        effective = min(1 / (share @ share) for share in shares)
        return cls(of_levels, offsets, np.sqrt((1 - 1 / sample.units) / (1 - shares[0])), max(effective - 1, 1))

    def inflation(self, chunk: Columns, of_columns: Array | float = 0) -> Array:
        """HC2 for each row, with each effect's leverage taken as if it were alone; and CR2 for the cluster's slope."""
        of_effects = chunk.weight[:, None] * self.of_levels[chunk.rows.roles["effects"] + self.offsets]
        left = np.prod(1 - np.minimum(of_effects, MOST_LEVERAGE), axis=1)
        left = np.maximum(left - of_columns, (1 - MOST_LEVERAGE) * left)
        return self.of_units.take(chunk.rows.unit, mode="clip") / np.sqrt(left)


def _clusters(rows: Rows) -> list[Array]:
    return [rows.unit, *rows.roles.get("crossed", np.empty((len(rows), 0))).T]
