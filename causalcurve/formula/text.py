"""What the levels of a text column are: categories, numbers or dates in disguise, or a yes and a no."""

import re
from collections import defaultdict

import pandas as pd

from causalcurve.errors import CausalCurveError, listing, warn

MOST_CODES = 20  # plain whole numbers that can pass for the codes of categories
MOST_MEASURES = 10  # numbers with a unit that can pass for categories, as "6 months" and "12 months" do
LEVELS_READ = 1_000  # enough to judge what a column is

_CURRENCY = r"(?:[A-Z]{0,2}[$\u20ac\u00a3\u00a5\u20b9]|USD|EUR|GBP|CHF|Rs\.?)"
_NUMBER = re.compile(
    rf"[-+(\u2212]?{_CURRENCY}?\s?[-\u2212]?\.?\d[\d.,'\s]*([eE][-+]?\d+)?\s?(%|\)|-|{_CURRENCY})?",
)
_MEASURE = re.compile(rf"[-+\u2212<>~]?\s?{_CURRENCY}?(\d+([.,]\d+)*\s?([^\W\d]|[\u00b0%/'\"])+[\d.]?\s?){{1,3}}")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    rf"\d{{1,4}}(?P<mark>[-/.])\d{{1,2}}(?P=mark)\d{{2,4}}"
    rf"|\d{{1,2}}[-/. ]*{_MONTH}[-/, ]*\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}}"
)
_TIME = r"\d{1,3}:\d\d(:\d\d(\.\d+)?)?\s?([ap]\.?m\.?)?"
_DATE = re.compile(rf"([a-z]+,? )?({_DAY})([ T:]{_TIME}\s?(Z|UTC|[-+]\d\d:?\d\d)?)?", re.I)
_CLOCK = re.compile(_TIME, re.I)

_YES = {"yes", "y", "true", "t", "ja", "oui", "si", "sí", "sì", "sim", "是"}
_NO = {"no", "n", "false", "f", "nein", "nee", "nej", "non", "não", "否"}
_NEGATIONS = {"no", "not", "non", "never", "none", "without"}


def refuse_numbers_as_text(name: str, levels: pd.Index, *, codes_allowed: bool) -> None:
    """A few plain whole numbers can be category codes. Any other numbers in text, and dates, are ambiguous."""
    texts = [f"{level:.15g}" if isinstance(level, float) else str(level) for level in levels[:LEVELS_READ]]
    as_factor = f" If they are categories, write factor({name})." if codes_allowed else ""
    for pattern, kind, remedy in (
        (_DATE, "dates", "pd.to_datetime, or read it with parse_dates="),
        (_CLOCK, "times", "pd.to_timedelta, or to a number of minutes"),
    ):
        found = list(filter(pattern.fullmatch, texts))
        if len(found) > max(2, len(texts) / 2):
            raise CausalCurveError(
                f"{name} holds {kind} as text, such as {found[0]!r}. Convert it with {remedy}.{as_factor}"
            )
    numbers, measures = (list(filter(pattern.fullmatch, texts)) for pattern in (_NUMBER, _MEASURE))
    # Class names such as 3B have many endings, and a measure has few.
    if len(measures) > MOST_MEASURES and len({re.sub(r"[\W\d]", "", text) for text in measures}) <= 3:
        numbers = list(dict.fromkeys(measures + numbers))
    codes = len(numbers) <= MOST_CODES and all(text.isdigit() for text in numbers)
    if 2 * len(numbers) <= len(texts) or (codes and codes_allowed):
        return
    example = next((text for text in numbers if not text.isdigit()), numbers[0])
    mixed = next((f", beside {text!r}" for text in texts if text not in numbers), "")
    raise CausalCurveError(
        f"{name} holds numbers as text, such as {example!r}{mixed}. Take out any units and labels and convert it with "
        f"pd.to_numeric, or read it with thousands=, decimal=, na_values= or convert_categoricals=False.{as_factor}"
    )


def events(levels: pd.Index) -> list[bool] | None:
    """Which of an outcome's levels count as the event: those that say yes or, of two that do not say, the last."""
    words = [re.findall(r"[^\W\d_]+", str(level).casefold()) for level in levels]
    said = [True if set(found[:1]) & _YES else False if set(found[:1]) & _NO else None for found in words]
    if len(levels) != 2:
        spellings = None not in said and all(len(found) == 1 for found in words)
        return list(map(bool, said)) if spellings else None
    # A lone letter says yes or no only beside the other: F beside M does not.
    if None in said:
        said = [None if len(found[0]) == 1 else answer for answer, found in zip(said, words, strict=True) if found]
    for marked, meaning in (
        ([answer is True for answer in said], True),
        ([answer is False for answer in said], False),
        ([bool(_NEGATIONS.intersection(found)) for found in words], False),
    ):
        if len(marked) == 2 and sum(marked) == 1:
            return [mark == meaning for mark in marked]
    return None if pd.api.types.is_numeric_dtype(levels) else [False, True]


def warn_of_spellings(name: str, levels: pd.Index) -> None:
    """Levels that differ only in capitals or spaces may be one level, or may be meant, as in a code."""
    spellings = defaultdict(list)
    for level in levels:
        if isinstance(level, str):
            spellings["".join(level.casefold().split())].append(level)
    if alike := [" and ".join(map(repr, sorted(found))) for found in spellings.values() if len(found) > 1]:
        warn(
            f"{name} has levels that differ only in capitals or spaces, and they are kept apart: {listing(alike, 3)}. "
            "If they mean the same, spell them alike, as with str.lower()."
        )
