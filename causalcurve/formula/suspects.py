"""Values that may not be data: codes for missing values, and rows of totals. Only the user can say."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.units import Unit, as_floats, as_written, kind_of
from causalcurve.errors import counted, listing, warn
from causalcurve.formula.columns import is_categorical

TAIL = 10  # distinct values, from which a column's next one is predicted
SURPRISE = 6  # minus the log of the chance of so many rows so far out, were the tail exponential
STANDING_OUT = 3  # times the rows at any ordinary value
ROUNDING = 1e-3  # of a total
SUMMED_COLUMNS = 30  # the outcome and the dose come first

_NINES = 10.0 ** np.arange(2, 11) - 1
_SIGNED_NINES = np.r_[_NINES, -_NINES].tolist()
_POSITIVE = np.r_[7, 8, 9, np.ravel(_NINES[:, None] - np.arange(4)), np.ravel(_NINES[:4, None] / 9 * [6, 7, 8])]
_POSITIVE = np.r_[_POSITIVE, np.round(np.ravel(_NINES[:5, None] + [0.9, 0.99]), 2), 9.9, 9.99]
_LIMITS = [255, 32767, -32768, 65535, 2**31 - 1, -(2**31)]  # of integer types
CODES = np.unique(np.r_[_POSITIVE, -_POSITIVE, -np.arange(1, 7), _LIMITS])
DATE_CODES = as_floats(
    np.array(["0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01", "2099-12-31",
              "2999-12-31", "9999-01-01", "9999-09-09", "9999-12-31"], dtype="datetime64[s]")
)  # fmt: skip
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|.+ (sub-?)?total|all|sum|overall", re.I)


def warn_of_missing_codes(column: pd.Series, handled: Collection[float]) -> None:
    """`handled` holds the numbers that the formula itself mentions beside this column."""
    if is_categorical(column) or column.dtype.kind == "b" or kind_of(column) == "duration":
        return
    dated = kind_of(column) == "date"
    values, known = as_floats(column), DATE_CODES if dated else CODES
    known = known.astype(column.dtype).astype(float) if column.dtype == np.float32 else known
    values = np.floor(values) if dated else values
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    inner = [code for code in _SIGNED_NINES if low < code < high and (values == code).any()]
    if low not in known and high not in known and not inner:
        return
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    is_code = np.isin(distinct, known)
    found = (
        _beyond_the_rest(distinct, counts, is_code)
        | _beyond_the_rest(-distinct[::-1], counts[::-1], is_code[::-1])[::-1]
    )
    if not dated:
        found |= _standing_out(distinct, counts, is_code)
    found &= ~np.isin(np.abs(distinct), list(handled))
    if found.any():
        unit, rest = Unit.from_column(column), distinct[~found]
        codes, ends = (list(map(unit.text, as_written(part.astype(np.float32)) if unit.precision else part))
                       for part in (distinct[found], rest[[0, -1]]))  # fmt: skip
        warn(
            f"{column.name} is {' or '.join(codes)} in {counted(counts[found].sum(), 'row')}, and otherwise from "
            f"{ends[0]} to {ends[1]}. That looks like a code for a missing value, and was taken as it stands. If it is "
            "one, replace it with NaN, or read the file with na_values=."
        )


def _beyond_the_rest(distinct: Array, counts: Array, is_code: Array) -> Array:
    """The largest values, if they are all codes and lie further out than the tail of the others could reach."""
    found = np.zeros(len(distinct), dtype=bool)
    for start in range(len(distinct) - 1, max(len(distinct) - TAIL, 1), -1):
        if not is_code[start]:
            break
        tail, rows = distinct[:start][-TAIL:], counts[:start][-TAIL:]
        step = np.diff(tail).min()
        scale = max(step, np.average(tail[1:] - tail[0], weights=rows[1:]))
        # One digit can be a code only on a short scale, as 9 is beside 1 to 5; -1 only below a column's zero.
        plausible = abs(distinct[start]) >= 10 or step <= 1 or distinct[start] * tail[-1] <= 0
        gap = distinct[start] - tail[-1] - step
        # Rows mass point up at a top code too, but then the others run on up to it.
        apart = gap > 2 * scale or rows[1:].sum() * gap > SURPRISE * np.ptp(tail)
        if plausible and apart and counts[start:].sum() * gap > SURPRISE * scale:
            found[start:] = True
    return found


def _standing_out(distinct: Array, counts: Array, is_code: Array) -> Array:
    """Codes that the other values do not leave behind: the only negative ones, and nines at which rows pile up."""
    ordinary = ~is_code & (distinct != 0)
    if ordinary.sum() < TAIL:
        return np.zeros(len(distinct), dtype=bool)
    negative = distinct < 0
    # Whole numbers that merely run on below zero grow rarer as they go.
    alone = is_code[negative].all() and counts[negative].max(initial=0) > STANDING_OUT * counts[~negative][1:3].max()
    piled = np.isin(np.abs(distinct), _NINES) & (counts > STANDING_OUT * (counts[ordinary].max() + 1))
    piled[[0, -1]] = False  # a mass point that the others run up to is top-coding
    return piled | (negative & alone)


def warn_of_totals(columns: Mapping[str, pd.Series], used: Array, index: pd.Index) -> None:
    """Rows that hold the sum of the others. The columns are whole, since a total counts incomplete rows too."""
    numeric = [name for name, column in columns.items() if column.dtype.kind == "f"]
    numbers = {name: columns[name].to_numpy() for name in numeric[:SUMMED_COLUMNS]}
    totals = {name: np.sum(values, dtype=float) for name, values in numbers.items()}
    totals = {
        name: np.nansum(numbers[name], dtype=float) if np.isnan(total) else total for name, total in totals.items()
    }
    extremes = [int(np.nan_to_num(np.abs(values)).argmax()) for values in list(numbers.values())[:2]]
    suspects = [[row] for row in dict.fromkeys([len(used) - 1, 0, *extremes])]
    names = [index] if pd.api.types.is_string_dtype(index.dtype) else []
    for column in [*filter(is_categorical, columns.values()), *names]:
        labels = [level for level in column.unique() if isinstance(level, str) and _TOTAL.fullmatch(level.strip())]
        if labels:
            suspects.append(np.flatnonzero(column.isin(labels)).tolist())
    for rows in suspects:
        summed = [
            name for name, values in numbers.items() if used[rows].any() and _is_total(values, rows, totals[name])
        ]
        # Among values of both signs, one could equal the sum of the others by chance.
        if len(summed) > 1 or any(np.nanmin(numbers[name]) >= 0 for name in summed):
            where = f"The row labelled {index[rows[0]]!s} holds" if len(rows) == 1 else f"{len(rows):,} rows hold"
            warn(
                f"{where} the sum of the other rows' {listing(summed, 4)}. That looks like a total, and was taken as "
                "data. If it is one, drop it."
            )
            return


def _is_total(values: Array, rows: list[int], total: float) -> bool:
    held = values[rows].astype(float)
    if not np.isfinite(total) or not abs(2 * held.sum() - total) < ROUNDING * abs(held.sum()):
        return False
    return bool(np.count_nonzero(values) >= TAIL and np.isin(values, held).sum() < 2 * len(rows))
