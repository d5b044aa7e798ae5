"""Evaluate a formula's terms on complete rows, as columns of numbers."""

import ast
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.stateful_transforms import stateful_eval

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError, counted, listing
from causalcurve.formula.frames import refuse_numbers_as_text
from causalcurve.formula.parse import Term
from causalcurve.formula.tokens import Aliases

MOST_LEVELS = 2_000
MOST_COLUMNS = 20_000
MOST_CELLS = 10**9

_ELEMENTWISE = {"_and": np.logical_and, "_or": np.logical_or, "_not": np.logical_not, "_in": np.isin}


class _Vectorise(ast.NodeTransformer):
    """Make Python's logical words act on whole columns."""

    @staticmethod
    def _call(name: str, *args: ast.expr) -> ast.expr:
        return ast.Call(ast.Name(name), list(args), [])

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        name = "_and" if isinstance(node.op, ast.And) else "_or"
        return functools.reduce(lambda a, b: self._call(name, a, b), map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return self._call("_not", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        return self._call("_in", node.left, *node.comparators) if isinstance(node.ops[0], ast.In) else node


@dataclass(frozen=True)
class Block:
    """One factor's columns: numbers, or the level of each row."""

    names: list[str]
    values: Array
    categorical: bool = False

    def column(self, number: int) -> Array:
        return self.values == number if self.categorical else self.values[:, number]


@dataclass
class Learned:
    """What it takes to evaluate a factor on new rows as on the old."""

    state: dict[str, Any] = field(default_factory=dict)  # of transforms such as scale() and ns()
    levels: pd.Index | None = None


class Evaluator:
    """`learned` is what the fit's own rows taught each factor. Without it, these rows teach."""

    def __init__(
        self, aliases: Aliases, columns: Mapping[str, pd.Series], rows: int, learned: dict[str, Learned] | None = None
    ) -> None:
        self.label = aliases.label
        self.learned = defaultdict(Learned, learned or {})
        self._learning = learned is None
        self._rows = rows
        self._names = {alias: columns[name] for alias, name in aliases.columns.items() if name in columns}
        self._names |= aliases.objects | _ELEMENTWISE
        self._blocks: dict[str, Block] = {}

    def evaluate(self, code: str) -> Any:
        if code in self._names:
            return self._names[code]
        try:
            with np.errstate(all="ignore"):
                python = ast.unparse(_Vectorise().visit(ast.parse(code, mode="eval")))
                value = stateful_eval(python, self._names, None, self.learned[code].state, None)
        except Exception as error:
            raise CausalCurveError(f"{self.label(code)} cannot be computed: {self.label(str(error))}") from error
        value = getattr(value, "__wrapped__", value)
        if isinstance(value, dict):
            value = np.column_stack([column for key, column in value.items() if not str(key).startswith("__")])
        if np.shape(value)[:1] != (self._rows,):
            raise CausalCurveError(f"{self.label(code)} must give one value for each of the {self._rows:,} rows.")
        return value

    def numbers(self, code: str, value: Any) -> Array:
        numbers = np.asarray(value, dtype=float)
        if not np.isfinite(numbers).all():
            rows = (~np.isfinite(numbers)).reshape(len(numbers), -1).any(axis=1).sum()
            raise CausalCurveError(
                f"{self.label(code)} is infinite or undefined in {counted(rows, 'row')}. "
                "Remove those rows, or use a transformation that is defined for them."
            )
        return numbers

    def matrix(self, terms: list[Term]) -> tuple[Array, list[str], list[Term]]:
        """The covariate columns, their names, and the term that made each."""
        blocks = [[self.block(code) for code in term] for term in terms]
        width = sum(math.prod(len(block.names) for block in term) for term in blocks)
        if width > MOST_COLUMNS or width * self._rows > MOST_CELLS:
            raise CausalCurveError(
                f"The formula makes {width:,} columns of {self._rows:,} rows. The limits are {MOST_COLUMNS:,} columns "
                f"and {MOST_CELLS:,} cells. Use fewer interactions or levels."
            )
        matrix = np.empty((self._rows, width), order="F")
        names: list[str] = []
        sources: list[Term] = []
        for term, factors in zip(terms, blocks, strict=True):
            choices = [range(len(block.names)) for block in factors]
            if len(factors) == 1 and factors[0].categorical and len(choices[0]) == 2:
                choices = [range(1, 2)]
            for choice in itertools.product(*choices):
                pairs = list(zip(factors, choice, strict=True))
                matrix[:, len(names)] = functools.reduce(np.multiply, (block.column(at) for block, at in pairs))
                names.append(":".join(block.names[at] for block, at in pairs))
                sources.append(term)
        return matrix[:, : len(names)], names, sources

    def block(self, code: str) -> Block:
        if code not in self._blocks:
            value, label = self.evaluate(code), self.label(code)
            if self._learning and is_categorical(value):
                self.learned[code].levels = self._levels(label, value)
            if (levels := self.learned[code].levels) is not None:
                self._blocks[code] = _indicators(label, value, levels)
            elif is_categorical(value):
                raise CausalCurveError(f"{label} held numbers in the fit, but holds text here. Convert it to numbers.")
            else:
                numbers = self.numbers(code, value).reshape(self._rows, -1)
                width = numbers.shape[1]
                self._blocks[code] = Block(
                    [f"{label}[{j + 1}]" for j in range(width)] if width > 1 else [label], numbers
                )
        return self._blocks[code]

    def _levels(self, label: str, value: Any) -> pd.Index:
        category = pd.Categorical(value).remove_unused_categories()
        levels = category.categories
        if not isinstance(value.dtype, pd.CategoricalDtype):
            refuse_numbers_as_text(label, levels, codes_allowed=True)
        if len(levels) > min(max(self._rows / 2, 5), MOST_LEVELS):
            raise CausalCurveError(
                f"{label} has {len(levels):,} levels in {self._rows:,} rows, like an identifier. The limit is half the "
                f"rows, and {MOST_LEVELS:,}. Leave it out (after a dot, write - {label}), or pass it as cluster=."
            )
        if undefined := (category.codes < 0).sum():
            raise CausalCurveError(f"{label} is undefined in {counted(undefined, 'row')}. Remove those rows.")
        return levels


def _indicators(label: str, value: Any, levels: pd.Index) -> Block:
    category = pd.Categorical(value)
    codes = np.r_[levels.get_indexer(category.categories), -1][category.codes]
    if (codes < 0).any():
        raise CausalCurveError(
            f"{label} has the level {category[codes < 0].tolist()[0]!r}, which the fit never saw. Remove those rows, "
            f"or recode them as one of {listing(list(map(repr, levels)))}."
        )
    names = [f"{label}[{level:.15g}]" if isinstance(level, float) else f"{label}[{level}]" for level in levels]
    return Block(names, codes, categorical=True)


def is_categorical(value: Any) -> bool:
    return (value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype).kind in "OUS"
