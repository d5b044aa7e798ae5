"""Bounds under an unmeasured confounder (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, "Long Story Short")."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError, listing, quoted, suggest
from causalcurve.estimands.curve import Means, Range
from causalcurve.inference.estimate import Estimate
from causalcurve.inference.omitted import Confounder, Sizes, bounds, gain, partial_r2
from causalcurve.learners import Stack
from causalcurve.nuisance.learned_dose import ExpectedDose
from causalcurve.nuisance.representer import Representer, resolution
from causalcurve.options import checked
from causalcurve.panel.units import PanelMetadata
from causalcurve.report import numbers
from causalcurve.report.plots import Series
from causalcurve.report.summary import Displayed, Summary, Table
from causalcurve.report.tables import labelled_table, limit_names, precision
from causalcurve.results import facts
from causalcurve.results.drawing import draw, plotted_doses
from causalcurve.results.group import Group
from causalcurve.results.tables import marked_thin, shown_doses

if TYPE_CHECKING:
    from causalcurve.results.curve import Curve

ROBUSTNESS = ["robustness", "robustness_conf", "robustness_r2", "robustness_r2_conf"]
LIMITS = ["bound_low", "bound_high", "conf_low", "conf_high"]


class Sensitivity(Displayed):
    """What `Curve.sensitivity` returns."""

    def __init__(self, curve: "Curve", confounder: Confounder, benchmark: list[Any], level: float) -> None:
        results = curve._results
        if isinstance(results.sample.meta, PanelMetadata):
            raise CausalCurveError(
                "The bound is for unmeasured confounders, and a difference in differences assumes parallel trends "
                'instead. Probe those with event_study() and test("pretrends").'
            )
        if len(results.groups) > 1:
            raise CausalCurveError("A confounder's strength differs by group. Pick one first, with group().")
        if curve._estimand.scale != "difference":
            raise CausalCurveError("The bound is for levels, differences and slopes. Use it on one of those.")
        self._group = group = results.first
        if group.fitted.outcome_model is None:
            raise CausalCurveError(
                f"{results.method} has no outcome model with held-out residuals, which the bound needs. "
                'Fit again with method="doubly_robust".'
            )
        design = group.frame.design
        known = sorted({*design.effect_variables, *(name for at in group.frame.kept for name in design.variables[at])})
        for name in benchmark:
            if not isinstance(name, str) or name not in known:
                hint = suggest(str(name), known, 0.5) or f" They are: {listing(known)}."
                raise CausalCurveError(f"benchmark has {quoted(name)}, which is not among the fit's covariates.{hint}")
        self._curve, self._confounder, self._benchmark, self._level = curve, confounder, benchmark, level
        covered = np.append(results.grid, [] if curve._estimand.reference is None else curve._estimand.reference)
        self._range = float(covered.min()), float(covered.max())
        self._variance, self._basis = self._residual_variance(None), self._representers(self._range, None)[0].basis
        self._slope = replace(curve._estimand, deriv=1, reference=None)

    @checked
    def tidy(self, at: ArrayLike | None = None) -> pd.DataFrame:
        """The bounds at some doses in the grid's range.

        Parameters
        ----------
        at : array_like, optional
            By default, the grid.

        Returns
        -------
        DataFrame
            ``bound_low`` and ``bound_high`` allow for the confounder; ``conf_low`` and ``conf_high`` add sampling
            error. Except for a level, ``robustness_r2`` is the partial R², with both the outcome and the dose, at which
            a bound reaches zero, and ``robustness`` is the value of `outcome_share` and `dose_share` at which it does.
            Those that end in ``_conf`` are for a confidence limit. Under `dose_r2`, ``dose_share`` is its conversion.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs())
        >>> "robustness_r2" in fit.contrast(0).sensitivity().tidy(-10)
        True
        """
        curve, doses, (low, high) = self._curve, self._curve._doses(at), self._range
        if np.abs(doses - np.clip(doses, low, high)).max() > 1e-12 * (high - low):
            text = curve._results.unit.text
            raise CausalCurveError(
                f"The bounds cover the grid's range, {text(low)} to {text(high)}. Fit with a wider grid."
            )

        sizes = self._sizes(lambda means: curve._estimand.at(means, doses)[0], self._range, None)
        table = self._bounds(curve._estimate(doses)[0], sizes, self._confounder)
        table.insert(0, "dose", curve._results.unit.shown(doses))
        if curve._estimand.is_level:
            table = table.drop(columns=ROBUSTNESS)
            table[LIMITS] = table[LIMITS].clip(curve._results.sample.family.low, curve._results.sample.family.high)
        return marked_thin(table, curve, doses)

    @checked
    def average_slope(self, *, over: tuple[Any, Any] | None = None) -> pd.DataFrame:
        """The bounds on `Curve.average_slope`.

        Parameters
        ----------
        over : (low, high), optional
            The lowest and highest dose; None leaves an end open. By default, the central 90% of doses.

        Returns
        -------
        DataFrame
            One row, with the columns of `tidy` and the range.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs())
        >>> len(fit.sensitivity().average_slope())
        1
        """
        low, high = span = self._group.averaging_range(
            None if over is None else self._curve._results.unit.read_range("over", over)
        )
        table = self._bounds(self._average(span), self._average_sizes(span, None), self._confounder)
        table.insert(0, "term", f"average {self._curve._estimand.kind}")
        return self._curve._results.unit.in_table(table.assign(dose_low=low, dose_high=high))

    @checked
    def benchmarks(self) -> pd.DataFrame:
        """For each `benchmark`, the shares of a confounder as strong, and its bounds on the average slope.

        Returns
        -------
        DataFrame
            Each share is the covariate's gain, as in DoubleML and dml.sensemakr. ``dose_r2`` is the same gain in the
            dose's own residual variance.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs())
        >>> fit.sensitivity(benchmark="age").benchmarks().term.tolist()
        ['age']
        """
        if not self._benchmark:
            raise CausalCurveError('No benchmark was named. Pass covariates, as in sensitivity(benchmark=["age"]).')
        span = self._group.averaging_range()
        average, sizes, tables = self._average(span), self._average_sizes(span, None), []
        for name in self._benchmark:
            shares = {
                "outcome_share": gain(self._residual_variance(name), self._variance),
                "dose_share": gain(sizes(0).item() ** 2, self._average_sizes(span, name)(0).item() ** 2),
            }
            found = self._bounds(
                average, sizes, Confounder(shares["outcome_share"], shares["dose_share"], rho=self._confounder.rho)
            )
            found["dose_r2"] = gain(self._dose_variance(span, name), self._dose_variance(span, None))
            tables.append(pd.DataFrame({"term": [name]} | shares).join(found.drop(columns=ROBUSTNESS)))
        return pd.concat(tables, ignore_index=True)

    @checked
    def summary(self) -> Summary:
        """The bounds at a few doses and on the average slope, with any benchmarks.

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and converts to Markdown or LaTeX.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs())
        >>> fit.sensitivity().summary().title
        'Sensitivity to a confounder'
        """
        curve, confounder = self._curve, self._confounder
        table, average = self.tidy(shown_doses(curve)), self.average_slope()
        tables = [self._table(curve._label, table), self._table(facts.averaged_over(curve._results), average)]
        if confounder.as_r2:
            of_dose = f"of the dose's, which is {average.dose_share[0]:.1%} of the weights' second moment"
        else:
            dose_r2 = partial_r2(self._average_sizes(self._group.averaging_range(), None), confounder.of_dose)
            of_dose = f"of the weights' second moment, which is {dose_r2:.1%} of the dose's residual variance"
        stated = (
            f"explains {100 * confounder.outcome_share:.3g}% of the outcome's residual variance and "
            f"{100 * confounder.of_dose:.3g}% {of_dose} for the average slope; rho = {confounder.rho:g}"
        )
        notes = [
            "The robustness value (RV) is the share of the residual variance, of both the outcome and the dose, that a "
            "confounder must explain for a bound to reach zero; RV (CI) is the same for a confidence limit.",
            f"The bounds are for the curve as smoothed by a spline with {len(self._basis.knots)} knots.",
        ]
        if self._benchmark:
            benchmarks = self.benchmarks()
            tables.append(
                self._table("A covariate's gains, and the average slope under a confounder as strong", benchmarks)
            )
            notes.append("The gains are in the outcome's variance, the dose's, and the weights' second moment.")
            if (benchmarks.dose_share == 1).any():
                notes.append("A gain of 100% in the last leaves no finite bound.")
        notes += [*facts.bias_notes(curve._results), *facts.thin_notes(table)]
        return Summary(
            "Sensitivity to a confounder", facts.in_brief(curve._results) | {"Confounder": stated}, tables, notes
        )

    @checked
    def plot(self, ax: Any = None, *, color: Any = None) -> Any:
        """Draw the curve, its bounds and their confidence limits.

        Parameters
        ----------
        ax : matplotlib Axes or Figure, optional
            Where to draw. By default, in a new figure.
        color : str, optional
            Any matplotlib colour.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs())
        >>> ax = fit.sensitivity().plot()
        """
        (at, apart), confounder = plotted_doses(self._curve, self._curve._results.grid), self._confounder
        shares = ", ".join(f"{100 * share:.3g}%" for share in (confounder.outcome_share, confounder.of_dose))
        bands = {"bound": f"Bounds ({shares})", "conf": f"{100 * self._level:.10g}% limits"}
        line = Series("Estimate", self.tidy(at).assign(dose=at), apart)
        return draw(ax, self._curve, [line], level=self._level, color=color, bands=bands)

    def _in_each_copy(self, key: Any, make: Callable[[Group], Any]) -> list[Any]:
        groups = self._curve._results.all_groups
        for group in groups:
            if key not in group.cache:
                group.cache[key] = make(group)
        return [group.cache[key] for group in groups]

    def _residual_variance(self, omitted: str | None) -> float:
        def variance(group: Group) -> float:
            sample = group.sample if omitted is None else group.frame.without(omitted)
            return group.fitted.outcome_model.residual_variance(sample, refit=omitted is not None)

        return float(np.mean(self._in_each_copy(omitted, variance)))

    def _dose_variance(self, span: Range, omitted: str | None) -> float:
        return float(np.mean([representer.bins.unexplained for representer in self._representers(span, omitted)]))

    def _representers(self, span: Range, omitted: str | None) -> list[Representer]:
        """Of the curve over a range of doses, with or without one covariate."""

        def fit(group: Group) -> Representer:
            on_model_scale, observed = group.sample.treatment.on_model_scale, group.treatment.doses.between(*span)
            doses = group.sample.doses.between(*on_model_scale(np.array(span))[0])
            mass_points = np.intersect1d(group.fitted.mass_points, doses.values)
            if len(doses.values) - len(mass_points) < 2:
                raise CausalCurveError("The bound needs several observed doses in the grid's range. Widen the grid.")
            at = np.union1d(
                observed.quantile(np.linspace(0, 1, 50)), np.intersect1d(group.mass_points, observed.values)
            )
            mean = group.mean(at, 0, intervals=True)
            basis = resolution(doses, mass_points, on_model_scale(at)[0], mean.values, mean.std_error)
            sample, model = group.sample if omitted is None else group.frame.without(omitted), group.fitted.dose_model
            if model is None:  # the plug-in and MultiGPS have none
                model = ExpectedDose.fit(
                    sample, Stack(), replace(group.fitted.outcome_model.crossfitting, held_out=True)
                )
            elif omitted is not None:
                model = model.refit(sample)
            return Representer.fit(sample, doses, basis, model)

        return self._in_each_copy((span, omitted), fit)

    def _sizes(self, estimate: Callable[[Means], Estimate], span: Range, omitted: str | None) -> Sizes:
        """The estimand is applied to the basis itself, so that each strength of confounder costs a small product."""

        def loadings(group: Group, representer: Representer) -> Array:
            def read(at: Array, deriv: int) -> Estimate:
                basis = group.read(lambda *where: representer.basis(*where).T, at.ravel(), deriv)[:, None]
                return Estimate.from_influence(basis[0], basis)

            return estimate(Means(read, {None: group.sloped}, group.sample)).influence

        representers = self._representers(span, omitted)
        pairs = list(zip(representers, map(loadings, self._curve._results.all_groups, representers), strict=True))
        return lambda dose_r2: np.sqrt(np.mean([np.sum((one.root(dose_r2) @ own) ** 2, 0) for one, own in pairs], 0))

    def _average(self, span: Range) -> Estimate:
        results = self._curve._results
        return results.pooled(partial(self._slope.average, ranges=dict.fromkeys(results.groups, span)))

    def _average_sizes(self, span: Range, omitted: str | None) -> Sizes:
        return self._sizes(partial(self._slope.average, ranges={None: span}), span, omitted)

    def _bounds(self, estimate: Estimate, sizes: Sizes, confounder: Confounder) -> pd.DataFrame:
        return bounds(estimate, self._variance, sizes, confounder, self._level)

    def _table(self, caption: str, table: pd.DataFrame) -> Table:
        names = {"estimate": "Estimate", "bound_low": "Lower", "bound_high": "Upper"} | limit_names(self._level)

        def shares(headings: dict[str, str]) -> dict[str, list[str]]:
            return {name: [f"{share:.1%}" for share in table[key]] for key, name in headings.items() if key in table}

        gains = {"outcome_share": "Outcome", "dose_r2": "Dose", "dose_share": "Weights"}
        columns = shares(gains) if "outcome_share" in table else {}
        columns |= {name: numbers.to_precision(table[key], precision(table)) for key, name in names.items()}
        columns |= shares({"robustness_r2": "RV", "robustness_r2_conf": "RV (CI)"})
        return labelled_table(
            caption, self._curve._results.sample.meta.dose_label if "dose" in table else "", table, columns
        )
