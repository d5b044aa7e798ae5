"""What is asked of a panel: the effect at each dose, its slope, their averages, and each of those by event time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, matrix_root
from causalcurve.core.family import Family
from causalcurve.core.splines import NaturalSpline
from causalcurve.data.sample import Metadata
from causalcurve.data.treatment import Treatment
from causalcurve.errors import CausalCurveError
from causalcurve.estimands.curve import Estimand, Means, Range
from causalcurve.inference.estimate import Estimate
from causalcurve.inference.fitted import FittedCurve
from causalcurve.panel.cells import Averaging, Cell, seen_in
from causalcurve.panel.quasi_untreated import NearZero, NoControls
from causalcurve.panel.regression import CellRegression, UnidentifiedError
from causalcurve.panel.shapes import Shape
from causalcurve.panel.trends import Controls
from causalcurve.panel.units import Panel
from causalcurve.regression.spline import Propagated, SplineCurve


@dataclass(frozen=True, eq=False)
class Differences:
    """A panel, its controls and the form of the curve."""

    controls: Controls
    shape: Shape
    spline: NaturalSpline
    treatment: Treatment  # of the treated units
    after: Sequence[Cell]  # those from adoption on

    @property
    def panel(self) -> Panel:
        return self.controls.panel

    @property
    def has_level(self) -> bool:
        return isinstance(self.controls, NearZero) or not isinstance(self.controls, NoControls)

    @cached_property
    def cohorts(self) -> list[int]:
        return sorted({cell.cohort for cell in self.after})

    @cached_property
    def everyone(self) -> Array:
        return np.ones(len(self.panel), dtype=bool)

    @cached_property
    def regression(self) -> CellRegression:
        return CellRegression.fit(self.controls, self.shape, self.after, self.everyone)

    @cached_property
    def unpenalised(self) -> "Differences":
        """On half as many knots, for tests and the average slope, which a pull towards a line would bias."""
        if self.shape.prior is None:
            return self
        mass_points = self.spline.mass_points
        spline = NaturalSpline(self.treatment.knots(mass_points, 0.5), mass_points)
        return replace(
            self, shape=Shape.shared(self.shape.dose, spline, self.treatment, penalised=False), spline=spline
        )

    @property
    def df_treated(self) -> float:
        """For slopes and contrasts, on which the controls have little bearing."""
        return self._df(Averaging.over(self.panel, self.after, self.everyone))

    def before(self, *, universal: bool) -> list[Cell]:
        """Each against the period before it, or else against the last one before adoption."""
        cells = (
            Cell(cohort, period, cohort - 1) if universal else Cell(cohort, period + 1, period)
            for cohort in self.cohorts
            for period in range(cohort - 1)
        )
        return [cell for cell in cells if cell.seen(self.panel).any() and self.controls.reach(cell)]

    def by_event_time(self, cells: Sequence[Cell]) -> dict[float, list[Cell]]:
        found: dict[float, list[Cell]] = {}
        for cell in cells:
            found.setdefault(self.panel.calendar.since(cell.cohort, cell.period), []).append(cell)
        return dict(sorted(found.items()))

    def curve(self) -> FittedCurve:
        """The effect at each dose: sum over cohorts of share x mean over periods of E[excess change | dose]."""
        averaging = Averaging.over(self.panel, self.after, self.everyone)
        estimate = self._average(self.regression, averaging, np.eye(self.spline.size))
        curve = SplineCurve(self.spline, Family(), 0, estimate.values)
        penalised = self.shape.prior is not None
        return FittedCurve(
            curve=curve,
            influence=Propagated(curve, matrix_root(estimate.influence.T @ estimate.influence)),
            bias=Propagated(curve, estimate.bias) if penalised else None,
            unpenalised=self._unpenalised_curve if penalised else None,
            df_resid=estimate.df_complete,
            mass_points=self.spline.mass_points,
            sampling_only=isinstance(self.controls, NearZero) and not self.controls.options.bias_corrected,
        )

    def effect(self, cells: Sequence[Cell], among: Array) -> Estimate:
        """The mean over treated units, which needs no curve."""
        self._need_level()
        fit = CellRegression.fit(self.controls, Shape.level(self.shape.dose), cells, among)
        return self._average(fit, Averaging.over(self.panel, cells, among), np.eye(1))

    def per_dose(self, cells: Sequence[Cell], among: Array) -> Estimate:
        """The mean effect over the mean dose."""
        doses = self.treatment.reported.doses
        if doses.low < 0 < doses.high:
            raise CausalCurveError("The doses are of both signs, so an effect per unit of their mean has no meaning.")
        effect, averaging = self.effect(cells, among), Averaging.over(self.panel, cells, among)
        means, influence = self._means(cells, averaging, among, np.nan_to_num(self.panel.dose))
        dose = averaging.shares @ means
        influence = self._clustered(influence + averaging.influence(means[:, None]))
        ratio = effect.values / dose
        return replace(effect, values=ratio, influence=(effect.influence - ratio * influence) / dose)

    def slope(self, cells: Sequence[Cell], among: Array) -> Estimate:
        """The mean over treated units of their own cell's slope at their own dose. A mass point has none."""
        panel, spline, dose = self.panel, self.spline, self.shape.dose
        among = among & ~np.isin(dose, spline.mass_points)
        if not (seen_in(panel, cells) & among).any():
            raise UnidentifiedError("No observed dose with a slope lies in the range averaged over. Widen it.")
        same = cells is self.after
        fit = self.regression if same else CellRegression.fit(self.controls, self.shape, cells, self.everyone)
        averaging = Averaging.over(panel, cells, among)
        stretch = self.treatment.on_model_scale(np.nan_to_num(panel.dose), 1)[1] * np.ones(len(panel))
        powers = {cohort: spline.powers(dose[panel.members(cohort)], 1) for cohort in {cell.cohort for cell in cells}}
        contrasts, own = np.zeros((len(cells), spline.size, 1)), np.zeros((len(panel), 1))
        for number, (block, coefficients) in enumerate(zip(fit.blocks, fit.coefficients, strict=True)):
            units = block.units
            weight = panel.weight[units] * (panel.dosed & among)[units]
            if weight.any():
                weight /= weight.sum()
                slopes = stretch[units] * (powers[block.cell.cohort] @ (spline.loadings @ coefficients))
                contrasts[number, :, 0] = (weight * stretch[units]) @ powers[block.cell.cohort] @ spline.loadings
                own[units, 0] += averaging.shares[number] * weight * (slopes - weight @ slopes)
        return self._average(fit, averaging, contrasts, own)

    def tilt(self, cells: Sequence[Cell], among: Array) -> Estimate:
        """The linear slope on the dose within cohorts."""
        fit = CellRegression.fit(self.controls, Shape.line(self.shape.dose), cells, among)
        return self._average(fit, Averaging.over(self.panel, cells, among), np.eye(2)[:, 1:])

    def _average(self, fit: CellRegression, averaging: Averaging, contrasts: Array, own: Any = 0) -> Estimate:
        """Of each cell's coefficients times `contrasts`, on which units have the influence `own`."""
        values = (fit.coefficients[:, None] @ contrasts)[:, 0]
        parts = fit.parts(averaging.shares[:, None, None] * contrasts)
        treated = averaging.influence(values)
        treated += parts.treated
        treated += own
        treated, control, df_resid = self._clustered(treated), self._clustered(parts.control), self._df(averaging)
        if self.controls.corrected:  # Welch's, as either side may have few clusters
            variances = np.array([np.einsum("ij,ij->j", side, side) for side in (treated, control)]) + 1e-150
            inverses = np.array([1 / df_resid, averaging.shares @ (1 / parts.df_controls)])
            df_resid = min(1 / np.max(inverses @ (variances / variances.sum(axis=0)) ** 2), self.panel.clusters - 1)
        treated += control
        return Estimate.from_influence(
            averaging.shares @ values, treated, parts.bias, df_resid, np.arange(len(treated))
        )

    def _means(self, cells: Sequence[Cell], averaging: Averaging, among: Array, values: Array) -> tuple[Array, Array]:
        """Each cell's, and the units' influence on their average."""
        means, influence = np.zeros(len(cells)), np.zeros((len(self.panel), 1))
        for number, cell in enumerate(cells):
            units = self.panel.members(cell.cohort)
            weight = self.panel.weight[units] * (cell.seen(self.panel) & among[units])
            means[number] = weight @ values[units] / weight.sum()
            influence[units, 0] += averaging.shares[number] * weight * (values[units] - means[number]) / weight.sum()
        return means, influence

    def _clustered(self, influence: Array) -> Array:
        count, sums = self.panel.clusters, self.panel.by_cluster(influence)
        return sums if self.controls.corrected else sums * np.sqrt(count / (count - 1))

    def _df(self, averaging: Averaging) -> float:
        if not self.controls.corrected:
            return self.panel.clusters - 1
        return self.panel.df_resid(averaging.weight)

    def _unpenalised_curve(self) -> FittedCurve:
        return self.unpenalised.curve()

    def _need_level(self) -> None:
        if not self.has_level:
            raise CausalCurveError(
                "No unit is untreated, and the doses do not reach zero, so the effect against no dose is not "
                'identified. Use average_slope() or event_study("slope"). If the least doses are as good as none, '
                "pass control=cc.QuasiUntreated()."
            )


@dataclass(frozen=True)
class Effect(Estimand):
    """The effect of a dose against none, or what derives from it."""

    differences: Differences = field(kw_only=True)

    @property
    def is_level(self) -> bool:
        return False

    @property
    def title(self) -> str:
        return super().title if self.deriv or self.reference is not None else "Difference in differences"

    def label(self, meta: Metadata, by: str | None) -> str:
        outcome = f"Pr({meta.named_outcome})" if meta.event else meta.outcome
        label = f"{'Slope of the effect' if self.deriv else 'Effect'} on {outcome}"
        return label if self.reference is None else f"{label}, less that at dose {meta.dose_unit.text(self.reference)}"

    def need_level(self, what: str) -> None:
        raise CausalCurveError(
            f"{what} needs the mean outcome, and a difference in differences gives only effects on it. For "
            "proportional effects, take the outcome's logarithm."
        )

    def average(self, means: Means, ranges: Mapping[Any, Range]) -> Estimate:
        (low, high), dose = ranges[None], self.differences.panel.dose
        return self.differences.unpenalised.slope(self.differences.after, ~((dose < low) | (dose > high)))
