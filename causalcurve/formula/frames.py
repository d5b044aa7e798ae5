"""A user's frame, as columns by name."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from causalcurve.errors import CausalCurveError, quoted, suggest
from causalcurve.formula.columns import as_series

_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__|index|level_0|")


class Header(dict[str, list[Any]]):
    """The frame's labels under each name, and why a name may not be among them."""

    def __init__(self, labels: Any = (), index_names: Any = ()) -> None:
        self._index_names = list(map(str, index_names))
        for label in labels:
            self.setdefault(str(label), []).append(label)

    def refusal(self, name: str, hint: str = "") -> CausalCurveError:
        cause = self._cause(name) or hint or suggest(name, self, 0.5)
        return CausalCurveError(f"The data have no column {name!r}.{cause}")

    def _cause(self, name: str) -> str:
        if name in self._index_names:
            return " It is in the index: call reset_index() on the frame first."
        for text, (label, *_) in self.items():
            if isinstance(label, tuple):
                return (
                    f" The columns have {len(label)} levels, as in {quoted(label)}. Flatten that MultiIndex first, "
                    "with droplevel() or by joining the names."
                )
            for separator, word in {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas"}.items():
                if separator in text and name in (part.strip(" \"'") for part in text.split(separator)):
                    return (
                        f" The file was read as one column, {quoted(text)}, but its separators are {word}. "
                        f"Read it with sep={separator!r}."
                    )
        if self and 2 * sum(text.isdigit() or text.startswith("Unnamed: ") for text in self) > len(self):
            return " Most columns have no name, so the header may be in another row: read it with header= or skiprows=."
        return ""


class Frame:
    """Columns by name, on positions rather than labels. The user's frame is never changed."""

    def __init__(self, data: Any) -> None:
        if not isinstance(data, pd.DataFrame):
            data = nw.from_native(_as_table(given := data), pass_through=True)
            data = data.collect() if isinstance(data, nw.LazyFrame) else data
            if not isinstance(data, nw.DataFrame):
                kind = f"{type(given).__module__.partition('.')[0]}'s {type(given).__name__}"
                raise CausalCurveError(
                    "data must be a pandas, polars, Dask or Spark DataFrame, a DuckDB relation, or an Arrow table or "
                    f"dataset, not {kind}."
                )
        self._data = data
        self._replaced: Mapping[str, pd.Series] = {}
        self.index = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(data))
        self.columns = Header(data.columns, self.index.names)

    def raw(self, name: str) -> pd.Series:
        if not isinstance(name, str):
            raise CausalCurveError(
                f"Give a column's name, not a {type(name).__name__}. Values outside the frame go in first, as in "
                "data.assign(w=values)."
            )
        if name not in self.columns:
            raise self.columns.refusal(name)
        if len(self.columns[name]) > 1:
            raise CausalCurveError(f"The data have more than one column named {name!r}. Rename or drop one.")
        column = self._replaced[name] if name in self._replaced else self._data[self.columns[name][0]]
        return as_series(column.array if isinstance(column, pd.Series) else _for_pandas(column), name)

    def with_columns(self, columns: Mapping[str, pd.Series]) -> "Frame":
        frame = copy.copy(self)
        frame._replaced = columns
        return frame

    def numbers_rows(self, name: str) -> bool:
        """Whether a column holds whole numbers of which no two are alike."""
        return self.raw(name).dtype.kind in "iu" and self.raw(name).is_unique


def is_index_name(name: str) -> bool:
    """Whether pandas, Dask or R gives a frame's index this name when it saves it."""
    return bool(_SAVED_INDEX.fullmatch(name))


def _as_table(data: Any) -> Any:
    """Arrow's datasets, scanners and readers are not frames to narwhals."""
    if not type(data).__module__.startswith("pyarrow"):
        return data
    return next((getattr(data, name)() for name in ("to_table", "read_all") if hasattr(data, name)), data)


def _for_pandas(column: Any) -> Any:
    """NumPy has no nulls among whole numbers, no order of levels and no time zones."""
    column, dtype = column.alias("values"), column.dtype  # polars takes some names for patterns
    if dtype.is_nested() or dtype in (nw.Int128, nw.UInt128, nw.Unknown):
        return pd.Series(column.to_list(), dtype=object).to_numpy()
    if dtype.is_integer() and column.null_count():
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if dtype in (nw.Categorical, nw.Enum):
        levels = list(dtype.categories) if dtype == nw.Enum else None
        return pd.Categorical(column.cast(nw.String).to_numpy(), levels, ordered=levels is not None)
    if zone := getattr(dtype, "time_zone", None):
        instants = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.DatetimeIndex(instants).tz_localize("UTC").tz_convert(zone).array
    return np.asarray(column.to_numpy())
