"""Functions of the dose and of the covariates, which a search can add to the first moments."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample

DOSE, EXPECTED_DOSE = -1, -2  # the variables that are not columns of the covariates
SCORES = np.linspace(-3, 3, 25)  # the normal scores at which ranks are tabulated; outliers stop at the ends
FORMS = {"value": "{}", "rank": "rank({})", "square": "rank({})^2", "bend": "bend({}, {:g})", "at": "({} = {:g})"}


class Shape(NamedTuple):
    """A function of one variable: its "value", its "rank", that rank's "square", a "bend", or being "at" a value."""

    variable: int
    kind: str
    which: float = 0  # a bend's half waves over the ranks, or the value


Feature = tuple[Shape, ...]  # their product


class Term(NamedTuple):
    """The two are made uncorrelated, and keep their means."""

    of_dose: Feature
    of_covariates: Feature

    @property
    def is_plain(self) -> bool:
        return is_plain(self.of_dose) and is_plain(self.of_covariates)


def is_plain(feature: Feature) -> bool:
    """Whether it is of one observed variable, with no square or bend."""
    return len(feature) == 1 and feature[0].kind in ("value", "rank", "at") and feature[0].variable != EXPECTED_DOSE


@dataclass(frozen=True, eq=False)
class Ranks:
    """Normal scores of mid-ranks, which a change of sign only mirrors."""

    knots: Array
    scores: Array

    @classmethod
    def from_distribution(cls, observed: Distribution) -> "Ranks":
        middle = observed.cumulative - observed.mass / observed.mass.sum() / 2
        shares = np.clip(ndtr(SCORES), middle[0], middle[-1])
        return cls(np.interp(shares, middle, observed.values), ndtri(shares))

    def __call__(self, values: Array) -> Array:
        return np.interp(values, self.knots, self.scores)


@dataclass(frozen=True, eq=False)
class Additions:
    """Terms, with what it takes to compute them on any rows."""

    ranks: Mapping[int, Ranks]
    terms: tuple[Term, ...] = ()
    # The expected dose is linear in the covariates and in some of their features.
    slopes: Array = field(default_factory=lambda: np.empty(0))
    feature_slopes: Mapping[Feature, float] = field(default_factory=dict)
    kept: tuple[Feature, ...] = ()  # further features that keep their means

    @property
    def features(self) -> list[Feature]:
        return list(dict.fromkeys(feature for term in (*self.terms, self.kept) for feature in term))


class Features:
    """On some rows. Each shape is computed once."""

    def __init__(self, additions: Additions, rows: Rows) -> None:
        self._additions, self._rows, self._known = additions, rows, dict[Shape, Array]()

    def __call__(self, features: Sequence[Feature]) -> Array:
        matrix = np.empty((len(self._rows), len(features)), order="F")
        for column, feature in zip(matrix.T, features, strict=True):
            column[:] = self[feature[0]] if len(feature) == 1 else math.prod(self[shape] for shape in feature)
        return matrix

    def __getitem__(self, shape: Shape) -> Array:
        if shape not in self._known:
            self._known[shape] = self._compute(*shape)
        return self._known[shape]

    def _compute(self, variable: int, kind: str, which: float) -> Array:
        if kind == "value":
            return self._read(variable)
        if kind == "at":
            return 1.0 * (self[Shape(variable, "value")] == which)
        if kind == "rank":
            return self._additions.ranks[variable](self[Shape(variable, "value")])
        if kind == "square":
            return self[Shape(variable, "rank")] ** 2
        if which == 1:
            return -np.cos(np.pi * ndtr(self[Shape(variable, "rank")]))
        # Chebyshev's recurrence gives the shorter waves.
        first, last = (self[Shape(variable, "bend", waves)] for waves in (1, which - 1))
        return 2 * first * last - (self[Shape(variable, "bend", which - 2)] if which > 2 else 1)

    def _read(self, variable: int) -> Array:
        rows, slopes = self._rows, self._additions.feature_slopes
        if variable == EXPECTED_DOSE:
            return rows.covariates.times(self._additions.slopes) + self(list(slopes)) @ list(slopes.values())
        if variable == DOSE:
            return rows.dose
        if (coded := rows.covariates.coded)[variable]:
            return rows.covariates.select([variable]).dense()[:, 0]
        return rows.covariates.numbers[:, np.count_nonzero(~coded[:variable])]


def feature_name(feature: Feature, sample: Sample) -> str:
    def name(variable: int, kind: str, which: float) -> str:
        if variable >= 0 and sample.two_valued[variable]:
            return sample.terms[variable]
        dose = f"log({sample.meta.dose})" if sample.treatment.original else sample.meta.dose
        column = {DOSE: dose, EXPECTED_DOSE: f"expected {dose}"}.get(variable) or sample.terms[variable]
        return FORMS[kind].format(column, which)

    return ":".join(name(*shape) for shape in feature)
