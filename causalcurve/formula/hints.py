"""The form that works, for what users bring from R and Stata. No hint offers a different model."""

import re
from collections.abc import Collection

from causalcurve.errors import suggest
from causalcurve.formula.functions import FUNCTIONS

_OTHER_ROWS = "Make it a column first, within each unit, as with groupby() and shift() or diff()."
_FUNCTIONS = {
    **dict.fromkeys(["lag", "lead", "diff", "shift", "L", "l", "d", "f"], _OTHER_ROWS),
    **dict.fromkeys(
        ["s", "te", "ti", "rcs", "lo"], "For a spline, write ns(x, 4). The default method finds bends itself."
    ),
    **dict.fromkeys(["i", "strata"], "For a column of categories, write factor(x)."),
    "Surv": "Censored outcomes are not supported.",
    "cluster": "Pass the column as cluster=.",
    "ln": "The natural logarithm is log().",
}
# A slip in one of these has no near neighbour that computes something else.
_STRUCTURAL = [
    "dose",
    "offset",
    "factor",
    "as.factor",
    "ifelse",
    "interaction",
    "relevel",
    "center",
    "scale",
    "poly",
    "is.na",
]
_STATA = re.compile(r"(?:(?P<factor>i|ib?[\dn]+)|(?P<number>c)|[LFDSlfds]+\d*)\.(?P<column>.+)")


def for_function(name: str) -> str:
    if name in _FUNCTIONS:
        return f" {_FUNCTIONS[name]}"
    return suggest(name, FUNCTIONS, 1) or suggest(name, _STRUCTURAL) or " Define it, or make its result a column."


def for_column(name: str, columns: Collection[str]) -> str:
    found = _STATA.fullmatch(name)
    if not found or found["column"] not in columns:
        return ""
    if found["factor"] or found["number"]:
        form = f"factor({found['column']})" if found["factor"] else found["column"]
        return f" For Stata's {name}, write {form}."
    return f" Stata's time-series operators are not read. {_OTHER_ROWS}"
