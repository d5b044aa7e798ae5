"""Rewrite an R formula so that Python's rules cannot change its meaning.

Every variable becomes an alias. A column can then have any name, and cannot shadow a function.
"""

import builtins
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from causalcurve.errors import CausalCurveError
from causalcurve.formula import hints
from causalcurve.formula.frames import Header
from causalcurve.formula.functions import FUNCTIONS

DOT = "_dot_"
BAR = "\0"  # the | before the fixed effects, which no text in quotes can be mistaken for
ROLE_MARKERS = ("dose", "offset")  # a term such as dose(t) gives its variable that role
_ALIAS = re.compile(r"\b_v\d+_\b")
_TOKEN = re.compile(
    r"""(?P<text>"[^"]*"|'[^']*')
      | (?P<package>[A-Za-z][\w.]*:::?(?=[A-Za-z]))
      | (?P<first>\d+):(?P<last>\d{1,4})(?![\w.])
      | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.]))
      | (?P<operator>%in%|%/?%|&&?|\|\|?|!=?)
      | `(?P<quoted>[^`]+)`
      | (?P<name>(?:[\w.]|[^\x00-\x7f\s])+)(?=\s*(?P<next>\(|=(?!=))?)
      | (?P<other>\S)""",
    re.VERBOSE,
)
# R's logical operators bind as loosely as Python's words do, and far more loosely than Python's symbols.
_PYTHON = {"^": "**", "&": " and ", "&&": " and ", "|": " or ", "||": " or ", "!": " not ", "%in%": " in "}
_PYTHON |= {"%%": "%", "%/%": "//"}
_WORDS = {"and", "or", "not", "in", "True", "False", "None"}

Term = tuple[str, ...]  # the code of the factors that are multiplied


@dataclass
class Aliases:
    """The columns and other objects that a formula uses."""

    available: Header
    scope: Mapping[str, Any]
    columns: dict[str, str] = field(default_factory=dict)
    objects: dict[str, Any] = field(default_factory=dict)
    _names: dict[str, str] = field(default_factory=dict)
    _of_column: dict[str, str] = field(default_factory=dict)

    def rewrite(self, formula: str) -> str:
        parts: list[str] = []
        calls: list[bool] = []  # for each open bracket, whether it holds Python rather than formula operators
        called, end = False, 0
        for token in _TOKEN.finditer(formula):
            text, in_call = token[0], any(calls)
            if token["package"]:
                text = ""
            elif token["last"] and in_call and not formula[: token.start()].endswith("["):
                text = f"{self._function('seq')}({token['first']}, {token['last']})"
            elif token["quoted"]:
                text = self.column(token["quoted"])
            elif token["name"] and not (in_call and formula[: token.start()].endswith((")", "]"))):
                text = self._name(text, token["next"], in_call)
            elif text in ("(", "[", "{"):
                calls.append(called or text == "{")
            elif text in (")", "]", "}"):
                calls = calls[:-1]
            elif in_call:
                text = _PYTHON.get(text, text)
            elif text in ("|", "||"):
                text = BAR
            elif text == "#":
                raise CausalCurveError("For Stata's a#b, write a:b; and for a##b, a*b.")
            parts.append(f" {text}" if token.start() > end else text)
            called, end = bool(token["name"]), token.end()
        return "".join(parts)

    def column(self, name: str) -> str:
        if name not in self.available and name not in self._of_column:
            outside = " It exists outside the data: add it as a column." if _is_data(self.scope.get(name)) else ""
            raise self.available.refusal(name, outside or hints.for_column(name, self.available))
        if name not in self._of_column:
            self._of_column[name] = alias = self._new(name)
            self.columns[alias] = name
        return self._of_column[name]

    def columns_in(self, code: str) -> list[str]:
        return [self.columns[alias] for alias in _ALIAS.findall(code) if alias in self.columns]

    def label(self, code: str) -> str:
        """The code as the user would write it."""
        return _ALIAS.sub(
            lambda alias: self._names.get(alias[0], alias[0]),
            code.replace(" ** ", "^").replace(DOT, ".").replace(BAR, "|"),
        )

    def _name(self, name: str, following: str | None, in_call: bool) -> str:
        if in_call and (following == "=" or (name in _WORDS and name not in self.available)):
            return name.replace(".", "_")
        if name == "." and not in_call:
            return DOT
        if following == "(":
            return self._function(name)
        if name in self.available or not in_call:
            return self.column(name)
        head, dot, attributes = name.partition(".")
        if head in self.available and not attributes[:1].isdigit():
            return self.column(head) + dot + attributes
        for source in (self.scope, FUNCTIONS, vars(builtins)):
            if head in source and not _is_series(source[head]):
                return self.constant(head, source[head]) + dot + attributes
        return self.column(name)

    def _function(self, name: str) -> str:
        head, dot, attributes = name.partition(".")
        own = self.scope.get(name)
        if name == "dose" or (name in ROLE_MARKERS and not callable(own)):
            return name
        # math's functions take no columns, so `from math import log` must not hide ours.
        if callable(own) and getattr(own, "__module__", None) != math.__name__:
            return self.constant(name, own)
        if name in FUNCTIONS:
            return self.constant(name, FUNCTIONS[name])
        if dot and any(head in names for names in (self.available, self.scope, FUNCTIONS)):
            return self._name(head, None, in_call=True) + dot + attributes
        if hasattr(builtins, name):
            return self.constant(name, getattr(builtins, name))
        raise CausalCurveError(f"The formula calls {name}(), which is not defined.{hints.for_function(name)}")

    def constant(self, name: str, value: Any) -> str:
        # One alias for each object, so that `- log(x)` removes the term that `+ log(x)` added.
        known = [alias for alias, held in self.objects.items() if held is value and self._names[alias] == name]
        alias = known[0] if known else self._new(name)
        self.objects[alias] = value
        return alias

    def _new(self, name: str) -> str:
        alias = f"_v{len(self._names)}_"
        self._names[alias] = name
        return alias


def _is_data(value: object) -> bool:
    return bool(getattr(value, "shape", ())) or isinstance(value, list)


def _is_series(value: object) -> bool:
    """A Series or frame outside the data would be matched to the wrong rows."""
    return hasattr(value, "iloc")
