"""Split a formula into its outcome, its dose and its covariate terms."""

import ast
import itertools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor

from causalcurve.errors import CausalCurveError, quoted
from causalcurve.formula.frames import Header
from causalcurve.formula.tokens import DOT, Aliases

FORM = "y ~ dose(t) + x1 + x2"
MOST_CROSSED = 200
_DOSE_CALL = re.compile(r"(?<![\w.])dose\(")

Term = tuple[str, ...]  # the code of the factors that are multiplied


@dataclass(frozen=True)
class Parsed:
    aliases: Aliases
    outcome: str | None
    dose: str
    terms: list[Term]
    row_numbers: list[str]  # the columns that a dot passed over for being such
    unnamed: frozenset[str]  # the columns that only a dot brought in

    @property
    def codes(self) -> list[str]:
        """Of the outcome, the dose and each factor of a term."""
        codes = [self.outcome, self.dose, *(code for term in self.terms for code in term)]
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
    outcome = _outcome(left, formula)
    terms = _terms(right, formula)
    dose_term = _dose_term(terms, aliases)
    dose = _dose_argument(dose_term[0])
    taken = {*aliases.columns_in(f"{outcome} {dose}"), *reserved, *row_numbers}
    named = set(aliases.columns.values())
    if DOT in right:
        terms = _expand_dot(right, [aliases.column(name) for name in columns if name not in taken], formula)
    left_out = [name for name in row_numbers if DOT in right and name not in aliases.columns.values()]
    unnamed = frozenset(aliases.columns.values()) - named
    parsed = Parsed(aliases, outcome, dose, [term for term in terms if term != dose_term], left_out, unnamed)
    _check_roles(parsed)
    return parsed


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
    except SyntaxError:
        raise CausalCurveError(f"The outcome in {formula!r} cannot be read. The form is {FORM}.") from None


def _dose_term(terms: list[Term], aliases: Aliases) -> Term:
    found = [term for term in terms if any(_DOSE_CALL.search(code) for code in term)]
    if not found:
        raise CausalCurveError(f"The formula has no dose() term. Mark the treatment as in {FORM}.")
    for term in found:
        if len(term) > 1:
            raise CausalCurveError(
                f"dose() cannot be in an interaction, as it is in {aliases.label(':'.join(term))}. Write {FORM}: "
                "the effect of the dose is already free to vary with the covariates."
            )
    if len(found) > 1:
        both = " and ".join(aliases.label(term[0]) for term in found)
        raise CausalCurveError(f"The formula has more than one dose() term: {both}. Keep one, as in {FORM}.")
    return found[0]


def _dose_argument(code: str) -> str:
    match ast.parse(code, mode="eval").body:
        case ast.Call(func=ast.Name(id="dose"), args=[argument], keywords=[]):
            inner = ast.unparse(argument)
            if not _DOSE_CALL.search(inner):
                return inner
    raise CausalCurveError(f"dose() takes one argument and goes outermost, as in {FORM} or y ~ dose(log(t)) + x1.")


def _check_roles(parsed: Parsed) -> None:
    """A variable that alone makes the outcome or the dose can have no second role.

    One that only helps to, as `pop` does in `dose(spending / pop)`, may still be adjusted for.
    """
    names = parsed.aliases.columns_in
    outcome, dose = set(names(parsed.outcome or "")), set(names(parsed.dose))
    covariates = set(names(" ".join(code for term in parsed.terms for code in term)))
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
