"""Rates and shares: E Y(t) / E N for a count Y over an exposure N, or successes over trials.

That is the mean of Y / N under weights N, which every method can estimate.
"""

import ast
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError, counted, warn
from causalcurve.formula.logarithms import logarithm
from causalcurve.formula.terms import Evaluator
from causalcurve.formula.tokens import Aliases

TRIALS = {"n", "total", "trials", "attempts", "size"}  # names that a second column of failures would not have
WIDEST = 1e15  # the greatest exposure over the least; more is the exponential of one that lacked its log()
AS_LOG = "offset() takes the natural logarithm of an exposure, as in deaths ~ dose(t) + offset(log(pop))"


@dataclass(frozen=True)
class Exposure:
    count: str  # the code of each
    size: str
    family: str

    @property
    def outcome(self) -> str:
        return ast.unparse(ast.parse(f"({self.count}) / ({self.size})"))

    def without_count(self) -> "Exposure":
        """For rows whose outcome is not read."""
        return Exposure(f"0 * ({self.size})", self.size, self.family)

    def weights(self, aliases: Aliases, columns: Mapping[str, pd.Series], rows: int) -> Array:
        """NaN where a row lacks it."""
        evaluator = Evaluator(aliases, columns, rows, {}, lenient=True)
        count, size = evaluator.vector(self.count, "count"), evaluator.vector(self.size, "exposure")
        counts, name = aliases.label(self.count), aliases.label(self.size)
        faults = {
            f"The count {counts} is negative": count < 0,
            f"The exposure {name} is negative": size < 0,
            f"{counts} is positive where {name} is 0": (count > 0) & (size == 0),
            f"{counts} exceeds the trials, {name},": (count > size) & (self.family == "binomial"),
        }
        for fault, found in faults.items():
            if found.any():
                raise CausalCurveError(f"{fault} in {counted(found.sum(), 'row')}. Correct or remove those rows.")
        if not size[size > 0].max(initial=0) <= WIDEST * size[size > 0].min(initial=WIDEST):
            raise CausalCurveError(f"The exposure {name} is infinite, or spans too wide a range. {AS_LOG}.")
        return size


def read_exposure(outcome: str | None, offsets: list[str], aliases: Aliases) -> Exposure | None:
    match ast.parse(outcome or "0", mode="eval").body:
        case ast.Call(function, plain, named) if aliases.label(ast.unparse(function)) == "cbind":
            arguments = [*plain, *(keyword.value for keyword in named)]
            if len(arguments) != 2 or offsets:
                raise CausalCurveError("cbind() takes two columns, successes and failures, and goes with no offset().")
            successes, failures = map(ast.unparse, arguments)
            if (name := aliases.label(failures)).casefold() in TRIALS:
                wins = aliases.label(successes)
                warn(f"{name} is taken for the failures. If it is the trials, write cbind({wins}, {name} - {wins}).")
            trials = failures.removesuffix(f" - {successes}")
            if trials == failures or not aliases.columns_in(trials):
                trials = ast.unparse(ast.parse(f"({successes}) + ({failures})"))
            return Exposure(successes, trials, "binomial")
    if not offsets:
        return None
    if outcome and (logged := logarithm(aliases, outcome)) and not logged.by_name:
        raise CausalCurveError("With an offset(), write the count itself as the outcome, and not its logarithm.")
    size = _exponential(ast.parse(" + ".join(offsets), mode="eval").body, aliases)
    return Exposure(outcome or "", ast.unparse(ast.parse(size)), "poisson")


def _exponential(node: ast.expr, aliases: Aliases) -> str:
    """As code, which takes no logarithm only to undo it, so that an exposure of 0 stays exact."""
    code, logged = ast.unparse(node), logarithm(aliases, ast.unparse(node))
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
            first, second = _exponential(left, aliases), _exponential(right, aliases)
            return f"({first}) {'*' if isinstance(sign, ast.Add) else '/'} ({second})"
        case ast.Call(function, [argument], []) if aliases.label(ast.unparse(function)) in ("log", "np.log"):
            return ast.unparse(argument)
    if logged and logged.multiple != 1:
        raise CausalCurveError(f"{AS_LOG}, and {aliases.label(code)} is not one.")
    if not logged:
        warn(f"{AS_LOG}, so {aliases.label(code)} is taken to be one. To subtract a baseline, write y - y0 ~ instead.")
    return f"{aliases.constant('exp', np.exp)}({code})"
