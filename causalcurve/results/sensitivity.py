"""Bounds under an unmeasured confounder (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, "Long Story Short")."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError, listing, suggest
from causalcurve.inference import critical
from causalcurve.inference.representer import Representer, resolution
from causalcurve.options import checked
from causalcurve.report import numbers
from causalcurve.report.plots import Series
from causalcurve.report.summary import Displayed, Summary, Table
from causalcurve.report.tables import labelled_table, limit_names
from causalcurve.results import facts
from causalcurve.results.readable import draw, plotted_doses, shown_doses
from causalcurve.results.view import View


class Sensitivity(Displayed):
    """What `Curve.sensitivity` returns."""

    def __init__(
        self, view: View, outcome_share: float, dose_share: float, rho: float, benchmark: list[Any], level: float
    ) -> None:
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
        self._view, self._shares, self._rho, self._level = view, (outcome_share, dose_share), rho, level
        covered = np.append(study.grid, [] if view.reference is None else view.reference)
        self._range = low, high = float(covered.min()), float(covered.max())
        doses = analysis.sample.doses
        self._doses = doses.where((low <= doses.values) & (doses.values <= high))
        self._piles = np.intersect1d(study.piles, self._doses.values)
        if len(self._doses.values) - len(self._piles) < 2:
            raise CausalCurveError("The bound needs several observed doses in the grid's range. Widen the grid.")
        known = sorted({name for column in analysis.part.kept for name in analysis.part.design.variables[column]})
        for name in benchmark:
            if name not in known:
                hint = suggest(str(name), known) or f" They are: {listing(known)}."
                raise CausalCurveError(f"benchmark has {name!r}, which is not among the fit's covariates.{hint}")
        self._variance, self._representer = self._parts(None)
        self._benchmark = benchmark

    @checked
    def tidy(self, at: ArrayLike | None = None) -> pd.DataFrame:
        """The bounds at some doses in the grid's range.

        Returns
        -------
        DataFrame
            ``bound_low`` and ``bound_high`` allow for the confounder; ``conf_low`` and ``conf_high`` add sampling
            error. Except for a level, ``robustness`` is the value of both shares at which a bound reaches zero, and
            ``robustness_conf`` that at which a confidence limit does.
        """
        view, doses, (low, high) = self._view, self._view.doses(at), self._range
        if np.abs(doses - np.clip(doses, low, high)).max() > 1e-12 * (high - low):
            raise CausalCurveError(
                f"The bounds cover the grid's range, {low:.10g} to {high:.10g}. Fit with a wider grid."
            )
        table = self._bounds(view.rows(doses)[:, 0], view.contrasted(self._representer, doses), *self._shares)
        table.insert(0, "dose", doses)
        if view.is_level:
            table = table.drop(columns=["robustness", "robustness_conf"])
            bounded = table.columns[3:]
            table[bounded] = table[bounded].clip(view.study.sample.family.low, view.study.sample.family.high)
        thin = view.thin(doses)[0]
        return table.assign(thin=thin.astype(int)) if thin.any() else table

    def average_slope(self) -> pd.DataFrame:
        """The bounds on the average slope, as one row with the columns of `tidy`."""
        table = self._bounds(*self._average(self._representer), *self._shares)
        table.insert(0, "term", "average slope")
        return table

    def benchmarks(self) -> pd.DataFrame:
        """For each `benchmark`, the shares of a confounder as strong, and its bounds on the average slope."""
        if not self._benchmark:
            raise CausalCurveError('No benchmark was named. Pass covariates, as in sensitivity(benchmark=["age"]).')
        rows, size = self._average(self._representer)
        tables = []
        for name in self._benchmark:
            variance, representer = self._parts(name)
            outcome_share = float(np.clip(variance / self._variance - 1, 0, 1))
            dose_share = max(1 - float(np.sum(self._average(representer)[1] ** 2) / np.sum(size**2)), 0)
            bounds = self._bounds(rows, size, outcome_share, dose_share).iloc[:, :6]
            tables.append(
                pd.DataFrame({"term": [name], "outcome_share": outcome_share, "dose_share": dose_share}).join(bounds)
            )
        return pd.concat(tables, ignore_index=True)

    def summary(self) -> Summary:
        """The bounds at a few doses and on the average slope, with any benchmarks."""
        view, (outcome_share, dose_share) = self._view, self._shares
        curve = self.tidy(shown_doses(view))
        tables = [self._table(view.label, curve), self._table("Average over the observed doses", self.average_slope())]
        if self._benchmark:
            tables.append(
                self._table(
                    "A covariate's two shares, and the average slope under a confounder as strong", self.benchmarks()
                )
            )
        confounder = (
            f"explains {100 * outcome_share:.3g}% of the outcome's residual variance and {100 * dose_share:.3g}% of "
            f"the weights' second moment; rho = {self._rho:g}"
        )
        notes = [
            "The robustness value (RV) is the size of both shares at which a bound reaches zero; RV (CI) is the same "
            "for a confidence limit.",
            f"The bounds are for the curve as smoothed by a spline with {len(self._representer.basis.knots)} knots.",
            *facts.bias_notes(view.study),
            *facts.thin_notes(curve),
        ]
        return Summary(
            "Sensitivity to a confounder", facts.in_brief(view.study) | {"Confounder": confounder}, tables, notes
        )

    @checked
    def plot(self, ax: Any = None, *, color: Any = None) -> Any:
        """Draw the curve, its bounds and their confidence limits, and return the matplotlib axes."""
        at, apart = plotted_doses(self._view, self._view.study.grid)
        shares = ", ".join(f"{100 * share:.3g}%" for share in self._shares)
        bands = {"bound": f"Bounds ({shares})", "conf": f"{100 * self._level:.10g}% limits"}
        return draw(
            ax, self._view, [Series("Estimate", self.tidy(at), apart)], level=self._level, color=color, bands=bands
        )

    def _parts(self, omitted: str | None) -> tuple[float, Representer]:
        """The outcome's residual variance and the representer, with or without one covariate."""
        analysis, study, key = self._analysis, self._view.study, (self._range, omitted)
        if key not in analysis.cache and analysis.estimate.residuals:
            if omitted is None:
                at = np.union1d(self._doses.quantile(np.linspace(0, 1, 50)), self._piles)
                rows = study.rows(at, 0, intervals=True)[:, 0]
                basis = resolution(self._doses, self._piles, at, rows[0], np.linalg.norm(rows[1:], axis=0))
                sample = analysis.sample
            else:
                basis, sample = self._representer.basis, analysis.part.without(omitted)
            variance = float(np.average(analysis.estimate.residuals(sample) ** 2, weights=sample.rows.weight))
            analysis.cache[key] = variance, Representer.of(sample, self._doses, basis, study.seed)
        return analysis.cache[key]

    def _average(self, representer: Representer) -> tuple[Array, Array]:
        slope = replace(self._view, order=1, reference=None)
        return slope.averaged(View.rows), slope.averaged(lambda view, at: representer(at, view.order))[:, None]

    def _bounds(self, rows: Array, representer: Array, outcome_share: float, dose_share: float) -> pd.DataFrame:
        values, error = rows[0], np.linalg.norm(rows[1:], axis=0)
        scale = self._rho * np.sqrt(self._variance) * np.linalg.norm(representer, axis=0)
        bias = scale * np.sqrt(outcome_share * dose_share / (1 - dose_share))
        width = critical.pointwise(self._level, self._view.freedom) * error
        return pd.DataFrame(
            {
                "estimate": values,
                "std_error": error,
                "bound_low": values - bias,
                "bound_high": values + bias,
                "conf_low": values - bias - width,
                "conf_high": values + bias + width,
                "robustness": _robustness(np.abs(values), scale),
                "robustness_conf": _robustness(np.maximum(np.abs(values) - width, 0), scale),
            }
        )

    def _table(self, caption: str, table: pd.DataFrame) -> Table:
        unit = (table.conf_high - table.conf_low).median() / 4
        names = {"estimate": "Estimate", "bound_low": "Lower", "bound_high": "Upper"} | limit_names(self._level)

        def shares(headings: dict[str, str]) -> dict[str, list[str]]:
            return {name: [f"{share:.1%}" for share in table[key]] for key, name in headings.items() if key in table}

        columns = shares({"outcome_share": "Outcome", "dose_share": "Dose"})
        columns |= {name: numbers.to_precision(table[key], unit) for key, name in names.items()}
        columns |= shares({"robustness": "RV", "robustness_conf": "RV (CI)"})
        return labelled_table(caption, self._view.study.sample.ledger.dose * ("dose" in table), table, columns)


def _robustness(distance: Array, scale: Array) -> Array:
    """The share r at which scale * r / sqrt(1 - r) is the distance."""
    below = distance + np.hypot(distance, 2 * scale)
    return np.divide(2 * distance, below, out=np.zeros_like(below), where=below > 0)
