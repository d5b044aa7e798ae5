"""Read a user's frame: each column becomes floats, booleans or a category."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError, suggest

MOST_CODES = 20
_NUMBER_AS_TEXT = re.compile(r"[-+(\u2212]?[$\u20ac\u00a3]?\s?\.?\d[\d.,'\s]*(e[-+]?\d+)?\s?[%$\u20ac\u00a3)]?", re.I)
_DATE_AS_TEXT = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}([ T][\d:.+Z-]+)?")
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|index|level_0|")
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_TRUTH = {"yes": True, "y": True, "true": True, "t": True, "no": False, "n": False, "false": False, "f": False}


class Frame:
    """Columns by name, on positions rather than labels. The user's frame is never changed."""

    def __init__(self, data: Any) -> None:
        library = type(data).__module__.partition(".")[0]
        if library == "polars" and hasattr(data, "collect"):
            data = data.collect()
        if not isinstance(data, pd.DataFrame) and not (library == "polars" and hasattr(data, "columns")):
            raise CausalCurveError(
                f"data must be a pandas, polars or Dask DataFrame, not {library}'s {type(data).__name__}."
            )
        self._data = data
        self.index = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(data))
        self.columns: dict[str, list[Any]] = {}
        for label in data.columns:
            self.columns.setdefault(str(label), []).append(label)

    def raw(self, name: str) -> pd.Series:
        if not isinstance(name, str):
            raise CausalCurveError(f"Give a column's name, not a {type(name).__name__}.")
        if name not in self.columns:
            raise CausalCurveError(f"The data have no column {name!r}.{suggest(name, self.columns)}")
        if len(self.columns[name]) > 1:
            raise CausalCurveError(f"The data have more than one column named {name!r}. Rename or drop one.")
        column = self._data[self.columns[name][0]]
        if isinstance(column, pd.Series):
            return pd.Series(column.array, name=name, copy=False)
        declared = str(column.dtype).startswith(("Categorical", "Enum"))
        return pd.Series(column.to_numpy(), name=name, dtype="category" if declared else None, copy=False)

    def row_numbers(self) -> list[str]:
        """Columns in which pandas or R saved a frame's index. In a sorted file, they would pass for a confounder."""
        named = (self.raw(name) for name in self.columns if _SAVED_INDEX.fullmatch(name))
        return [str(column.name) for column in named if column.dtype.kind in "iu" and column.is_unique]


def is_partitioned(data: Any) -> bool:
    return type(data).__module__.startswith("dask") and hasattr(data, "columns")


def tidy_column(column: pd.Series) -> pd.Series:
    """Floats, booleans, objects (text) or a declared category, with every kind of missing value marked."""
    if column.dtype == np.float64 or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    kind = types.infer_dtype(column.dropna() if column.dtype == object else column)
    if kind == "boolean":
        return column.astype("boolean")
    if kind in _NUMBERS:
        return pd.Series(column.to_numpy(dtype=float, na_value=np.nan), name=column.name, copy=False)
    if kind in ("datetime64", "datetime", "date", "period"):
        dates = column.dt.to_timestamp() if kind == "period" else column
        return (pd.to_datetime(dates, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    if kind in ("timedelta64", "timedelta"):
        return (pd.to_timedelta(column) / pd.Timedelta(days=1)).astype(float)
    if kind == "complex":
        raise CausalCurveError(f"{column.name} holds complex numbers. Use its real part or its modulus.")
    try:
        codes, levels = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise CausalCurveError(f"{column.name} holds lists or other containers. Give one value a row.") from None
    # Spaces round a value and blank cells are accidents of typing, not categories.
    labels = np.array([*(str(level).strip() or None for level in levels), None], dtype=object)
    return pd.Series(labels[codes], name=column.name, dtype=object)


def complete_column(column: pd.Series, used: Array) -> pd.Series:
    column = column if used.all() else column[used].reset_index(drop=True)
    return column.astype(bool) if isinstance(column.dtype, pd.BooleanDtype) else column


def refuse_numbers_as_text(name: str, levels: pd.Index, *, codes_allowed: bool) -> None:
    """A few plain whole numbers can be category codes. Any other numbers in text, and dates, are ambiguous."""
    if len(levels) > 2 and all(_DATE_AS_TEXT.fullmatch(str(level)) for level in levels[:1000]):
        raise CausalCurveError(
            f"{name} holds dates as text, such as {levels[0]!r}. Convert it with pd.to_datetime, or read it with "
            f"parse_dates=.{f' For a fixed effect of each date, write factor({name}).' * codes_allowed}"
        )
    numbers = [level for level in levels[:1000] if _NUMBER_AS_TEXT.fullmatch(str(level))]
    others = [level for level in levels[:1000] if not _NUMBER_AS_TEXT.fullmatch(str(level))]
    codes = len(numbers) <= MOST_CODES and all(str(level).isdigit() for level in numbers)
    if len(numbers) <= len(others) or (codes and codes_allowed):
        return
    example = next((level for level in numbers if not str(level).isdigit()), numbers[0])
    mixed = f", beside {others[0]!r}" if others else ""
    raise CausalCurveError(
        f"{name} holds numbers as text, such as {example!r}{mixed}. Convert it with pd.to_numeric, or read it with "
        f"thousands=, decimal= or na_values=.{f' If they are categories, write factor({name}).' * codes_allowed}"
    )


def truth_values(levels: pd.Index) -> list[bool] | None:
    """What each level means, if all are spellings of yes and no."""
    words = [str(level).casefold() for level in levels]
    return [_TRUTH[word] for word in words] if all(word in _TRUTH for word in words) else None
