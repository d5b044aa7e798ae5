"""Local polynomial regression, as R's `loess` computes it with `surface = "direct"`."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.inference.fitted import FittedCurve
from causalcurve.inference.influence import Sandwich
from causalcurve.options import check_between, check_whole
from causalcurve.smoothers.base import Smoother
from causalcurve.smoothers.linear import Kernel, fit_linear_smoother
from causalcurve.smoothers.validation import cross_validate

SPANS = (1.0, 0.75, 0.55, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05)  # each about 0.7 times the last
FEWEST_NEIGHBOURS = 30  # for a local parabola


@dataclass(frozen=True, kw_only=True)
class Loess(Smoother):
    """LOESS: at each dose, a polynomial fitted to the nearest rows with tricube weights.

    Parameters
    ----------
    span : float, optional
        The share of the rows in each neighbourhood. By default it is cross-validated.
    degree : int
        1 for local lines, 2 for local parabolas.

    Notes
    -----
    It equals R's ``loess`` with ``surface = "direct"``. Intervals allow for the bias that it would have if a penalised
    spline were the truth.

    References
    ----------
    Cleveland and Devlin (1988). Locally weighted regression. Journal of the American Statistical Association.

    Examples
    --------
    >>> Loess(span=0.75)
    Loess(span=0.75, degree=2)
    """

    span: float | None = None
    degree: int = 2

    def __post_init__(self) -> None:
        check_whole("degree", self.degree, 1, 2)
        if self.span is not None:
            check_between("span", self.span, 0, 1, ends="(]")

    def smooth(self, sample: Sample, sandwich: Sandwich, seed: int) -> FittedCurve:
        span = self.span
        if span is None:
            spans = [span for span in SPANS if span == 1 or span * len(sample) >= FEWEST_NEIGHBOURS]
            span = cross_validate(sample, spans, partial(self._predict, sample), seed)
        about = f"LOESS of degree {self.degree}, span {span:g}{'' if self.span else ' (cross-validated)'}"
        return fit_linear_smoother(sample, sandwich, partial(_LocalFit, span=span, degree=self.degree), about)

    def _predict(self, sample: Sample, span: float, dose: Array, outcome: Array, mass: Array) -> Array:
        scale = sample.dose_scale
        radius = _radius(sample, dose * scale.sd + scale.centre, span, self.degree) / scale.sd
        window = _Window(dose, radius, self.degree)
        return window.kernel(dose, mass, window.solve(window.moments(dose, mass))) @ outcome


def _radius(sample: Sample, at: Array, span: float, degree: int) -> Array:
    """The distance to the farthest neighbour, widened where ties leave too few distinct doses for the polynomial."""
    values, cumulative = sample.doses.values, np.r_[0, sample.doses.cumulative]
    share = np.floor(span * sample.repeats + 1e-9) / sample.repeats * (1 - 1e-11)

    def last(first: Array) -> Array:
        return np.maximum(np.searchsorted(cumulative, cumulative[first] + share) - 1, first + degree + 1)

    def reach(first: Array) -> tuple[Array, Array]:
        end = last(first)
        return at - values[first], np.where(end < len(values), values[np.minimum(end, len(values) - 1)] - at, np.inf)

    if len(values) < degree + 2:
        return np.full(len(at), 2 * np.ptp(values))
    # Bisect for the run of doses that holds the share and is most nearly centred on each target.
    low, high = np.zeros(len(at), dtype=int), np.full(len(at), len(values) - 1)
    while (high - low > 1).any():
        middle = (low + high) // 2
        too_far_left = np.greater(*reach(middle))
        low, high = np.where(too_far_left, middle, low), np.where(too_far_left, high, middle)
    radius = np.minimum(np.maximum(*reach(low)), np.maximum(*reach(high)))
    inside = np.searchsorted(values, at + 0.99 * radius) - np.searchsorted(values, at - 0.99 * radius)
    return np.where(inside > degree, radius, 1.25 * radius)


@dataclass(frozen=True, eq=False)
class _Window:
    at: Array
    radius: Array
    degree: int

    def _tricube(self, dose: Array) -> tuple[Array, Array]:
        offset = dose - self.at[:, None]
        offset *= 1 / self.radius[:, None]
        taper = np.abs(offset)
        taper *= taper * taper
        taper = np.maximum(np.subtract(1, taper, out=taper), 0, out=taper)
        taper *= taper * taper
        return offset, taper

    def moments(self, dose: Array, weights: Array) -> Array:
        """Sums of weight x taper x offset^k, for one column of weights or several."""
        offset, term = self._tricube(dose)
        sums = [term @ weights]
        for _ in range(2 * self.degree):
            term *= offset
            sums.append(term @ weights)
        return np.stack(sums, axis=1)

    def solve(self, moments: Array) -> Array:
        """The polynomial in the offset that, times the taper, gives each row's weight in the local intercept."""
        powers = np.arange(self.degree + 1)
        return np.linalg.pinv(moments[:, powers[:, None] + powers], rcond=1e-13, hermitian=True)[:, 0]

    def kernel(self, dose: Array, mass: Array, polynomial: Array) -> Array:
        offset, taper = self._tricube(dose)
        kernel = polynomial[:, -1:] * offset
        for coefficient in polynomial.T[-2:0:-1]:
            kernel += coefficient[:, None]
            kernel *= offset
        kernel += polynomial[:, :1]
        kernel *= taper
        kernel *= mass
        return kernel


@dataclass(frozen=True, eq=False)
class _LocalFit:
    sample: Sample
    span: float
    degree: int

    def _solve(self, at: Array) -> tuple[_Window, Array, Array]:
        window = _Window(at, _radius(self.sample, at, self.span, self.degree), self.degree)
        centre = self.sample.outcome_scale.centre

        def sums(rows: Rows) -> Array:
            return window.moments(rows.dose, np.column_stack([rows.mass, rows.mass * (rows.outcome - centre)]))

        moments = self.sample.drop_covariates().chunks_for(len(at)).total(sums)
        polynomial = window.solve(moments[..., 0])
        return window, polynomial, centre + np.vecdot(polynomial, moments[:, : self.degree + 1, 1])

    def values(self, at: Array) -> Array:
        return self._solve(at)[2]

    def kernel(self, at: Array) -> Kernel:
        window, polynomial, _ = self._solve(at)
        return lambda rows: window.kernel(rows.dose, rows.mass, polynomial)
