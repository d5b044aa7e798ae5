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
    blocking = listing([names[column] for column in kept[shares**2 > 100 * REDUNDANT]])
    raise BalanceError(
        f"Balance cannot be reached: the dose {dose} is an exact linear function of {blocking}, so its effect cannot "
        "be told from theirs. No tolerance can relax that: remove the covariates that fix the dose."
    )
