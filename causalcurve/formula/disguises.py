"""Covariates that are the dose or the outcome in another form."""

from collections.abc import Callable, Sequence

import numpy as np

from causalcurve.core.arrays import REDUNDANT, Array
from causalcurve.data.rows import Rows
from causalcurve.errors import BalanceError, CausalCurveError, listing, warn
from causalcurve.formula.design import Design
from causalcurve.formula.redundancy import DOSE, OUTCOME, Gram
from causalcurve.formula.summary import Summary

FEWEST_UNUSUAL = 9.5  # rows off a column's usual value; fewer could lie at one end by chance
LEAST_SHARE = 0.1  # of the rows; a rarer level can lie at one end of the doses without being made from them
GLANCES = (100, 100_000)  # rows: a few rule out most columns cheaply
MOST_ROUNDING = 0.01  # of the outcome's variance; a coarser outcome can be predicted to within its steps


def refuse_dose_in_disguise(rows: Rows, summary: Summary, gram: Gram | None, names: Sequence[str], dose: str) -> None:
    how, blocking = "is an exact linear function of covariates", _spanning(gram, DOSE, REDUNDANT)
    if not blocking:
        how, blocking = "puts the rows in the same order as a covariate", _in_order(rows, summary, lambda r: r.dose)
    if blocking:
        raise BalanceError(
            f"Balance cannot be reached: the dose {dose} {how}, so their effects cannot be told apart. The terms that "
            f"block it: {listing([names[at] for at in blocking])}. No tolerance can relax that: remove those that fix "
            "the dose, or were made from it."
        )


def refuse_outcome_in_disguise(rows: Rows, summary: Summary, gram: Gram | None, design: Design, outcome: str) -> None:
    """Adjusting for them leaves the dose nothing to explain, and gives a flat curve with no error."""
    values, counts = np.unique(rows.drop_covariates().subsample(GLANCES[-1]).outcome, return_counts=True)
    # Rounding to a step leaves a twelfth of its square, or an eighth where halves are rounded.
    rounding = (np.diff(values).min(initial=np.inf) / summary.outcome.sd) ** 2 / 6
    free = 1 - (gram.independent.sum() + 1 if gram else 0) / len(rows)
    found = _spanning(gram, OUTCOME, max(REDUNDANT, rounding * free**2 * (rounding < MOST_ROUNDING)))
    how, variables = "is a linear function of", {name for at in found for name in design.variables[at]}
    if len(found) == 1 and not variables & design.unnamed:  # one that the user named may be a placebo test
        warn(
            f"The outcome {outcome} {how} the covariate {design.names[found[0]]}, so the dose has nothing left to "
            "explain. If one was made from the other, remove the covariate."
        )
        return
    if not found and counts.sum() - counts.max() > FEWEST_UNUSUAL:
        how, found = "puts the rows in the same order as", _in_order(rows, summary, lambda r: r.outcome)
    if found:
        terms = listing(list(dict.fromkeys(design.aliases.label(":".join(design.sources[at])) for at in found)))
        raise CausalCurveError(
            f"The outcome {outcome} {how} {terms}, so adjusting would erase any effect of the dose. Remove the "
            "covariates that are part of the outcome, or were made from it: after a dot, write - and the name."
        )


def _spanning(gram: Gram | None, target: int, tolerance: float) -> list[int]:
    """The columns that make up the target, if they leave no more than this share of its variance."""
    if gram is None:
        return []
    kept = np.flatnonzero(gram.independent)
    crossed = gram.correlation[kept, target]
    slopes = np.linalg.solve(gram.correlation[np.ix_(kept, kept)], crossed)
    if gram.correlation[target, target] - slopes @ crossed > tolerance or not len(kept):
        return []
    return kept[slopes**2 >= min(max(100 * REDUNDANT, tolerance), np.max(slopes**2))].tolist()


def _in_order(rows: Rows, summary: Summary, target: Callable[[Rows], Array]) -> list[int]:
    """The columns that only rise or only fall with the target, such as its logarithm, its rank or a cut of it."""
    suspects = np.flatnonzero(summary.sparsity.share > max(LEAST_SHARE, FEWEST_UNUSUAL / len(rows)))
    suspects = suspects[~summary.constant[suspects]]
    for count in GLANCES:
        subsample = rows.subsample(count)
        order = np.argsort(target(subsample))
        values, starts = (
            subsample.covariates.select(suspects).dense()[order],
            np.unique(target(subsample)[order], return_index=True)[1],
        )
        low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        steps = np.array([low[1:] - high[:-1], low[:-1] - high[1:]]).min(axis=1, initial=np.inf).max(axis=0)
        # Either is a function of the other. A level that merely lies within a mass point is neither.
        suspects = suspects[(steps > 0) | ((steps == 0) & (low == high).all(axis=0))]
        if not len(suspects):
            break
    return suspects.tolist()
