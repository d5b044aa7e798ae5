"""A curve over the dose: the curves that derive from it, and the questions that it answers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError
from causalcurve.estimands.curve import SCALES, Estimand
from causalcurve.estimands.elasticity import elasticity
from causalcurve.inference.estimate import Estimate
from causalcurve.inference.omitted import Confounder
from causalcurve.options import check_between, check_choice, checked
from causalcurve.report.numbers import to_precision
from causalcurve.report.summary import Summary
from causalcurve.report.tables import estimate_table, labelled_table
from causalcurve.results import dose_finding, facts, questions, tables
from causalcurve.results.answers import Answer, Coefficients, Tabled, Test
from causalcurve.results.drawing import draw, series
from causalcurve.results.grids import read_dose, read_doses
from causalcurve.results.results import Results
from causalcurve.results.sensitivity import Sensitivity

MOST_COVARIANCE_DOSES = 5_000  # a matrix of 200 MB


class Curve(Tabled):
    """An immutable function of the dose, with its uncertainty.

    Notes
    -----
    A curve is an estimand read from a fit: its level, slope, contrast, ratio or elasticity, in each group. Every one is
    a map of the same estimates and influence values, so its intervals include every stage of the fit.

    Examples
    --------
    >>> import causalcurve as cc
    >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal", by="sex")
    >>> fit.test("flat").p_value < 0.01
    True
    >>> fit.contrast(reference=0).difference(reference=0).tidy(at=[-10]).shape
    (1, 8)
    >>> list(fit.group(1).projection("linear").tidy().term)
    ['intercept', 'smkintensity82_71']
    >>> fit.group(1).best_dose().tidy().status[0]
    'boundary'
    """

    def __init__(self, results: Results, estimand: Estimand) -> None:
        self._results = results
        self._estimand = estimand

    @property
    def grid(self) -> Any:
        """The doses that are shown by default."""
        return self._results.unit.shown(self._results.grid.copy())

    @checked
    def tidy(self, at: ArrayLike | None = None, level: float = 0.95, intervals: bool = True) -> pd.DataFrame:
        """The curve as a table, one row a dose (and group).

        Parameters
        ----------
        at : array_like, optional
            Doses inside the observed range. By default, the grid.
        level : float
            The confidence level.
        intervals : bool
            If false, give ``dose`` and ``estimate`` alone.

        Returns
        -------
        DataFrame
            ``conf_low`` and ``conf_high`` cover each dose on its own. ``band_low`` and ``band_high`` cover all the
            rows in the table at once. They and ``std_error`` allow for smoothing bias. If `at` has doses with little
            support (see `Fit.overlap`), or the grid crosses a gap in the data, a last column, ``thin``, marks them.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> list(fit.tidy(at=[-10, 0]))
        ['dose', 'estimate', 'std_error', 'conf_low', 'conf_high', 'band_low', 'band_high']
        """
        check_between("level", level, 0, 1)
        table = tables.at_doses(self, self._doses(at), level, intervals=intervals)
        if at is None and "thin" in table and not self._has_gap(self._results.grid):
            del table["thin"]  # the ends of most grids are thin in a small sample, and scripts rely on the columns
        return table

    @checked
    def coef(self, at: ArrayLike | None = None) -> pd.Series:
        """The curve's values, labelled as `vcov` is.

        Parameters
        ----------
        at : array_like, optional
            Doses inside the observed range. By default, the grid.

        Returns
        -------
        Series
            Indexed by dose, or by group and dose.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.coef([-10, 0]).index.tolist()
        [-10.0, 0.0]
        """
        doses = self._doses(at)
        values = self._estimand.unlogged(self._estimate(doses, intervals=False).values).ravel()
        return pd.Series(values, index=self._index(doses), name="estimate")

    @checked
    def vcov(self, at: ArrayLike | None = None) -> pd.DataFrame:
        """The joint covariance of the curve at some doses (and of all groups), which label its rows and columns.

        Parameters
        ----------
        at : array_like, optional
            Doses inside the observed range. By default, the grid.

        Returns
        -------
        DataFrame
            It includes the allowance for smoothing bias.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.vcov([-10, 0]).shape
        (2, 2)
        """
        doses = self._doses(at)
        if len(labels := self._index(doses)) > MOST_COVARIANCE_DOSES:
            raise CausalCurveError(f"vcov() is limited to {MOST_COVARIANCE_DOSES:,} doses. Use a coarser grid.")
        root = self._estimand.shown(self._estimate(doses)).cov_root
        return pd.DataFrame(root.T @ root, index=labels, columns=labels)

    @checked
    def summary(self, at: ArrayLike | None = None, level: float = 0.95) -> Summary:
        """How the curve was estimated, and its values at a few doses, as text, Markdown, HTML or LaTeX.

        Parameters
        ----------
        at : array_like, optional
            Doses inside the observed range. By default, a few round ones.
        level : float
            The confidence level.

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and converts to Markdown or LaTeX.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.summary(at=[-10, 0]).title
        'Dose-response curve'
        """
        check_between("level", level, 0, 1)
        results = self._results
        doses = tables.shown_doses(self) if at is None else self._doses(at)
        table = tables.at_doses(self, doses, level, band=False)
        shown = [estimate_table(self._label, results.sample.meta.dose_label, table, level, results.by)]
        notes = facts.interval_notes(results) + facts.trim_notes(results) + facts.thin_notes(table)
        if (average := tables.usual_average(self, level)) is not None:
            shown.append(estimate_table(facts.averaged_over(results), "", average, level, results.by))
            if self._estimand.against is not None:
                notes.append("Each group's slope is averaged over its own doses.")
        if len(results.copies) > 1:
            share = self._estimate(doses).imputed_share.max()
            notes.append(
                f"Up to {share:.0%} of the variance is from imputation. Lines on the models are of the first copy."
            )
        return Summary(
            self._estimand.title,
            self._about() | facts.about_audit(results) | facts.about_inference(results),
            shown,
            notes,
        )

    @checked
    def plot(self, ax: Any = None, *, level: float = 0.95, intervals: bool = True, color: Any = None) -> Any:
        """Draw the curve, its intervals and band, and where the doses lie. Doses with little support are hatched.

        Parameters
        ----------
        ax : matplotlib Axes or Figure, optional
            Where to draw. By default, in a new figure.
        level : float
            The confidence level. Several groups are drawn with their pointwise intervals alone.
        intervals : bool
            If false, leave out the intervals, and any bootstrap behind them.
        color : str, optional
            Any matplotlib colour.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.plot().get_ylabel()
        'Mean wt82_71'
        """
        check_between("level", level, 0, 1)
        by, grid, against = self._results.by, self._results.grid, self._estimand.against
        versus = "" if against is None else f" vs {against}"
        names = {label: f"{by} = {label}{versus}" if by else "Estimate" for label in self._labels}
        lines = [series(name, self._only(label), grid, level, intervals) for label, name in names.items()]
        return draw(ax, self, lines, level=level, color=color)

    @checked
    def slope(self) -> "Curve":
        """The marginal effect: the change in the mean outcome for each unit of dose.

        Returns
        -------
        Curve
            d mu(t) / dt. A mass point has no slope, and takes that of the curve beside it.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> bool(fit.slope().coef(-10).item() < 0)
        True
        """
        return Curve(self._results, self._estimand.slope())

    @checked
    def contrast(self, reference: float, scale: str = "difference") -> "Curve":
        """This curve against its value at the `reference` dose.

        Parameters
        ----------
        reference : float
            A dose inside the observed range.
        scale : {"difference", "ratio", "odds_ratio"}
            ``"difference"``; ``"ratio"``, which for a binary outcome is the risk ratio; or ``"odds_ratio"``. The
            intervals of a ratio are symmetric in its logarithm.

        Returns
        -------
        Curve
            It is exactly 0, or for a ratio 1, at the reference.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.contrast(reference=0).coef(0).item()
        0.0
        """
        check_choice("scale", scale, SCALES)
        dose, is_ratio = read_dose(self._results.samples, "reference", reference), self._estimand.is_ratio
        if scale == "difference" and not is_ratio:
            return self._with(reference=dose)
        self._need_level(f"A contrast of {'a ratio' if is_ratio else 'this kind'}")
        if scale == "odds_ratio" and self._results.sample.family.name != "binomial":
            raise CausalCurveError(
                f'{self._results.sample.meta.outcome} is not binary, so it has no odds. Use "ratio".'
            )
        return self._with(reference=dose, scale=scale)

    @checked
    def elasticity(self, semi: bool = False) -> "Curve":
        """The percentage change in the mean outcome for a 1% rise in the dose.

        Parameters
        ----------
        semi : bool
            Give the proportional change for one more unit of the dose as it is written.

        Returns
        -------
        Curve
            d log mu / d log t or, with `semi`, d log mu / dt. The mean must be positive.

        Notes
        -----
        Either side may be a logarithm, to any base: ``log(y) ~ dose(log(t))`` gives the elasticity of ``y`` with
        respect to ``t``. For a logged outcome it is that of the geometric mean. A column with a name like ``log_price``
        is taken to be a logarithm, with a warning.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.elasticity(semi=True).summary().title
        'Elasticity'
        """
        self._need_level("An elasticity")
        return Curve(self._results, elasticity(self._results.sample, semi=semi))

    @checked
    def group(self, label: Any) -> Self:
        """One group's curve, from a fit made with ``by``. It can be read over all of that group's doses.

        Parameters
        ----------
        label : object
            A value of the ``by`` column.

        Returns
        -------
        Curve or Fit
            Of the same kind as this one.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age", cc.datasets.nhefs(), "ebal", by="sex")
        >>> fit.group(1).nobs
        804
        """
        label = self._results.label("label", label)
        if label not in self._labels:
            raise CausalCurveError(f"{label!r} is the reference of these differences. Choose another group.")
        results = self._only(label)._results
        if self._estimand.against is None:
            results = replace(results, by=None, picked_by=results.by)
        return type(self)(results, self._estimand)

    @checked
    def difference(self, reference: Any = None) -> "Curve":
        """Each group's curve less that of the `reference` group, by default the first. Ratios are divided.

        Parameters
        ----------
        reference : object, optional
            A value of the ``by`` column.

        Returns
        -------
        Curve
            With the other groups. Its intervals allow for clusters that the groups share.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age", cc.datasets.nhefs(), "ebal", by="sex")
        >>> fit.difference(reference=0).tidy(at=[0]).group.tolist()
        [1]
        """
        label = self._results.label("reference", next(iter(self._results.groups)) if reference is None else reference)
        return self._with(against=label)

    @checked
    def average_slope(self, level: float = 0.95, *, over: tuple[Any, Any] | None = None) -> pd.DataFrame:
        """The slope, averaged over the observed doses in a range, as a table with one row (a group).

        Parameters
        ----------
        level : float
            The confidence level.
        over : (low, high), optional
            The lowest and highest dose; None leaves an end open. By default, the central 90% of doses, whatever the
            grid. The columns ``dose_low`` and ``dose_high`` repeat it.

        Returns
        -------
        DataFrame
            The ``estimate`` with its ``std_error``, test and interval.

        Notes
        -----
        A dose that has a level of its own has no slope, and is left out. Each group is averaged over its own doses, so
        the average of a `difference` is the difference of the groups' averages.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.average_slope(over=(-20, 0)).dose_high.item()
        0.0
        """
        check_between("level", level, 0, 1)
        return tables.average(self.slope(), level, over)

    @checked
    def effect(self, start: float, end: ArrayLike, *, scale: str = "difference", level: float = 0.95) -> Coefficients:
        """The effect of moving from one dose to others.

        Parameters
        ----------
        start : float
            The dose moved from.
        end : array_like
            The doses moved to.
        scale : {"difference", "ratio", "odds_ratio"}
            As in `contrast`.
        level : float
            The confidence level.

        Returns
        -------
        Answer
            Its ``tidy()`` has a row for each move, with a test and an interval.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> len(fit.effect(0, [-20, -10]).tidy())
        2
        """
        check_between("level", level, 0, 1)
        contrast = self.contrast(read_dose(self._results.samples, "start", start), scale)
        return questions.effect(contrast, read_doses(self._results.samples, "end", end), level)

    @checked
    def test(self, hypothesis: str = "flat", at: ArrayLike | None = None) -> Test:
        """Test the curve's shape over the grid, or over the doses `at`.

        Parameters
        ----------
        hypothesis : str
            ``"flat"`` (no effect), ``"linear"``, ``"quadratic"`` or ``"zero"`` (for a ratio, 1), in every group at
            once; or ``"equal_groups"``. To ask whether groups share their effects, whatever their levels, test a
            `contrast`.
        at : array_like, optional
            Doses inside the observed range. By default, the grid.

        Returns
        -------
        Answer
            With a ``statistic`` and a ``p_value``.

        Notes
        -----
        The statistic is the curve's mean squared departure from the hypothesis, as in R's adrftools, over its mean
        under the null. Where the data chose the smoothing, it is taken on an unpenalised spline.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.test("flat").p_value < 0.01
        True
        """
        return questions.shape_test(self, hypothesis, at)

    @checked
    def projection(self, shape: str = "linear", at: ArrayLike | None = None, level: float = 0.95) -> Coefficients:
        """The polynomial nearest to the curve, as a coefficient table.

        Parameters
        ----------
        shape : {"linear", "quadratic", "cubic"}
            The polynomial.
        at : array_like, optional
            Doses inside the observed range. By default, the grid.
        level : float
            The confidence level.

        Returns
        -------
        Answer
            Its ``tidy()`` has a row for each power of the dose.

        Notes
        -----
        Every stretch of the grid (or of `at`) counts by its length, however many rows lie there. A mass point is left
        out.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.projection("linear").tidy().term.tolist()
        ['intercept', 'smkintensity82_71']
        """
        check_between("level", level, 0, 1)
        return questions.projection(self, shape, at, level)

    @checked
    def best_dose(self, goal: str = "max", level: float = 0.95) -> Answer:
        """The dose in the grid's range at which the curve is highest or lowest.

        Parameters
        ----------
        goal : {"max", "min"}
            Which of the two.
        level : float
            The confidence level.

        Returns
        -------
        Answer
            Its ``tidy()`` has the ``dose``, the curve's ``estimate`` there, a ``status`` (``"interior"`` or
            ``"boundary"``), the confidence set as a list of intervals with its outer limits, and a ``note``.

        Notes
        -----
        The confidence set keeps the doses that no other beats by more than a one-sided simultaneous critical value.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.best_dose().tidy().status[0]
        'boundary'
        """
        check_choice("goal", goal, ("max", "min"))
        check_between("level", level, 0, 1)
        return dose_finding.best_dose(self, goal == "min", level)

    @checked
    def dose_for(self, target: float, level: float = 0.95) -> Answer:
        """The lowest dose in the grid's range at which the curve equals `target`.

        Parameters
        ----------
        target : float
            A value of this curve.
        level : float
            The confidence level.

        Returns
        -------
        Answer
            As `best_dose` does. If the curve never reaches the target, the dose is NaN and the status ``"none"``.

        Notes
        -----
        The confidence set keeps the doses whose pointwise interval holds the target.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.dose_for(100).tidy().status[0]
        'none'
        """
        check_between("target", target, -np.inf)
        check_between("level", level, 0, 1)
        return dose_finding.dose_for(self, target, level)

    @checked
    def sensitivity(
        self,
        outcome_share: float = 0.03,
        dose_share: float | None = None,
        *,
        dose_r2: float | None = None,
        rho: float = 1,
        benchmark: str | Sequence[str] = (),
        level: float = 0.95,
    ) -> Sensitivity:
        """Bounds on this curve under an unmeasured confounder, and the strength that would erase the effect.

        Parameters
        ----------
        outcome_share : float
            The confounder's partial R² with the outcome: the share of its residual variance that it explains.
        dose_share : float, optional
            The share of the true weights' (the Riesz representer's) second moment that is missed without the
            confounder; 0.03 unless `dose_r2` is given. It is not a partial R², and is often several times one.
        dose_r2 : float, optional
            In place of `dose_share`, the confounder's partial R² with the dose, given the covariates. It is converted
            to the share that a normal confounder of that strength has, for each quantity in turn.
        rho : float
            The correlation between the two errors. 1 is the worst case.
        benchmark : str or list of str
            Columns of the data. Each is left out in turn, to measure the strength of a confounder like it.
        level : float
            The confidence level.

        Returns
        -------
        Sensitivity
            With ``summary()``, ``tidy()``, ``average_slope()``, ``benchmarks()`` and ``plot()``.

        Notes
        -----
        It needs a method with an outcome model: the default, ``"dml"`` or ``"plugin"``. For that model's residual sd
        sigma, and the root mean square nu of the Riesz representer::

            |bias| <= |rho| sigma nu sqrt(outcome_share dose_share / (1 - dose_share))

        References
        ----------
        Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis. Long story short: omitted variable bias in causal machine
        learning. arXiv:2112.13398.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs())
        >>> row = fit.sensitivity(0.02, dose_r2=0.02).average_slope().iloc[0]
        >>> bool(row.bound_low < row.estimate < row.bound_high)
        True
        """
        if dose_r2 is not None and dose_share is not None:
            raise CausalCurveError("dose_r2 and dose_share state the same strength in two ways. Give only one.")
        of_dose = next(given for given in (dose_r2, dose_share, 0.03) if given is not None)
        check_between("outcome_share", outcome_share, 0, 1, ends="[]")
        check_between("dose_share" if dose_r2 is None else "dose_r2", of_dose, 0, 1, ends="[)")
        check_between("rho", rho, -1, 1, ends="[]")
        check_between("level", level, 0, 1)
        names = list(benchmark) if isinstance(benchmark, list | tuple | pd.Index) else [benchmark]
        return Sensitivity(self, Confounder(outcome_share, of_dose, dose_r2 is not None, abs(rho)), names, level)

    def _with(self, **changes: Any) -> "Curve":
        return Curve(self._results, replace(self._estimand, **changes))

    def _only(self, label: Any) -> "Curve":
        return Curve(self._results.only({label, self._estimand.against}), self._estimand)

    @property
    def _labels(self) -> list[Any]:
        return [label for label in self._results.groups if label is None or label != self._estimand.against]

    @property
    def _label(self) -> str:
        return self._estimand.label(self._results.sample.meta, self._results.by)

    def _doses(self, at: object) -> Array:
        return self._results.grid.copy() if at is None else read_doses(self._results.samples, "at", at)

    def _estimate(self, doses: Array, *, intervals: bool = True) -> Estimate:
        """By group and dose."""
        return self._results.pooled(lambda means: self._estimand.at(means, doses), intervals=intervals)

    def _thin(self, doses: Array) -> Array:
        """For each group and dose, whether the value rests on a dose with little support."""
        reference = self._estimand.reference
        read = doses if reference is None else np.r_[doses, reference]
        flags = {label: self._results.overlap(label, read)["thin"] for label in self._results.groups}
        thin = np.array([flags[label] | flags.get(self._estimand.against, False) for label in self._labels])
        return thin if reference is None else thin[:, :-1] | thin[:, -1:]

    def _has_gap(self, doses: Array) -> bool:
        return not all(self._results.overlap(label, doses)["rows"].all() for label in self._results.groups)

    def _index(self, doses: Array) -> pd.Index:
        doses = self._results.unit.shown(doses)
        if self._results.by is None:
            return pd.Index(doses, name="dose")
        return pd.MultiIndex.from_product([self._labels, doses], names=["group", "dose"])

    def _about(self) -> dict[str, str]:
        return facts.about_results(self._results)

    def _displayed(self) -> Summary:
        """Showing a result must not start a bootstrap."""
        results = self._results
        if not any(group.awaits_refits for group in results.all_groups):
            return self.summary()
        table = tables.at_doses(self, tables.shown_doses(self), 0.95, intervals=False)
        columns = {"Estimate": to_precision(table.estimate, np.ptp(table.estimate) / 10)}
        shown = labelled_table(self._label, results.sample.meta.dose_label, table, columns, results.by)
        note = f"summary(), tidy() and plot() add intervals, from {results.first.refits} bootstrap refits."
        if facts.bias_notes(results):
            note += " They show sampling variability only."
        return Summary(self._estimand.title, self._about() | facts.about_warnings(results.warnings), [shown], [note])

    def _coefficients(self) -> pd.DataFrame:
        """A level has no null worth testing, so a fit gives its effects against the middle dose."""
        curve, doses = self, tables.shown_doses(self)
        if self._estimand.is_level and len(doses) > 1:
            curve = self._with(reference=float(doses[(len(doses) - 1) // 2]))
        effects = questions.effects(curve, doses[doses != curve._estimand.reference], 0.95)
        return pd.concat([effects, tables.usual_average(self, 0.95)], ignore_index=True)

    def _need_level(self, what: str) -> None:
        self._estimand.need_level(what)
