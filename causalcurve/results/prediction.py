"""Predictions of a method's outcome model for new rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError, counted, in_group, listing, warn
from causalcurve.formula.columns import as_labels
from causalcurve.formula.frames import Frame
from causalcurve.formula.roles import read_weights
from causalcurve.results.study import Study

BLOCK_CELLS = 2**20
MOST_CELLS = 500_000_000


def predict(study: Study, newdata: Any, doses: Array) -> pd.DataFrame:
    frame = Frame(newdata)
    if len(frame.index) * len(doses) > MOST_CELLS:
        raise CausalCurveError(f"That is over {MOST_CELLS:,} predictions. Use fewer doses, or average=True.")
    values, outside = np.full((len(frame.index), len(doses)), np.nan), np.full(len(frame.index), "", dtype=object)
    for rows, block, far in _blocks(study, frame, doses):
        values[rows], outside[rows] = block, far
    table = pd.DataFrame(values, index=frame.index, columns=pd.Index(study.unit.shown(doses), name="dose"), copy=False)
    # Not a column, which would enter any mean that the user takes across the doses.
    if positions := _warn_if_outside(outside, frame.index, 'attrs["outside"] lists their positions'):
        table.attrs["outside"] = positions
    return table


def predict_average(study: Study, newdata: Any, doses: Array, weights: str | None) -> pd.DataFrame:
    frame = Frame(newdata)
    weight = np.ones(len(frame.index)) if weights is None else read_weights(frame.raw(weights))
    sums, total, missing, outside = np.zeros(len(doses)), 0.0, len(weight), np.full(len(weight), "", dtype=object)
    for rows, block, far in _blocks(study, frame, doses):
        known, outside[rows] = np.nan_to_num(weight[rows]), far
        sums, total, missing = sums + known @ block, total + known.sum(), missing - np.isfinite(weight[rows]).sum()
    if not total:
        raise CausalCurveError("No complete row of newdata has a positive weight, so there is nothing to average.")
    if missing:
        warn(f"The average leaves out {counted(missing, 'row')} of newdata with missing values.")
    table = pd.DataFrame({"dose": study.unit.shown(doses), "estimate": sums / total})
    positions = _warn_if_outside(np.where(weight > 0, outside, ""), frame.index, "the column outside is their share")
    return table.assign(outside=weight[positions].sum() / total) if positions else table


def _warn_if_outside(outside: Array, index: pd.Index, marking: str) -> list[int]:
    """`outside` names the term on which each row is far out, if there is one."""
    positions = np.flatnonzero(outside != "")
    if len(positions):
        warn(
            f"newdata has {counted(len(positions), 'row')} far outside the data that were fitted, in "
            f"{listing(list(dict.fromkeys(outside[positions])), 4)}, first at the label {index[positions[0]]}. Such "
            f"predictions are extrapolations, and may be far off: {marking}."
        )
    return positions.tolist()


def _blocks(study: Study, frame: Frame, doses: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Positions of complete rows, their predictions and where they are far out, a block at a time."""
    if study.analyses[0].estimate.model is None:
        raise CausalCurveError(
            f"{study.method} has no model of each row's outcome, so it cannot predict for a row. "
            'Fit again with method="doubly_robust".'
        )
    matrix, used = study.analyses[0].part.design.matrix(frame)
    positions, size = np.flatnonzero(used), max(BLOCK_CELLS // max(len(doses), matrix.width), 1)
    group = _groups(study, frame)[used]
    for number, (label, analysis) in enumerate(study.groups.items()):
        members, family = np.flatnonzero(group == number), analysis.sample.family
        if analysis.estimate.model is None:
            raise CausalCurveError(f"No covariate varies where {study.by} is {label}, so that group cannot predict.")
        for start in range(0, len(members), size):
            rows = members[start : start + size]
            with in_group(study.by, label):
                covariates = analysis.part.covariates(matrix[rows]).dense()
                block = analysis.estimate.model(covariates, doses)
            yield positions[rows], np.clip(block, family.low, family.high), analysis.extent.outside(covariates)


def _groups(study: Study, frame: Frame) -> Array:
    """Each row's group by its number, and -1 where it is missing."""
    if study.by is None:
        return np.zeros(len(frame.index), dtype=int)
    codes, labels = pd.factorize(as_labels(frame.raw(study.by)))
    numbers = {label: number for number, label in enumerate(study.groups)}
    if unseen := [label for label in labels.tolist() if label not in numbers]:
        raise CausalCurveError(
            f"{study.by} has the level {unseen[0]!r}, which the fit never saw. Remove those rows, or recode them as "
            f"one of {listing(list(map(repr, numbers)))}."
        )
    return np.array([*(numbers[label] for label in labels.tolist()), -1])[codes]
