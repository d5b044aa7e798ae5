"""Find the covariate columns that add nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array, independent_columns, side_by_side, weighted_gram
from causalcurve.core.scale import Scale
from causalcurve.data.rows import Rows
from causalcurve.formula.summary import Summary
from causalcurve.formula.tokens import Term

MOST_SEARCHED = 2_500  # columns; the search is cubic in them
DOSE, OUTCOME = -2, -1


@dataclass(frozen=True, eq=False)
class Gram:
    correlation: Array  # of the covariate columns, the dose and the outcome
    independent: Array  # the covariate columns that those before them do not span


def centred_gram(rows: Rows, summary: Summary) -> Gram | None:
    """None with about as many columns as rows, when collinearity says nothing about a column."""
    scale = summary.covariates
    if len(scale.centre) > min(len(rows) - 3, MOST_SEARCHED):
        return None
    standard = summary.sparsity.kept_by(Scale(scale.centre, np.where(summary.constant, np.inf, scale.sd)))
    outcome = Scale(summary.outcome.centre, summary.outcome.sd or np.ones(()))

    def cross_product(chunk: Rows) -> Array:
        targets = summary.dose(chunk.dose), outcome(chunk.outcome)
        return weighted_gram(
            side_by_side(np.ones(len(chunk)), chunk.covariates.scaled(standard), *targets), chunk.weight
        )

    gram = rows.chunks().total(cross_product)
    gram = gram[1:, 1:] / gram[0, 0] - np.outer(gram[0, 1:], gram[0, 1:]) / gram[0, 0] ** 2
    return Gram(gram, independent_columns(gram[:DOSE, :DOSE]))


def redundant_columns(summary: Summary, gram: Gram | None, groups: Sequence[Term | None]) -> dict[int, str]:
    """The reason for dropping each column that can go.

    A categorical term keeps all its levels while it adds anything, so that no result depends on a reference level.
    """
    reasons = dict.fromkeys(np.flatnonzero(summary.constant).tolist(), "constant")
    if gram is not None:
        useful = {groups[column] for column in np.flatnonzero(gram.independent).tolist()} - {None}
        spanned = np.flatnonzero(~summary.constant & ~gram.independent).tolist()
        reasons |= {column: "collinear" for column in spanned if groups[column] not in useful}
    return reasons
