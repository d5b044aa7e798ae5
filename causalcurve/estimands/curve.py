"""A quantity at each dose: a level, slope, contrast, ratio, elasticity or difference of groups."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.core.family import Poisson
from causalcurve.core.splines import NaturalSpline
from causalcurve.data.sample import Metadata, Sample
from causalcurve.errors import CausalCurveError
from causalcurve.inference.estimate import Estimate

AVERAGING_DOSES = 50  # as many as a grid has, so that an average costs no more than a table
ELASTICITY_STEP = 0.004  # of the range in which most doses lie
SCALES = ("difference", "ratio", "odds_ratio")

Range = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Means:
    """Each group's mean outcome at any dose."""

    read: Callable[[Array, int], Estimate]  # from doses, or a row of them a group, and a derivative; by group and dose
    sloped: Mapping[Any, Distribution]  # each group's observed doses, less its mass points
    sample: Sample


@dataclass(frozen=True)
class Estimand:
    """The steps, in order: take the mean to `scale`; differentiate; subtract a dose; subtract a group.

    Ratios are held as logarithms, so the last two steps are linear maps for every quantity.
    """

    scale: str = "difference"
    deriv: int = 0
    kind: str = "slope"  # or an elasticity, which is a slope times `multiple`
    multiple: float = 1
    elastic: bool = False  # and times the dose
    reference: float | None = None
    against: Any = None  # the group that is subtracted

    @property
    def is_level(self) -> bool:
        return not self.deriv and self.reference is None and self.against is None

    @property
    def is_ratio(self) -> bool:
        return self.scale != "difference" and not self.deriv

    @property
    def null(self) -> float | None:
        """The value that means no effect."""
        return None if self.is_level else float(self.is_ratio)

    @property
    def title(self) -> str:
        if self.against is not None:
            return "Difference between groups"
        if self.deriv:
            return "Marginal effect" if self.kind == "slope" else "Elasticity"
        return "Dose-response curve" if self.is_level else "Dose contrast"

    def label(self, meta: Metadata, by: str | None) -> str:
        mean = f"{'overall' if meta.exposure else 'mean'} {meta.outcome}"
        label = f"Pr({meta.named_outcome})" if meta.event else mean
        if self.deriv:
            logged = self.kind != "slope" and self.scale == "difference"
            label = f"{self.kind}, from the slope of {label}" if logged else f"{self.kind} of {label}"
        if self.reference is not None and self.is_ratio:
            label = f"{self.scale.replace('_', ' ')} of {label}, against dose {meta.dose_unit.text(self.reference)}"
        elif self.reference is not None:
            label = f"change in {label} from dose {meta.dose_unit.text(self.reference)}"
        if self.against is not None:
            label += f", {'over' if self.is_ratio else 'less'} that where {by} is {self.against}"
        return label[0].upper() + label[1:]

    def need_level(self, what: str) -> None:
        if not self.is_level:
            raise CausalCurveError(f"{what} is taken from the fit itself, not from a curve derived from it.")

    def slope(self) -> "Estimand":
        if self.deriv:
            raise CausalCurveError("This curve is already a slope, and second derivatives are not estimated.")
        if self.is_ratio:
            raise CausalCurveError("A ratio has no slope here. Use the fit's slope(), or elasticity(semi=True).")
        return replace(self, deriv=1, reference=None)

    def at(self, means: Means, doses: Array) -> Estimate:
        """By group and dose."""
        read = doses if self.reference is None else np.r_[doses, self.reference]
        estimate = self._on_scale(means, read, self.deriv)
        if self.deriv and self.kind != "slope":
            estimate = estimate.map(lambda rows: rows * self._per_slope(read))
        if self.reference is not None:
            estimate = estimate.map(lambda rows: np.where(doses == self.reference, 0, rows[..., :-1] - rows[..., -1:]))
        if self.against is not None:
            base = list(means.sloped).index(self.against)
            estimate = estimate.map(lambda rows: np.delete(rows - rows[:, [base]], base, axis=1))
        return estimate

    def average(self, means: Means, ranges: Mapping[Any, Range]) -> Estimate:
        """One group's mean slope over its observed doses in a range, less that of any group subtracted.

        Over many doses it is that of a spline through the curve, which takes few readings and loses no step.
        """
        groups = {label: doses.between(*ranges[label]) for label, doses in means.sloped.items()}
        if not all(len(doses.values) for doses in groups.values()):
            raise CausalCurveError("No observed dose with a slope lies in the range averaged over. Widen it.")
        few = all(len(doses.values) <= AVERAGING_DOSES for doses in groups.values())
        points, weights = np.empty((len(groups), AVERAGING_DOSES)), np.zeros((len(groups), AVERAGING_DOSES))
        for number, (label, doses) in enumerate(groups.items()):
            at, shares = doses.values, doses.mass / doses.mass.sum() * self._per_slope(doses.values)
            if not few:
                knots = doses.spaced_knots(AVERAGING_DOSES)
                # Just off the observed doses, any of which may have a level of its own.
                spline = NaturalSpline(knots + 1e-9 * np.r_[np.diff(knots), knots[-2] - knots[-1]])
                at, shares = spline.knots, shares @ spline.powers(at, 1) @ spline.loadings
            points[number] = np.resize(at, AVERAGING_DOSES)
            weights[number, : len(at)] = -shares if label is not None and label == self.against else shares
        # One reading serves both groups, because only then do the rows of a root line up.
        return self._on_scale(means, points, int(few)).map(lambda rows: np.tensordot(rows, weights)[:, None])

    def shown(self, estimate: Estimate) -> Estimate:
        """Ratios as ratios."""
        values = self.unlogged(estimate.values)
        return estimate.delta(values, values) if self.is_ratio else estimate

    def unlogged(self, values: Array) -> Array:
        return Poisson().mean(values) if self.is_ratio else values

    def _per_slope(self, doses: Array) -> Array | float:
        return self.multiple * doses if self.elastic else self.multiple

    def _on_scale(self, means: Means, at: Array, deriv: int) -> Estimate:
        if self.scale == "difference":
            return means.read(at, deriv)
        if deriv:
            spans, count = list(means.sloped.values()), at.shape[-1]
            step = ELASTICITY_STEP * np.ptp(spans[0].distinct_quantiles(np.linspace(0.05, 0.95, 19)))
            low, high = np.array([(doses.low, doses.high) for doses in spans]).T[..., None]
            if self.elastic:  # a skewed dose's curve can bend within that step of zero
                step = np.minimum(step, ELASTICITY_STEP * np.maximum(at, np.maximum(low, step)))
            centre = np.clip(at, low + step, high - step)
            sides = self._on_scale(means, np.hstack([centre - step, centre + step]), 0)
            return sides.map(lambda rows: (rows[..., count:] - rows[..., :count]) / (2 * step))
        estimate, meta = means.read(at, 0), means.sample.meta
        link = means.sample.family if self.scale == "odds_ratio" else Poisson()
        if (outside := (estimate.values <= link.low) | (estimate.values >= link.high)).any():
            dose = meta.dose_unit.text(np.broadcast_to(at, outside.shape)[outside][0])
            fault = "is not positive" if np.isinf(link.high) else f"reaches {link.low:g} or {link.high:g}"
            raise CausalCurveError(
                f"The estimated mean of {meta.outcome} {fault} at dose {dose}, so it has no ratio or "
                "elasticity there. Choose other doses, or use differences."
            )
        eta = link.link(estimate.values)
        return estimate.delta(eta, 1 / link.gradient(eta))
