"""Model frames for the imputed copies of one data set, which share their treatment."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from causalcurve.data.treatment import Treatment
from causalcurve.errors import CausalCurveError, in_copy, warn
from causalcurve.formula.build import Prepared, Request, prepare, prepare_frame, read
from causalcurve.formula.complete_cases import CompleteCases, require_rows
from causalcurve.formula.frames import Frame
from causalcurve.formula.levels import settle_effects
from causalcurve.formula.missing import missing_rows

MOST_COPIES = 1_000  # ten times the most that any guide advises
MOST_CELLS = 400_000_000  # in all the copies that are made: 3 GB


def given_copies(request: Request, frames: Sequence[Any]) -> list[Prepared]:
    if not 0 < len(frames) <= MOST_COPIES:
        raise CausalCurveError(f"A list of frames must hold 1 to {MOST_COPIES:,} imputed copies, not {len(frames):,}.")
    copies = []
    for number, frame in enumerate(frames):
        with in_copy(number, len(frames)):
            copies.append(prepare(request, frame))
            _require_same_data(copies[0], copies[-1])
    return _sharing_treatment(copies)


def made_copies(request: Request, data: Any, count: int, seed: int) -> list[Prepared]:
    """Only covariates are imputed. A row that lacks anything else is dropped."""
    if isinstance(data, list | tuple):
        raise CausalCurveError('A list of frames is already imputed, so leave missing="impute" out.')
    frame, parsed = read(replace(request, needs_memory='missing="impute"'), data)
    assert isinstance(frame, Frame)
    bare = replace(parsed, terms=[])
    cases = CompleteCases.from_frame(frame, bare, request.roles, parsed.columns)
    require_rows(cases.size, cases.dropped)
    columns = cases.variables.columns
    causes = missing_rows(parsed.aliases, parsed.codes, columns)
    imputed = {name: int(causes[f"{name} missing"].sum()) for name in columns if f"{name} missing" in causes}
    if not imputed:
        return [prepare_frame(request, frame, parsed)]
    if (cells := count * cases.size * len(columns)) > MOST_CELLS:
        raise CausalCurveError(
            f"{count} imputed copies would hold {cells:,} values, and the limit is {MOST_CELLS:,}. Lower imputations=."
        )
    from causalcurve.formula.imputation import imputed_columns  # scikit-learn is slow to load

    # Fixed effects are levels, even where their labels are numbers.
    effects = settle_effects(replace(parsed, demeans=True), columns, cases.size).effects
    labels = {name: columns[name].astype("category") for name in parsed.aliases.columns_in(str(effects))}
    cases, copies = replace(cases, variables=replace(cases.variables, columns=columns | labels)), []
    for number, filled in enumerate(imputed_columns(cases, bare, list(imputed), count, seed)):
        with in_copy(number, count):
            copies.append(prepare_frame(request, frame.with_columns(filled), parsed, imputed))
    return _sharing_treatment(copies)


def _require_same_data(first: Prepared, copy: Prepared) -> None:
    def traits(prepared: Prepared) -> dict[str, Any]:
        sample = prepared.whole.sample
        outcome = sample.meta.named_outcome, sample.family.name
        return {"number of rows": sample.meta.given, "groups": list(prepared.groups), "outcome": outcome}

    for (name, expected), found in zip(traits(first).items(), traits(copy).values(), strict=True):
        if found != expected:
            raise CausalCurveError(
                f"The frame differs from the first in its {name}: {found}, against {expected}. A list holds imputed "
                "copies of one data set. To join different ones, use pd.concat."
            )
    if copy is first:
        return
    one, other = (prepared.whole.sample.drop_covariates().collect() for prepared in (first, copy))
    if not (np.isin(one.dose, other.dose).any() or np.isin(one.outcome, other.outcome).any()):
        warn("The frames share no dose and no outcome, yet are pooled as imputed copies. To join them, use pd.concat.")


def _sharing_treatment(copies: list[Prepared]) -> list[Prepared]:
    for label in copies[0].groups if len(copies) > 1 else ():
        frames = [copy.groups[label] for copy in copies]
        treatments = Treatment.shared([frame.sample.treatment for frame in frames])
        for copy, frame, treatment in zip(copies, frames, treatments, strict=True):
            copy.groups[label] = replace(frame, sample=replace(frame.sample, treatment=treatment))
    return copies
