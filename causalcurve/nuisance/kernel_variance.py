"""The variance that a kernel's window hides when it holds few events or few clusters.

A window that happens to hold no event has tiny residuals, so its sandwich variance is least just where its estimate is
furthest off. That variance is moved up towards the one that all the residuals imply, as in a moderated t statistic.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array, matrix_root
from causalcurve.core.family import Family
from causalcurve.core.tally import Tally
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.inference.clusters import cluster_sums

PRIOR_DF = 10  # what the pooled variance counts for: half, in a window that expects five events


@dataclass(frozen=True, eq=False)
class PooledNoise:
    """The family's variance function times a dispersion, with one correlation inside every cluster."""

    sample: Sample
    family: Family
    fitted: Callable[[Rows], Array]
    dispersion: float = 1
    correlation: float = 0
    kurtosis: float = 3

    @classmethod
    def fit(cls, sample: Sample, family: Family, fitted: Callable[[Rows], Array]) -> "PooledNoise":
        noise = cls(sample, family, fitted)

        def sums(rows: Rows) -> tuple[Array, Array, Tally]:
            """Of the weighted residuals and their expected size. Those of a cluster are added up too."""
            both = noise._seen_and_expected(rows) * rows.weight[:, None]
            clustered = slice(None if sample.clustered else 0)
            return (
                np.sum(both**2, axis=0),
                np.sum(both**4, axis=0),
                Tally.from_rows(rows.unit[clustered], both[clustered]),
            )

        squares, fourths, clusters = sample.chunks.total(sums)
        dispersion = squares[0] / (squares[1] + 1e-300) + 1e-100
        products, most = np.sum(clusters.merged()[1] ** 2, axis=0) - squares
        correlation = np.clip(products / (most * dispersion), 0, 1) if sample.units < len(sample) else 0
        return cls(sample, family, fitted, dispersion, correlation, max(fourths[0] / (fourths[1] * dispersion**2), 3))

    def _seen_and_expected(self, rows: Rows) -> Array:
        """A column of residuals, in units of the outcome's sd, and one of their standard deviations."""
        fitted, sample = self.fitted(rows), self.sample
        variance = self.family.gradient(self.family.link(fitted)) / (rows.weight if sample.meta.exposure else 1)
        residual = (rows.outcome - fitted) / sample.outcome_scale.sd
        return np.column_stack(np.broadcast_arrays(residual, np.sqrt(variance * self.dispersion)))

    def shortfall(self, shares: Callable[[Rows], Array], width: int) -> Array:
        """A root of what to add to the covariance of the residuals' sums under `width` columns of `shares`."""
        chunks, unit = self.sample.chunks_for(width, cached=False), self.sample.outcome_scale.sd

        def seen(rows: Rows) -> Array:
            return shares(rows) * self._seen_and_expected(rows)[:, :1]

        def expected(rows: Rows) -> Array:
            return shares(rows) * self._seen_and_expected(rows)[:, 1:]

        def sums(rows: Rows) -> tuple[Array, Array, Array]:
            sd = expected(rows)
            return sd.T @ sd, np.sum(sd**4, axis=0), np.sum(seen(rows) ** 2, axis=0)

        pooled, fourth, own = chunks.total(sums)
        df = 2 * np.diag(pooled) ** 2 / (fourth * (self.kurtosis - 1) + 1e-300)
        if self.sample.clustered:
            common = cluster_sums(chunks, lambda rows: (rows.unit, expected(rows)))
            pooled = (1 - self.correlation) * pooled + self.correlation * common.T @ common
            own = np.sum(cluster_sums(chunks, lambda rows: (rows.unit, seen(rows))) ** 2, axis=0)
            df = np.minimum(df, np.sum(common**2, axis=0) ** 2 / (np.sum(common**4, axis=0) + 1e-300))
        missing = np.maximum(1 - own / (np.diag(pooled) + 1e-300), 0) * PRIOR_DF / (PRIOR_DF + df)
        return matrix_root(pooled) * np.sqrt(missing) * unit
