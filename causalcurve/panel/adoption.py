"""When each unit was first treated, and with what dose."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError, counted, listing, warn
from causalcurve.panel.calendar import Calendar

ROUNDING = 1e-6  # of a dose, which single precision or arithmetic may leave between its copies


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each of a frame's rows lies in a table of periods by units."""

    calendar: Calendar
    name: str
    labels: pd.Index
    period: Array
    unit: Array

    def __post_init__(self) -> None:
        counts = np.bincount(self.period * len(self.labels) + self.unit)
        if counts.max() > 1:
            period, unit = divmod(int(np.argmax(counts > 1)), len(self.labels))
            raise CausalCurveError(
                f"{self.name} {self.label(unit)} has {counts[counts > 1][0]} rows where {self.calendar.name} is "
                f"{self.calendar.text(period)}, and {counted(int((counts > 1).sum()), 'unit-period')} in all "
                "repeat. Each unit may have one row a period: drop the copies, or average the rows. If they are "
                "smaller units, name those in unit= and the larger in cluster=."
            )

    def table(self, values: Array) -> Array:
        """NaN where there is no row."""
        table = np.full((len(self.calendar), len(self.labels)), np.nan)
        table[self.period, self.unit] = values
        return table

    def label(self, unit: int) -> str:
        label = self.labels[unit]
        return f"{label:.15g}" if isinstance(label, float) else str(label)

    def some(self, chosen: ArrayLike) -> str:
        units = np.flatnonzero(chosen)
        names = [self.label(unit) for unit in units[:3]] + [""] * (len(units) - 3)
        return f"{counted(len(units), 'unit')} ({self.name} {listing(names, 3)})"

    def constant(self, table: Array, name: str, remedy: str, tolerance: float = 0) -> Array:
        """Each unit's one value, or NaN."""
        low, high = np.fmin.reduce(table), np.fmax.reduce(table)
        if (varies := high - low > tolerance * np.abs(high)).any():
            raise CausalCurveError(f"{name} in {self.some(varies)}. {remedy}")
        return high


@dataclass(frozen=True, eq=False)
class Adoption:
    cohort: Array  # the number of a unit's first treated period; for the never treated, the number of periods
    dose: Array  # NaN for a unit that was not seen with it
    dated: Array  # whether that period is known, and is not merely the first in which the unit was seen dosed

    @classmethod
    def from_doses(cls, layout: Layout, doses: Array, name: str) -> "Adoption":
        """Where the dose is zero until a unit is treated."""
        dosed, periods = np.abs(doses) > 0, len(doses)
        cohort = np.where(dosed.any(axis=0), dosed.argmax(axis=0), periods)
        dose = _kept_dose(layout, doses, np.arange(periods)[:, None] >= cohort, name)
        _refuse_treated_from_start(
            layout,
            cohort,
            f"If {name} holds the dose that a unit will get, name the column with its first treated period in "
            "first_treated=. Otherwise drop those units.",
        )
        return cls(cohort, np.nan_to_num(dose), doses[cohort - 1, np.arange(len(cohort))] == 0)

    @classmethod
    def from_dates(cls, layout: Layout, doses: Array, name: str, dates: Array, column: str) -> "Adoption":
        """Before its date, a unit's dose may be zero or what it will be."""
        calendar, periods, dosed = layout.calendar, len(doses), np.abs(doses) > 0
        zero_is_a_period = calendar.periods[0] <= 0
        never = np.isinf(dates) | ((dates == 0) & (not zero_is_a_period) & (calendar.unit.kind == "number"))
        date = layout.constant(np.where(never, np.nan, dates), f"{column} varies", "A unit is first treated once.")
        cohort = np.searchsorted(calendar.periods, date - 1e-9)
        after = np.arange(periods)[:, None] >= cohort
        if (undated := (cohort == periods) & dosed.any(axis=0) & (doses == 0).any(axis=0)).any():
            raise CausalCurveError(
                f"{name} switches on in {layout.some(undated)} that {column} marks as never treated. Correct "
                f"{column}, or leave first_treated out."
            )
        if (unknown := np.isnan(dates).all(axis=0) & dosed.any(axis=0)).any():
            warn(f"{column} is missing in {layout.some(unknown)} with a dose. They count as never treated.")
        seen = after & ~np.isnan(doses)
        dose = _kept_dose(layout, doses, after | (dosed & ~seen.any(axis=0) & (cohort < periods)), name)
        ahead = dosed & ~after & (cohort < periods)
        stepped = ahead.any(axis=0) & (doses == 0).any(axis=0)
        if (early := stepped | (ahead & (np.abs(doses - dose) > ROUNDING * np.abs(dose))).any(axis=0)).any():
            raise CausalCurveError(
                f"{name} changes before {column} in {layout.some(early)}. Until then it must be zero throughout, or "
                f"the dose to come. Correct {column}, or leave first_treated out."
            )
        cohort = np.where(dose == 0, periods, cohort)
        _refuse_treated_from_start(layout, cohort, f"Drop them. For the never treated, {column} is 0, missing or inf.")
        treated = cohort < periods
        if (between := treated & (np.abs(calendar.periods[cohort * treated] - date) > 1e-9)).any():
            warn(
                f"{column} is not one of the periods in {layout.some(between)}, which count as first treated in the "
                f"next. If the period before was partly treated, set {column} to that."
            )
        return cls(cohort, np.where(treated, dose, 0), treated)


def _kept_dose(layout: Layout, doses: Array, read: Array, name: str) -> Array:
    return layout.constant(
        np.where(read, doses, np.nan),
        f"The dose {name} changes after adoption",
        "Each unit must keep one dose once it is treated. Drop its rows from the change on, or use its first dose "
        "throughout, which estimates the effect of starting there.",
        ROUNDING,
    )


def _refuse_treated_from_start(layout: Layout, cohort: Array, remedy: str) -> None:
    if (cohort == 0).any():
        raise CausalCurveError(
            f"There is no untreated period for {layout.some(cohort == 0)} treated from the start, "
            f"{layout.calendar.text(0)}. {remedy}"
        )
