"""The variance that a kernel's window hides when it holds few events or few clusters.

A window that happens to hold no event has tiny residuals, so its sandwich variance is least just where its estimate is
furthest off. That variance is moved up towards the one that all the residuals imply, as in a moderated t statistic.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array, matrix_root
from causalcurve.core.family import Family
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.inference.clusters import cluster_sums

PRIOR_DF = 10  # what the pooled variance counts for: half, in a window that expects five events


@dataclass(frozen=True, eq=False)
class PooledNoise:
    """The family's variance function times a dispersion, with one correlation inside every cluster."""

    sample: Sample
    residual: Array
    sd: Array
    correlation: float
    kurtosis: float

    @classmethod
    def fit(cls, sample: Sample, family: Family, fitted: Array) -> "PooledNoise":
        rows = sample.rows
        residual = rows.outcome - fitted
        variance = family.gradient(family.link(fitted)) / (rows.weight if sample.meta.exposure else 1)
        variance = variance * (rows.weight**2 @ residual**2) / (rows.weight**2 @ variance) + 1e-300
        sd = np.sqrt(variance)
        seen, expected = rows.weight * residual, rows.weight * sd
        seen, expected = seen / expected.max(), expected / expected.max()
        products, most = (np.sum(np.bincount(rows.unit, part) ** 2) - part @ part for part in (seen, expected))
        correlation = np.clip(products / most, 0, 1) if sample.units < len(sample) else 0
        return cls(sample, residual, sd, correlation, max(np.sum(seen**4) / np.sum(expected**4), 3))

    def shortfall(self, shares: Callable[[Rows], Array], width: int) -> Array:
        """A root of what to add to the covariance of the residuals' sums under `width` columns of `shares`."""
        chunks, unit = self.sample.chunks_for(width, cached=False), self.sd.max()

        def expected(rows: Rows) -> Array:
            return shares(rows) * (self.sd[rows.position, None] / unit)

        def seen(rows: Rows) -> Array:
            return shares(rows) * (self.residual[rows.position, None] / unit)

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
