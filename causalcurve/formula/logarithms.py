"""Whether an outcome or a dose is a logarithm, which an elasticity must know."""

import ast
import math
import re

from causalcurve.data.sample import Logarithm
from causalcurve.formula.tokens import Aliases

_BASES = {"log": math.e, "log1p": math.e, "log2": 2, "log10": 10}
_NAMED = re.compile(r"^(?:log(?!in|o[nu]|o?s?$|i[cs]|g|it)|ln|login(?=c))(10|2)?|[_. ](?:log|ln)(10|2)?$", re.I)


def logarithm(aliases: Aliases, code: str) -> Logarithm | None:
    """None for anything that takes no logarithm. One that is not a multiple of a logarithm has a multiple of NaN."""
    if code in aliases.columns:
        found = _NAMED.search(aliases.label(code))
        return Logarithm(1 / math.log(int(found[1] or found[2] or 0) or math.e), by_name=True) if found else None
    multiple = _multiple(aliases, ast.parse(code, mode="eval").body)
    return None if multiple is None else Logarithm(multiple)


def _multiple(aliases: Aliases, node: ast.AST) -> float | None:
    match node:
        case ast.Call(func=function, args=[argument, *base], keywords=keywords):
            name = aliases.label(ast.unparse(function)).rpartition(".")[2]
            if name == "I":
                return _multiple(aliases, argument)
            if name in _BASES:
                given = [*base, *(keyword.value for keyword in keywords)]
                return 1 / math.log(getattr(given[0], "value", math.nan) if given else _BASES[name])
            if name in ("asinh", "arcsinh"):
                return math.nan
        case ast.BinOp(ast.Constant(int() | float() as size), ast.Mult(), inner) | ast.BinOp(
            inner, ast.Mult(), ast.Constant(int() | float() as size)
        ):
            multiple = _multiple(aliases, inner)
            return multiple and multiple * size
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            if (multiple := _multiple(aliases, left)) == _multiple(aliases, right):
                return multiple
    inside = (_multiple(aliases, child) for child in ast.iter_child_nodes(node))
    return math.nan if any(multiple is not None for multiple in inside) else None
