"""Split a formula into its outcome, its dose and its covariate terms."""

import ast
import itertools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor

from causalcurve.data.treatment import Overrides
from causalcurve.errors import CausalCurveError, quoted
from causalcurve.formula.exposure import Exposure, read_exposure
from causalcurve.formula.frames import Header
from causalcurve.formula.levels import read_effects
from causalcurve.formula.overrides import read_overrides
from causalcurve.formula.tokens import BAR, DOT, ROLE_MARKERS, Aliases, Term

FORM = "y ~ dose(t) + x1 + x2"
MOST_CROSSED = 200  # whose pairs are about as many as the columns allowed


@dataclass(frozen=True)
class Parsed:
    aliases: Aliases
    outcome: str | None
    dose: str
    overrides: Overrides
    roles: dict[str, list[str]]  # the variables of each further role
    terms: list[Term]
    row_numbers: list[str]  # the columns that a dot passed over for being such
    unnamed: frozenset[str]  # the columns that only a dot brought in
    exposure: Exposure | None
    effects: list[Term]  # after the bar
    demeans: bool = False  # the method removes fixed effects itself, and needs no columns for them

    @property
    def codes(self) -> list[str]:
        """Of each variable with a role, and each factor of a term."""
        codes = [self.outcome, self.dose, *itertools.chain(*self.roles.values(), *self.terms, *self.effects)]
        return list(dict.fromkeys(filter(None, codes)))

    @property
    def columns(self) -> list[str]:
        """The columns that the formula reads, in order."""
        return list(dict.fromkeys(self.aliases.columns_in(" ".join(self.codes))))


def parse(
    formula: str,
    columns: Header,
    reserved: Collection[str | None],
    row_numbers: Collection[str],
    scope: Mapping[str, Any],
) -> Parsed:
    """`.` leaves out `row_numbers`, and the `reserved` columns, which have another role."""
    if not isinstance(formula, str) or formula.count("~") < 1:
        raise CausalCurveError(f'The formula must be text of the form "{FORM}", not {quoted(formula)}.')
    aliases = Aliases(columns, scope)
    left, _, right = aliases.rewrite(formula).partition("~")
    right, bar, after = right.partition(BAR)
    outcome, effects = _outcome(left, formula), read_effects(after, aliases) if bar else []
    terms = _terms(right, formula)
    calls = {role: _calls(role, terms, aliases) for role in ROLE_MARKERS}
    dose = _only_dose(calls.pop("dose"), aliases)
    dose_code, overrides = ast.unparse(dose.args[0]), read_overrides(dose.keywords, aliases)
    roles = {role: [ast.unparse(call.args[0]) for call in found] for role, found in calls.items() if found}
    taken = {*aliases.columns_in(f"{outcome} {dose_code} {roles} {effects}"), *reserved, *row_numbers}
    named = set(aliases.columns.values())
    if exposure := read_exposure(outcome, roles.pop("offset", []), aliases):
        outcome, roles["exposure"] = outcome and exposure.count, [exposure.size]
    if DOT in right:
        terms = _expand_dot(right, [aliases.column(name) for name in columns if name not in taken], formula)
    left_out = [name for name in row_numbers if DOT in right and name not in aliases.columns.values()]
    unnamed = frozenset(aliases.columns.values()) - named
    covariates = [term for term in terms if not _marked(term[0])]
    parsed = Parsed(aliases, outcome, dose_code, overrides, roles, covariates, left_out, unnamed, exposure, effects)
    _check_roles(parsed)
    return replace(parsed, outcome=outcome and exposure.outcome) if exposure else parsed


@lru_cache(maxsize=64)  # parsing is a tenth of a small fit, and imputed copies repeat it
def _terms(side: str, formula: str) -> list[Term]:
    try:
        terms = Formula(side, _ordering="none")
        factors = [[f.expr for f in term.factors if f.eval_method != Factor.EvalMethod.LITERAL] for term in terms]
    except (FormulaicError, SyntaxError, AttributeError, ValueError, TypeError) as error:
        reason = re.sub(r"`?_(v\d+|dot)_`?", "a name", str(error).partition("\n")[0])
        raise CausalCurveError(
            f"The formula {formula!r} cannot be read: {reason} The form is {FORM}, "
            "with backticks round names that hold spaces or symbols."
        ) from None
    return [tuple(term) for term in factors if term]


def _expand_dot(side: str, rest: list[str], formula: str) -> list[Term]:
    """Parsing is quadratic in the terms, so one column stands in for each run of those that only the dot names."""

    def expanded(names: Collection[str]) -> list[Term]:
        return _terms(side.replace(DOT, f"({' + '.join(names) or 1})"), formula)

    if any({"_a", "_b"} <= set(term) for term in expanded(["_a", "_b"])):
        if len(rest) > MOST_CROSSED:
            raise CausalCurveError(
                f"The formula crosses {len(rest):,} columns with each other, and the limit is {MOST_CROSSED}. "
                "Name the columns that interact."
            )
        return expanded(rest)
    named = set(re.findall(r"\w+", side))
    runs = [list(run) for _, run in itertools.groupby(rest, lambda name: name in named and name)]
    members = {run[0]: run for run in runs}
    return [full for term in expanded(members) for full in itertools.product(*(members.get(c, [c]) for c in term))]


def _outcome(left: str, formula: str) -> str | None:
    if not left.strip():
        return None
    # As in R, the left side is arithmetic: `y1 - y0 ~ ...` is a change score.
    try:
        return ast.unparse(ast.parse(left.strip().replace("^", "**"), mode="eval"))
    except (SyntaxError, ValueError):
        raise CausalCurveError(f"The outcome in {formula!r} cannot be read. The form is {FORM}.") from None


def _marked(code: str) -> list[str]:
    return [name for name in re.findall(r"(?<![\w.])([a-z]+)\(", code) if name in ROLE_MARKERS]


def _calls(role: str, terms: list[Term], aliases: Aliases) -> list[ast.Call]:
    """The terms that mark a variable with a role."""
    calls = []
    for term in (term for term in terms if role in _marked(" ".join(term))):
        if len(term) > 1:
            raise CausalCurveError(
                f"{role}() cannot be in an interaction, as it is in {aliases.label(':'.join(term))}. Give it a term "
                f"of its own, as in {FORM}: the effect of the dose is already free to vary with the covariates."
            )
        match ast.parse(term[0], mode="eval").body:
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=keywords) as call if (
                name == role and not _marked(ast.unparse(argument)) and (role == "dose" or not keywords)
            ):
                calls.append(call)
            case _:
                raise CausalCurveError(f"{role}() takes one argument and goes outermost, as in {role}(log(x)).")
    return calls


def _only_dose(calls: list[ast.Call], aliases: Aliases) -> ast.Call:
    if not calls:
        raise CausalCurveError(f"The formula has no dose() term. Mark the treatment as in {FORM}.")
    if len(calls) > 1:
        both = " and ".join(aliases.label(ast.unparse(call)) for call in calls)
        raise CausalCurveError(f"The formula has more than one dose() term: {both}. Keep one, as in {FORM}.")
    return calls[0]


def _check_roles(parsed: Parsed) -> None:
    """A variable that alone makes the outcome or the dose can have no second role.

    One that only helps to, as `pop` does in `dose(spending / pop)`, may still be adjusted for.
    """
    names = parsed.aliases.columns_in
    outcome, dose = set(names(parsed.outcome or "")), set(names(parsed.dose))
    covariates = set(names(" ".join(code for term in parsed.terms + parsed.effects for code in term)))
    if not dose or (parsed.outcome and not outcome):
        raise CausalCurveError(f"The outcome and the dose must each use a column of the data, as in {FORM}.")
    if outcome == dose:
        raise CausalCurveError(f"{min(dose)} is both the outcome and the dose. The form is {FORM}.")
    for role, own in (("outcome", outcome), ("dose", dose)):
        if own and own <= covariates:
            raise CausalCurveError(
                f"{', '.join(sorted(own))} is the {role}, so it cannot also be among the covariates. "
                f"Remove it there, as in {FORM}."
            )
