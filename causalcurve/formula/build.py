"""Text and frame in, Sample out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from causalcurve.backends.choice import source_of
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.formula.complete_cases import CompleteCases, Roles, require_rows
from causalcurve.formula.frames import Frame, is_index_name
from causalcurve.formula.levels import settle_effects
from causalcurve.formula.model_frame import ModelFrame
from causalcurve.formula.model_matrix import ModelMatrix
from causalcurve.formula.parse import FORM, Parsed, parse
from causalcurve.formula.partitions import NeedsMemory, read_partitions
from causalcurve.formula.review import review
from causalcurve.formula.snapshot import Snapshot
from causalcurve.formula.terms import refuse_if_too_large


@dataclass(frozen=True, eq=False)
class Prepared:
    whole: ModelFrame
    groups: dict[Any, ModelFrame]  # without `by`, the whole, labelled None


@dataclass(frozen=True)
class Request:
    """The arguments that say what the sample is."""

    formula: str
    scope: Mapping[str, Any]
    roles: Roles = field(default_factory=Roles)
    trim: tuple[object, object] | None = None
    family: str | None = None
    with_outcome: bool = True
    needs_memory: str = ""  # what it is that cannot work on rows in parts, if anything
    demeans: bool = False  # the method removes fixed effects itself


def build_sample(formula: str, data: Any, scope: Mapping[str, Any], **roles: str) -> Sample:
    return prepare(Request(formula, scope, Roles(**roles)), data).whole.sample


def prepare(request: Request, data: Any) -> Prepared:
    rows, parsed = read(request, data)
    if isinstance(rows, Frame):
        return prepare_frame(request, rows, parsed)
    try:
        matrix = read_partitions(request.formula, rows, parsed, request.roles, request.family)
    except NeedsMemory as need:
        if rows.source.distributed:
            raise
        return prepare_frame(request, rows.gathered(str(need)), parsed)
    del rows  # which frees its disk space
    return _finished(request, matrix)


def read(request: Request, data: Any) -> tuple[Frame | Snapshot, Parsed]:
    """A frame that this machine streams comes into memory if it is small, or if the request needs that."""
    source = source_of(data)
    if source is None:
        frame = Frame(data)
        return frame, _parse(request, frame, frame.numbers_rows)
    if source.distributed and request.needs_memory:
        raise CausalCurveError(
            f"{request.needs_memory} cannot run on a {source.name}, as it needs all the rows in memory. Fit on a "
            "pandas frame of them, or of a sample."
        )
    index = pd.MultiIndex.from_tuples([], names=list(source.index_names) or [None])
    header = Frame(pd.DataFrame(index=index, columns=source.labels))
    parsed = _parse(request, header, lambda name: False)
    for name in parsed.columns:
        header.raw(name)  # refuses a name that two columns have
    snapshot = Snapshot.take(source, {*parsed.columns, *request.roles})
    parsed = _parse(request, header, snapshot.numbers_rows) if any(map(is_index_name, parsed.columns)) else parsed
    if snapshot.in_memory or request.needs_memory:
        return snapshot.gathered(f"{request.needs_memory} works on all the rows at once."), parsed
    return snapshot, parsed


def prepare_frame(request: Request, frame: Frame, parsed: Parsed, imputed: dict[str, int] | None = None) -> Prepared:
    complete = CompleteCases.from_frame(frame, parsed, request.roles)
    require_rows(complete.size, complete.dropped)
    review(complete, parsed)
    complete = complete.with_copies_merged()
    require_rows(complete.size, complete.dropped | {"copies of other rows": int(complete.used.sum()) - complete.size})
    parsed = settle_effects(parsed, complete.variables.columns, complete.size)
    matrix = complete.matrix(request.formula, parsed, request.family)
    return _finished(request, replace(matrix, meta=replace(matrix.meta, imputed=imputed or {})))


def _finished(request: Request, matrix: ModelMatrix) -> Prepared:
    matrix = matrix.clustered_by_panel_unit()
    groups = matrix.split(request.roles.by, request.trim)
    whole = matrix.trimmed(request.trim).finish()
    return Prepared(whole, groups or {None: whole})


def _parse(request: Request, frame: Frame, numbers_rows: Callable[[str], bool]) -> Parsed:
    roles = request.roles
    reserved = [frame.raw(name).name for name in roles if name is not None]
    # In a sorted file, row numbers would pass for a confounder.
    row_numbers = [name for name in frame.columns if is_index_name(name) and numbers_rows(name)]
    parsed = parse(request.formula, frame.columns, reserved, row_numbers, request.scope)
    parsed = replace(parsed, demeans=request.demeans)
    refuse_if_too_large(len(parsed.terms), len(frame.index))
    if not request.with_outcome:
        parsed = replace(parsed, outcome=None)
    elif parsed.outcome is None:
        raise CausalCurveError(f"The formula has no outcome. Write {FORM}, or use balance_weights() for weights alone.")
    if any(parsed.aliases.columns_in(code or "") == [roles.by] for code in (parsed.outcome, parsed.dose)):
        raise CausalCurveError(f"by={roles.by!r} is the outcome or the dose. Group by something fixed before the dose.")
    return parsed
