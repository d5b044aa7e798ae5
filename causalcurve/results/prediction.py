"""Predictions of a method's outcome model for new rows."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.estimate import OutcomeModel
from causalcurve.errors import CausalCurveError, counted, listing, warn
from causalcurve.formula.frames import Frame, tidy_column
from causalcurve.formula.groups import InGroup
from causalcurve.formula.roles import read_labels, read_weights
from causalcurve.results.study import Study

BLOCK_CELLS = 2**20
MOST_CELLS = 10**9


def predict(study: Study, newdata: Any, doses: Array) -> pd.DataFrame:
    frame = Frame(newdata)
    if len(frame.index) * len(doses) > MOST_CELLS:
        raise CausalCurveError(f"That is over {MOST_CELLS:,} predictions. Use fewer doses, or average=True.")
    values = np.full((len(frame.index), len(doses)), np.nan)
    for rows, block in _blocks(study, frame, doses):
        values[rows] = block
    return pd.DataFrame(values, index=frame.index, columns=pd.Index(doses, name="dose"), copy=False)


def predict_average(study: Study, newdata: Any, doses: Array, weights: str | None) -> pd.DataFrame:
    frame = Frame(newdata)
    weight = np.ones(len(frame.index)) if weights is None else read_weights(tidy_column(frame.raw(weights)))
    sums, total, missing = np.zeros(len(doses)), 0.0, len(weight)
    for rows, block in _blocks(study, frame, doses):
        known = np.nan_to_num(weight[rows])
        sums, total, missing = sums + known @ block, total + known.sum(), missing - np.isfinite(weight[rows]).sum()
    if not total:
        raise CausalCurveError("No complete row of newdata has a positive weight, so there is nothing to average.")
    if missing:
        warn(f"The average leaves out {counted(missing, 'row')} of newdata with missing values.")
    return pd.DataFrame({"dose": doses, "estimate": sums / total})


def _blocks(study: Study, frame: Frame, doses: Array) -> Iterator[tuple[Array, Array]]:
    """Positions of complete rows, and their predictions, a block at a time."""
    if study.analyses[0].estimate.model is None:
        raise CausalCurveError(
            f"{study.method} has no model of each row's outcome, so it cannot predict for a row. "
            'Fit again with method="doubly_robust".'
        )
    matrix, used = study.analyses[0].part.design.matrix(frame)
    positions, size = np.flatnonzero(used), max(BLOCK_CELLS // max(len(doses), matrix.shape[1]), 1)
    group = _groups(study, frame)[used]
    for number, (label, analysis) in enumerate(study.groups.items()):
        members, family = np.flatnonzero(group == number), analysis.sample.family
        for start in range(0, len(members), size):
            rows = members[start : start + size]
            with InGroup(study.by, label):
                block = cast(OutcomeModel, analysis.estimate.model)(analysis.part.covariates(matrix[rows]), doses)
            yield positions[rows], np.clip(block, family.low, family.high)


def _groups(study: Study, frame: Frame) -> Array:
    """Each row's group by its number, and -1 where it is missing."""
    if study.by is None:
        return np.zeros(len(frame.index), dtype=int)
    codes, labels = pd.factorize(read_labels(frame.raw(study.by)))
    numbers = {label: number for number, label in enumerate(study.groups)}
    if unseen := [label for label in labels.tolist() if label not in numbers]:
        raise CausalCurveError(
            f"{study.by} has the level {unseen[0]!r}, which the fit never saw. Remove those rows, or recode them as "
            f"one of {listing(list(map(repr, numbers)))}."
        )
    return np.array([*(numbers[label] for label in labels.tolist()), -1])[codes]
