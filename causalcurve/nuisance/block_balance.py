"""Hirano and Imbens's check of the score: does blocking on it make each dose group look like the rest?"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.nuisance.dose_model import DoseDensity

GROUPS = 3  # as in the paper
BLOCKS = 5  # likewise


def block_balance(sample: Sample, model: DoseDensity) -> pd.DataFrame:
    """For each dose group and covariate, the t statistic of the group against the rest, before and within blocks."""
    cuts, tables = sample.doses.quantile(np.arange(1, GROUPS) / GROUPS), []
    groups, rows = cuts.searchsorted(sample.doses.values), sample.collect()
    for number in np.unique(groups):
        doses = sample.doses.where(groups == number)
        member, score = partial(_is_member, cuts, number), partial(_score, model, doses.quantile([[0.5]]))
        members = rows[member(rows)]
        scores = Distribution.from_values(members.chunks().stack(score), members.weight)
        # Rows that score above every member fall in a block of their own, which has no members and so drops out.
        edges = scores.quantile(np.arange(1, BLOCKS + 1) / BLOCKS) * (1 + 1e-12)  # which rounding cannot cross
        before, after = (_blocked_t(sample, member, score, own) for own in (np.empty(0), edges))
        label = f"{doses.low:.4g} to {doses.high:.4g}{' (log)' if sample.treatment.original else ''}"
        tables.append(pd.DataFrame({"term": sample.terms, "before": before, "after": after, "doses": label}))
    return pd.concat(tables, ignore_index=True)


def _is_member(cuts: Array, number: int, rows: Rows) -> Array:
    return cuts.searchsorted(rows.dose) == number


def _score(model: DoseDensity, dose: Array, rows: Rows) -> Array:
    return model.density(dose, rows, model.parameters(rows))[:, 0]


def _blocked_t(sample: Sample, member: Callable[[Rows], Array], score: Callable[[Rows], Array], edges: Array) -> Array:
    def sums(rows: Rows) -> tuple[Array, ...]:
        block = edges.searchsorted(score(rows)) if len(edges) else 0
        cells = 2 * block + member(rows) == np.arange(2 * BLOCKS + 2)[:, None]
        weights, values = cells * rows.weight, rows.covariates.scaled(sample.covariate_scale)
        return weights.sum(axis=1), (weights**2).sum(axis=1), weights @ values, weights @ values**2

    total, squares, first, second = (part.reshape(BLOCKS + 1, 2, -1) for part in sample.chunks.total(sums))
    size = total**2 / np.maximum(squares, 1e-300)
    usable = (size > 1.5).all(axis=(1, 2))
    total, size, first, second = total[usable], size[usable], first[usable], second[usable]
    mean = first / total
    variance = ((second / total - mean**2) / (size - 1)).sum(axis=1)
    share = total.sum(axis=1)
    return (share * (mean[:, 1] - mean[:, 0])).sum(axis=0) / np.sqrt(
        np.maximum((share**2 * variance).sum(axis=0), 1e-12)
    )
