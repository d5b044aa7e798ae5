"""Text and frame in, Sample out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.formula.complete_cases import CompleteCases, Roles, require_rows
from causalcurve.formula.frames import Frame, is_partitioned
from causalcurve.formula.model_frame import ModelFrame
from causalcurve.formula.parse import FORM, Parsed, parse
from causalcurve.formula.partitions import is_unique, read_partitions
from causalcurve.formula.review import review
from causalcurve.formula.roles import read_groups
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


def build_sample(formula: str, data: Any, scope: Mapping[str, Any], **roles: str) -> Sample:
    return prepare(Request(formula, scope, Roles(**roles)), data).whole.sample


def prepare(request: Request, data: Any) -> Prepared:
    if not is_partitioned(data):
        return prepare_frame(request, frame := Frame(data), parse_for(request, frame))
    if request.roles.by is not None or request.trim is not None:
        raise CausalCurveError("by= and trim= need a frame in memory. Filter the Dask frame, and fit each part.")
    parsed = parse_for(request, Frame(data._meta), partial(is_unique, data))
    whole = read_partitions(request.formula, data, parsed, request.roles, request.family).finish()
    return Prepared(whole, {None: whole})


def prepare_frame(request: Request, frame: Frame, parsed: Parsed, imputed: dict[str, int] | None = None) -> Prepared:
    complete, by, trim = CompleteCases.from_frame(frame, parsed, request.roles), request.roles.by, request.trim
    require_rows(complete.size, complete.dropped)
    review(complete, parsed)
    complete = complete.with_copies_merged()
    require_rows(complete.size, complete.dropped | {"copies of other rows": int(complete.used.sum()) - complete.size})
    matrix = complete.matrix(request.formula, parsed, request.family)
    matrix = replace(matrix, meta=replace(matrix.meta, imputed=imputed or {}))
    lost = partial(complete.lost, matrix.design, parsed.outcome)
    groups = {} if by is None else matrix.split(by, *read_groups(complete.variables.labels[by]), trim, lost)
    whole = replace(matrix, lost=lost()).trimmed(trim).finish()
    return Prepared(whole, groups or {None: whole})


def parse_for(request: Request, frame: Frame, unique: Callable[[str], bool] | None = None) -> Parsed:
    roles, unique = request.roles, unique or (lambda name: frame.raw(name).is_unique)
    reserved = [frame.raw(name).name for name in roles if name is not None]
    # In a sorted file, row numbers would pass for a confounder.
    parsed = parse(request.formula, frame.columns, reserved, list(filter(unique, frame.saved_indexes())), request.scope)
    refuse_if_too_large(len(parsed.terms), len(frame.index))
    if not request.with_outcome:
        parsed = replace(parsed, outcome=None)
    elif parsed.outcome is None:
        raise CausalCurveError(f"The formula has no outcome. Write {FORM}, or use balance_weights() for weights alone.")
    if any(parsed.aliases.columns_in(code or "") == [roles.by] for code in (parsed.outcome, parsed.dose)):
        raise CausalCurveError(f"by={roles.by!r} is the outcome or the dose. Group by something fixed before the dose.")
    return parsed
