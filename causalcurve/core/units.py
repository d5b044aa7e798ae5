"""Dates, durations and single-precision numbers as the floats that methods work on, and doses back again."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Literal

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError, quoted

Kind = Literal["number", "date", "duration"]
_DAY = np.timedelta64(1, "D")


def kind_of(values: Any) -> Kind:
    """Of a typed column or a single value."""
    dtype = getattr(values, "dtype", None)
    letter = getattr(dtype, "kind", "")
    if letter == "M" or isinstance(dtype, pd.PeriodDtype) or isinstance(values, date | pd.Period):
        return "date"
    return "duration" if letter == "m" or isinstance(values, timedelta) else "number"


def as_floats(values: Any) -> Array:
    """Dates become days since 1970, durations become days, and missing values become NaN."""
    kind = kind_of(values)
    if kind == "number":
        if isinstance(values, pd.Series) and values.dtype.kind != "f":
            return values.to_numpy(dtype=float, na_value=np.nan)
        return np.asarray(values, dtype=float)
    times = pd.Index(values if np.ndim(values) else [values])
    if kind == "duration":
        return (pd.to_timedelta(times).to_numpy() / _DAY).reshape(np.shape(values))
    dates = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else pd.DatetimeIndex(times)
    instants = (dates.tz_convert(None) if dates.tz else dates).to_numpy()
    return ((instants - np.datetime64(0, "s")) / _DAY).reshape(np.shape(values))


def as_written(values: Any) -> Array:
    """`as_floats`, but a single-precision 0.6 becomes 0.6, and not the 0.60000002 that would fall beyond it."""
    wide, dtype = as_floats(values), getattr(values, "dtype", None)
    if dtype not in (np.float32, np.float16):
        return wide
    found, digits = wide, np.finfo(dtype).precision
    with np.errstate(all="ignore"):
        magnitude = np.floor(np.log10(np.abs(wide)))
        for decimals in (digits - magnitude, digits - 1 - magnitude):
            rounded = np.round(wide * 10**decimals) / 10**decimals
            found = np.where((decimals > 0) & (rounded.astype(dtype) == wide), rounded, found)
    return found


@dataclass(frozen=True)
class Unit:
    """How a column holds its values, so that those which the user names are read alike, and shown alike."""

    kind: Kind = "number"
    zone: Any = None
    precision: Any = None  # the column's type, where that is narrower than a double

    @classmethod
    def from_column(cls, column: Any) -> "Unit":
        dtype = column.dtype
        return cls(kind_of(column), getattr(dtype, "tz", None), dtype if dtype in (np.float32, np.float16) else None)

    def read(self, name: str, given: Any) -> Array:
        """One value or several, as a vector. Plain numbers stand for days, if the column holds dates or durations."""
        if kind_of(given) == "number" and isinstance(given, np.ndarray | pd.Series) and given.dtype.kind in "fiu":
            numbers = np.array(as_written(given), ndmin=1)
        else:
            try:
                several = pd.api.types.is_list_like(given)
                numbers = np.array([self._read_one(name, value) for value in (given if several else [given])])
            except CausalCurveError:
                raise
            except (TypeError, ValueError, OverflowError):
                numbers = np.empty(0)
        if numbers.ndim != 1 or not numbers.size or np.isnan(numbers).any():
            raise CausalCurveError(f"{name} must be a finite {self.kind} or a list of them, not {quoted(given)}.")
        if self.precision is None:
            return numbers
        with np.errstate(over="ignore"):
            narrow = numbers.astype(self.precision)
        return np.where(narrow == numbers, as_written(narrow), numbers)

    def read_range(self, name: str, given: Any) -> tuple[float, float]:
        """None leaves an end open."""
        if pd.api.types.is_list_like(given) and not isinstance(given, dict | set) and len(ends := list(given)) == 2:
            low, high = (
                limit if end is None else float(self.read(name, [end])[0])
                for end, limit in zip(ends, (-np.inf, np.inf), strict=True)
            )
            if low < high:
                return low, high
        raise CausalCurveError(
            f"{name} must be the lowest and highest dose, as in (0, 80) or (None, 80), not {quoted(given)}."
        )

    def _read_one(self, name: str, value: Any) -> Array:
        if isinstance(value, str) and self.kind != "number":
            # pandas would take 01/02/2020 for January, and a bare number for nanoseconds.
            if not (value[:4].isdigit() if self.kind == "date" else value[-1:].isalpha() or ":" in value):
                raise CausalCurveError(f"{name} has {value!r}, which is ambiguous. Write '2020-06-01' or '14 days'.")
            value = pd.Timestamp(value) if self.kind == "date" else pd.Timedelta(value)
        kind = kind_of(value)
        if kind not in ("number", self.kind):
            raise CausalCurveError(
                f"{name} has the {kind} {value}, but the column holds {self.kind}s. Give {self.kind}s."
            )
        if kind == "date" and self.zone and not isinstance(value, pd.Period) and not pd.Timestamp(value).tz:
            value = pd.Timestamp(value).tz_localize(self.zone)
        return as_written(value)

    def shown(self, doses: Any) -> Any:
        """As dates, if they are."""
        if self.kind != "date":
            return doses
        dates = pd.DatetimeIndex(np.round(np.asarray(doses) * 86_400_000).astype("datetime64[ms]"))
        return dates.tz_localize("UTC").tz_convert(self.zone) if self.zone else dates

    def text(self, dose: float) -> str:
        if self.kind == "date" and np.isfinite(dose):
            return self.shown([dose]).tz_localize(None).astype(str)[0]
        return f"{dose:.10g} days" if self.kind == "duration" else f"{dose:.10g}"

    def in_table(self, table: pd.DataFrame, *columns: str) -> pd.DataFrame:
        """With the columns of doses as `shown`."""
        names = [name for name in ("dose", "dose_low", "dose_high", *columns) if name in table]
        return table.assign(**{name: self.shown(table[name]) for name in names}) if self.kind == "date" else table
