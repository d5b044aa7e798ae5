"""The options of `dose()`, read from the formula and checked against the data."""

import ast
from dataclasses import fields, replace

import numpy as np

from causalcurve.core.scale import Scale
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Metadata
from causalcurve.data.treatment import Overrides, Treatment
from causalcurve.errors import CausalCurveError, counted, listing, suggest
from causalcurve.formula.tokens import Aliases
from causalcurve.options import check_choice

FEWEST_AT_MASS_POINT = 5  # rows; the level of fewer has no usable standard error
MOST_MASS_POINTS = 20  # each takes a parameter for every term that the dose enters


def read_overrides(keywords: list[ast.keyword], aliases: Aliases) -> Overrides:
    known, stated = [field.name for field in fields(Overrides)], {}
    for keyword in keywords:
        name, code = keyword.arg or "", ast.unparse(keyword.value)
        if name not in known:
            raise CausalCurveError(f"dose() has no option {name!r}.{suggest(name, known)} It takes: {listing(known)}.")
        try:
            value = eval(code, dict(aliases.objects))
        except Exception as error:
            raise CausalCurveError(
                f"In dose(), {name}={aliases.label(code)} must be a constant, as in "
                "dose(t, transform='log', mass_points=[0])."
            ) from error
        stated[name] = getattr(value, "__name__", value)  # so that transform=log works as transform='log' does
    if stated.get("transform") is not None:
        check_choice("transform", stated["transform"], ("log", "none"))
    return Overrides(**stated)


def settle_treatment(rows: Rows, scale: Scale, overrides: Overrides, meta: Metadata, *, whole: bool) -> Treatment:
    """A group, or a trimmed sample, may lack a stated mass point."""
    stated, text = overrides.mass_points, meta.dose_unit.text
    if stated is not None:
        stated = np.unique(meta.dose_unit.read("mass_points", stated)) if np.size(stated) else np.empty(0)
        if len(stated) > MOST_MASS_POINTS:
            raise CausalCurveError(f"mass_points lists {len(stated):,} doses, and the limit is {MOST_MASS_POINTS}.")
        counts = rows.drop_covariates().chunks().total(lambda chunk: (chunk.dose == stated[:, None]).sum(axis=1))
        for dose, count in zip(stated, counts, strict=True):
            if count < FEWEST_AT_MASS_POINT and (count or (whole and not meta.trimmed)):
                raise CausalCurveError(
                    f"{meta.dose} is exactly {text(dose)} in {counted(count, 'row')}, and a mass point needs "
                    f"{FEWEST_AT_MASS_POINT}. Take it out of mass_points, or round the dose."
                )
        stated = stated[counts > 0]
    treatment = Treatment.settle(rows.doses(stated), scale, len(rows), replace(overrides, mass_points=stated))
    others = treatment.doses.without(treatment.mass_points).values
    if len(others) < 3:
        raise CausalCurveError(f"{meta.dose} has fewer than three values besides its mass_points. List fewer.")
    if overrides.transform == "log" and others[0] <= 0:
        remedy = "List 0 in mass_points, or drop those rows" if others[0] == 0 else "Leave transform out"
        raise CausalCurveError(f"transform='log' needs positive doses, and {meta.dose} can be {others[0]:g}. {remedy}.")
    if overrides.transform == "log" and treatment.doses.low <= 0:  # which then must have its own level
        return replace(treatment, overrides=replace(overrides, mass_points=treatment.mass_points))
    return treatment
