"""Subclassification on the propensity function (Imai and van Dyk 2004)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.polynomial import Polynomial

from causalcurve.core.arrays import Array
from causalcurve.core.doses import Doses
from causalcurve.core.estimate import Estimate, Shape
from causalcurve.core.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.inference.resampling import refit_each
from causalcurve.methods.base import Method, Run
from causalcurve.options import check_whole
from causalcurve.propensity.choice import fit_dose_model


@dataclass(frozen=True, kw_only=True)
class Subclassification(Method):
    """Split the rows by their expected dose, fit a polynomial in the dose within each class, and average the classes.

    The expected dose is linear in the covariates, and each class's regression adjusts for it too. Every class is
    extrapolated to every dose. Intervals come from 100 bootstrap refits, made on first request.

    Parameters
    ----------
    classes
        The number of classes, of equal weight.
    degree
        The degree of the polynomials.

    Examples
    --------
    >>> Subclassification(classes=10)
    Subclassification(classes=10, degree=3)
    """

    title = "Subclassification"

    classes: int = 5
    degree: int = 3

    def __post_init__(self) -> None:
        check_whole("classes", self.classes, 1, 100)
        check_whole("degree", self.degree, 1, 6)

    def estimate(self, sample: Sample, run: Run) -> Estimate:
        return Estimate(
            curve=self._curve(sample),
            spread=None,
            refit=partial(refit_each, self._curve),
            freedom=sample.freedom(self.classes * (self.degree + 2)),
            sampling_only=True,
            facts={"Classes": f"{self.classes}, each with a polynomial of degree {self.degree}"},
        )

    def _curve(self, sample: Sample) -> Shape:
        rows, index = sample.rows, fit_dose_model("normal", sample, seed=0)[0].parameters(sample.rows)[:, 0]
        member = np.searchsorted(
            Doses.of(index, rows.weight).quantile(np.arange(1, self.classes) / self.classes), index
        )
        degree, average = min(self.degree, len(sample.doses.values) - 1), np.zeros(1)
        for number in np.unique(member):
            part, score = rows[member == number], index[member == number]
            if len(np.unique(part.dose)) <= degree or len(part) <= degree + 2:
                raise CausalCurveError("A class has too few distinct doses. Use fewer classes, or a lower degree.")
            powers = np.vander(sample.dose_scale(part.dose), degree + 1, increasing=True)
            design = np.column_stack([powers, score - np.average(score, weights=part.weight)])
            root = np.sqrt(part.weight)
            slopes = np.linalg.lstsq(design * root[:, None], sample.outcome_scale(part.outcome) * root, rcond=1e-9)[0]
            average = average + part.weight.sum() / len(rows) * slopes[:-1]
        centre, spread = sample.dose_scale.centre, sample.dose_scale.spread
        standard = Polynomial(average, domain=[centre - spread, centre + spread])
        return partial(_read, standard * float(sample.outcome_scale.spread) + float(sample.outcome_scale.centre))


def _read(curve: Polynomial, at: Array, order: int) -> Array:
    return curve.deriv(order)(at)
