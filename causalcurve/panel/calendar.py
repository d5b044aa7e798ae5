"""A panel's periods, and the time between them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.units import Unit, as_written
from causalcurve.errors import CausalCurveError, warn
from causalcurve.formula.columns import is_categorical, tidy_column

UNEVEN = 0.15  # of a step, by which months of 28 and 31 days may differ from a whole number of steps


@dataclass(frozen=True, eq=False)
class Calendar:
    name: str
    unit: Unit
    periods: Array  # in order
    clock: Array  # whose differences are event times

    @classmethod
    def from_times(cls, name: str, times: Array, unit: Unit) -> tuple["Calendar", Array]:
        """With the number of each row's period."""
        number, periods = pd.factorize(times, sort=True)
        if len(periods) < 2 or np.isinf(periods).any():
            fault = "has fewer than two periods" if len(periods) < 2 else "is infinite in some rows"
            raise CausalCurveError(f"time={name!r} {fault}. A difference in differences needs a before and an after.")
        if unit.kind != "number":
            return cls(name, unit, periods, _steps(periods)), number
        if periods[0] > 100_000 and np.isin(periods % 100, np.arange(1, 13)).all() and np.ptp(periods // 100):
            warn(
                f"{name} looks like a year and a month in one number, so event times jump at each new year. "
                f'Make it a date, as with pd.to_datetime(data["{name}"], format="%Y%m").'
            )
        return cls(name, unit, periods, periods), number

    def __len__(self) -> int:
        return len(self.periods)

    def since(self, cohort: int, period: int) -> float:
        return round(float(self.clock[period] - self.clock[cohort]), 6)

    def text(self, period: int) -> str:
        return self.unit.text(self.periods[period])


def read_times(column: pd.Series) -> tuple[Array, Unit]:
    """As numbers, with NaN where missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    column = tidy_column(column)
    if is_categorical(column):
        raise CausalCurveError(
            f"{column.name} holds text, such as {column.dropna().iloc[0]!r}, which has no order in time. Make it "
            "numbers or dates, with pd.to_numeric or pd.to_datetime."
        )
    return as_written(column), Unit.from_column(column)


def _steps(dates: Array) -> Array:
    """Dates count in their usual step, so that a missing month is a gap. Irregular ones count one each."""
    gaps = np.diff(dates)
    steps = gaps / gaps[gaps < 1.5 * gaps.min()].mean()
    regular = np.abs(steps - steps.round()).max() < UNEVEN
    return np.r_[0, np.cumsum(steps.round() if regular else np.ones(len(gaps)))]
