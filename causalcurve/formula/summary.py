"""Everything about the rows' columns that one pass can learn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, at_most_two_values
from causalcurve.core.scale import Scale, Sparsity
from causalcurve.data.covariates import Covariates
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample


@dataclass(frozen=True, eq=False)
class Summary:
    covariates: Scale
    dose: Scale
    outcome: Scale
    two_valued: Array
    sparsity: Sparsity
    total_weight: float
    whole_weights: bool

    @property
    def constant(self) -> Array:
        return self.covariates.sd <= 1e-14 * np.abs(self.covariates.centre)


def summarise(rows: Rows) -> Summary:
    moments, ends, chunks_two_valued, nonzero, whole = zip(*rows.chunks().collect(_summarise_chunk), strict=True)
    covariates, dose, outcome = map(Scale.pooled, zip(*moments, strict=True))
    extremes, total = np.concatenate(ends), float(sum(chunk[1][0] for chunk in moments))
    two_valued = np.all(chunks_two_valued, axis=0) & at_most_two_values(extremes)
    low, high = two_valued * np.array([extremes.min(axis=0), extremes.max(axis=0)])
    usual = np.where(covariates.centre - low > high - covariates.centre, high, low)
    share = np.divide(
        np.abs(covariates.centre - usual),
        high - low,
        out=np.sum(nonzero, axis=0) * ~two_valued / total,
        where=high > low,
    )
    return Summary(covariates, dose, outcome, two_valued, Sparsity(usual, share), total, all(whole))


def _summarise_chunk(rows: Rows) -> tuple[Any, ...]:
    covariates, weight = rows.covariates, rows.weight
    values, plain = covariates.numbers, np.flatnonzero(~covariates.coded)
    # Every column is first taken for an indicator, which its count describes.
    counts, total = np.bincount(covariates.codes.ravel() + 1, minlength=covariates.width + 1)[1:], weight.sum()
    centre = np.where(counts == len(rows), 1, covariates.total(weight) / total)
    squares, two_valued = total * centre * (1 - centre), covariates.coded.copy()
    extremes = np.array([counts == len(rows), counts > 0], dtype=float)

    _, centre[plain], squares[plain] = Scale.moments(values, weight)
    counts[plain], two_valued[plain] = np.count_nonzero(values, axis=0), at_most_two_values(values)
    suspects = values[:, two_valued[plain]]
    extremes[:, plain[two_valued[plain]]] = suspects.min(axis=0), suspects.max(axis=0)
    moments = [(total, centre, squares), Scale.moments(rows.dose, weight), Scale.moments(rows.outcome, weight)]
    return moments, extremes, two_valued, counts * weight.mean(), (weight == np.round(weight)).all()


def with_covariates(sample: Sample, make: Callable[[Rows], Covariates], terms: Sequence[str]) -> Sample:
    """The sample with other covariates, made from each row's own."""
    sample = sample.assign(covariates=make)
    found = summarise(sample.rows)
    return replace(
        sample,
        terms=tuple(terms),
        two_valued=found.two_valued,
        covariate_scale=found.covariates,
        sparsity=found.sparsity,
    )
