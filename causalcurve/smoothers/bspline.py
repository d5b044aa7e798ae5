"""The unpenalised B-spline."""

from dataclasses import dataclass

import numpy as np

from causalcurve.core.bsplines import BSplineBasis
from causalcurve.data.sample import Sample
from causalcurve.data.treatment import Treatment
from causalcurve.inference.fitted import FittedCurve
from causalcurve.inference.influence import Sandwich
from causalcurve.options import check_whole
from causalcurve.smoothers.base import Smoother
from causalcurve.smoothers.spline import MOST_GIVEN_KNOTS, fit_given


@dataclass(frozen=True)
class BSpline(Smoother):
    """An unpenalised B-spline of the dose.

    Parameters
    ----------
    degree : {1, 2, 3}
        Of the polynomial pieces.
    knots : int
        The number of inner knots, at evenly spaced quantiles of the doses. With none, the curve is one polynomial.

    Notes
    -----
    Intervals take the spline to be the true shape. In `did`, each cohort and period gets a fit of its own.

    Examples
    --------
    >>> BSpline(degree=3, knots=2)
    BSpline(degree=3, knots=2)
    """

    degree: int = 3
    knots: int = 0

    def __post_init__(self) -> None:
        check_whole("degree", self.degree, 1, 3)
        check_whole("knots", self.knots, 0, MOST_GIVEN_KNOTS)

    def basis(self, treatment: Treatment) -> BSplineBasis:
        """Quantiles are interpolated between the ordered doses, as R's are."""
        doses = treatment.reference.without(treatment.stated_mass_points)
        rows = doses.mass.sum()
        rank = np.arange(1, self.knots + 1) * (rows - 1) / (self.knots + 1)
        below, above = (doses.quantile((np.floor(rank) + step) / rows) for step in (0.5, 1.5))
        knots = np.unique(np.r_[doses.low, below + rank % 1 * (above - below), doses.high])
        return BSplineBasis(knots, self.degree, treatment.stated_mass_points)

    def describe(self) -> str:
        return f"B-spline of degree {self.degree}, with {self.knots or 'no'} inner knot{'' if self.knots == 1 else 's'}"

    def smooth(self, sample: Sample, sandwich: Sandwich, seed: int) -> FittedCurve:
        return fit_given(sample, sandwich, self.basis(sample.treatment), self.describe())
