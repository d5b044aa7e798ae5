"""The bias of a method that corrects nothing, estimated by its distance from the default's curve.

Correcting the method's own residuals finds too little. A network has fitted some of their noise, and the correction is
too smooth to undo a jump.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.threads import own_threads
from causalcurve.data.sample import Sample
from causalcurve.inference.fitted import CurveFunction, FittedCurve
from causalcurve.methods.base import Run
from causalcurve.methods.doubly_robust import DoublyRobust
from causalcurve.nuisance.audit import Audit

ALLOWS_FOR = "this method's bias, as estimated by its distance from the doubly robust curve"


def with_estimated_bias(fitted: FittedCurve, sample: Sample, run: Run) -> FittedCurve:
    """The same curve, with intervals that allow for its bias. Nothing is computed until they are asked for."""
    bias = EstimatedBias(fitted.curve, sample, run.seed)
    return replace(fitted, bias=bias, audit=bias, allows_for=ALLOWS_FOR, sampling_only=False)


@dataclass(frozen=True, eq=False)
class EstimatedBias:
    """As a curve function, a root of the expected squared bias: the distance, and the default's own allowance.

    It reports the default's audit too.
    """

    curve: CurveFunction
    sample: Sample
    seed: int

    def __call__(self, at: Array, deriv: int) -> Array:
        curve, bias, _ = self._default
        return np.vstack([self.curve(at, deriv) - curve(at, deriv), bias(at, deriv)])

    def describe(self) -> str:
        return self._default[2].describe()

    def table(self) -> pd.DataFrame:
        return self._default[2].table()

    @cached_property
    def _default(self) -> tuple[CurveFunction, CurveFunction, Audit]:
        from causalcurve.formula.model_frame import absorb_effects

        with own_threads(len(self.sample)):
            sample = self.sample if self.sample.meta.absorbed_columns else absorb_effects(self.sample)[0]
            default = DoublyRobust().fit(sample, Run(self.seed))
        assert default.bias
        return default.curve, default.bias, replace(cast(Audit, default.audit), of="in the doubly robust fit, ")
