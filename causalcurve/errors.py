"""The package's refusals and warnings."""

import difflib
import importlib
import inspect
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType, ModuleType
from typing import Any

LONGEST_QUOTE = 80  # a line of a terminal
_group: ContextVar[str] = ContextVar("group", default="")
_later_copy: ContextVar[bool] = ContextVar("later_copy", default=False)
_FIGURES = re.compile(r"[-+\d.,]+")
_given: ContextVar[list[str] | None] = ContextVar("given", default=None)


class CausalCurveError(ValueError):
    """A refusal. The message names the cause and the remedy.

    Examples
    --------
    >>> import causalcurve as cc
    >>> try:
    ...     cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + agee", cc.datasets.nhefs())
    ... except cc.CausalCurveError as error:
    ...     print("Did you mean 'age'?" in str(error))
    True
    """


class ArgumentError(CausalCurveError, TypeError):
    """A call with an unknown or missing argument."""


class BalanceError(CausalCurveError):
    """No weights meet the balance constraints."""


class CausalCurveWarning(UserWarning):
    """The result stands, but deserves a second look.

    Examples
    --------
    >>> import warnings
    >>> import causalcurve as cc
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", cc.CausalCurveWarning)  # stop at any doubt
    ...     cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age", cc.datasets.nhefs(), "ebal").nobs
    1566
    """


def users_frame() -> tuple[FrameType | None, int]:
    """The nearest caller outside the package, and how far up the stack it is."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str) -> None:
    """Warn at the user's line, however deep in the package the cause was found."""
    message = _group.get() + message
    if (given := _given.get()) is not None:
        if _later_copy.get() and _FIGURES.sub("", message) in (_FIGURES.sub("", earlier) for earlier in given):
            return
        given.append(message)
    warnings.warn(message, CausalCurveWarning, stacklevel=users_frame()[1])


@contextmanager
def warnings_recorded() -> Iterator[list[str]]:
    """The warnings that a block gives, so that the result's summary can repeat them."""
    given: list[str] = []
    token = _given.set(given)
    try:
        yield given
    finally:
        _given.reset(token)


@contextmanager
def in_group(by: str | None, label: Any) -> Iterator[None]:
    """Makes the refusals and warnings of a block say which group they are about."""
    where = "" if by is None else f"Where {by} is {label}: "
    token = _group.set(where)
    try:
        yield
    except CausalCurveError as error:
        error.args = (f"{where}{error}",)
        raise
    finally:
        _group.reset(token)


@contextmanager
def in_copy(number: int, count: int) -> Iterator[None]:
    """A refusal names the imputed copy. A warning that an earlier copy gave, but for its figures, is not repeated."""
    token = _later_copy.set(number > 0)
    try:
        yield
    except CausalCurveError as error:
        error.args = (f"In imputed copy {number + 1} of {count}: {error}",) if number else error.args
        raise
    finally:
        _later_copy.reset(token)


def suggest(name: str, known: Iterable[str], likeness: float = 0.75) -> str:
    """A sentence that offers the nearest known name, or nothing when none is near enough to be a slip of the hand."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=likeness)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def quoted(value: object) -> str:
    """What the user passed or, where that would fill the message, its kind."""
    text = repr(value)
    if len(text) <= LONGEST_QUOTE and "\n" not in text:
        return text
    return f"{text[:LONGEST_QUOTE]}..." if isinstance(value, str) else f"this {type(value).__name__}"


def listing(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CausalCurveError(
            f'This needs the {module} package. In your clone of causalcurve, run: pip install ".[{extra}]"'
        ) from error
