"""Checks on the arguments that users pass."""

import functools
import inspect
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any, ParamSpec, Self, TypeVar

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.process import warning_filters_kept
from causalcurve.errors import ArgumentError, CausalCurveError, quoted, suggest, users_frame

P = ParamSpec("P")
T = TypeVar("T")

MOST_JOBS = 10_000  # more cores than any one machine has


def _check_call(name: str, signature: inspect.Signature, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
    for keyword in keywords:
        if keyword not in signature.parameters:
            known = [parameter for parameter in signature.parameters if parameter != "self"]
            hint = suggest(keyword, known) or f" It takes: {', '.join(known) or 'no arguments'}."
            raise ArgumentError(f"{name}() has no argument {keyword!r}.{hint}")
    try:
        given = signature.bind(*args, **keywords).arguments
    except TypeError as error:
        raise ArgumentError(f"{name}(): {error}. Options are given by name.") from None
    for keyword, value in given.items():
        if isinstance(signature.parameters[keyword].default, bool):
            check_choice(keyword, value, (True, False))


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """A public call: a misspelt keyword or a lack of memory is a refusal, and the warning filters end as they began."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> T:
        _check_call(function.__name__, signature, args, keywords)
        try:
            with warning_filters_kept:
                return function(*args, **keywords)
        except MemoryError as error:
            raise CausalCurveError(
                f"{function.__name__}() ran out of memory. Use fewer rows, columns or doses, or pass a lazy frame."
            ) from error

    # help() would open with a screen of NumPy's typing. The docstrings give the types.
    plain = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    call.__signature__ = inspect.Signature(plain)  # type: ignore[attr-defined]
    return call


class Options:
    """Base of the frozen dataclasses that hold the options of a method or smoother."""

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        if args or keywords:  # unpickling passes neither
            _check_call(cls.__name__, inspect.signature(cls.__init__), (None, *args), keywords)
        return super().__new__(cls)


def check_choice(name: str, value: object, choices: Collection[Any]) -> None:
    if not isinstance(value, str | Real | np.bool_) or value not in choices:
        hint = suggest(value, map(str, choices)) if isinstance(value, str) else ""
        raise CausalCurveError(f"{name} must be one of {', '.join(map(repr, choices))}, not {quoted(value)}.{hint}")


def check_whole(name: str, value: object, least: int, most: float = np.inf) -> None:
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"of at least {least}" if most == np.inf else f"from {least} to {most:,}"
        raise CausalCurveError(f"{name} must be a whole number {limits}, not {quoted(value)}.")


def check_jobs(name: str, value: object) -> None:
    """As in joblib, -1 is all the cores, and -2 all but one."""
    if value is not None and not (isinstance(value, Integral) and int(value) < 0):
        check_whole(f"{name}, unless it is -1 for all cores,", value, 1, MOST_JOBS)


def check_between(name: str, value: object, low: float, high: float = np.inf, *, ends: str = "()") -> None:
    """`ends` says, as in interval notation, which of the limits are allowed."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool | np.timedelta64) else np.nan
    if not (low < number < high or (number, ends[0]) == (low, "[") or (number, ends[1]) == (high, "]")):
        raise CausalCurveError(f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {quoted(value)}.")


def as_numbers(name: str, values: object) -> Array:
    """One or more finite numbers, as a vector."""
    try:
        numbers = np.array(values, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.ndim != 1 or not numbers.size or not np.isfinite(numbers).all():
        raise CausalCurveError(f"{name} must be a finite number or a list of them, not {quoted(values)}.")
    return numbers


def resolve(name: str, value: object, named: Mapping[str, Callable[[], T]], kind: type) -> T:
    """The options object that `value` is, or names."""
    if isinstance(value, type) and issubclass(value, kind):
        raise CausalCurveError(f"{name} must be an object, not a class: write {value.__name__}().")
    if isinstance(value, kind):
        return value  # type: ignore[return-value]
    check_choice(name, value, named)
    return named[str(value)]()


def caller_scope() -> Mapping[str, Any]:
    """The names that the user could see where they made the call."""
    frame = users_frame()[0]
    return ChainMap(frame.f_locals, frame.f_globals) if frame else {}
