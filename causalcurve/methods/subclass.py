"""Subclassification on the propensity function (Imai and van Dyk 2004)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.scale import Scale
from causalcurve.data.linear import LinearDesign
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.data.transform import Transform
from causalcurve.errors import CausalCurveError
from causalcurve.inference.fitted import CurveFunction, FittedCurve
from causalcurve.inference.resampling import refit_each
from causalcurve.methods.base import Method, Run
from causalcurve.methods.estimated_bias import with_estimated_bias
from causalcurve.nuisance.dose_model import Normal, refuse_stated_mass_points
from causalcurve.options import check_whole


@dataclass(frozen=True, kw_only=True)
class Subclassification(Method, name="subclass"):
    """Split the rows by their expected dose, fit a polynomial in the dose within each class, and average the classes.

    Parameters
    ----------
    classes : int
        The number of classes, of equal weight.
    degree : int
        The degree of the polynomials. For a skewed dose, they are in its logarithm.

    Notes
    -----
    It assumes that the expected dose is linear in the covariates, and that the curve is a polynomial. Each class's
    regression adjusts for the expected dose too, and is extrapolated to every dose. Intervals come from 100 bootstrap
    refits, made on first request, and allow for the curve's distance from that of `DoublyRobust`.

    References
    ----------
    Imai and van Dyk (2004). Causal inference with general treatment regimes. Journal of the American Statistical
    Association.

    Examples
    --------
    >>> import causalcurve as cc
    >>> design = cc.simulate.hirano_imbens(500)
    >>> fit = cc.dose_response(design.formula, design.data, cc.Subclassification(classes=4))
    >>> fit.coef([0.1, 1]).is_monotonic_decreasing
    True
    """

    title = "Subclassification"
    scales_out = True

    classes: int = 5
    degree: int = 3

    def __post_init__(self) -> None:
        check_whole("classes", self.classes, 1, 100)
        check_whole("degree", self.degree, 1, 6)

    def fit(self, sample: Sample, run: Run) -> FittedCurve:
        refuse_stated_mass_points(sample)
        if len(sample) < self.classes * (self.degree + 4):
            raise CausalCurveError(f"{len(sample)} rows are too few for these classes. Use fewer, or a lower degree.")
        basis = _Polynomial(
            sample.treatment.symmetrising, sample.treatment.mass_points, min(self.degree, len(sample.doses.values) - 1)
        )
        curve = partial(self._curve, design := LinearDesign.from_sample(sample), basis)
        fitted = FittedCurve(
            curve=curve(sample),
            influence=None,
            refit=partial(refit_each, curve),
            df_resid=sample.df_resid(self.classes * (self.degree + 2)),
            mass_points=basis.mass_points,
            dose_model=Normal.fit(sample, design, basis.transform),
            facts={
                "Classes": f"{self.classes}, with polynomials of degree {self.degree} in the {basis.transform.name}"
            },
        )
        return with_estimated_bias(fitted, sample, run)

    def _curve(self, design: LinearDesign, basis: "_Polynomial", sample: Sample) -> CurveFunction:
        index = Normal.fit(sample, design, basis.transform).location
        cuts = sample.distribution(index).quantile(np.arange(1, self.classes) / self.classes)

        def products(rows: Rows) -> Array:
            columns = np.column_stack([basis(rows.dose, 0), index(rows), sample.outcome_scale(rows.outcome)])
            members = cuts.searchsorted(columns[:, -2]) == np.arange(self.classes)[:, None]
            return np.array([weighted_gram(columns[member], rows.weight[member]) for member in members])

        grams = sample.chunks.total(products)
        overall, coefficients = grams.sum(axis=0), np.zeros(grams.shape[1] - 2)
        for own in grams[grams[:, 0, 0] > 0]:
            # A trace of the whole sample settles what a class's own doses cannot, such as the level of a mass point.
            gram = own + 1e-6 * overall
            fitted = np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1], rcond=1e-12)[0]
            fitted[0] += fitted[-1] * gram[0, -2] / gram[0, 0]  # at the class's mean index
            coefficients += fitted[:-1] * gram[0, 0] / overall[0, 0]
        return partial(_read, basis, coefficients, sample.outcome_scale)


@dataclass(frozen=True, eq=False)
class _Polynomial:
    transform: Transform
    mass_points: Array
    degree: int

    def __call__(self, dose: Array, deriv: int) -> Array:
        powers = np.polynomial.polynomial.polyvander(self.transform(dose), self.degree)
        if deriv:
            powers = np.roll(powers, 1, axis=1) * np.arange(self.degree + 1) * self.transform.slope(dose)[:, None]
        return np.column_stack([powers, (dose[:, None] == self.mass_points) * (1 - deriv)])


def _read(basis: _Polynomial, coefficients: Array, scale: Scale, at: Array, deriv: int) -> Array:
    return basis(at, deriv) @ coefficients * scale.sd + (1 - deriv) * scale.centre
