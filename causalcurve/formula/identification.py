"""Designs in which fixed effects give no curve, or a wrong one, and the call of `did` that suits them.

With no untreated units, the start of treatment is one of the periods' effects. With staggered adoption, units that are
already treated serve as controls, which is wrong once the effect changes with time (Goodman-Bacon 2021).
"""

from collections.abc import Mapping
from itertools import permutations

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Metadata
from causalcurve.errors import CausalCurveError, listing
from causalcurve.formula.columns import is_categorical
from causalcurve.formula.copies import SHARED_UNITS
from causalcurve.formula.effects import FEWEST_LEVELS
from causalcurve.formula.levels import factored_column
from causalcurve.formula.parse import Parsed

ROUNDING = 1e-12  # of a variance
FEWEST_ADOPTERS = 3  # fewer could follow the pattern by chance


def did_call(meta: Metadata, covariates: list[str], unit: str, time: str, base: float = 0, **more: str) -> str:
    """`base` is the dose of the untreated."""
    dose = _written(meta.dose) + (f" - {float(base)!r}".removesuffix(".0") if base else "")
    formula = " + ".join([f"{_written(meta.outcome or 'y')} ~ dose({dose})", *covariates])
    options = {"unit": unit, "time": time, **more, "weights": meta.weights}
    options["cluster"] = meta.cluster if meta.cluster not in (unit, SHARED_UNITS) else None
    return f'cc.did("{formula}", data, ' + ", ".join(f'{key}="{name}"' for key, name in options.items() if name) + ")"


def _written(label: str) -> str:
    return label if label.replace(".", "_").isidentifier() or "(" in label else f"`{label}`"


def no_variation(meta: Metadata, cause: str, unit: str, time: str | None) -> CausalCurveError:
    return CausalCurveError(
        f"{cause} leave {meta.dose} no variation to speak of, so its effect is unknown. Remove the effect within which "
        "the dose is constant, and pass it as cluster=. Or, if each unit gets its dose from some period on, call "
        + did_call(meta, [], unit, time or "...", first_treated="...")
    )


def refuse_unidentified(parsed: Parsed, columns: Mapping[str, pd.Series], rows: Rows, meta: Metadata) -> None:
    """For the columns that are fixed effects or categories, whichever way the method takes them."""
    aliases = parsed.aliases
    codes = dict.fromkeys(code for term in parsed.effects + parsed.terms for code in term)
    factors = {factored_column(code, aliases) for code in codes}
    factors |= {name for code, name in aliases.columns.items() if code in codes and is_categorical(columns[name])}
    levels = {name: pd.factorize(columns[name], sort=True)[0] for name in columns if name in factors}
    alone = [aliases.columns_in(term[0]) for term in parsed.terms if len(term) == 1]
    for name, level in levels.items():
        if [name] in alone and level.max() + 1 >= FEWEST_LEVELS and not _informative(level, rows):
            time = min(set(levels) - {name}, key=lambda other: (levels[other].max(), other), default=None)
            raise no_variation(meta, f"The fixed effects ({name})", name, time)
    if len(levels) > 1:
        _refuse_adoption(parsed, levels, rows.dose, meta)


def _within_share(level: Array, values: Array) -> float:
    """Of the variance."""
    centred = values - values.mean()
    left = centred - (np.bincount(level, centred) / np.bincount(level))[level]
    return float(left @ left / (centred @ centred or 1))


def _informative(level: Array, rows: Rows) -> bool:
    """Whether a standard deviation of the dose would have a standard error below one of the outcome."""
    return len(rows) * _within_share(level, rows.dose) > max(_within_share(level, rows.outcome), ROUNDING)


def _refuse_adoption(parsed: Parsed, levels: Mapping[str, Array], dose: Array, meta: Metadata) -> None:
    """One cohort with untreated units beside it is left to fixed effects that are removed exactly."""
    aliases = parsed.aliases
    values, counts = np.unique(dose, return_counts=True)
    base = 0 if (dose == 0).any() else values[counts.argmax()]
    treated = dose != base
    for unit, time in permutations([] if np.sum(~treated) < FEWEST_ADOPTERS else levels, 2):
        kept = _keeps_its_dose(levels[unit], dose, treated)
        if kept is None or (timing := _timing(levels[unit], levels[time], treated)) is None:
            continue
        if _within_share(levels[time], dose) < ROUNDING or not (kept or levels[unit].max() > levels[time].max()):
            continue  # the two have each other's roles
        staggered, controlled = timing
        repeated = pd.DataFrame({name: levels[name] for name in (unit, time)}).duplicated().any()
        if not controlled and (kept or not repeated):
            fault = f"All start at once, so the effect of {time} hides the curve's level at that dose."
        elif kept and staggered:
            fault = (
                "They start at different times, so fixed effects would use units that are already treated as "
                "controls, and give a wrong curve if the effect changes with time."
            )
        elif kept and not parsed.effects:
            fault = f"Together, {unit} and {time} fix the dose, so this model has no rows to compare."
        else:
            continue
        others = [term for term in parsed.terms if not {unit, time} & set(aliases.columns_in(" ".join(term)))]
        covariates = [":".join(_written(aliases.label(code)) for code in term) for term in others]
        needs = [f"one row for each {unit} and {time}"] if repeated else []
        needs += [] if kept else [f"one dose for each {unit}, such as its mean once treated"]
        raise CausalCurveError(
            f"Each treated {unit} has {meta.dose} = {meta.dose_unit.text(base)} until some {time}, and is treated from "
            f"then on. {fault} This is a difference in differences: {f'with {listing(needs)}, ' if needs else ''}call "
            f"{did_call(meta, covariates, unit, time, base)}"
        )


def _keeps_its_dose(unit: Array, dose: Array, treated: Array) -> bool | None:
    """None where hardly any unit has both treated and untreated rows."""
    if np.count_nonzero(np.bincount(unit, treated) * np.bincount(unit, ~treated)) < FEWEST_ADOPTERS:
        return None
    kept = np.zeros(unit.max() + 1)
    kept[unit[treated]] = dose[treated]
    return bool(np.allclose(kept[unit[treated]], dose[treated], rtol=1e-9, atol=0))


def _timing(unit: Array, time: Array, treated: Array) -> tuple[bool, bool] | None:
    """Whether starts differ, and whether any row is untreated after the first; or None if a unit stops its dose."""
    # The names of periods need not sort in their order, but the share that is treated only grows.
    by_share = np.argsort(np.argsort(np.bincount(time, treated) / np.bincount(time), kind="stable"))[time]
    for period in (time, by_share):
        start = np.full(unit.max() + 1, np.inf)
        np.minimum.at(start, unit[treated], period[treated])
        if (period < start[unit])[~treated].all():
            waiting = ~treated & (period >= start.min())
            return bool(np.isfinite(start[unit[waiting]]).any()), bool(waiting.any())
    return None
