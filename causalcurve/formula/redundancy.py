"""Find the covariate columns that add nothing, and a dose that the covariates fix."""

from collections.abc import Sequence

import numpy as np

from causalcurve.core.arrays import REDUNDANT, Array, independent_columns, side_by_side, weighted_gram
from causalcurve.core.rows import Rows
from causalcurve.core.scale import Scale
from causalcurve.errors import BalanceError, listing
from causalcurve.formula.parse import Term
from causalcurve.formula.summary import Summary

MOST_SEARCHED = 2_500
LEAST_EVIDENCE = 9.5  # rows off a column's usual value; fewer could lie at one end by chance
LEAST_SHARE = 0.1
GLANCES = (100, 100_000)


def redundant_columns(
    rows: Rows, summary: Summary, names: Sequence[str], groups: Sequence[Term | None], dose: str
) -> dict[int, str]:
    """The reason for dropping each column that can go.

    A categorical term keeps all its levels while it adds anything, so that no result depends on a reference level.
    """
    scale = summary.covariates
    constant = scale.spread <= 1e-14 * np.abs(scale.centre)
    reasons = dict.fromkeys(np.flatnonzero(constant).tolist(), "constant")
    # With about as many columns as rows, collinearity says nothing about a column.
    if len(names) > min(len(rows) - 3, MOST_SEARCHED):
        return reasons

    standard = summary.sparsity.kept_by(Scale(scale.centre, np.where(constant, np.inf, scale.spread)))

    def cross_product(chunk: Rows) -> Array:
        columns = side_by_side(np.ones(len(chunk)), standard(chunk.covariates), summary.dose(chunk.dose))
        return weighted_gram(columns, chunk.weight)

    varies, gram = np.r_[~constant, True], rows.chunks().total(cross_product)
    gram = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:] / gram[0, 0])
    independent = independent_columns(gram)
    if not independent[-1]:
        _refuse_fixed_dose(gram, np.flatnonzero(independent), names, dose)
    useful = {groups[column] for column in np.flatnonzero(independent[:-1]).tolist()} - {None}
    for column in np.flatnonzero(varies & ~independent).tolist():
        if groups[column] not in useful:
            reasons[column] = "collinear"
    return reasons


def _refuse_fixed_dose(gram: Array, kept: Array, names: Sequence[str], dose: str) -> None:
    spread = np.sqrt(np.diag(gram))
    correlation = gram[np.ix_(kept, kept)] / np.outer(spread[kept], spread[kept])
    shares = np.linalg.solve(correlation, gram[kept, -1] / spread[kept] / spread[-1])
    blocking = [names[column] for column in kept[shares**2 > 100 * REDUNDANT]]
    raise _fixed(dose, "is an exact linear function of covariates", blocking)


def refuse_dose_in_disguise(rows: Rows, summary: Summary, names: Sequence[str], dose: str) -> None:
    """A covariate that only rises or only falls with the dose, such as its logarithm, its rank or a cut of it."""
    suspects = np.flatnonzero(summary.sparsity.share > max(LEAST_SHARE, LEAST_EVIDENCE / len(rows)))
    for count in GLANCES:
        some = rows.some(count)
        order = np.argsort(some.dose)
        values, starts = some.covariates[np.ix_(order, suspects)], np.unique(some.dose[order], return_index=True)[1]
        low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        steps = np.array([low[1:] - high[:-1], low[:-1] - high[1:]]).min(axis=1, initial=np.inf).max(axis=0)
        # Either is a function of the other. A level that merely lies within a pile of doses is neither.
        suspects = suspects[(steps > 0) | ((steps == 0) & (low == high).all(axis=0))]
        if not len(suspects):
            return
    raise _fixed(dose, "puts the rows in the same order as a covariate", [names[at] for at in suspects.tolist()])


def _fixed(dose: str, how: str, blocking: list[str]) -> BalanceError:
    return BalanceError(
        f"Balance cannot be reached: the dose {dose} {how}, so their effects cannot be told apart. The terms that "
        f"block it: {listing(blocking)}. No tolerance can relax that: remove those that fix the dose, or were made "
        "from it."
    )
