"""Panels in which units take up a dose and keep it, where fixed effects give no curve, or a wrong one.

With no untreated units, the start of treatment is one of the periods' effects. With staggered adoption, units that are
already treated serve as controls, which is wrong once the effect changes with time (Goodman-Bacon 2021).
"""

from collections.abc import Mapping
from itertools import permutations

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.data.sample import Metadata
from causalcurve.errors import CausalCurveError
from causalcurve.formula.columns import is_categorical
from causalcurve.formula.levels import factored_column
from causalcurve.formula.parse import Parsed

FEWEST_ADOPTERS = 3  # fewer could follow the pattern by chance


def did_call(meta: Metadata, covariates: list[str], unit: str, time: str, **more: str) -> str:
    formula = " + ".join([f"{_written(meta.outcome or 'y')} ~ dose({_written(meta.dose)})", *covariates])
    options = {"unit": unit, "time": time, **more, "weights": meta.weights}
    options["cluster"] = meta.cluster if meta.cluster != unit and " " not in (meta.cluster or "") else None
    return f'cc.did("{formula}", data, ' + ", ".join(f'{key}="{name}"' for key, name in options.items() if name) + ")"


def _written(label: str) -> str:
    return label if label.replace(".", "_").isidentifier() or "(" in label else f"`{label}`"


def refuse_adoption(parsed: Parsed, columns: Mapping[str, pd.Series], dose: Array, meta: Metadata) -> None:
    """One cohort with untreated units beside it is left to fixed effects that are removed exactly."""
    aliases, treated = parsed.aliases, dose != 0
    codes = dict.fromkeys(code for term in parsed.effects + parsed.terms for code in term)
    factors = {factored_column(code, aliases) for code in codes}
    names = [name for name in columns if name in factors or aliases.column(name) in codes]
    names = [name for name in names if name in factors or is_categorical(columns[name])]
    if treated.all() or len(names) < 2:
        return
    levels = {name: pd.factorize(columns[name], sort=True)[0] for name in names}
    units = [name for name in names if _keeps_its_dose(levels[name], dose)]
    for unit, time in (pair for pair in permutations(names, 2) if pair[0] in units):
        if (timing := _timing(levels[unit], levels[time], treated)) is None:
            continue
        staggered, controlled = timing
        if staggered:
            fault = (
                "They start at different times, so fixed effects would use units that are already treated as "
                "controls, and give a wrong curve if the effect changes with time."
            )
        elif not controlled:
            fault = f"All start at once, so the effect of {time} hides the curve's level against a dose of 0."
        elif not parsed.effects:
            fault = f"Together, {unit} and {time} fix the dose, so this model has no rows to compare."
        else:
            continue
        others = [term for term in parsed.terms if not {unit, time} & set(aliases.columns_in(" ".join(term)))]
        call = did_call(meta, [":".join(_written(aliases.label(code)) for code in term) for term in others], unit, time)
        repeated = pd.DataFrame({name: levels[name] for name in (unit, time)}).duplicated().any()
        raise CausalCurveError(
            f"Each treated {unit} has {meta.dose} = 0 until some {time}, and one dose from then on. {fault} This is a "
            f"difference in differences: {f'with one row for each {unit} and {time}, ' if repeated else ''}call {call}"
        )


def _keeps_its_dose(unit: Array, dose: Array) -> bool:
    kept, treated = np.zeros(unit.max() + 1), dose != 0
    kept[unit[treated]] = dose[treated]
    adopters = np.count_nonzero(kept * np.bincount(unit, ~treated))
    return adopters >= FEWEST_ADOPTERS and np.allclose(kept[unit[treated]], dose[treated], rtol=1e-9, atol=0)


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
