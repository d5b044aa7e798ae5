"""How far the covariates reach, beyond which an outcome model can only extrapolate."""

from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.scale import Scale
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample

MARGIN = 0.2  # of a column's range
DISTANCE = 1.6  # times the largest Mahalanobis distance among the fit's rows
MOST_JOINT_COLUMNS = 200  # a distance is quadratic in them
ROWS_A_JOINT_COLUMN = 10  # with fewer, any new row is further out than the fit's own


@dataclass(frozen=True, eq=False)
class Extent:
    terms: Array
    low: Array
    high: Array
    joint: Array  # the columns whose combinations are judged too
    scale: Scale
    whitening: Array  # in units of the furthest row

    @classmethod
    def from_sample(cls, sample: Sample) -> "Extent":
        most = min(MOST_JOINT_COLUMNS, len(sample) // ROWS_A_JOINT_COLUMN)
        joint = np.flatnonzero(~sample.two_valued)[:most]
        scale, subsample = sample.covariate_scale[joint.tolist()], sample.collect(20_000)
        variances, axes = np.linalg.eigh(
            weighted_gram(subsample.covariates.select(joint).scaled(scale), subsample.weight / len(subsample))
        )
        whitening = axes / np.sqrt(np.maximum(variances, 1e-10))

        def extremes(rows: Rows) -> tuple[Array, Array, float]:
            values = rows.covariates.dense()
            distances = np.linalg.norm(scale(values[:, joint]) @ whitening, axis=1)
            return values.min(axis=0), values.max(axis=0), distances.max()

        lows, highs, distances = zip(*sample.chunks.collect(extremes), strict=True)
        terms = np.array(sample.terms, dtype=object)
        return cls(terms, np.min(lows, axis=0), np.max(highs, axis=0), joint, scale, whitening / (max(distances) or 1))

    def outside(self, covariates: Array) -> Array:
        """For each row, what is far out in it, if anything is."""
        beyond = np.maximum(self.low - covariates, covariates - self.high) / (self.high - self.low + 1e-300)
        distance = np.linalg.norm(self.scale(covariates[:, self.joint]) @ self.whitening, axis=1)
        jointly = np.where(distance > DISTANCE, "the combination of covariates", "")
        return np.where(beyond.max(axis=1) > MARGIN, self.terms[beyond.argmax(axis=1)], jointly)
