"""Which rows a formula's terms leave missing.

A row that lacks a variable is lost, unless every term that uses the variable deals with missing values and gives the
row a value. A term must name some way of doing so: most Python code turns NaN into a number by accident, as
`np.where(x > 0, 1, 0)` does.
"""

import ast
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError
from causalcurve.formula.terms import Evaluator
from causalcurve.formula.tokens import Aliases

_MAKES = re.compile(r"NA|nan|NaN|None")
_HANDLES = re.compile(r"(is\.?|not)(na|nan|null)|[bf]?fill(na)?|na_rm|nan\w+|fm(ax|in)|interpolate|combine_first")


def missing_rows(aliases: Aliases, codes: Iterable[str], columns: Mapping[str, pd.Series]) -> dict[str, Array]:
    """By cause."""
    absent, causes = {name: np.asarray(column.array.isna()) for name, column in columns.items()}, dict[str, Array]()
    for code in codes:
        own = {f"{name} missing": absent[name] for name in aliases.columns_in(code)}
        words = [] if code in aliases.columns or not own else _words(aliases, code)
        makes = any(map(_MAKES.fullmatch, words))
        if makes or (any(map(_HANDLES.fullmatch, words)) and any(rows.any() for rows in own.values())):
            lacking = np.any(list(own.values()), axis=0)
            with suppress(CausalCurveError):  # a function that cannot take missing values is given none
                value = Evaluator(aliases, columns, len(lacking), {}).evaluate(code)
                undefined = np.asarray(pd.isna(value)).reshape(len(lacking), -1 if len(lacking) else 1).any(axis=1)
                own = {f"{aliases.label(code)} missing": undefined & (makes | lacking)}
        causes |= own
    return {cause: rows for cause, rows in causes.items() if rows.any()}


def complete_rows(causes: Mapping[str, Array], size: int) -> Array:
    used = np.ones(size, dtype=bool)
    for rows in causes.values():
        used &= ~rows
    return used


def _words(aliases: Aliases, code: str) -> list[str]:
    """The functions, methods, constants and keywords that the code names, and that the user's own functions do."""
    words = []
    for node in ast.walk(ast.parse(code, mode="eval")):
        if isinstance(node, ast.Name) and node.id in aliases.objects:
            held = aliases.objects[node.id]
            words.append(aliases.label(node.id))
            if hasattr(held, "__code__") and not held.__module__.startswith(("causalcurve", "formulaic", "numpy")):
                words += held.__code__.co_names
        elif isinstance(node, ast.Attribute | ast.keyword):
            words.append(node.attr if isinstance(node, ast.Attribute) else node.arg or "")
        elif isinstance(node, ast.Constant) and node.value is None:
            words.append("None")
    return words
