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
from causalcurve.core.units import as_floats, as_written
from causalcurve.data.covariates import MOST_ADDED_CELLS, Covariates, Unstacked
from causalcurve.errors import CausalCurveError, counted, listing
from causalcurve.formula.columns import complete_column, is_categorical, tidy_column
from causalcurve.formula.operators import OPERATORS, AsInR
from causalcurve.formula.text import refuse_numbers_as_text
from causalcurve.formula.tokens import Aliases, Term

MOST_LEVELS = 2_000  # so that linear models, which are cubic in them, take seconds
MOST_COLUMNS = 20_000  # so that parsing and fitting take under a minute
LARGEST = 1e70  # so that the square of a ratio of two columns is finite
MOST_CELLS = 10**9  # 8 GB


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
    events: dict[Any, float] | None = None  # of an outcome in words


class Evaluator:
    """`learned` is what the fit's own rows taught each factor. Without it, these rows teach.

    If `lenient`, an undefined value is NaN and an unseen level is none of the others, where either would be refused.
    """

    def __init__(
        self,
        aliases: Aliases,
        columns: Mapping[str, pd.Series],
        rows: int,
        learned: dict[str, Learned] | None = None,
        *,
        lenient: bool = False,
    ) -> None:
        self.label = aliases.label
        self.learned = defaultdict(Learned, learned or {})
        self.learning, self._lenient = learned is None, lenient
        self.aliases, self._columns, self._rows = aliases, columns, rows
        self._blocks: dict[str, Block] = {}

    def evaluate(self, code: str) -> Any:
        """A tidy column, or a matrix."""
        aliases = self.aliases
        if code in aliases.columns:
            return self._columns[aliases.columns[code]]
        # Copies, so that no function can write to the user's frame.
        names = {aliases.column(name): self._columns[name].copy() for name in aliases.columns_in(code)}
        try:
            with np.errstate(all="ignore"):
                python = AsInR(names, aliases.objects, checked=self.learning).visit(ast.parse(code, mode="eval"))
                scope = names | aliases.objects | OPERATORS
                value = stateful_eval(ast.unparse(python), scope, None, self.learned[code].state, None)
            value = getattr(value, "__wrapped__", value)
            if isinstance(value, dict):
                value = np.column_stack([column for key, column in value.items() if not str(key).startswith("__")])
            if np.ndim(value) > 1:
                value = np.asarray(value, dtype=float)
        except Exception as error:
            raise CausalCurveError(f"{self.label(code)} cannot be computed: {self.label(str(error))}") from error
        if np.shape(value)[:1] != (self._rows,):
            raise CausalCurveError(f"{self.label(code)} must give one value for each of the {self._rows:,} rows.")
        if np.ndim(value) > 1:
            return value
        column = tidy_column(pd.Series(value, name=self.label(code)).reset_index(drop=True))
        return complete_column(column, np.ones(self._rows, dtype=bool))

    def numbers(self, code: str, numbers: Array) -> Array:
        largest = max(numbers.max(initial=0), -numbers.min(initial=0))
        if self.learning and (LARGEST < largest < np.inf or 0 < largest < 1 / LARGEST):
            raise CausalCurveError(
                f"{self.label(code)} has values of size {largest:.3g}, too extreme to compute with. Change its "
                "units, or replace any code for a missing value with NaN."
            )
        if self._lenient or np.isfinite(largest):
            return numbers
        rows = (~np.isfinite(numbers)).reshape(len(numbers), -1).any(axis=1).sum()
        raise CausalCurveError(
            f"{self.label(code)} is infinite or undefined in {counted(rows, 'row')}. "
            "Remove those rows, or use a transformation that is defined for them."
        )

    def vector(self, code: str, role: str, value: Any = None) -> Array:
        """A variable with a role of its own, which must be one column of numbers."""
        label, value = self.label(code), self.evaluate(code) if value is None else value
        if is_categorical(value):
            levels = pd.Categorical(value).remove_unused_categories().categories
            if levels.inferred_type not in ("integer", "floating", "mixed-integer-float", "boolean"):
                refuse_numbers_as_text(label, levels, codes_allowed=False)
                raise CausalCurveError(
                    f"The {role} {label} must be numeric, but holds {listing([repr(level) for level in levels], 4)}."
                )
        numbers = self.numbers(code, as_written(value))
        if numbers.size != len(numbers):
            raise CausalCurveError(f"The {role} {label} must be one column, not {numbers.shape[1]}.")
        # A copy, so that later edits to the frame cannot reach the fit.
        return numbers.flatten()

    def matrix(self, terms: list[Term], *, stacked: bool = True) -> Covariates:
        blocks = [[self.block(code) for code in term] for term in terms]
        choices = list(map(_choices, blocks))
        widths = np.array([math.prod(map(len, choice)) for choice in choices], dtype=object)
        coded = np.array([all(block.categorical for block in term) for term in blocks], dtype=bool) & (widths > 1)
        held = widths[~coded].sum()
        refuse_if_too_large(widths.sum(), self._rows, held, added=held - len(self._columns))
        laid_out = list(zip(blocks, choices, widths.cumsum() - widths, strict=True))
        codes = np.empty((self._rows, coded.sum()), dtype=np.int32)
        for out, (factors, choice, start) in zip(codes.T, itertools.compress(laid_out, coded), strict=True):
            levels = [block.values for block in factors]
            cell = np.ravel_multi_index(levels, list(map(len, choice)), mode="clip")
            out[:] = np.where(np.min(levels, axis=0) < 0, -1, start + cell)
        columns = (
            functools.reduce(np.multiply, map(Block.column, factors, places))
            for factors, choice, _ in itertools.compress(laid_out, ~coded)
            for places in itertools.product(*choice)
        )
        numbers: Any = np.empty((self._rows, held), order="F") if stacked else Unstacked(list(columns), self._rows)
        for number, column in enumerate(columns if stacked else ()):
            numbers[:, number] = column
        return Covariates(numbers, codes, np.repeat(coded, widths.astype(int)))

    def names(self, term: Term) -> list[str]:
        """Of a term's columns."""
        factors = list(map(self.block, term))
        names = ([block.names[at] for at in places] for block, places in zip(factors, _choices(factors), strict=True))
        return list(map(":".join, itertools.product(*names)))

    def block(self, code: str) -> Block:
        if code not in self._blocks:
            value, label = self.evaluate(code), self.label(code)
            if self.learning and is_categorical(value):
                self.learned[code].levels = self._levels(code, value)
            if (levels := self.learned[code].levels) is not None:
                self._blocks[code] = _indicators(label, value, levels, lenient=self._lenient)
            elif is_categorical(value):
                raise CausalCurveError(f"{label} held numbers in the fit, but holds text here. Convert it to numbers.")
            else:
                numbers = self.numbers(code, as_floats(value)).reshape(self._rows, -1)
                width = numbers.shape[1]
                self._blocks[code] = Block(
                    [f"{label}[{j + 1}]" for j in range(width)] if width > 1 else [label], numbers
                )
        return self._blocks[code]

    def _levels(self, code: str, value: Any) -> pd.Index:
        category, label = pd.Categorical(value).remove_unused_categories(), self.label(code)
        levels, declared = category.categories, isinstance(value.dtype, pd.CategoricalDtype)
        # Stata and SPSS declare a column of numbers categorical if any one of its values has a label.
        labelled = declared and code in self.aliases.columns and "mixed" in value.dtype.categories.inferred_type
        if labelled or not declared:
            refuse_numbers_as_text(label, levels, codes_allowed=True)
        if len(levels) > min(max(self._rows / 2, 5), MOST_LEVELS):
            raise CausalCurveError(
                f"{label} has {len(levels):,} levels in {self._rows:,} rows, like an identifier. The limit is half the "
                f"rows, and {MOST_LEVELS:,}. Leave it out (after a dot, write - {label}), or pass it as cluster=. "
                "The default method takes any number as fixed effects, after a |."
            )
        if undefined := (category.codes < 0).sum():
            raise CausalCurveError(f"{label} is undefined in {counted(undefined, 'row')}. Remove those rows.")
        return levels


def refuse_if_too_large(columns: int, rows: int, held: int = 0, added: int = 0) -> None:
    """`held` counts the columns that are not levels, and `added` those of them that the frame itself lacks."""
    if columns > MOST_COLUMNS or held * rows > MOST_CELLS or added * rows > MOST_ADDED_CELLS:
        raise CausalCurveError(
            f"The formula makes {columns:,} columns of {rows:,} rows. The limits are {MOST_COLUMNS:,} columns and, "
            f"apart from levels, {MOST_CELLS:,} cells, of which splines and interactions may add {MOST_ADDED_CELLS:,}. "
            "Use fewer of those, or pass a frame that is read in batches, such as an Arrow dataset."
        )


def _choices(factors: list[Block]) -> list[range]:
    """The columns of each factor that a term uses. Two levels alone need only one."""
    if len(factors) == 1 and factors[0].categorical and len(factors[0].names) == 2:
        return [range(1, 2)]
    return [range(len(block.names)) for block in factors]


def _indicators(label: str, value: Any, levels: pd.Index, *, lenient: bool) -> Block:
    category = pd.Categorical(value)
    codes = np.r_[levels.get_indexer(category.categories), -1][category.codes]
    if (codes < 0).any() and not lenient:
        raise CausalCurveError(
            f"{label} has the level {category[codes < 0].tolist()[0]!r}, which the fit never saw. Remove those rows, "
            f"or recode them as one of {listing(list(map(repr, levels)))}."
        )
    names = [f"{label}[{level:.15g}]" if isinstance(level, float) else f"{label}[{level}]" for level in levels]
    return Block([name.replace(" 00:00:00]", "]") for name in names], codes, categorical=True)
