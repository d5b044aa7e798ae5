"""The forms that a cell's excess change may take in the dose."""

from dataclasses import dataclass, field

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.basis import SplineBasis
from causalcurve.core.splines import NaturalSpline
from causalcurve.data.treatment import Treatment
from causalcurve.panel.units import Panel
from causalcurve.regression.glm import Features, SplineFeatures
from causalcurve.regression.smoothness import Prior

OWN_BENDS = 2  # by which a cell may depart from the shared curve, besides its slope


@dataclass(frozen=True, eq=False)
class Shape:
    """A cell's coefficients are those that all cells share, plus its own in some directions, a column each."""

    dose: Array  # of each unit, on the model's scale
    spline: NaturalSpline | None  # without one, the basis is the first powers of the dose
    free: Array  # the directions in which a cell is on its own
    shrunk: Array  # those in which it departs from the rest only as far as the data show
    needed: Array  # the shared directions that have no penalty, and so must be identified
    prior: Prior | None = None
    held: dict[int, Features] = field(default_factory=dict)

    @classmethod
    def level(cls, dose: Array) -> "Shape":
        return cls(dose, None, np.eye(1), np.empty((1, 0)), np.eye(1))

    @classmethod
    def line(cls, dose: Array) -> "Shape":
        """One slope for all cells."""
        return cls(dose - dose.mean(), None, np.eye(2, 1), np.empty((2, 0)), np.eye(2))

    @classmethod
    def separate(cls, dose: Array, spline: NaturalSpline) -> "Shape":
        return cls(dose, spline, np.eye(spline.size), np.empty((spline.size, 0)), np.eye(spline.size))

    @classmethod
    def shared(cls, dose: Array, spline: NaturalSpline, treatment: Treatment, *, penalised: bool) -> "Shape":
        """A natural spline's coefficients are its values at the knots and the mass points."""
        places, scale = np.r_[spline.knots, spline.mass_points], treatment.scale
        level, line = np.ones((spline.size, 1)), scale(places)[:, None]
        needed = np.column_stack([level, line, np.eye(spline.size)[:, len(spline.knots) :]])
        if len(spline.knots) == 2:
            return cls(dose, spline, level, line, needed)
        smooth = SplineBasis(treatment.reference, len(spline.knots), spline.mass_points)
        prior = Prior(spline, float(scale.centre), float(scale.sd), np.inf) if penalised else None
        return cls(dose, spline, level, smooth(places)[:, : smooth.free + OWN_BENDS], needed, prior)

    def features(self, panel: Panel, cohort: int) -> Features:
        if cohort not in self.held:
            dose = self.dose[panel.members(cohort)]
            if self.spline is None:
                self.held[cohort] = Features(np.vander(dose, len(self.free), increasing=True))
            else:
                self.held[cohort] = SplineFeatures(self.spline.powers(dose), self.spline)
        return self.held[cohort]
