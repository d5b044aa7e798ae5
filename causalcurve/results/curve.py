"""A curve over the dose, and everything that can be read from it."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.errors import CausalCurveError
from causalcurve.inference import critical
from causalcurve.inference.tables import coefficient_table
from causalcurve.options import check_between, checked
from causalcurve.report.numbers import round_doses
from causalcurve.report.summary import Displayed, Summary, estimate_table
from causalcurve.results import facts
from causalcurve.results.analysis import Analysis, read_doses

AVERAGING_DOSES = 256
MOST_COVARIANCE_DOSES = 5_000


class Curve(Displayed):
    """An immutable function of the dose, with its uncertainty. `Fit.slope` and `Fit.contrast` return one."""

    def __init__(self, analysis: Analysis, order: int = 0, reference: float | None = None) -> None:
        self._analysis = analysis
        self._order = order
        self._reference = reference

    @property
    def grid(self) -> Array:
        """The doses that are shown by default."""
        return self._analysis.grid.copy()

    @checked
    def tidy(self, at: ArrayLike | None = None, level: float = 0.95, intervals: bool = True) -> pd.DataFrame:
        """The curve as a table, one row a dose.

        Parameters
        ----------
        at
            Doses inside the observed range. By default, the grid.
        level
            The confidence level.
        intervals
            If false, give ``dose`` and ``estimate`` alone.

        Returns
        -------
        DataFrame
            ``conf_low`` and ``conf_high`` cover each dose on its own. ``band_low`` and ``band_high`` cover all the
            doses in the table at once. They and ``std_error`` allow for smoothing bias.
        """
        check_between("level", level, 0, 1)
        doses = self._doses(at)
        values = self._read(self._analysis.values, doses)
        columns = {"dose": doses, "estimate": values}
        if intervals:
            root, freedom = self._read(self._analysis.root, doses), self._analysis.freedom
            columns["std_error"] = error = np.linalg.norm(root, axis=0)
            pointwise, band = critical.pointwise(level, freedom), critical.simultaneous(root, level, freedom)
            for name, width in (("conf", pointwise * error), ("band", band * error)):
                columns[f"{name}_low"], columns[f"{name}_high"] = self._limits(values, width)
        return pd.DataFrame(columns)

    @checked
    def vcov(self, at: ArrayLike | None = None) -> pd.DataFrame:
        """The joint covariance of the curve at some doses, which label its rows and columns."""
        doses = self._doses(at)
        if len(doses) > MOST_COVARIANCE_DOSES:
            raise CausalCurveError(f"vcov() is limited to {MOST_COVARIANCE_DOSES:,} doses. Use a coarser grid.")
        root, labels = self._read(self._analysis.root, doses), pd.Index(doses, name="dose")
        return pd.DataFrame(root.T @ root, index=labels, columns=labels)

    def slope(self) -> "Curve":
        """The marginal effect: the change in the mean outcome for each unit of dose."""
        if self._order:
            raise CausalCurveError("This curve is already a slope, and second derivatives are not estimated.")
        return Curve(self._analysis, order=1)

    @checked
    def contrast(self, reference: float) -> "Curve":
        """This curve less its value at the `reference` dose."""
        doses = read_doses(self._analysis.sample, "reference", reference)
        if len(doses) > 1:
            raise CausalCurveError(f"reference must be one dose, not {reference!r}.")
        return Curve(self._analysis, self._order, float(doses[0]))

    @checked
    def average_slope(self, level: float = 0.95) -> pd.DataFrame:
        """The slope, averaged over the observed doses in the grid's range, as a one-row table.

        A dose that has a level of its own has no slope, and is left out.
        """
        check_between("level", level, 0, 1)
        analysis, slope = self._analysis, self.slope()
        doses = analysis.sample.doses.without(analysis.estimate.piles)
        inside = (analysis.grid.min() <= doses.values) & (doses.values <= analysis.grid.max())
        if not inside.any():
            raise CausalCurveError("No observed dose with a slope lies in the grid's range. Widen the grid.")
        doses = doses.where(inside).binned(AVERAGING_DOSES)
        share = (doses.mass / doses.mass.sum())[:, None]
        value, root = (slope._read(shape, doses.values) @ share for shape in (analysis.values, analysis.root))
        return coefficient_table(["average slope"], value, root, level, analysis.freedom)

    @checked
    def summary(self, at: ArrayLike | None = None, level: float = 0.95) -> Summary:
        """How the curve was estimated, and its values at a few doses, as text, HTML or LaTeX."""
        table = self.tidy(round_doses(self._analysis.grid) if at is None else at, level)
        return Summary(
            title=self._title,
            facts=self._facts(),
            tables=[estimate_table(self._label, self._analysis.sample.ledger.dose, table, level), *self._tables(level)],
            notes=facts.interval_notes(self._analysis),
        )

    @checked
    def plot(self, ax: Any = None, *, level: float = 0.95, intervals: bool = True, color: Any = None) -> Any:
        """Draw the curve, its intervals and band, and where the doses lie.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on. By default, those of a new figure.
        level, intervals
            As in `tidy`.
        color
            Any matplotlib colour.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from causalcurve.report.plots import plot_curve

        analysis = self._analysis
        doses, piles = analysis.sample.doses, analysis.estimate.piles
        at = np.unique(analysis.grid)
        if self._reference is not None and at[0] < self._reference < at[-1]:
            at = np.union1d(at, [self._reference])
        if self._order and not np.isin(at, piles).all():
            at = np.setdiff1d(at, piles)
        table = self.tidy(at, level, intervals)
        return plot_curve(
            ax,
            table,
            apart=np.isin(at, piles) | (len(at) == 1) | (doses.few and np.isin(at, doses.values).all()),
            doses=(doses.values, doses.mass),
            labels=(analysis.sample.ledger.dose, self._label),
            level=level,
            zero_line=not self._is_level,
            color=color,
        )

    @property
    def _is_level(self) -> bool:
        return not self._order and self._reference is None

    @property
    def _title(self) -> str:
        return "Dose-response curve" if self._is_level else "Marginal effect" if self._order else "Dose contrast"

    @property
    def _label(self) -> str:
        ledger = self._analysis.sample.ledger
        label = f"Pr({ledger.outcome} = {ledger.event})" if ledger.event else f"mean {ledger.outcome}"
        if self._order:
            label = f"slope of {label}"
        if self._reference is not None:
            label = f"change in {label} from dose {self._reference:.10g}"
        return label[0].upper() + label[1:]

    def _facts(self) -> dict[str, str]:
        return facts.about_analysis(self._analysis)

    def _tables(self, level: float) -> list[Any]:
        return []

    def _doses(self, at: ArrayLike | None) -> Array:
        return self.grid if at is None else read_doses(self._analysis.sample, "at", at)

    def _read(self, shape: Any, doses: Array) -> Array:
        """The analysis's values or covariance root, mapped to this curve."""
        if self._reference is None:
            return shape(doses, self._order)
        values = shape(np.r_[doses, self._reference], self._order)
        return np.where(doses == self._reference, 0, values[..., :-1] - values[..., -1:])

    def _limits(self, values: Array, width: Array) -> tuple[Array, Array]:
        """Limits for a level are symmetric on the scale of the fit's link, and stay in the outcome's range."""
        link, family = (
            (self._analysis.estimate.link, self._analysis.sample.family) if self._is_level else [Family()] * 2
        )
        eta = link.link(values)
        width = width / link.gradient(eta)
        low, high = np.clip(link.mean(np.array([eta - width, eta + width])), family.low, family.high)
        return low, high
