"""The diagnostics that a fit and a set of weights share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.options import checked
from causalcurve.report import numbers, tables
from causalcurve.report.plots import with_dates
from causalcurve.report.summary import Summary, Table
from causalcurve.results import diagnostics, facts
from causalcurve.results.grids import read_doses
from causalcurve.results.group import Group
from causalcurve.results.results import Results
from causalcurve.results.tables import stacked

NONLINEAR_NOTE = (
    "Nonlinear dependence is the largest correlation between a quadratic in the term and one in the dose. "
    "Chance alone gives about 2 over the square root of the effective sample size."
)


class Diagnostics(ABC):
    _results: Results

    @abstractmethod
    def _about(self) -> dict[str, str]: ...

    @property
    def weights(self) -> pd.Series:
        """A weight for each row of the input, on its index, and NaN where the row was dropped.

        They exclude the sampling weights, and have mean 1 under them in each group. For a Dask frame they are a Dask
        series, and for a Spark frame they are its new column ``balancing_weight``.
        """
        if len(self._results.copies) > 1:
            raise CausalCurveError("Each imputed copy has its own weights. Take them from the fits in fit.imputations.")
        return diagnostics.input_weights(list(map(self._weighted, self._results.all_groups)))

    def balance(self) -> pd.DataFrame:
        """Each covariate's dependence on the dose, before and after weighting.

        Returns
        -------
        DataFrame
            ``before`` and ``after`` are Pearson correlations. ``nonlinear_before`` and ``nonlinear_after`` are the
            largest correlation between a quadratic in the covariate and one in the dose. `HiranoImbens` has no weights,
            and gives its paper's t statistics by dose group instead. Imputed copies are averaged, here and in the other
            diagnostics.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> bool(fit.balance().after.abs().max() < 1e-9)
        True
        """
        return self._each(
            lambda one: one.fitted.balance() if one.fitted.balance else diagnostics.balance(self._weighted(one))
        )

    def weight_distribution(self) -> pd.DataFrame:
        """How uneven the weights are.

        Returns
        -------
        DataFrame
            Their quantiles, the ``top_share`` that the heaviest 1% of rows carry, and the effective sample size.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> bool(fit.weight_distribution().ess[0] < fit.nobs)
        True
        """
        return self._each(lambda one: diagnostics.weight_distribution(self._weighted(one)))

    def population(self) -> pd.DataFrame:
        """Whom the curve is for.

        Returns
        -------
        DataFrame
            Each covariate's mean: as ``given``, over every row of the frame that has it; once ``trimmed`` of rows with
            a missing value or a dose outside ``trim``; and once ``weighted``. ``shift`` is the whole change, in
            standard deviations.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> list(fit.population())
        ['term', 'given', 'trimmed', 'weighted', 'shift']
        """
        return self._each(diagnostics.population)

    @checked
    def overlap(self, at: ArrayLike | None = None) -> pd.DataFrame:
        """How much the data say about each dose.

        Parameters
        ----------
        at : array_like, optional
            Doses inside the observed range. By default, the grid.

        Returns
        -------
        DataFrame
            ``rows`` counts those near the dose, and ``ess`` is their effective number under the weights.
            ``common_support`` is the share of the population that rows near the dose resemble: some of them have
            covariates that predict a higher dose, and some a lower. Nearer rows count for more, so it changes steadily
            with the dose. A dose is ``thin`` if ``ess`` is under 10 or that share is under a half.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.overlap([0, 45]).thin.tolist()
        [False, True]
        """
        results = self._results
        doses = results.grid if at is None else read_doses(results.samples, "at", at)
        shown = {"dose": results.unit.shown(doses)}
        return stacked({key: pd.DataFrame(shown | results.overlap(key, doses)) for key in results.groups}, results.by)

    def audit(self) -> pd.DataFrame:
        """The test for confounding that both the outcome model and the dose model missed.

        Returns
        -------
        DataFrame
            For the dose's mean and for its spread, the ``columns`` in which the two models' residuals go together most,
            with a ``z`` and a ``p_value`` that allows for all the sets of columns tried. Rows for the ``"first"``
            models are the findings that made them grow. Each imputed copy has its own rows.

        Notes
        -----
        It sees only the covariates in the formula. For a confounder that was never measured, use `Curve.sensitivity`.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs())
        >>> fit.audit().moment.tolist()
        ['mean', 'spread']
        """
        results = self._results
        audits = {key: [own[key].fitted.audit for own in results.copies] for key in results.groups}
        found = {key: [audit.table() for audit in own if audit] for key, own in audits.items() if any(own)}
        if not found:
            raise CausalCurveError(
                f"{results.method}, with these options, learns no models to audit. The default does."
            )
        return stacked({key: pd.concat(own, ignore_index=True) for key, own in found.items()}, results.by)

    def diagnostics(self) -> Summary:
        """Balance, the weights, overlap, the audit and any change of population, together.

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and converts to Markdown or LaTeX.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.diagnostics().title
        'Diagnostics'
        """
        results, by, found, notes = self._results, self._results.by, [], []
        with suppress(CausalCurveError):  # a method without weights has neither table
            found.append(self._balance_table())
            if results.first.fitted.balance is None:
                notes.append(NONLINEAR_NOTE)
            formats = dict.fromkeys(diagnostics.QUANTILES, ".2f") | {"top_share": ".1%", "ess": ",.0f"}
            found.append(tables.number_table("Weights", "", self.weight_distribution(), formats, by))
            notes.append("The top share is the weight that the heaviest 1% of rows carry.")
        overlap = self.overlap(numbers.round_doses(results.grid, dates=results.unit.kind == "date"))
        formats = {"rows": ",d", "ess": ",.0f", "common_support": ".0%"}
        found.append(tables.number_table("Overlap near each dose", results.sample.meta.dose, overlap, formats, by))
        if "Audit" in (about := self._about() | facts.about_audit(results)):
            audit = self.audit()
            terms = audit.moment + np.where(audit.models == "first", ", before growing", "") + ": " + audit["columns"]
            caption, formats = "Audit, of the dose's mean and spread", {"z": "z.2f", "p_value": ".3f"}
            found.append(tables.number_table(caption, "", audit.assign(term=terms), formats, by))
        if "Population" in about:
            formats = dict.fromkeys(["given", "trimmed", "weighted"], ",.5g") | {"shift": "z.3f"}
            found.append(tables.number_table("Means, and their shift in SDs", "", self.population(), formats, by))
        return Summary("Diagnostics", about, found, notes + facts.thin_notes(overlap))

    @checked
    def plot_balance(self, ax: Any = None, *, nonlinear: bool = False) -> Any:
        """Draw `balance` as a love plot.

        Parameters
        ----------
        ax : matplotlib Axes or Figure, optional
            Where to draw. By default, in a new figure.
        nonlinear : bool
            Show the nonlinear dependence in place of the correlations.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> ax = fit.plot_balance()
        """
        from causalcurve.report.diagnostic_plots import plot_balance

        table, prefix = self._labelled_balance(), "nonlinear_" if nonlinear else ""
        if f"{prefix}after" not in table or table.empty:
            raise CausalCurveError(
                f"{self._results.method} has no such balance statistic here. Print balance() instead."
            )
        label = "Nonlinear dependence on the dose" if nonlinear else self._measure()
        return plot_balance(ax, table, f"{prefix}before", f"{prefix}after", label)

    @checked
    def plot_weights(self, ax: Any = None) -> Any:
        """Draw a histogram of the weights.

        Parameters
        ----------
        ax : matplotlib Axes or Figure, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> ax = fit.plot_weights()
        """
        from causalcurve.report.diagnostic_plots import plot_weights

        copies = self._results.copies
        weights = {key: [diagnostics.unit_weights(self._weighted(own[key])) for own in copies] for key in copies[0]}
        return plot_weights(ax, {self._name(label): np.concatenate(parts) for label, parts in weights.items()})

    @checked
    def plot_overlap(self, ax: Any = None) -> Any:
        """Draw `overlap` along the grid.

        Parameters
        ----------
        ax : matplotlib Axes or Figure, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> ax = fit.plot_overlap()
        """
        from causalcurve.report.diagnostic_plots import plot_overlap

        results, doses = self._results, np.unique(self._results.grid)
        found = {self._name(key): pd.DataFrame({"dose": doses} | results.overlap(key, doses)) for key in results.groups}
        return with_dates(plot_overlap(ax, found, results.sample.meta.dose_label, results.mass_points), results.unit)

    def _balance_table(self) -> Table:
        return tables.balance_table(self._measure(), self._labelled_balance(), self._results.by)

    def _labelled_balance(self) -> pd.DataFrame:
        table = self.balance()
        return table.assign(term=table.term + ", doses " + table.doses) if "doses" in table else table

    def _measure(self) -> str:
        if self._results.sample.meta.effects:
            return "Correlation with the dose, before and after removing the fixed effects"
        return "t statistic across dose groups" if self._results.first.fitted.balance else "Correlation with the dose"

    def _name(self, label: Any) -> str:
        return f"{self._results.by} = {label}" if self._results.by else ""

    def _each(self, make: Callable[[Group], pd.DataFrame]) -> pd.DataFrame:
        """Each group's table, averaged over any imputed copies."""

        def averaged(label: Any) -> pd.DataFrame:
            found = [make(groups[label]) for groups in self._results.copies]
            if len(found) == 1:
                return found[0]
            table, keys = pd.concat(found), found[0].select_dtypes(exclude="number").columns.tolist()
            return table.groupby(keys or table.index, sort=False, as_index=not keys).mean()[table.columns]

        return stacked({label: averaged(label) for label in self._results.groups}, self._results.by)

    def _weighted(self, group: Group) -> Sample:
        if group.fitted.weighted is None:
            raise CausalCurveError(f'{self._results.method} does not weight the rows. For weights, use "ebal".')
        return group.fitted.weighted
