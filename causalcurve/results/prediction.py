"""Predictions of a method's outcome model for new rows."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import BLOCK_CELLS
from causalcurve.errors import CausalCurveError, counted, in_group, listing, warn
from causalcurve.formula.columns import as_labels
from causalcurve.formula.frames import Frame
from causalcurve.formula.roles import read_weights
from causalcurve.results.group import Group
from causalcurve.results.results import Results

MOST_CELLS = 500_000_000  # 4 GB

Block = tuple[Array, Array, Array]  # positions of complete rows, their predictions, and where they are far out


def predict(results: Results, newdata: Any, doses: Array) -> pd.DataFrame:
    frame = Frame(newdata)
    if len(frame.index) * len(doses) > MOST_CELLS:
        raise CausalCurveError(f"That is over {MOST_CELLS:,} predictions. Use fewer doses, or average=True.")
    values, outside = np.full((len(frame.index), len(doses)), np.nan), np.full(len(frame.index), "", dtype=object)
    for rows, block, far in _blocks(results, frame, doses):
        values[rows], outside[rows] = block, far
    table = pd.DataFrame(
        values, index=frame.index, columns=pd.Index(results.unit.shown(doses), name="dose"), copy=False
    )
    # Not a column, which would enter any mean that the user takes across the doses.
    if positions := _warn_if_outside(outside, frame.index, 'attrs["outside"] lists their positions'):
        table.attrs["outside"] = positions
    return table


def predict_average(results: Results, newdata: Any, doses: Array, weights: str | None) -> pd.DataFrame:
    frame = Frame(newdata)
    weight = np.ones(len(frame.index)) if weights is None else read_weights(frame.raw(weights))
    design = results.first.frame.design
    # Weights that name the exposure itself are not to count it twice.
    if not design.exposure or design.aliases.columns_in(design.exposure.size) != [weights]:
        weight = weight * design.exposures(frame, required=weights is None)
    sums, total, missing, outside = np.zeros(len(doses)), 0.0, len(weight), np.full(len(weight), "", dtype=object)
    for rows, block, far in _blocks(results, frame, doses):
        known, outside[rows] = np.nan_to_num(weight[rows]), far
        sums, total, missing = sums + known @ block, total + known.sum(), missing - np.isfinite(weight[rows]).sum()
    if not total:
        raise CausalCurveError("No complete row of newdata has a positive weight, so there is nothing to average.")
    if missing:
        warn(f"The average leaves out {counted(missing, 'row')} of newdata with missing values.")
    table = pd.DataFrame({"dose": results.unit.shown(doses), "estimate": sums / total})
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


def _blocks(results: Results, frame: Frame, doses: Array) -> Iterator[Block]:
    if results.first.fitted.predict is None:
        raise CausalCurveError(
            f"{results.method} has no model of each row's outcome, so it cannot predict for a row. "
            'Fit again with method="doubly_robust".'
        )
    first, *others = (_copy_blocks(results, groups, frame, doses) for groups in results.copies)
    for (rows, values, far), *same_rows in zip(first, *others, strict=True):
        yield rows, np.mean([values, *(block[1] for block in same_rows)], axis=0) if others else values, far


def _copy_blocks(results: Results, groups: Mapping[Any, Group], frame: Frame, doses: Array) -> Iterator[Block]:
    matrix, levels, used = next(iter(groups.values())).frame.design.matrix(frame)
    positions, numbers = np.flatnonzero(used), _groups(results, frame)[used]
    size = max(BLOCK_CELLS // max(len(doses), len(results.first.frame.design.names)), 1)
    for number, (label, group) in enumerate(groups.items()):
        members, sample = np.flatnonzero(numbers == number), group.sample
        if group.fitted.predict is None:
            raise CausalCurveError(f"No covariate varies where {results.by} is {label}, so that group cannot predict.")
        for start in range(0, len(members), size):
            rows = members[start : start + size]
            with in_group(results.by, label):
                covariates = group.frame.covariates(matrix[rows], levels[rows]).dense()
                block = group.fitted.predict(np.c_[covariates, levels[rows]], sample.treatment.on_model_scale(doses)[0])
            block = np.clip(block, sample.family.low, sample.family.high)
            yield positions[rows], block, group.extent.outside(covariates)


def _groups(results: Results, frame: Frame) -> Array:
    """Each row's group by its number, and -1 where it is missing."""
    if results.by is None:
        return np.zeros(len(frame.index), dtype=int)
    codes, labels = pd.factorize(as_labels(frame.raw(results.by)))
    numbers = {label: number for number, label in enumerate(results.groups)}
    if unseen := [label for label in labels.tolist() if label not in numbers]:
        raise CausalCurveError(
            f"{results.by} has the level {unseen[0]!r}, which the fit never saw. Remove those rows, or recode them as "
            f"one of {listing(list(map(repr, numbers)))}."
        )
    return np.array([*(numbers[label] for label in labels.tolist()), -1])[codes]
