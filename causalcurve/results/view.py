"""A quantity derived from a study's curves: a level, slope, contrast, ratio, elasticity or difference of groups."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family, Poisson
from causalcurve.core.splines import NaturalSpline
from causalcurve.errors import CausalCurveError
from causalcurve.inference import critical
from causalcurve.inference.fitted import CurveFunction
from causalcurve.inference.tables import coefficient_table
from causalcurve.results.grids import Range, read_doses
from causalcurve.results.study import Study

AVERAGING_DOSES = 50
ELASTICITY_STEP = 0.004  # of the range in which most doses lie
BAND_POINTS = 2_000  # in all groups; a finer table's band is that of so many of its doses
BLOCK_CELLS = 2**24
SCALES = ("difference", "ratio", "odds_ratio")


@dataclass(frozen=True, eq=False)
class View:
    """The steps, in order: take the mean to `scale`; differentiate; subtract a dose; subtract a group.

    Ratios are held as logarithms, so the last two steps are linear maps for every quantity.
    """

    study: Study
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
    def labels(self) -> list[Any]:
        return [label for label in self.study.groups if label is None or label != self.against]

    @property
    def df_resid(self) -> float:
        return min(analysis.df_resid for analysis in self.study.ready.analyses)

    @property
    def title(self) -> str:
        if self.against is not None:
            return "Difference between groups"
        if self.deriv:
            return "Marginal effect" if self.kind == "slope" else "Elasticity"
        return "Dose-response curve" if self.is_level else "Dose contrast"

    @property
    def label(self) -> str:
        meta = self.study.sample.meta
        label = f"Pr({meta.named_outcome})" if meta.event else f"mean {meta.outcome}"
        if self.deriv:
            logged = self.kind != "slope" and self.scale == "difference"
            label = f"{self.kind}, from the slope of {label}" if logged else f"{self.kind} of {label}"
        if self.reference is not None and self.is_ratio:
            label = f"{self.scale.replace('_', ' ')} of {label}, against dose {meta.dose_unit.text(self.reference)}"
        elif self.reference is not None:
            label = f"change in {label} from dose {meta.dose_unit.text(self.reference)}"
        if self.against is not None:
            label += f", {'over' if self.is_ratio else 'less'} that where {self.study.by} is {self.against}"
        return label[0].upper() + label[1:]

    def doses(self, at: object) -> Array:
        return self.study.grid.copy() if at is None else read_doses(self.study.samples, "at", at)

    def only(self, label: Any) -> "View":
        return replace(self, study=self.study.only({label, self.against} & set(self.study.groups)))

    def by_group(self, make: Callable[["View"], pd.DataFrame]) -> pd.DataFrame:
        return stacked({label: make(self.only(label)) for label in self.labels}, self.study.by)

    def rows(self, doses: Array, *, intervals: bool = True) -> Array:
        """As `Study.rows`, for this quantity."""
        rows = self.contrasted(lambda at, deriv: self._scaled(at, deriv, intervals), doses)
        if self.against is None:
            return rows
        base = list(self.study.groups).index(self.against)
        return np.delete(rows - rows[:, [base]], base, axis=1)

    def contrasted(self, shape: CurveFunction, doses: Array) -> Array:
        if self.reference is None:
            values = shape(doses, self.deriv)
            return values if self.kind == "slope" or not self.deriv else values * self._per_slope(doses)
        values = replace(self, reference=None).contrasted(shape, np.r_[doses, self.reference])
        return np.where(doses == self.reference, 0, values[..., :-1] - values[..., -1:])

    def thin(self, doses: Array) -> Array:
        """For each curve and dose, whether it rests on a dose with little support."""
        read = doses if self.reference is None else np.r_[doses, self.reference]
        flags = {label: analysis.support.at(read)["thin"] for label, analysis in self.study.groups.items()}
        thin = np.array([flags[label] | flags.get(self.against, False) for label in self.labels])
        return thin if self.reference is None else thin[:, :-1] | thin[:, -1:]

    def has_gap(self, doses: Array) -> bool:
        return any((analysis.support.at(doses)["rows"] == 0).any() for analysis in self.study.analyses)

    def table(self, doses: Array, level: float, *, intervals: bool = True, band: bool = True) -> pd.DataFrame:
        most = BAND_POINTS // len(self.study.groups)
        banded = doses if len(doses) <= most else np.sort(doses)[np.linspace(0, len(doses) - 1, most).astype(int)]
        rows = self.rows(banded, intervals=intervals)
        common = critical.simultaneous(flat(rows)[1:], level, self.df_resid) if intervals and band else None
        thin = self.thin(doses) if intervals else np.zeros(0)
        tables = {}
        for number, label in enumerate(self.labels):
            one, parts = self.only(label), iter([rows[:, number]])
            if banded is not doses:
                height = len(one.rows(banded, intervals=intervals))
                blocks = np.array_split(doses, min(1 + len(doses) * height // BLOCK_CELLS, len(doses)))
                parts = (one.rows(block, intervals=intervals)[:, 0] for block in blocks)
            values, error = np.hstack([(part[0].copy(), np.linalg.norm(part[1:], axis=0)) for part in parts])
            columns = {"dose": doses, "estimate": self.shown(values)}
            if intervals:
                columns["std_error"] = error * self.stretch(values)
                for name, width in (("conf", critical.pointwise(level, one.df_resid)), ("band", common)):
                    if width is not None:
                        columns[f"{name}_low"], columns[f"{name}_high"] = one._limits(values, width * error)
            tables[label] = pd.DataFrame(columns | ({"thin": thin[number].astype(int)} if thin.any() else {}))
        return self.study.unit.in_table(stacked(tables, self.study.by))

    def coefficients(self, terms: list[str], rows: Array, level: float) -> pd.DataFrame:
        """From one curve's rows, a column a term."""
        table = coefficient_table(terms, rows[0], rows[1:], level, self.df_resid)
        table["std_error"] *= self.stretch(rows[0])
        return table.assign(
            **{name: self.shown(table[name].to_numpy()) for name in ("estimate", "conf_low", "conf_high")}
        )

    def shown(self, values: Array) -> Array:
        return Poisson().mean(values) if self.is_ratio else values

    def stretch(self, values: Array) -> Array:
        """The derivative of `shown`."""
        return self.shown(values) if self.is_ratio else np.ones_like(values)

    def slope(self) -> "View":
        if self.deriv:
            raise CausalCurveError("This curve is already a slope, and second derivatives are not estimated.")
        if self.is_ratio:
            raise CausalCurveError("A ratio has no slope here. Use the fit's slope(), or elasticity(semi=True).")
        return replace(self, deriv=1, reference=None)

    def averaged(self, read: Callable[["View", Array], Array], over: Range | None = None) -> Array:
        """One curve's mean slope over its group's observed doses in a range, less that of any group subtracted.

        Over many doses it is that of a spline through the curve, which takes few readings and loses no step.
        """
        groups = {label: analysis.sloped_doses(over) for label, analysis in self.study.groups.items()}
        few = all(len(doses.values) <= AVERAGING_DOSES for doses in groups.values())
        points, weights = np.empty((len(groups), AVERAGING_DOSES)), np.zeros((len(groups), AVERAGING_DOSES))
        for number, (label, doses) in enumerate(groups.items()):
            at, shares = doses.values, doses.mass / doses.mass.sum()
            if not few:
                spline = NaturalSpline(doses.knots(AVERAGING_DOSES))
                at, shares = spline.knots, shares * self._per_slope(at) @ spline.powers(at, 1) @ spline.loadings
            points[number] = np.resize(at, AVERAGING_DOSES)
            weights[number, : len(at)] = -shares if label is not None and label == self.against else shares
        # One reading serves both groups, because only then do the rows of a root line up.
        rows = read(replace(self, deriv=int(few), against=None), points if len(groups) > 1 else points[0])
        return flat(rows) @ weights.reshape(-1, 1)

    def average(self, term: str, level: float, over: object = None) -> pd.DataFrame:
        given = None if over is None else self.study.unit.read_range("over", over)

        def row(one: View) -> pd.DataFrame:
            lows, highs = zip(*(analysis.averaging_range(given) for analysis in one.study.analyses), strict=True)
            table = one.coefficients([term], one.averaged(View.rows, given), level)
            return table.assign(dose_low=min(lows), dose_high=max(highs))

        return self.study.unit.in_table(self.by_group(row))

    def _per_slope(self, doses: Array) -> Array | float:
        return self.multiple * doses if self.elastic else self.multiple

    def _scaled(self, at: Array, deriv: int, intervals: bool) -> Array:
        if self.scale == "difference":
            return self.study.rows(at, deriv, intervals=intervals)
        if deriv:
            # One reading serves both sides of the difference, because only then do the rows of a root line up.
            spans = [analysis.sample.doses.without(analysis.estimate.mass_points) for analysis in self.study.analyses]
            step = ELASTICITY_STEP * np.ptp(spans[0].distinct_quantiles(np.linspace(0.05, 0.95, 19)))
            low, high = np.array([(doses.low, doses.high) for doses in spans]).T[..., None]
            centre = np.clip(at, low + step, high - step)
            below, above = np.split(self._scaled(np.hstack([centre - step, centre + step]), 0, intervals), 2, axis=-1)
            return (above - below) / (2 * step)
        rows, meta = self.study.rows(at, 0, intervals=intervals), self.study.sample.meta
        link = self.study.sample.family if self.scale == "odds_ratio" else Poisson()
        if (outside := (rows[0] <= link.low) | (rows[0] >= link.high)).any():
            dose = meta.dose_unit.text(np.broadcast_to(at, outside.shape)[outside][0])
            fault = "is not positive" if np.isinf(link.high) else f"reaches {link.low:g} or {link.high:g}"
            raise CausalCurveError(
                f"The estimated mean of {meta.outcome} {fault} at dose {dose}, so it has no ratio or "
                "elasticity there. Choose other doses, or use differences."
            )
        eta = link.link(rows[:1])
        return np.vstack([eta, rows[1:] / link.gradient(eta)])

    def _limits(self, values: Array, width: Array) -> Array:
        """Limits for a level are symmetric on the scale of the fit's link, and stay in the outcome's range."""
        link, family = (
            (self.study.analyses[0].estimate.link, self.study.sample.family) if self.is_level else [Family()] * 2
        )
        # Within half the width of a bound, the link's scale would stretch the interval over the whole range.
        margin = np.minimum(width, link.high - link.low) / 2
        centre = np.clip(values, link.low + margin, link.high - margin)
        eta = link.link(centre)
        width = width / link.gradient(eta)
        limits = link.mean(np.array([eta - width, eta + width])) + (values - centre)
        return self.shown(np.clip(limits, family.low, family.high))


def flat(rows: Array) -> Array:
    """With the groups side by side."""
    return rows.reshape(len(rows), -1)


def stacked(tables: Mapping[Any, pd.DataFrame], by: str | None, name: str = "group") -> pd.DataFrame:
    """The groups' tables, one below the other, with a first column that names them."""
    if by is None:
        return next(iter(tables.values()))
    table = pd.concat(tables.values(), ignore_index=True)
    table.insert(0, name, [label for label, part in tables.items() for _ in range(len(part))])
    return table
