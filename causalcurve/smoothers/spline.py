"""The spline smoother."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalcurve.core.arrays import Array, independent_columns
from causalcurve.core.family import Family
from causalcurve.core.splines import NaturalSpline
from causalcurve.data.sample import Sample
from causalcurve.data.treatment import Treatment
from causalcurve.errors import CausalCurveError, quoted
from causalcurve.inference.fitted import VECTORISED, FittedCurve
from causalcurve.inference.influence import Sandwich
from causalcurve.options import as_numbers
from causalcurve.regression.glm import LINK_VARIANCE
from causalcurve.regression.smoothness import Prior
from causalcurve.regression.spline import Propagated, SplineRegression
from causalcurve.smoothers.base import Smoother

MOST_GIVEN_KNOTS = 200  # more were probably meant as a grid


@dataclass(frozen=True)
class Spline(Smoother):
    """A natural cubic spline of the dose.

    Parameters
    ----------
    knots : sequence of float, optional
        All the knots, of which the outer two are the boundary. The fit is then an unpenalised regression, and its
        intervals take the spline to be the true shape. Without knots, the spline is penalised.
    piles : bool
        Give a mass point at the lowest or highest dose a level of its own, as ``smoother="spline"`` does. Those that
        ``dose(t, mass_points=...)`` states always get one.

    Notes
    -----
    The penalty is a prior under which the slope changes at each knot by a normal amount, whose size is averaged over by
    marginal likelihood. Intervals add the expected squared bias under that prior. A binary outcome takes the logit
    link, and a Poisson one the log link.

    References
    ----------
    Wood (2017). Generalized Additive Models: An Introduction with R.

    Examples
    --------
    >>> Spline(knots=[0, 1, 2, 5])
    Spline(knots=(0.0, 1.0, 2.0, 5.0), piles=False)
    """

    knots: Sequence[float] | None = None
    piles: bool = False

    def __post_init__(self) -> None:
        if self.knots is not None:
            knots = np.sort(as_numbers("knots", self.knots))
            if not 2 <= len(knots) <= MOST_GIVEN_KNOTS or not np.diff(knots).all():
                raise CausalCurveError(
                    f"knots must list 2 to {MOST_GIVEN_KNOTS} different doses, the boundary among them, "
                    f"not {quoted(self.knots)}."
                )
            object.__setattr__(self, "knots", tuple(knots.tolist()))

    def basis(self, treatment: Treatment) -> NaturalSpline:
        mass_points, user = treatment.mass_points if self.piles else treatment.stated_mass_points, treatment.reported
        if self.knots is None:
            return NaturalSpline(treatment.knots(mass_points), mass_points)
        if not user.stated.is_identity and self.knots[0] <= 0:
            raise CausalCurveError(
                f"Under transform='log', knots must be positive doses, and {self.knots[0]:g} is not."
            )
        return NaturalSpline(user.stated(np.array(self.knots)), mass_points)

    def describe(self) -> str:
        return "penalised spline" if self.knots is None else f"natural spline with {len(self.knots)} given knots"

    def smooth(self, sample: Sample, sandwich: Sandwich, seed: int) -> FittedCurve:
        basis = self.basis(sample.treatment)
        if self.knots is not None:
            return fit_given(sample, sandwich, basis, self.describe())
        fit = penalised_regression(sample, sample.family, basis.mass_points)
        return replace(
            _fitted(sample, sandwich, fit, f"{self.describe()}, {fit.glm.edf:.1f} effective parameters"),
            bias=Propagated(fit.curve, fit.bias_root),
            unpenalised=partial(fit_unpenalised, sample, sandwich, basis.mass_points),
        )


def fit_given(sample: Sample, sandwich: Sandwich, basis: NaturalSpline, description: str) -> FittedCurve:
    """Unpenalised, and as in WeightIt without a correction for leverage."""
    gram = basis.gram(sample.drop_covariates().chunks.total(lambda rows: rows.weight @ basis.powers(rows.dose)))
    if np.diag(gram).min() < 1e-20 * len(sample) or not independent_columns(gram).all():
        doses = sample.treatment.reported.doses
        raise CausalCurveError(
            f"Too few distinct doses lie among the knots to fit the spline. {sample.meta.dose} runs from "
            f"{doses.low:g} to {doses.high:g}: use fewer knots, inside that range."
        )
    fit = SplineRegression.fit(sample, basis, sample.family, None)
    return _fitted(sample, replace(sandwich, hc3=False), fit, description)


def _fitted(sample: Sample, sandwich: Sandwich, fit: SplineRegression, description: str) -> FittedCurve:
    return FittedCurve(
        curve=fit.curve,
        influence=Propagated(fit.curve, sandwich.root(fit.influence)),
        refit=fit.refit,
        resampling=VECTORISED,
        df_resid=sample.df_resid(fit.glm.edf),
        link=sample.family,
        mass_points=fit.curve.basis.mass_points,
        facts={"Smoother": description},
    )


def fit_unpenalised(sample: Sample, sandwich: Sandwich, mass_points: Array) -> FittedCurve:
    """Least squares on half as many knots. The outcome has no say in its smoothing, so tests on it keep their size."""
    knots = sample.treatment.knots(mass_points, 0.5)
    fit = SplineRegression.fit(sample, NaturalSpline(knots, mass_points), Family(), None).leverage_corrected(sample)
    # With no penalty, the spline's own leverage already takes in the heavy rows.
    influence = Propagated(fit.curve, replace(sandwich, hc3=False).root(fit.influence))
    return FittedCurve(curve=fit.curve, influence=influence, refit=fit.refit, df_resid=sample.df_resid(fit.glm.edf))


def penalised_regression(sample: Sample, family: Family, mass_points: Array) -> SplineRegression:
    basis = NaturalSpline(sample.treatment.knots(mass_points), mass_points)
    scale = sample.dose_scale
    prior = Prior(basis, float(scale.centre), float(scale.sd), np.inf if family.linear else LINK_VARIANCE)
    return SplineRegression.fit(sample, basis, family, prior).leverage_corrected(sample)
