"""Python's operators, made to act on whole columns as R's do: booleans count as numbers, and NA stays NA."""

import ast
import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.units import Unit, as_written, kind_of
from causalcurve.errors import listing, suggest
from causalcurve.formula.columns import is_categorical, tidy_text
from causalcurve.formula.functions import LABELLING, ifelse

_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_ON_BOOLEANS = ("logical", "bitwise", "invert")


def _number(value: Any) -> Any:
    if isinstance(value, int | float):  # so that a degree or an index stays whole
        return value
    if is_categorical(value):
        raise ValueError(f"{getattr(value, 'name', None) or 'it'} holds text or categories, which have no arithmetic.")
    if kind_of(value) == "number" and getattr(value, "dtype", np.dtype(float)) == np.float64:
        return value
    return pd.Series(as_written(value), name=value.name) if isinstance(value, pd.Series) else as_written(value)


def _argument(column: pd.Series) -> pd.Series:
    """A column as functions get it."""
    return column if is_categorical(column) or column.dtype == bool else _number(column)


def _unless(missing: Any, truth: Any) -> Any:
    values = np.where(missing, np.nan, truth) if np.any(missing) else np.asarray(truth, dtype=bool)
    return pd.Series(values) if values.ndim == 1 else values


def _not(value: Any) -> Any:
    return _unless(np.isnan(number := _number(value)), number == 0)


def _and(first: Any, second: Any) -> Any:
    first, second = _number(first), _number(second)
    false = (first == 0) | (second == 0)
    return _unless(np.logical_not(false) & np.isnan(first + second), np.logical_not(false))


def _or(first: Any, second: Any) -> Any:
    return _not(_and(_not(first), _not(second)))


def _compare(name: str, left: Any, right: Any, checked: bool) -> Any:
    left, right = _like(left, right, checked), _like(right, left, checked)
    if not any(is_categorical(side) or _is_long(side) or isinstance(side, str) for side in (left, right)):
        left, right = _number(left), _number(right)
    return _unless(pd.isna(left) | pd.isna(right), getattr(operator, name)(left, right))


def _in(column: Any, values: Any, checked: bool) -> Any:
    listed = [_like(value, column, checked) for value in (values if pd.api.types.is_list_like(values) else [values])]
    exact = is_categorical(column) or _is_long(column)
    return _unless(pd.isna(column), pd.Series(column if exact else _number(column)).isin(listed))


def _is_long(value: Any) -> bool:
    return getattr(value, "dtype", None) == np.dtype(object) and not is_categorical(value)


def _like(value: Any, column: Any, checked: bool) -> Any:
    """A single value as the column that it is compared with would hold it. One that could never match is a slip."""
    if np.ndim(value) or np.ndim(column) != 1:
        return value
    name = getattr(column, "name", None) or "it"
    if not is_categorical(column):
        if isinstance(value, str) and kind_of(column) == "number":
            raise ValueError(f"{name} holds {'booleans' if column.dtype.kind == 'b' else 'numbers'}, not {value!r}.")
        if pd.isna(value):
            raise ValueError("nothing equals a missing value. Use is.na().")
        return value if _is_long(column) else Unit.from_column(column).read("it", value)[0]
    value = tidy_text(value) if isinstance(value, str) else value
    if checked and value not in (levels := pd.Categorical(column).categories.tolist()):
        raise ValueError(
            f"{name} has no level {value!r}.{suggest(str(value), map(str, levels))} "
            f"Its levels are {listing(list(map(repr, levels)), 12)}."
        )
    return value


OPERATORS = {function.__name__: function for function in (_number, _argument, _not, _and, _or, _compare, _in, ifelse)}


class AsInR(ast.NodeTransformer):
    """Rewrites code to call `OPERATORS`. With `checked`, a level that a column lacks is refused."""

    def __init__(self, columns: Mapping[str, Any], objects: Mapping[str, Any], *, checked: bool) -> None:
        self._columns, self._objects, self._checked = columns, objects, ast.Constant(checked)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return _call("_argument", node) if node.id in self._columns else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.value = self._typed(node.value) if node.attr == "dt" else self.visit(node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return ast.BinOp(self._number(node.left), node.op, self._number(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not | ast.Invert):
            return _call("_not", self.visit(node.operand))
        return ast.UnaryOp(node.op, self._number(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        name = "_and" if isinstance(node.op, ast.And) else "_or"
        return functools.reduce(functools.partial(_call, name), map(self.visit, node.values))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        sides = [self._typed(side) for side in (node.left, *node.comparators)]
        return functools.reduce(functools.partial(_call, "_and"), map(self._comparison, node.ops, sides, sides[1:]))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = self._resolved(node.func)
        match node:
            case ast.Call(func=ast.Attribute(value=column, attr="isin"), args=[values]):
                return self._comparison(ast.In(), self._typed(column), self.visit(values))
            case _ if any(function is labelling for labelling in LABELLING):
                node.args = list(map(self._typed, node.args))
                node.keywords = list(map(self.visit, node.keywords))
                return node
            case _ if isinstance(function, np.ufunc):
                # NumPy would take a further argument as the place to write its result.
                if len(node.args) != function.nin or node.keywords:
                    hint = " For the largest or smallest of several, use pmax() or pmin()." if function.nin == 2 else ""
                    raise ValueError(f"{function.__name__}() takes {('one', 'two')[function.nin > 1]} only.{hint}")
                if not function.__name__.startswith(_ON_BOOLEANS):
                    return ast.Call(node.func, list(map(self._number, node.args)), [])
            case _ if function is np.where:
                node.func = ast.Name("ifelse")
        return self.generic_visit(node)

    def _comparison(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> ast.expr:
        if type(op) in _COMPARISONS:
            return _call("_compare", ast.Constant(_COMPARISONS[type(op)]), left, right, self._checked)
        found = _call("_in", left, right, self._checked)
        return _call("_not", found) if isinstance(op, ast.NotIn) else found

    def _typed(self, node: ast.expr) -> ast.expr:
        """A column keeps its dates and long identifiers."""
        return node if isinstance(node, ast.Name) else self.visit(node)

    def _number(self, node: ast.expr) -> ast.expr:
        return _call("_number", self.visit(node))

    def _resolved(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self._resolved(node.value), node.attr, None)
        return self._objects.get(node.id) if isinstance(node, ast.Name) else None


def _call(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name), list(args), [])
