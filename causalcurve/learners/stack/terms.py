"""The terms of a spline model: one variable's basis functions, or the products of two or three variables'."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Protocol

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.basis import SplineBasis
from causalcurve.core.distribution import Distribution
from causalcurve.core.dose_basis import Break, DoseBasis
from causalcurve.core.scale import Scale
from causalcurve.core.splines import knot_count
from causalcurve.learners.base import Training, WholeSample

DOSE = -1
COVARIATE_KNOTS = 20  # finer patterns are left to cycles and kernels

TABULATED = 7  # functions of a covariate: the smoothest, which hold most of a term
BINS = 512  # of a covariate, so that its smoothest functions are nearly level within each

Factor = tuple[int, int, int]  # a variable, and the start and stop of its basis functions


@dataclass(frozen=True, order=True)
class Term:
    kind: str
    factors: tuple[Factor, ...]
    scaled: bool = False  # multiplied by the slope of an outer surface

    @cached_property
    def variables(self) -> tuple[int, ...]:
        return tuple(factor[0] for factor in self.factors)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(stop - start for _, start, stop in self.factors)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def of_dose_alone(self) -> bool:
        return set(self.variables) <= {DOSE}

    @property
    def label(self) -> str:
        """Terms with one label share a prior."""
        return f"{self.kind}*" if self.scaled else self.kind

    @property
    def identity(self) -> tuple[str, tuple[tuple[int, int], ...], bool]:
        """What stays when it is widened."""
        return self.kind, tuple(factor[:2] for factor in self.factors), self.scaled

    def widened(self, stops: Sequence[int]) -> "Term":
        return replace(
            self, factors=tuple((*factor[:2], stop) for factor, stop in zip(self.factors, stops, strict=True))
        )


def by_term(terms: Sequence[Term], coefficients: Array) -> Iterator[tuple[Term, Array]]:
    position = 0
    for term in terms:
        yield term, coefficients[..., position : position + term.size]
        position += term.size


def selected(terms: Sequence[Term], coefficients: Array, chosen: Callable[[Term], bool]) -> tuple[list[Term], Array]:
    """The chosen terms, and their coefficients."""
    features = np.repeat([chosen(term) for term in terms], [term.size for term in terms])
    return list(filter(chosen, terms)), coefficients[..., features]


class Expansion(Protocol):
    """Functions of some columns that act as one more variable, such as the harmonics of a cycle."""

    @property
    def columns(self) -> Sequence[int]: ...

    @property
    def roughness(self) -> Array: ...

    def __call__(self, covariates: Array, coefficients: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Table:
    """A covariate's basis on bins. They widen away from its middle, so that tails are covered with no sorting."""

    middle: float  # standardised, as is the width
    width: float
    functions: Array

    @classmethod
    def from_basis(cls, basis: SplineBasis, scale: Scale) -> "Table":
        knots = scale(basis.spline.knots)
        lower, middle, upper = knots[[len(knots) // 4, len(knots) // 2, -1 - len(knots) // 4]].tolist()
        places = (np.arange(BINS + 1).clip(max=BINS - 1) + 0.5) * 2 / BINS - 1
        centres = middle + (upper - lower) * places / (1 - np.abs(places))
        return cls(middle, upper - lower, basis(scale.undo(centres))[:, :TABULATED].T.astype(np.float32, order="C"))

    def bins(self, standard: Array) -> Array:
        place = standard - self.middle
        place /= np.abs(place) + self.width
        return ((place + 1) * (BINS / 2)).astype(np.intp)


class Bases:
    """The basis of each variable. Those of the covariates are built when first needed."""

    def __init__(self, training: Training, whole: WholeSample, dose: DoseBasis | None = None) -> None:
        self._training, self._doses, self._size = training, whole.doses, whole.size
        self.scale, self.width = whole.scale, training.covariates.shape[1]
        self._bases: dict[int, tuple[SplineBasis, Table] | None] = whole.bases
        self.expansions: dict[int, Expansion] = {}  # numbered after the covariates
        self.of_dose = dose or (None if training.dose is None else self.dose_basis())

    def __getstate__(self) -> dict[str, object]:
        """A fitted model has built every basis that it uses, so it travels without the rows."""
        return vars(self) | {"_training": None, "_doses": None}

    def dose_basis(self, crowding: float | None = None, breaks: Sequence[Break] = ()) -> DoseBasis:
        training, doses = self._training, self._doses
        assert doses
        mass_points, heaps = (doses.among(given) for given in (training.mass_points, training.heaps))
        return DoseBasis(doses, knot_count(self._size), mass_points, heaps, breaks, crowding)

    def dose(self, doses: Array, deriv: int = 0, *, continuous: bool = False) -> Array:
        """The columns that a model's loadings multiply."""
        return self.of_dose.with_constant(doses, deriv, continuous=continuous) if self.of_dose else np.ones((1, 1))

    def basis(self, variable: int) -> SplineBasis | None:
        """None for a covariate with too few values to bend."""
        built = self._built(variable)
        return built[0] if built else None

    def table(self, variable: int) -> Table:
        built = self._built(variable)
        assert built
        return built[1]

    def _built(self, variable: int) -> tuple[SplineBasis, Table] | None:
        if variable not in self._bases:
            values = Distribution.from_values(self._training.covariates[:, variable], self._training.weight)
            curved = len(values.values) > 2 and np.isfinite(self.scale.sd[variable])
            basis = SplineBasis(values, COVARIATE_KNOTS) if curved else None
            self._bases[variable] = (basis, Table.from_basis(basis, self.scale[variable])) if basis else None
        return self._bases[variable]

    def expand(self, expansion: Expansion) -> int:
        variable = self.width + len(self.expansions)
        self.expansions[variable] = expansion
        return variable

    def columns_of(self, term: Term) -> list[int]:
        """The covariates that it rests on."""
        owned = (self.expansions[one].columns if one in self.expansions else [one] for one in term.variables)
        return [column for columns in owned for column in columns if column != DOSE]

    @property
    def crossing(self) -> Array:
        assert self.of_dose
        return self.of_dose.crossing

    def roughness(self, variable: int) -> Array:
        basis = self.of_dose if variable == DOSE else self.expansions.get(variable) or self.basis(variable)
        return np.ones(1) if basis is None else basis.roughness

    def size(self, variable: int) -> int:
        """For the dose, that of its spline."""
        return self.of_dose.smooth if variable == DOSE and self.of_dose else len(self.roughness(variable))

    def roughnesses(self, term: Term) -> Array:
        if term.kind == "line":
            return np.ones(1)
        parts = [self.roughness(variable)[start:stop] for variable, start, stop in term.factors]
        product = reduce(np.multiply.outer, parts, np.ones(1)).ravel()
        return product / product.min()
