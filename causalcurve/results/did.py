"""A difference in differences, and the questions that it answers."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.errors import CausalCurveError
from causalcurve.estimands.did import Effect
from causalcurve.options import check_between, check_choice, checked
from causalcurve.panel.cells import seen_in
from causalcurve.panel.fixed_effects import two_way_coefficient
from causalcurve.report.summary import Summary
from causalcurve.report.tables import estimate_table
from causalcurve.results import did_tests, questions, tables
from causalcurve.results.answers import Test
from causalcurve.results.curve import Curve
from causalcurve.results.event_study import EventStudy
from causalcurve.results.results import Results

STRONG = (
    "Strong parallel trends add that units with different doses would have gained alike from the same dose. No "
    "pre-trend can test that, and without it a slope mixes the response to the dose with differences between units."
)


class DiD(Curve):
    """What `did` returns: the effect of each dose on the units that got it, averaged over their treated periods.

    Notes
    -----
    It has the methods of any `Curve`, but for those that need the mean outcome: ratios, elasticities and sensitivity.
    Its `average_slope` is over all the treated units, each at its own dose on its own cohort's curve. That is read
    from an unpenalised spline, as tests are, so that smoothing does not bias it.

    Examples
    --------
    >>> import causalcurve as cc
    >>> did = cc.did("y ~ dose(d)", cc.simulate.panel(600).data, unit="id", time="year")
    >>> list(did.slope().tidy(at=[1]))
    ['dose', 'estimate', 'std_error', 'conf_low', 'conf_high', 'band_low', 'band_high']
    """

    _estimand: Effect

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._results.sample.meta.used

    @checked
    def average_effect(self, level: float = 0.95, *, per_dose: bool = False) -> pd.DataFrame:
        """The effect averaged over the treated units, as a table with one row. It needs only parallel trends.

        Parameters
        ----------
        level : float
            The confidence level.
        per_dose : bool
            Divide it by their mean dose.

        Returns
        -------
        DataFrame
            The ``estimate`` with its ``std_error``, test and interval.

        Examples
        --------
        >>> import causalcurve as cc
        >>> did = cc.did("y ~ dose(d)", cc.simulate.panel(600).data, unit="id", time="year")
        >>> did.average_effect().term.item()
        'average effect'
        """
        check_between("level", level, 0, 1)
        own = self._estimand.differences
        estimate = (own.per_dose if per_dose else own.effect)(own.after, own.everyone)
        return tables.coefficients(self, ["effect per unit of dose" if per_dose else "average effect"], estimate, level)

    @checked
    def fixed_effects(self, level: float = 0.95) -> pd.DataFrame:
        """For comparison, the coefficient on the dose with effects for units and periods, and no covariates.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            One row. It is an average effect or slope only if one linear effect holds in all cohorts and periods.

        Examples
        --------
        >>> import causalcurve as cc
        >>> did = cc.did("y ~ dose(d)", cc.simulate.panel(600).data, unit="id", time="year")
        >>> did.fixed_effects().term.item()
        'two-way fixed effects'
        """
        check_between("level", level, 0, 1)
        estimate = two_way_coefficient(self._estimand.differences.panel)
        return tables.coefficients(self, ["two-way fixed effects"], estimate, level)

    @checked
    def event_study(
        self,
        quantity: str = "effect",
        *,
        split: Any = None,
        base: str = "varying",
        window: tuple[float | None, float | None] | None = None,
        balanced: bool = False,
    ) -> EventStudy:
        """An average over the treated units at each time since their adoption, and before it.

        Parameters
        ----------
        quantity : {"effect", "slope", "per_dose"}
            The average effect, the average slope, or the average effect over the mean dose.
        split : "median" or array_like, optional
            Doses at which to split the units, for a path each. A unit at one of them goes in the group below.
        base : {"varying", "universal"}
            Before adoption, compare each period with the one before it; or with the last before adoption, as later
            periods are, and as a regression's event study does.
        window : (first, last), optional
            The event times to keep; None leaves an end open.
        balanced : bool
            Keep only the cohorts that are seen at every event time from 0 to the window's end, so that the path does
            not move with the mix of cohorts.

        Returns
        -------
        EventStudy
            With ``tidy()``, ``summary()`` and ``plot()``.

        Examples
        --------
        >>> import causalcurve as cc
        >>> did = cc.did("y ~ dose(d)", cc.simulate.panel(600).data, unit="id", time="year")
        >>> did.event_study(split=[1], window=(0, 0)).tidy().group.tolist()
        ['d <= 1', 'd > 1']
        """
        return EventStudy(self, self._estimand.differences, quantity, split, base, window, balanced)

    @checked
    def test(self, hypothesis: str = "flat", at: ArrayLike | None = None) -> Test:
        """Test the design, or the curve's shape.

        Parameters
        ----------
        hypothesis : str
            One of `Curve.test`'s, or of those below.
        at : array_like, optional
            For a test of shape, doses inside the observed range. By default, the grid.

        Returns
        -------
        Answer
            With a ``statistic`` and a ``p_value``. If its table has several rows, they are those of the first.

        Notes
        -----
        ``"pretrends"``
            Before adoption, the treated units kept pace with the controls (the level), whatever their later dose (the
            tilt). The statistic is the mean squared z-score over event times, with the last period before as the base.
        ``"cohort_pretrends"``
            The Wald test of the level in each cohort and period, as in R's did. Small cohorts inflate it.
        ``"reaches_zero"``
            With no untreated units, the doses come arbitrarily near zero.
        ``"yatchew"``
            With one cohort, its change is linear in the dose after adoption, and constant before. It needs no smoother.

        Examples
        --------
        >>> import causalcurve as cc
        >>> did = cc.did("y ~ dose(d)", cc.simulate.panel(600).data, unit="id", time="year")
        >>> did.test("pretrends").tidy().hypothesis.tolist()
        ['level and tilt', 'level', 'tilt']
        """
        check_choice("hypothesis", hypothesis, (*did_tests.TESTS, *questions.POLYNOMIAL_TERMS))
        if hypothesis not in did_tests.TESTS:
            return Curve(self._results if hypothesis == "zero" else self._of_shape, self._estimand).test(hypothesis, at)
        if at is not None:
            raise CausalCurveError(f"The {hypothesis} test is of the design, and takes no doses. Leave at out.")
        return did_tests.TESTS[hypothesis](self._results, self._estimand.differences)

    @checked
    def summary(self, at: ArrayLike | None = None, level: float = 0.95) -> Summary:
        summary = super().summary(at, level)
        averages = self._averages(level)
        needs = {
            "average effect": "parallel trends",
            "average slope": "strong parallel trends",
            "two-way fixed effects": "those, and one linear effect",
        }
        table = estimate_table("Averages over the treated units", "", averages, level)
        rows = [[row[0], needs[row[0]], *row[1:]] for row in table.rows]
        table = replace(table, header=["", "Needs", *table.header[1:]], rows=rows, labels=2)
        level_known = self._estimand.differences.has_level
        caption = f"{summary.tables[0].caption} (needs {'' if level_known else 'strong '}parallel trends)"
        shown = [replace(summary.tables[0], caption=caption), table]
        with suppress(CausalCurveError):
            shown.append(self.test("pretrends").summary().tables[0])
        comparison = "The fixed-effects coefficient is per unit of dose, has no covariates, and is only for comparison."
        return replace(summary, tables=shown, notes=[*summary.notes, STRONG, comparison])

    @checked
    def slope(self) -> Curve:
        return Curve(self._of_shape, self._estimand.slope())

    def glance(self) -> pd.DataFrame:
        """One row that describes the fit.

        Returns
        -------
        DataFrame
            The numbers of rows, units, treated units, cohorts, periods and clusters.

        Examples
        --------
        >>> import causalcurve as cc
        >>> cc.did("y ~ dose(d)", cc.simulate.panel(600).data, unit="id", time="year").glance().n_cohorts.item()
        3
        """
        own, meta = self._estimand.differences, self._results.sample.meta
        row = {
            "method": self._results.method,
            "nobs": meta.used,
            "n_dropped": meta.given - meta.used,
            "n_units": len(own.panel),
            "n_treated": int(np.sum(seen_in(own.panel, own.after))),
            "n_cohorts": len(own.cohorts),
            "n_periods": len(own.panel.calendar),
            "n_clusters": own.panel.clusters,
        }
        return pd.DataFrame([row])

    @cached_property
    def _of_shape(self) -> Results:
        """Few controls cost the level degrees of freedom, but not slopes or contrasts."""
        fitted = self._results.first.fitted
        fitted = replace(fitted, df_resid=self._estimand.differences.df_treated, sampling_only=False)
        return self._results.with_groups(lambda group: replace(group, fitted=fitted))

    def _with(self, **changes: Any) -> Curve:
        return Curve(self._of_shape if changes else self._results, replace(self._estimand, **changes))

    def _averages(self, level: float) -> pd.DataFrame:
        effect = [self.average_effect(level)] if self._estimand.differences.has_level else []
        return pd.concat([*effect, self.average_slope(level), self.fixed_effects(level)], ignore_index=True)

    def _coefficients(self) -> pd.DataFrame:
        effect = [self.average_effect()] if self._estimand.differences.has_level else []
        return pd.concat([super()._coefficients(), *effect], ignore_index=True)
