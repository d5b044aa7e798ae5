"""Text and frame in, Sample out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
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


def build_sample(formula: str, data: Any, scope: Mapping[str, Any], **options: Any) -> Sample:
    return prepare(formula, data, scope, **options).whole.sample


def prepare(
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    *,
    weights: str | None = None,
    cluster: str | None = None,
    by: str | None = None,
    trim: tuple[object, object] | None = None,
    family: str | None = None,
    with_outcome: bool = True,
) -> Prepared:
    roles = Roles(weights, cluster, by)
    if is_partitioned(data):
        if by is not None or trim is not None:
            raise CausalCurveError("by= and trim= need a frame in memory. Filter the Dask frame, and fit each part.")
        parsed = _parse(formula, Frame(data._meta), partial(is_unique, data), scope, roles, with_outcome)
        whole = read_partitions(formula, data, parsed, roles, family).finish()
        return Prepared(whole, {None: whole})
    frame = Frame(data)
    parsed = _parse(formula, frame, lambda name: frame.raw(name).is_unique, scope, roles, with_outcome)
    complete = CompleteCases.from_frame(frame, parsed, roles)
    require_rows(complete.size, complete.dropped)
    review(complete, parsed)
    complete = complete.with_copies_merged()
    require_rows(complete.size, complete.dropped | {"copies of other rows": int(complete.used.sum()) - complete.size})
    matrix = complete.matrix(formula, parsed, family)
    lost = partial(complete.lost, matrix.design, parsed.outcome)
    groups = {} if by is None else matrix.split(by, *read_groups(complete.variables.labels[by]), trim, lost)
    whole = replace(matrix, lost=lost()).trimmed(trim).finish()
    return Prepared(whole, groups or {None: whole})


def _parse(
    formula: str,
    frame: Frame,
    unique: Callable[[str], bool],
    scope: Mapping[str, Any],
    roles: Roles,
    with_outcome: bool,
) -> Parsed:
    reserved = [frame.raw(name).name for name in roles if name is not None]
    # In a sorted file, row numbers would pass for a confounder.
    parsed = parse(formula, frame.columns, reserved, list(filter(unique, frame.saved_indexes())), scope)
    refuse_if_too_large(len(parsed.terms), len(frame.index))
    if not with_outcome:
        parsed = replace(parsed, outcome=None)
    elif parsed.outcome is None:
        raise CausalCurveError(f"The formula has no outcome. Write {FORM}, or use balance_weights() for weights alone.")
    if any(parsed.aliases.columns_in(code or "") == [roles.by] for code in (parsed.outcome, parsed.dose)):
        raise CausalCurveError(f"by={roles.by!r} is the outcome or the dose. Group by something fixed before the dose.")
    return parsed
