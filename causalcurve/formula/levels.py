"""Which terms are fixed effects, and each row's level of them."""

import ast
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.units import kind_of
from causalcurve.errors import CausalCurveError, counted
from causalcurve.formula.columns import tidy_text
from causalcurve.formula.effects import FEWEST_LEVELS
from causalcurve.formula.functions import factor
from causalcurve.formula.terms import MOST_LEVELS, Evaluator
from causalcurve.formula.tokens import ROLE_MARKERS, Aliases, Term

if TYPE_CHECKING:
    from causalcurve.formula.design import Design
    from causalcurve.formula.parse import Parsed

FEWEST_PANEL_UNITS = 30  # with fewer levels, a factor is as well held in columns
YEARS = (1700, 2200)
_PERIOD = re.compile(r"(?<![a-z])(year|yr|quarter|month|week|day|date|time|period|wave|t)s?(?![a-z])", re.IGNORECASE)


def read_effects(side: str, aliases: Aliases) -> list[Term]:
    """From the text after the bar. Each variable is wrapped in factor(), so that an effect is an ordinary term too."""

    def parts(node: ast.expr, operator: type[ast.operator]) -> list[ast.expr]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, operator):
            return [*parts(node.left, operator), *parts(node.right, operator)]
        return [node]

    def variable(node: ast.expr) -> str:
        code = ast.unparse(node)
        marked = isinstance(node, ast.Call) and ast.unparse(node.func) in ROLE_MARKERS
        if not isinstance(node, ast.Name | ast.Call) or marked or not aliases.columns_in(code):
            raise SyntaxError
        return code if factored_column(code, aliases) else f"{aliases.constant('factor', factor)}({code})"

    try:
        if side.strip() == "0":  # as in fixest
            return []
        tree = ast.parse(re.sub(r"\^|:", "@", side).strip(), mode="eval").body
        terms = [tuple(dict.fromkeys(map(variable, parts(term, ast.MatMult)))) for term in parts(tree, ast.Add)]
    except (SyntaxError, ValueError):
        raise CausalCurveError(
            f"The fixed effects {aliases.label(side.strip())!r} cannot be read. After one |, list "
            "columns with + between them, and a^b for each combination of two: y ~ dose(t) + x | firm + state^year. "
            "Random effects, varying slopes and instruments do not go there."
        ) from None
    return list({frozenset(term): term for term in terms}.values())


def factored_column(code: str, aliases: Aliases) -> str | None:
    """The column, if the code is factor() of one."""
    call = re.fullmatch(r"(\w+)\((\w+)\)", code)
    return aliases.columns.get(call[2]) if call and aliases.objects.get(call[1]) is factor else None


def factor_terms(parsed: "Parsed") -> list[Term]:
    """The covariates that could be written after the bar."""
    return [term for term in parsed.terms if all(factored_column(code, parsed.aliases) for code in term)]


def is_panel(levels: int, rows: int) -> bool:
    """Whether a factor has more levels than rows in a level, as the units of a panel do."""
    return levels >= FEWEST_PANEL_UNITS and levels**2 >= rows


def panel_unit(design: "Design", levels: Mapping[str, int], rows: int) -> str | None:
    """The effect within which errors may persist: the largest that is not a period, if the data look like a panel."""

    def is_period(code: str) -> bool:
        labels = design.learned[f"levels of {code}"].levels
        assert labels is not None
        years = labels.dtype.kind in "iuf" and YEARS[0] <= labels.min() and labels.max() <= YEARS[1]
        return bool(years or kind_of(labels) == "date" or _PERIOD.search(effect_names((code,), design.aliases)[0]))

    units = [name for name, term in zip(levels, design.effects, strict=True) if not any(map(is_period, term))]
    if (name := max(sorted(units), key=levels.__getitem__, default=None)) is None:
        return None
    return (
        name if is_panel(levels[name], rows) or (len(units) < len(levels) and levels[name] >= FEWEST_LEVELS) else None
    )


def settle_effects(parsed: "Parsed", columns: Mapping[str, pd.Series], rows: int) -> "Parsed":
    """Beside other fixed effects, or where one of them is a panel's unit, factor() terms are fixed effects too.

    For a method that cannot demean, it is the other way: effects with few levels become covariates.
    """

    def levels(term: Term) -> int:
        return int(first_of_each_level(term, parsed.aliases, columns).sum())

    def many(term: Term) -> bool:
        return (count := levels(term)) > MOST_LEVELS or is_panel(count, rows)

    def distinct(terms: list[Term]) -> list[Term]:
        return list({frozenset(map(parsed.aliases.label, term)): term for term in terms}.values())

    if not parsed.demeans:
        for term in filter(many, parsed.effects):
            raise CausalCurveError(
                f"{'^'.join(effect_names(term, parsed.aliases))} has {levels(term):,} levels in {rows:,} rows. Only "
                'the default method removes so many fixed effects: use dose_response() with method="doubly_robust".'
            )
        return replace(parsed, terms=distinct(parsed.terms + parsed.effects), effects=[]) if parsed.effects else parsed
    factors = factor_terms(parsed)
    if not (parsed.effects or any(map(many, factors))):
        return parsed
    effects = list({frozenset(effect_names(term, parsed.aliases)): term for term in factors + parsed.effects}.values())
    return replace(parsed, terms=[term for term in parsed.terms if term not in factors], effects=effects)


def first_of_each_level(term: Term, aliases: Aliases, columns: Mapping[str, pd.Series]) -> Array:
    """Marks the rows."""
    evaluator = Evaluator(aliases, columns, len(next(iter(columns.values()))))
    return ~pd.DataFrame({code: evaluator.evaluate(code) for code in term}).duplicated().to_numpy()


def effect_names(term: Term, aliases: Aliases) -> list[str]:
    return [aliases.label(code[code.index("(") + 1 : -1]) for code in term]


def read_levels(evaluator: Evaluator, effects: list[Term]) -> Array:
    """A column of level numbers for each effect. They follow the levels' names, and not the order of the rows."""

    def numbered(key: str, values: Array | pd.Index, term: Term) -> Array:
        learned = evaluator.learned[f"levels of {key}"]
        if evaluator.learning:
            learned.levels = values if isinstance(values, pd.Index) else pd.Index(np.unique(values))
        assert learned.levels is not None
        if (numbers := learned.levels.get_indexer(values)).min() < 0:
            level = f"the level {tidy_text(values[numbers.argmin()])}" if len(term) == 1 else "a combination"
            raise CausalCurveError(
                f"{'^'.join(effect_names(term, evaluator.aliases))} has {level}, which the fit never saw, so its "
                "fixed effect is unknown. Remove those rows."
            )
        return numbers

    def of_variable(code: str) -> Array:
        category = pd.Categorical(evaluator.evaluate(code))
        if undefined := (category.codes < 0).sum():
            name = effect_names((code,), evaluator.aliases)[0]
            raise CausalCurveError(f"{name} is undefined in {counted(undefined, 'row')}. Remove those rows.")
        if not np.bincount(category.codes, minlength=len(category.categories)).all():
            category = category.remove_unused_categories()
        return numbered(code, category.categories, (code,))[category.codes]

    def of_term(term: Term) -> Array:
        if len(term) == 1:
            return of_variable(term[0])
        return numbered("^".join(term), of_term(term[:-1]).astype(np.int64) << 32 | of_variable(term[-1]), term)

    return np.column_stack(list(map(of_term, effects))).astype(np.int32)
