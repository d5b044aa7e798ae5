"""A curve over the dose: the curves that derive from it, and the questions that it answers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.errors import CausalCurveError
from causalcurve.inference.omitted import Confounder
from causalcurve.options import check_between, check_choice, checked
from causalcurve.results import dose_finding, questions
from causalcurve.results.answers import Answer, Coefficients, Test
from causalcurve.results.elasticity import elasticity
from causalcurve.results.grids import read_dose, read_doses
from causalcurve.results.readable import Readable
from causalcurve.results.sensitivity import Sensitivity
from causalcurve.results.view import SCALES


class Curve(Readable):
    """An immutable function of the dose, with its uncertainty.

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

    def slope(self) -> "Curve":
        """The marginal effect: the change in the mean outcome for each unit of dose."""
        return Curve(self._view.slope())

    @checked
    def contrast(self, reference: float, scale: str = "difference") -> "Curve":
        """This curve against its value at the `reference` dose.

        Parameters
        ----------
        reference
            A dose inside the observed range.
        scale
            ``"difference"``; ``"ratio"``, which for a binary outcome is the risk ratio; or ``"odds_ratio"``. The
            intervals of a ratio are symmetric in its logarithm.
        """
        check_choice("scale", scale, SCALES)
        view = replace(self._view, reference=read_dose(self._study.samples, "reference", reference))
        if scale == "difference" and not view.is_ratio:
            return Curve(view)
        self._need_level(f"A contrast of {'a ratio' if view.is_ratio else 'this kind'}")
        if scale == "odds_ratio" and self._study.sample.family.name != "binomial":
            raise CausalCurveError(f'{self._study.sample.meta.outcome} is not binary, so it has no odds. Use "ratio".')
        return Curve(replace(view, scale=scale))

    @checked
    def elasticity(self, semi: bool = False) -> "Curve":
        """The percentage change in the mean outcome for a 1% rise in the dose.

        Parameters
        ----------
        semi
            Give the proportional change for one more unit of the dose as it is written.

        Notes
        -----
        Either side may be a logarithm, to any base: ``log(y) ~ dose(log(t))`` gives the elasticity of ``y`` with
        respect to ``t``. For a logged outcome it is that of the geometric mean. A column with a name like ``log_price``
        is taken to be a logarithm, with a warning.
        """
        self._need_level("An elasticity")
        return Curve(elasticity(self._view, semi=semi))

    @checked
    def group(self, label: Any) -> Self:
        """One group's curve, from a fit made with ``by``. It can be read over all of that group's doses."""
        label = self._study.label("label", label)
        if label not in self._view.labels:
            raise CausalCurveError(f"{label!r} is the reference of these differences. Choose another group.")
        view = self._view.only(label)
        if view.against is None:
            view = replace(view, study=replace(view.study, by=None, picked_by=self._study.by))
        return type(self)(view)

    @checked
    def difference(self, reference: Any = None) -> "Curve":
        """Each group's curve less that of the `reference` group, by default the first. Ratios are divided."""
        label = self._study.label("reference", next(iter(self._study.groups)) if reference is None else reference)
        return Curve(replace(self._view, against=label))

    @checked
    def average_slope(self, level: float = 0.95, *, over: tuple[Any, Any] | None = None) -> pd.DataFrame:
        """The slope, averaged over the observed doses in a range, as a table with one row (a group).

        Parameters
        ----------
        level
            The confidence level.
        over
            The lowest and highest dose; None leaves an end open. By default, the central 90% of doses, whatever the
            grid. The columns ``dose_low`` and ``dose_high`` repeat it.

        Notes
        -----
        A dose that has a level of its own has no slope, and is left out. Each group is averaged over its own doses, so
        the average of a `difference` is the difference of the groups' averages.
        """
        check_between("level", level, 0, 1)
        return self._view.slope().average("average slope", level, over)

    @checked
    def effect(self, start: float, end: ArrayLike, *, scale: str = "difference", level: float = 0.95) -> Coefficients:
        """The effect of moving from the dose `start` to each dose in `end`. `scale` is as in `contrast`."""
        check_between("level", level, 0, 1)
        contrast = self.contrast(read_dose(self._study.samples, "start", start), scale)
        return questions.effect(contrast._view, read_doses(self._study.samples, "end", end), level)

    @checked
    def test(self, hypothesis: str = "flat", at: ArrayLike | None = None) -> Test:
        """Test the curve's shape over the grid, or over the doses `at`.

        Parameters
        ----------
        hypothesis
            ``"flat"`` (no effect), ``"linear"``, ``"quadratic"`` or ``"zero"`` (for a ratio, 1), in every group at
            once; or ``"equal_groups"``. To ask whether groups share their effects, whatever their levels, test a
            `contrast`.
        """
        return questions.shape_test(self._view, hypothesis, at)

    @checked
    def projection(self, shape: str = "linear", at: ArrayLike | None = None, level: float = 0.95) -> Coefficients:
        """The ``"linear"``, ``"quadratic"`` or ``"cubic"`` function nearest to the curve, as a coefficient table.

        Every stretch of the grid (or of `at`) counts by its length, however many rows lie there. A dose that has a
        level of its own is left out.
        """
        check_between("level", level, 0, 1)
        return questions.projection(self._view, shape, at, level)

    @checked
    def best_dose(self, goal: str = "max", level: float = 0.95) -> Answer:
        """The dose in the grid's range at which the curve is highest (``"max"``) or lowest (``"min"``).

        Returns
        -------
        Answer
            Its ``tidy()`` has the ``dose``, the curve's ``estimate`` there, a ``status`` (``"interior"`` or
            ``"boundary"``), the confidence set as a list of intervals with its outer limits, and a ``note``.
        """
        check_choice("goal", goal, ("max", "min"))
        check_between("level", level, 0, 1)
        return dose_finding.best_dose(self._view, goal == "min", level)

    @checked
    def dose_for(self, target: float, level: float = 0.95) -> Answer:
        """The lowest dose in the grid's range at which the curve equals `target`.

        Returns
        -------
        Answer
            As `best_dose` does. If the curve never reaches the target, the dose is NaN and the status ``"none"``.
        """
        check_between("target", target, -np.inf)
        check_between("level", level, 0, 1)
        return dose_finding.dose_for(self._view, target, level)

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

        This is the omitted-variable bound of Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis. It needs a method
        that models the outcome, such as the default.

        Parameters
        ----------
        outcome_share
            The confounder's partial R² with the outcome: the share of its residual variance that it explains.
        dose_share
            The share of the true weights' (the Riesz representer's) second moment that is missed without the
            confounder; 0.03 unless `dose_r2` is given. It is not a partial R², and is often several times one.
        dose_r2
            In place of `dose_share`, the confounder's partial R² with the dose, given the covariates. It is converted
            to the share that a normal confounder of that strength has, for each quantity in turn.
        rho
            The correlation between the two errors. 1 is the worst case.
        benchmark
            Columns of the data. Each is left out in turn, to measure the strength of a confounder like it.
        level
            The confidence level.
        """
        if dose_r2 is not None and dose_share is not None:
            raise CausalCurveError("dose_r2 and dose_share state the same strength in two ways. Give only one.")
        of_dose = next(given for given in (dose_r2, dose_share, 0.03) if given is not None)
        check_between("outcome_share", outcome_share, 0, 1, ends="[]")
        check_between("dose_share" if dose_r2 is None else "dose_r2", of_dose, 0, 1, ends="[)")
        check_between("rho", rho, -1, 1, ends="[]")
        check_between("level", level, 0, 1)
        names = list(benchmark) if isinstance(benchmark, list | tuple | pd.Index) else [benchmark]
        return Sensitivity(self._view, Confounder(outcome_share, of_dose, dose_r2 is not None, abs(rho)), names, level)

    def _need_level(self, what: str) -> None:
        if not self._view.is_level:
            raise CausalCurveError(f"{what} is taken from the fit itself, not from a curve derived from it.")
