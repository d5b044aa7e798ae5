"""Everything about the rows' columns that one pass can learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.rows import Rows
from causalcurve.core.sample import Scale


@dataclass(frozen=True, eq=False)
class Summary:
    covariates: Scale
    dose: Scale
    outcome: Scale
    two_valued: Array
    total_weight: float
    whole_weights: bool


def summarise(rows: Rows) -> Summary:
    moments, ends, two_valued, whole = zip(*rows.chunks().collect(_summarise_chunk), strict=True)
    extremes = np.concatenate(ends)
    everywhere = np.all(two_valued, axis=0) & _at_extremes(extremes, extremes.min(axis=0), extremes.max(axis=0))
    covariates, dose, outcome = map(Scale.pooled, zip(*moments, strict=True))
    return Summary(covariates, dose, outcome, everywhere, float(sum(chunk[1][0] for chunk in moments)), all(whole))


def _summarise_chunk(rows: Rows) -> tuple[Any, ...]:
    values, head = rows.covariates, rows.covariates[:16]
    extremes = np.array([head.min(axis=0), head.max(axis=0)])
    # A glance at a few rows rules out nearly every column that has many values.
    two_valued = _at_extremes(head, *extremes)
    suspects = values[:, two_valued]
    extremes[:, two_valued] = suspects.min(axis=0), suspects.max(axis=0)
    two_valued[two_valued] = _at_extremes(suspects, *extremes[:, two_valued])
    moments = [Scale.moments(column, rows.weight) for column in (values, rows.dose, rows.outcome)]
    return moments, extremes, two_valued, (rows.weight == np.round(rows.weight)).all()


def _at_extremes(values: Array, low: Array, high: Array) -> Array:
    return np.all((values == low) | (values == high), axis=0)
