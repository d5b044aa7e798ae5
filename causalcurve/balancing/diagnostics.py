"""What a set of weights achieves, and what it costs."""

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import warn

WORRYING_SHARE = 0.25  # of the effective sample, at which standard errors have doubled
WORRYING_CORRELATION = 0.1  # the usual threshold of imbalance
GLARING_CORRELATION = 0.4  # even where so few rows could give it by chance


def correlations(sample: Sample) -> Array:
    """Each covariate's Pearson correlation with the dose: one row before balancing, one after."""

    def sums(rows: Rows) -> tuple[Array, ...]:
        dose, weights = sample.dose_scale(rows.dose), np.stack([rows.weight, rows.mass])
        blocks = dose[:, None], rows.covariates.scaled(sample.linear_scale)
        parts = zip(*((weights @ block, weights @ block**2, weights * dose @ block) for block in blocks), strict=True)
        return weights.sum(axis=1)[:, None], *map(np.hstack, parts)

    total, first, second, crossed = sample.chunks.total(sums)
    mean = first / total
    variance = np.maximum(second / total - mean**2, 1e-300)
    return ((crossed / total - mean * mean[:, :1]) / np.sqrt(variance) / np.sqrt(variance[:, :1]))[:, 1:]


def nonlinear_dependence(sample: Sample) -> Array:
    """The largest correlation between a quadratic in each covariate and one in the dose: before, and after.

    It sees a U shape, and a covariate that shifts the dose's spread. Both are squashed first, to tame outliers.
    """

    def features(standard: Array) -> Array:
        squashed = standard / np.sqrt(1 + standard**2 / 4)
        return np.stack([squashed, squashed**2], axis=-1)

    def sums(rows: Rows) -> tuple[Array, ...]:
        columns = features(
            np.column_stack([sample.dose_scale(rows.dose), rows.covariates.scaled(sample.covariate_scale)])
        )
        weights, flat = np.stack([rows.weight, rows.mass]), columns.reshape(len(rows), -1)
        own = weights @ (flat * columns[..., 1].repeat(2, axis=1))  # third and fourth powers
        crossed = (weights[:, None, :] * columns[:, 0].T).reshape(4, -1) @ flat
        return weights.sum(axis=1), weights @ flat, own, crossed

    total, first, higher, crossed = sample.chunks_for(len(sample.terms) // 8 + 1).total(sums)
    mean, higher = (values.reshape(2, -1, 2) / total[:, None, None] for values in (first, higher))
    second = np.stack([np.stack([mean[..., 1], higher[..., 0]], axis=-1), higher], axis=-1)
    variances, axes = np.linalg.eigh(second - mean[..., :, None] * mean[..., None, :])
    useful = variances > 1e-9 * variances[..., -1:]
    whiten = axes * (useful / np.sqrt(np.maximum(variances, 1e-300)))[..., None, :]
    crossed = crossed.reshape(2, 2, -1, 2).swapaxes(1, 2) / total[:, None, None, None]
    covariance = crossed - mean[:, :1, :, None] * mean[..., None, :]
    return np.linalg.norm(whiten[:, :1].mT @ covariance @ whiten, ord=2, axis=(-2, -1))[:, 1:]


def weighted_means(sample: Sample) -> Array:
    total, sums = sample.chunks.total(lambda rows: (rows.mass.sum(), rows.covariates.total(rows.mass)))
    return sums / total


def warn_if_doubtful(sample: Sample, promised: float | None) -> None:
    """`promised` is the largest correlation with the dose that the method leaves, if it has checked one."""
    before, after = sample.effective_sizes()
    low, high = sample.doses.quantile([0.1, 0.9])
    tails = sample.drop_covariates().chunks.total(
        lambda rows: np.stack([rows.weight, rows.mass]) @ np.column_stack([rows.dose <= low, rows.dose >= high])
    )
    kept = tails[1] / tails[0]
    if min(after / before, 4 * after / len(sample)) < WORRYING_SHARE:
        cause = "A few rows carry most of the weight"
    elif kept.min() < WORRYING_SHARE:
        cause = f"The {('lowest', 'highest')[kept.argmin()]} tenth of the doses keeps {kept.min():.0%} of its weight"
    else:
        return _warn_if_unbalanced(sample, after, promised)
    warn(
        f"{cause}: the effective sample size is {after:,.1f}, from {len(sample):,} rows. Overlap is poor, so the curve "
        "may be biased and its intervals too narrow, most of all at its ends. Restrict the data to the doses that most "
        "units could have had, or use a method that models the outcome."
    )


def _warn_if_unbalanced(sample: Sample, effective: float, promised: float | None) -> None:
    """A few outlying rows can unbalance weights that rest on a model, or cancel the others' correlation."""
    symmetrised = sample.treatment.symmetrising
    transforms = [] if symmetrised.is_identity else [symmetrised]
    if promised is None:
        transforms.append(sample.treatment.identity)
    for transform in transforms if sample.terms else ():
        before, after = correlations(sample.transformed(transform))
        worst = np.abs(after).argmax()
        if abs(after[worst]) > max(
            WORRYING_CORRELATION, promised or 0, min(4 / np.sqrt(effective), GLARING_CORRELATION)
        ):
            tail = f"{sample.meta.dose} has a long tail, and the" if transform is symmetrised else "The"
            warn(
                f"{tail} weights leave {sample.terms[worst]} with a correlation of {after[worst]:.2f} with the "
                f"{transform.name}, from {before[worst]:.2f} before weighting. The curve may be biased. Look for "
                "outliers, transform or trim the dose, or use the default method."
            )
            return
