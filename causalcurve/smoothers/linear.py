"""Inference for any smoother whose curve is a weighted sum of the outcomes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.inference.fitted import CurveFunction, Differenced, FittedCurve
from causalcurve.inference.influence import Sandwich
from causalcurve.inference.resampling import refit_each
from causalcurve.regression.spline import SplineRegression
from causalcurve.smoothers.spline import fit_unpenalised, penalised_regression

Kernel = Callable[[Rows], Array]  # each row's weight in the curve, one row of the result a dose


class LinearFit(Protocol):
    def values(self, at: Array) -> Array: ...

    def kernel(self, at: Array) -> Kernel: ...


def fit_linear_smoother(
    sample: Sample, sandwich: Sandwich, fit: Callable[[Sample], LinearFit], about: str
) -> FittedCurve:
    """A penalised spline stands in for the true curve: it gives the residuals, and the bias to allow for."""
    fitted = fit(sample)
    pilot = penalised_regression(sample, Family(), np.empty(0))
    pilot_root = Sandwich(sample).root(pilot.influence)
    coefficients = np.vstack([pilot.curve.coefficients, pilot_root, pilot.bias_root])
    inference = _Inference(sample, fitted, pilot, coefficients, sandwich)
    return FittedCurve(
        curve=Differenced.over(sample, fitted.values),
        influence=Differenced.over(sample, inference.influence),
        bias=Differenced.over(sample, inference.bias),
        unpenalised=partial(fit_unpenalised, sample, sandwich, np.empty(0)),
        refit=partial(refit_each, partial(_curve, fit)),
        df_resid=sample.df_resid(pilot.glm.edf),
        facts={"Smoother": about},
    )


def _curve(fit: Callable[[Sample], LinearFit], sample: Sample) -> CurveFunction:
    return Differenced.over(sample, fit(sample).values)


@dataclass(frozen=True, eq=False)
class _Inference:
    sample: Sample
    fit: LinearFit
    pilot: SplineRegression
    coefficients: Array  # the pilot's coefficients, then roots of their uncertainty
    sandwich: Sandwich

    def influence(self, at: Array) -> Array:
        kernel = self.fit.kernel(at)
        return self.sandwich.root(lambda rows: (kernel(rows) * self.pilot.residuals(rows)).T)

    def bias(self, at: Array) -> Array:
        kernel, basis = self.fit.kernel(at), self.pilot.curve.basis
        smoothed = self.sample.drop_covariates().chunks_for(len(at)).total(lambda rows: kernel(rows) @ basis(rows.dose))
        return self.coefficients @ (smoothed - basis(at)).T
