"""A formula's covariates as the fit learned them, to be evaluated on new rows."""

import itertools
import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import BLOCK_CELLS
from causalcurve.data.covariates import Covariates
from causalcurve.errors import CausalCurveError
from causalcurve.formula.columns import complete_column, tidy_column
from causalcurve.formula.exposure import Exposure
from causalcurve.formula.frames import Frame, Header
from causalcurve.formula.levels import read_levels
from causalcurve.formula.missing import complete_rows, missing_rows
from causalcurve.formula.parse import Parsed
from causalcurve.formula.roles import outcome_values
from causalcurve.formula.terms import Evaluator, Learned
from causalcurve.formula.tokens import Aliases, Term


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
    unnamed: frozenset[str]  # the variables that only a dot brought in
    exposure: Exposure | None
    effects: list[Term]

    @classmethod
    def from_terms(cls, parsed: Parsed, evaluator: Evaluator, data: Mapping[str, pd.Series]) -> "Design":
        aliases, probes = parsed.aliases, []
        for code in dict.fromkeys(code for term in parsed.terms for code in term if code not in aliases.columns):
            values = evaluator.block(code).values
            first = values.reshape(len(values), -1)[:, 0]
            own = {name: data[name] for name in aliases.columns_in(code)}
            filled = [column.isna().argmax() for column in own.values() if column.hasnans]
            for at in (first.argmin(), first.argmax(), *filled):
                row = {name: column.iloc[[at]].reset_index(drop=True).copy() for name, column in own.items()}
                probes.append(Probe(code, row, values[at].copy(), 1e-6 * np.ptp(values, axis=0)))
        columns = [(name, term) for term in parsed.terms for name in evaluator.names(term)]
        names, sources = [name for name, _ in columns], [term for _, term in columns]
        bare = replace(aliases, available=Header(), scope={}, objects={})
        return cls(
            names,
            sources,
            bare,
            _Objects(aliases.objects),
            dict(evaluator.learned),
            probes,
            parsed.unnamed,
            parsed.exposure,
            parsed.effects,
        )

    @property
    def categorical_terms(self) -> list[Term | None]:
        """For each column of a categorical term, that term."""
        return [term if any(self.learned[c].levels is not None for c in term) else None for term in self.sources]

    @cached_property
    def variables(self) -> list[list[str]]:
        """The columns of the data that each column was made from."""
        return [self.aliases.columns_in(" ".join(term)) for term in self.sources]

    @property
    def effect_variables(self) -> list[str]:
        return self.aliases.columns_in(" ".join(itertools.chain(*self.effects)))

    def matrix(self, frame: Frame) -> tuple[Covariates, Array, Array]:
        """The columns for a frame's complete rows, their levels of the fixed effects, and which rows those are."""
        aliases = self._aliases()
        if moved := self._dependent_on_other_rows(aliases):
            raise CausalCurveError(
                f"{aliases.label(moved[0])} depends on the other rows, or has changed since the fit, so it would mean "
                "something else in new data. Use center() or scale(), or make it a column before fitting."
            )
        terms = list(dict.fromkeys(self.sources))
        needed = dict.fromkeys(itertools.chain(*self.variables, self.effect_variables))
        columns = {name: tidy_column(frame.raw(name)) for name in needed}
        codes = dict.fromkeys(itertools.chain(*terms, *self.effects))
        used = complete_rows(missing_rows(aliases, codes, columns), len(frame.index))
        if not used.any():
            raise CausalCurveError("newdata has no row with all the covariates. Fill or remove the missing values.")
        columns = {name: complete_column(column, used) for name, column in columns.items()}
        evaluator = Evaluator(aliases, columns, int(used.sum()), self.learned)
        levels = read_levels(evaluator, self.effects) if self.effects else np.empty((used.sum(), 0), dtype=int)
        return evaluator.matrix(terms), levels, used

    def exposures(self, frame: Frame, *, required: bool) -> Array | float:
        """Of new rows, where the outcome is a rate or a share, and they have what it takes."""
        needed = self.aliases.columns_in(self.exposure.size) if self.exposure else []
        if not self.exposure or not (required or all(name in frame.columns for name in needed)):
            return 1
        if lacking := [name for name in needed if name not in frame.columns]:
            raise CausalCurveError(
                f"An average rate weights each row by its exposure. Add {lacking[0]}, or pass weights=."
            )
        columns = {name: tidy_column(frame.raw(name)) for name in needed}
        return self.exposure.without_count().weights(self._aliases(), columns, len(frame.index))

    def where_known(self, columns: Mapping[str, pd.Series], outcome: str | None) -> Iterator[tuple[slice, Array]]:
        """Blocks of incomplete rows: the columns and then the outcome, with NaN where a row gives one no value."""
        aliases, size = self._aliases(), len(next(iter(columns.values())))
        skipped, step = set(self._dependent_on_other_rows(aliases)), BLOCK_CELLS // (len(self.names) + 1)
        places: dict[Term, list[int]] = {(outcome,): [-1]} if outcome else {}
        for place, term in enumerate(self.sources):
            places.setdefault(term, []).append(place)
        for rows in (slice(start, min(start + step, size)) for start in range(0, size, step)):
            values = np.full((rows.stop - rows.start, len(self.names) + 1), np.nan, order="F")
            for term in filter(skipped.isdisjoint, places):
                own = {name: columns[name][rows].reset_index(drop=True) for name in aliases.columns_in(" ".join(term))}
                known = complete_rows(missing_rows(aliases, term, own), len(values))
                if not known.any():
                    continue
                own = {name: complete_column(column, known) for name, column in own.items()}
                evaluator = Evaluator(aliases, own, int(known.sum()), self.learned, lenient=True)
                with suppress(CausalCurveError):
                    found = (
                        outcome_values(evaluator, term[0]) if term == (outcome,) else evaluator.matrix([term]).dense()
                    )
                    values[np.ix_(known, np.array(places[term]))] = found.reshape(len(found), -1)
            yield rows, values

    def _aliases(self) -> Aliases:
        return replace(self.aliases, objects=self.objects.get())

    def _dependent_on_other_rows(self, aliases: Aliases) -> list[str]:
        """The factors that give a row another value when that row stands alone."""

        def holds(probe: Probe) -> bool:
            with suppress(CausalCurveError):
                alone = Evaluator(aliases, probe.row, 1, self.learned).block(probe.code).values[0]
                return bool(np.all(np.abs(alone - probe.value) <= probe.tolerance))
            return False

        return [probe.code for probe in self.probes if not holds(probe)]
