"""A column of any type as one of a few: numbers, booleans, dates, durations, text or a declared category."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.arrays import NumpyExtensionArray

from causalcurve.core.arrays import Array
from causalcurve.core.units import as_written, kind_of
from causalcurve.errors import CausalCurveError

EXACT_FLOATS = 2**53  # beyond it, floats skip whole numbers
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


def tidy_column(column: pd.Series) -> pd.Series:
    """Every kind of missing value is marked. Whole numbers too long for a float are kept as Python's."""
    if column.dtype in (np.float64, np.float32):
        return column
    try:
        values = _tidy(column)
    except (TypeError, ValueError, ArithmeticError, NotImplementedError) as error:
        held = next(iter(column.dropna()), None)
        if types.is_list_like(held):
            raise CausalCurveError(
                f"{column.name} holds lists or other containers. Give one value a row, or leave it out."
            ) from None
        raise CausalCurveError(f"{column.name} cannot be read: {error}") from error
    return as_series(values, column.name)


def as_series(values: Any, name: Any) -> pd.Series:
    """Objects stay objects, whatever pandas would infer from them."""
    held = values.dtype.numpy_dtype if isinstance(values, NumpyExtensionArray) else values.dtype
    return pd.Series(values, name=name, dtype=object if held == np.dtype(object) else None, copy=False)


def _tidy(column: pd.Series) -> Any:
    if hasattr(arrow := getattr(column.dtype, "pyarrow_dtype", None), "ordered"):
        column = column.array.__arrow_array__().cast(arrow).to_pandas()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _tidy_levels(column.array)
    kind = types.infer_dtype(column.dropna() if column.dtype == object else column)
    if kind == "boolean":
        return column.astype("boolean").array
    if kind in _NUMBERS:
        return _tidy_numbers(column, whole=kind != "floating")
    if kind == "period":
        return pd.PeriodIndex(column).array
    if kind in ("datetime64", "datetime", "date"):
        zoned = column.dtype == object and any(getattr(value, "tzinfo", None) for value in column)
        return pd.DatetimeIndex(pd.to_datetime(column, utc=True) if zoned else column).array
    if kind in ("timedelta64", "timedelta"):
        return pd.TimedeltaIndex(column).array
    if kind == "time":
        return pd.to_timedelta(column.astype(object).map(str, na_action="ignore")).array
    if kind == "complex":
        raise ValueError("it holds complex numbers. Use its real part or its modulus.")
    codes, levels = pd.factorize(column)
    return np.array([*map(tidy_text, levels), None], dtype=object)[codes]


def _tidy_numbers(column: pd.Series, *, whole: bool) -> Array:
    stored = getattr(column.dtype, "numpy_dtype", column.dtype)
    numbers = column.to_numpy(dtype=stored if stored in (np.float32, np.float16) else float, na_value=np.nan)
    if whole and EXACT_FLOATS <= np.fmax.reduce(np.abs(numbers), initial=0) < np.inf:
        values = column.astype(object).where(~np.isnan(numbers), None)
        exact = [value if value is None else int(value) for value in values]
        if all(value is None or value == number for value, number in zip(values, exact, strict=True)):
            return np.array(exact, dtype=object)
    return numbers


def tidy_text(value: object) -> str | None:
    """Spaces round a value, blank cells and the way an accent was typed are accidents, not categories."""
    text = f"{value:.15g}" if isinstance(value, float) else str(value)
    return unicodedata.normalize("NFC", text.strip()) or None


def _tidy_levels(category: pd.Categorical) -> pd.Categorical:
    if types.is_numeric_dtype(category.categories) or kind_of(category.categories) != "number":
        return category
    levels = [tidy_text(level) if isinstance(level, str) else level for level in category.categories]
    codes, distinct = pd.factorize(pd.Series(levels, dtype=object))
    return pd.Categorical.from_codes(np.r_[codes, -1][category.codes], distinct, ordered=category.ordered)


def complete_column(column: pd.Series, used: Array) -> pd.Series:
    column = column if used.all() else as_series(column.array[used], column.name)
    return column.astype(bool) if isinstance(column.dtype, pd.BooleanDtype) and not column.hasnans else column


def is_categorical(column: Any) -> bool:
    """Of a tidy column: whether it holds text or declared levels."""
    dtype = getattr(column, "dtype", None)
    if dtype != np.dtype(object):
        return isinstance(dtype, pd.CategoricalDtype)
    return not isinstance(next((value for value in np.ravel(column) if value is not None), 0), int)


def as_labels(column: pd.Series) -> pd.Series:
    """Names of levels, clusters or groups, with no two merged by rounding."""
    if column.dtype.kind in "iuM" or types.infer_dtype(column) == "date":
        return column
    column = tidy_column(column)
    if column.dtype.kind != "f":
        return column
    largest = np.fmax.reduce(np.abs(column.to_numpy()), initial=0)
    if 2 ** (np.finfo(column.dtype).nmant + 1) <= float(largest) < np.inf:
        raise CausalCurveError(
            f"{column.name} holds identifiers such as {largest:.0f} as {column.dtype}, which is too coarse to tell "
            "them apart, so some may have merged. Read the column from its source as text, or with dtype='Int64'."
        )
    return pd.Series(as_written(column), name=column.name)
