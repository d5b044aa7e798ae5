"""A formula's covariates as the fit learned them, to be evaluated on new rows."""

import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError
from causalcurve.formula.frames import Frame, complete_column, tidy_column
from causalcurve.formula.parse import Parsed, Term
from causalcurve.formula.terms import Evaluator, Learned
from causalcurve.formula.tokens import Aliases


@dataclass(frozen=True)
class Probe:
    """One of the fit's rows, and the value that a computed factor had in it."""

    code: str
    row: dict[str, pd.Series]
    value: Array
    tolerance: Array


class _Objects:
    """A formula's functions and constants. One that cannot be pickled costs predictions, and never the fit."""

    def __init__(self, held: dict[str, Any] | bytes) -> None:
        self._held = held

    def __reduce__(self) -> tuple[Any, ...]:
        from joblib import wrap_non_picklable_objects

        if isinstance(self._held, dict):
            with suppress(Exception):
                return _Objects, (pickle.dumps(wrap_non_picklable_objects(self._held, keep_wrapper=False)),)
        return _Objects, (self._held if isinstance(self._held, bytes) else b"",)

    def get(self) -> dict[str, Any]:
        try:
            return self._held if isinstance(self._held, dict) else pickle.loads(self._held)
        except Exception as error:
            raise CausalCurveError(
                "A function in the formula did not survive pickling. Fit again here, or make its result a column."
            ) from error


@dataclass(frozen=True, eq=False)
class Design:
    names: list[str]  # of the columns
    sources: list[Term]  # the term that made each column
    aliases: Aliases
    objects: _Objects
    learned: dict[str, Learned]
    probes: list[Probe]

    @classmethod
    def of(
        cls, parsed: Parsed, evaluator: Evaluator, data: Mapping[str, pd.Series], names: list[str], sources: list[Term]
    ) -> "Design":
        aliases, probes = parsed.aliases, []
        for code in dict.fromkeys(code for term in parsed.terms for code in term if code not in aliases.columns):
            values = evaluator.block(code).values
            first = values.reshape(len(values), -1)[:, 0]
            for at in (first.argmin(), first.argmax()):
                row = {name: data[name].iloc[[at]].reset_index(drop=True).copy() for name in aliases.columns_in(code)}
                probes.append(Probe(code, row, values[at].copy(), 1e-6 * np.ptp(values, axis=0)))
        bare = replace(aliases, available=(), scope={}, objects={})
        return cls(names, sources, bare, _Objects(aliases.objects), dict(evaluator.learned), probes)

    @property
    def categorical_terms(self) -> list[Term | None]:
        """For each column of a categorical term, that term."""
        return [term if any(self.learned[c].levels is not None for c in term) else None for term in self.sources]

    @cached_property
    def variables(self) -> list[list[str]]:
        """The columns of the data that each column was made from."""
        return [self.aliases.columns_in(" ".join(term)) for term in self.sources]

    def matrix(self, frame: Frame) -> tuple[Array, Array]:
        """The columns for a frame's complete rows, and which rows those are."""
        aliases = replace(self.aliases, objects=self.objects.get())
        for probe in self.probes:
            self._check(aliases, probe)
        needed = dict.fromkeys(name for names in self.variables for name in names)
        columns = {name: tidy_column(frame.raw(name)) for name in needed}
        used = np.ones(len(frame.index), dtype=bool)
        for column in columns.values():
            used &= column.notna().to_numpy()
        if not used.any():
            raise CausalCurveError("newdata has no row with all the covariates. Fill or remove the missing values.")
        columns = {name: complete_column(column, used) for name, column in columns.items()}
        evaluator = Evaluator(aliases, columns, int(used.sum()), self.learned)
        return evaluator.matrix(list(dict.fromkeys(self.sources)))[0], used

    def _check(self, aliases: Aliases, probe: Probe) -> None:
        """A factor that gives a row another value when that row stands alone would mean something else in new data."""
        with suppress(CausalCurveError):
            alone = Evaluator(aliases, probe.row, 1, self.learned).block(probe.code).values[0]
            if np.all(np.abs(alone - probe.value) <= probe.tolerance):
                return
        raise CausalCurveError(
            f"{aliases.label(probe.code)} depends on the other rows, or has changed since the fit, so it would mean "
            "something else in new data. Use center() or scale(), or make it a column before fitting."
        )
