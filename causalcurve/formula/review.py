"""A look over the data for what the user should be told, before it is fitted."""

import ast

import numpy as np
import pandas as pd

from causalcurve.formula.columns import is_categorical
from causalcurve.formula.complete_cases import CompleteCases
from causalcurve.formula.functions import LABELLING
from causalcurve.formula.parse import Parsed
from causalcurve.formula.suspects import warn_of_missing_codes, warn_of_totals
from causalcurve.formula.text import warn_of_spellings


def review(complete: CompleteCases, parsed: Parsed) -> None:
    variables = complete.variables
    for name, column in (variables.columns | variables.labels).items():
        if is_categorical(column) and name not in parsed.aliases.columns_in(parsed.outcome or ""):
            warn_of_spellings(name, pd.Index(column.unique()))
    for name, mentioned in _read_as_numbers(parsed).items():
        warn_of_missing_codes(variables.columns[name], mentioned)
    warn_of_totals(complete.given.columns | complete.given.labels, complete.used, complete.index)


def _read_as_numbers(parsed: Parsed) -> dict[str, set[float]]:
    """The columns that are not only levels, with the constants beside each: `x == -99` shows that the user knows."""
    aliases, found = parsed.aliases, dict[str, set[float]]()
    for code in parsed.codes:
        nodes = [] if code in aliases.columns else list(ast.walk(ast.parse(code, mode="eval").body))
        outermost = aliases.objects.get(getattr(getattr(nodes[0], "func", None), "id", "")) if nodes else None
        if not any(outermost is function for function in LABELLING):
            constants = {node.value for node in nodes if isinstance(node, ast.Constant)}
            for name in aliases.columns_in(code):
                found.setdefault(name, set()).update(value for value in constants if isinstance(value, int | float))
    stated = np.ravel(np.array(parsed.overrides.mass_points, dtype=object))
    for name in set(aliases.columns_in(parsed.dose)) & set(found):
        found[name].update(value for value in stated if isinstance(value, int | float))
    return found
