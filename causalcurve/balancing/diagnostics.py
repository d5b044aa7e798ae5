"""What a set of weights achieves, and what it costs."""

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.sample import Rows, Sample
from causalcurve.errors import warn

WORRYING_SHARE = 0.2


def correlations(sample: Sample) -> Array:
    """Each covariate's Pearson correlation with the dose: one row before balancing, one after."""

    def sums(rows: Rows) -> tuple[Array, ...]:
        columns = np.column_stack([sample.dose_scale(rows.dose), sample.covariate_scale(rows.covariates)])
        weights = np.stack([rows.weight, rows.mass])
        return weights.sum(axis=1)[:, None], weights @ columns, weights @ columns**2, weights * columns[:, 0] @ columns

    total, first, second, crossed = sample.chunks.total(sums)
    mean = first / total
    variance = np.maximum(second / total - mean**2, 1e-300)
    return ((crossed / total - mean * mean[:, :1]) / np.sqrt(variance) / np.sqrt(variance[:, :1]))[:, 1:]


def effective_sizes(sample: Sample) -> Array:
    """Kish's effective sample size, before balancing and after."""

    def sums(rows: Rows) -> tuple[Array, Array]:
        weights = np.stack([rows.weight, rows.mass])
        return weights.sum(axis=1), (weights**2).sum(axis=1)

    total, squares = sample.chunks.total(sums)
    return total**2 / squares


def warn_if_concentrated(sample: Sample) -> None:
    before, after = effective_sizes(sample)
    if min(after / before, 4 * after / len(sample)) < WORRYING_SHARE:
        warn(
            f"A few rows carry most of the weight: the effective sample size is {after:,.1f}, from {len(sample):,} "
            "rows. The curve rests on those rows, and its intervals may be too narrow. Restrict the data to the doses "
            "that most units could have had, or limit the weights with EntropyBalancing(max_weight=, tolerance=)."
        )
