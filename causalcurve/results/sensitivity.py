"""Bounds under an unmeasured confounder (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, "Long Story Short")."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError, listing, quoted, suggest
from causalcurve.inference import critical
from causalcurve.inference.omitted import Confounder, Sizes, bounds, gain, partial_r2
from causalcurve.nuisance.representer import Representer, resolution
from causalcurve.options import checked
from causalcurve.report import numbers
from causalcurve.report.plots import Series
from causalcurve.report.summary import Displayed, Summary, Table
from causalcurve.report.tables import labelled_table, limit_names, precision
from causalcurve.results import facts
from causalcurve.results.grids import Range
from causalcurve.results.readable import draw, plotted_doses, shown_doses
from causalcurve.results.view import View

ROBUSTNESS = ["robustness", "robustness_conf", "robustness_r2", "robustness_r2_conf"]
LIMITS = ["bound_low", "bound_high", "conf_low", "conf_high"]


class Sensitivity(Displayed):
    """What `Curve.sensitivity` returns."""

    def __init__(self, view: View, confounder: Confounder, benchmark: list[Any], level: float) -> None:
        study = view.study
        if len(study.groups) > 1:
            raise CausalCurveError("A confounder's strength differs by group. Pick one first, with group().")
        if view.scale != "difference":
            raise CausalCurveError("The bound is for levels, differences and slopes. Use it on one of those.")
        self._analysis = analysis = study.analyses[0]
        if analysis.estimate.residuals is None:
            raise CausalCurveError(
                f"{study.method} has no outcome model with held-out residuals, which the bound needs. "
                'Fit again with method="doubly_robust".'
            )
        known = sorted({name for column in analysis.part.kept for name in analysis.part.design.variables[column]})
        for name in benchmark:
            if not isinstance(name, str) or name not in known:
                hint = suggest(str(name), known, 0.5) or f" They are: {listing(known)}."
                raise CausalCurveError(f"benchmark has {quoted(name)}, which is not among the fit's covariates.{hint}")
        self._view, self._confounder, self._benchmark, self._level = view, confounder, benchmark, level
        covered = np.append(study.grid, [] if view.reference is None else view.reference)
        self._range = float(covered.min()), float(covered.max())
        self._variance, self._smoothed = self._residual_variance(None), self._representer(self._range, None)

    @checked
    def tidy(self, at: ArrayLike | None = None) -> pd.DataFrame:
        """The bounds at some doses in the grid's range.

        Returns
        -------
        DataFrame
            ``bound_low`` and ``bound_high`` allow for the confounder; ``conf_low`` and ``conf_high`` add sampling
            error. Except for a level, ``robustness_r2`` is the partial R², with both the outcome and the dose, at which
            a bound reaches zero, and ``robustness`` is the value of `outcome_share` and `dose_share` at which it does.
            Those that end in ``_conf`` are for a confidence limit. Under `dose_r2`, ``dose_share`` is its conversion.
        """
        view, doses, (low, high) = self._view, self._view.doses(at), self._range
        if np.abs(doses - np.clip(doses, low, high)).max() > 1e-12 * (high - low):
            text = view.study.unit.text
            raise CausalCurveError(
                f"The bounds cover the grid's range, {text(low)} to {text(high)}. Fit with a wider grid."
            )

        def sizes(dose_r2: float) -> Array:
            return np.linalg.norm(view.contrasted(partial(self._smoothed, dose_r2=dose_r2), doses), axis=0)

        table = self._bounds(view.rows(doses)[:, 0], sizes, self._confounder)
        table.insert(0, "dose", view.study.unit.shown(doses))
        if view.is_level:
            table = table.drop(columns=ROBUSTNESS)
            table[LIMITS] = table[LIMITS].clip(view.study.sample.family.low, view.study.sample.family.high)
        thin = view.thin(doses)[0]
        return table.assign(thin=thin.astype(int)) if thin.any() else table

    @checked
    def average_slope(self, *, over: tuple[Any, Any] | None = None) -> pd.DataFrame:
        """The bounds on `Curve.average_slope`, as one row with the columns of `tidy` and the range."""
        low, high = span = self._analysis.averaging_range(
            None if over is None else self._view.study.unit.read_range("over", over)
        )
        table = self._bounds(self._average(View.rows, span), self._average_sizes(span, None), self._confounder)
        table.insert(0, "term", f"average {self._view.kind}")
        return self._view.study.unit.in_table(table.assign(dose_low=low, dose_high=high))

    @checked
    def benchmarks(self) -> pd.DataFrame:
        """For each `benchmark`, the shares of a confounder as strong, and its bounds on the average slope.

        Each share is the covariate's gain, as in DoubleML and dml.sensemakr. ``dose_r2`` is the same gain in the
        dose's own residual variance.
        """
        if not self._benchmark:
            raise CausalCurveError('No benchmark was named. Pass covariates, as in sensitivity(benchmark=["age"]).')
        span = self._analysis.averaging_range()
        rows, sizes, tables = self._average(View.rows, span), self._average_sizes(span, None), []
        for name in self._benchmark:
            shares = {
                "outcome_share": gain(self._residual_variance(name), self._variance),
                "dose_share": gain(sizes(0).item() ** 2, self._average_sizes(span, name)(0).item() ** 2),
            }
            found = self._bounds(
                rows, sizes, Confounder(shares["outcome_share"], shares["dose_share"], rho=self._confounder.rho)
            )
            found["dose_r2"] = gain(*(self._representer(span, omitted).bins.unexplained for omitted in (name, None)))
            tables.append(pd.DataFrame({"term": [name]} | shares).join(found.drop(columns=ROBUSTNESS)))
        return pd.concat(tables, ignore_index=True)

    @checked
    def summary(self) -> Summary:
        """The bounds at a few doses and on the average slope, with any benchmarks."""
        view, confounder = self._view, self._confounder
        curve, average = self.tidy(shown_doses(view)), self.average_slope()
        tables = [self._table(view.label, curve), self._table(facts.averaged_over(view.study), average)]
        if confounder.as_r2:
            of_dose = f"of the dose's, which is {average.dose_share[0]:.1%} of the weights' second moment"
        else:
            dose_r2 = partial_r2(self._average_sizes(self._analysis.averaging_range(), None), confounder.of_dose)
            of_dose = f"of the weights' second moment, which is {dose_r2:.1%} of the dose's residual variance"
        stated = (
            f"explains {100 * confounder.outcome_share:.3g}% of the outcome's residual variance and "
            f"{100 * confounder.of_dose:.3g}% {of_dose} for the average slope; rho = {confounder.rho:g}"
        )
        notes = [
            "The robustness value (RV) is the share of the residual variance, of both the outcome and the dose, that a "
            "confounder must explain for a bound to reach zero; RV (CI) is the same for a confidence limit.",
            f"The bounds are for the curve as smoothed by a spline with {len(self._smoothed.basis.knots)} knots.",
        ]
        if self._benchmark:
            benchmarks = self.benchmarks()
            tables.append(
                self._table("A covariate's gains, and the average slope under a confounder as strong", benchmarks)
            )
            notes.append("The gains are in the outcome's variance, the dose's, and the weights' second moment.")
            notes += ["A gain of 100% in the last leaves no finite bound."] * bool((benchmarks.dose_share == 1).any())
        notes += [*facts.bias_notes(view.study), *facts.thin_notes(curve)]
        return Summary(
            "Sensitivity to a confounder", facts.in_brief(view.study) | {"Confounder": stated}, tables, notes
        )

    @checked
    def plot(self, ax: Any = None, *, color: Any = None) -> Any:
        """Draw the curve, its bounds and their confidence limits, and return the matplotlib axes."""
        (at, apart), confounder = plotted_doses(self._view, self._view.study.grid), self._confounder
        shares = ", ".join(f"{100 * share:.3g}%" for share in (confounder.outcome_share, confounder.of_dose))
        bands = {"bound": f"Bounds ({shares})", "conf": f"{100 * self._level:.10g}% limits"}
        curve = Series("Estimate", self.tidy(at).assign(dose=at), apart)
        return draw(ax, self._view, [curve], level=self._level, color=color, bands=bands)

    def _residual_variance(self, omitted: str | None) -> float:
        analysis = self._analysis
        if omitted not in analysis.cache and analysis.estimate.residuals:
            sample = analysis.sample if omitted is None else analysis.part.without(omitted)
            analysis.cache[omitted] = np.average(analysis.estimate.residuals(sample) ** 2, weights=sample.rows.weight)
        return float(analysis.cache[omitted])

    def _representer(self, span: Range, omitted: str | None) -> Representer:
        """Of the curve over a range of doses, with or without one covariate."""
        analysis, study = self._analysis, self._view.study
        if (span, omitted) not in analysis.cache:
            doses = analysis.sample.doses
            doses = doses.where((span[0] <= doses.values) & (doses.values <= span[1]))
            mass_points = np.intersect1d(study.mass_points, doses.values)
            if len(doses.values) - len(mass_points) < 2:
                raise CausalCurveError("The bound needs several observed doses in the grid's range. Widen the grid.")
            if omitted is None:
                at = np.union1d(doses.quantile(np.linspace(0, 1, 50)), mass_points)
                rows = study.rows(at, 0, intervals=True)[:, 0]
                basis, sample = (
                    resolution(doses, mass_points, at, rows[0], np.linalg.norm(rows[1:], axis=0)),
                    analysis.sample,
                )
            else:
                basis, sample = self._representer(span, None).basis, analysis.part.without(omitted)
            analysis.cache[span, omitted] = Representer.fit(sample, doses, basis, study.seed)
        return analysis.cache[span, omitted]

    def _average(self, read: Callable[[View, Array], Array], span: Range) -> Array:
        return replace(self._view, deriv=1, reference=None).averaged(read, span)

    def _average_sizes(self, span: Range, omitted: str | None) -> Sizes:
        representer = self._representer(span, omitted)
        # The average of the basis itself, so that each strength of confounder costs only a small product.
        loadings = self._average(lambda view, at: view.contrasted(lambda *read: representer.basis(*read).T, at), span)
        return lambda dose_r2: np.linalg.norm(representer.root(dose_r2) @ loadings, axis=0)

    def _bounds(self, rows: Array, sizes: Sizes, confounder: Confounder) -> pd.DataFrame:
        return bounds(rows, self._variance, sizes, confounder, critical.pointwise(self._level, self._view.df_resid))

    def _table(self, caption: str, table: pd.DataFrame) -> Table:
        names = {"estimate": "Estimate", "bound_low": "Lower", "bound_high": "Upper"} | limit_names(self._level)

        def shares(headings: dict[str, str]) -> dict[str, list[str]]:
            return {name: [f"{share:.1%}" for share in table[key]] for key, name in headings.items() if key in table}

        gains = {"outcome_share": "Outcome", "dose_r2": "Dose", "dose_share": "Weights"}
        columns = shares(gains) if "outcome_share" in table else {}
        columns |= {name: numbers.to_precision(table[key], precision(table)) for key, name in names.items()}
        columns |= shares({"robustness_r2": "RV", "robustness_r2_conf": "RV (CI)"})
        return labelled_table(caption, self._view.study.sample.meta.dose_label * ("dose" in table), table, columns)
