"""What a cohort's outcome would have done untreated, from a regression among its controls."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from causalcurve.core.arrays import Array, independent_columns, weighted_gram
from causalcurve.core.scale import Scale
from causalcurve.errors import CausalCurveError
from causalcurve.panel.cells import Cell
from causalcurve.panel.leverage import corrected
from causalcurve.panel.units import Panel
from causalcurve.regression.glm import Features

FEWEST_CONTROLS = 2  # units or clusters; the mean of one has no standard error


@dataclass(frozen=True, eq=False)
class Trend:
    """The untreated change of each of a cohort's units is `features` times some coefficients, plus a known part."""

    excess: Array  # their change, less that
    features: Array
    units: Array  # on which the coefficients rest
    influence: Array  # of each of those on them
    df_resid: float


@dataclass(frozen=True, eq=False)
class Controls:
    """The controls' mean change."""

    panel: Panel
    never: bool  # whether only the never treated are controls
    corrected: bool  # whether residuals allow for leverage

    def describe(self) -> dict[str, str]:
        return {"Controls": "the never treated" if self.never else "the never treated and the not yet treated"}

    def cohorts(self, cell: Cell) -> Array:
        """Which cohorts are untreated in both of a cell's periods."""
        cohorts = np.arange(self.panel.never + 1)
        first = self.panel.never if self.never else max(cell.period, cell.base) + 1
        return (cohorts >= first) & (cohorts != cell.cohort)

    def units(self, cell: Cell) -> Array:
        return np.flatnonzero(self.cohorts(cell)[self.panel.cohort] & ~np.isnan(cell.change(self.panel, slice(None))))

    def reach(self, cell: Cell) -> bool:
        units = self.units(cell)
        return self.panel.count_clusters(np.ones(len(units)), units) >= FEWEST_CONTROLS

    def trend(self, cell: Cell) -> Trend:
        return self.regress(cell, self.units(cell), np.ones((len(self.panel), 1)))

    def regress(
        self,
        cell: Cell,
        units: Array,
        features: Array,
        *,
        tilt: Array | float = 1,
        known: Array | None = None,
        ridge: Array | float = 0,
        at: Array | None = None,
    ) -> Trend:
        """Of the change less `known`, with weights times `tilt`. It is read `at` the cohort's features, by default."""
        panel, members = self.panel, self.panel.members(cell.cohort)
        change = cell.change(panel, slice(None)) - (0 if known is None else known)
        own, weight, at = features[units], panel.weight[units] * tilt, features[members] if at is None else at
        weight = weight / weight.mean()
        operator = np.linalg.inv(weighted_gram(own, weight) + ridge)
        loadings = (own * weight[:, None]) @ operator
        coefficients = change[units] @ loadings
        residuals = change[units] - own @ coefficients
        if self.corrected:
            residuals = corrected(panel, units, residuals, weight, Features(own), operator)
        df_resid = panel.df_resid(loadings @ (panel.weight[members] @ at), units)
        return Trend(change[members] - at @ coefficients, at, units, loadings * residuals[:, None], df_resid)


@dataclass(frozen=True, eq=False)
class Regression(Controls):
    """Least squares on the covariates (Heckman, Ichimura and Todd 1997)."""

    columns: Array

    @classmethod
    def fit(cls, controls: Controls) -> "Regression":
        panel = controls.panel
        values = panel.covariates.dense()
        columns = np.column_stack([np.ones(len(panel)), standardised(values, panel.weight)])
        return cls(panel, controls.never, controls.corrected, columns[:, independent_columns(columns.T @ columns)])

    def describe(self) -> dict[str, str]:
        return super().describe() | {"Covariates": "a linear regression of the controls' change"}

    def trend(self, cell: Cell) -> Trend:
        units = self.units(cell)
        return self.regress(cell, units, self._columns(cell, units))

    def _columns(self, cell: Cell, units: Array) -> Array:
        own, members = self.columns[units], self.columns[self.panel.members(cell.cohort)]
        kept = independent_columns(own.T @ own)
        if independent_columns(own.T @ own + members.T @ members).sum() > kept.sum() or len(units) <= kept.sum():
            raise CausalCurveError(
                f"The {len(units):,} controls of the cohort of {self.panel.calendar.text(cell.cohort)} cannot fix its "
                "trend: they are too few, or lack a level of a covariate that it has. Use fewer covariates."
            )
        return self.columns[:, kept]


@dataclass(frozen=True, eq=False)
class SantAnnaZhao(Regression):
    """The regression, plus the mean of its residuals under the odds from a logit."""

    def describe(self) -> dict[str, str]:
        return super().describe() | {"Covariates": "a linear regression and a logit, doubly robust for the average"}

    def trend(self, cell: Cell) -> Trend:
        panel, controls = self.panel, self.units(cell)
        columns, count = self._columns(cell, controls), len(controls)
        linear = self.regress(cell, controls, columns)
        units = np.r_[controls, panel.starts[cell.cohort] + np.flatnonzero(cell.seen(panel))]
        own, weight, treated = columns[units], panel.weight[units], np.arange(len(units)) >= count
        chance = self._logit(cell, own, treated, weight)
        scores = own * (weight * (treated - chance))[:, None]
        of_logit = scores @ np.linalg.inv(weighted_gram(own, weight * chance * (1 - chance)))

        own, change, root = own[:count], cell.change(panel, controls), np.sqrt(weight[:count])
        residuals = change - own @ np.linalg.lstsq(own * root[:, None], change * root)[0]
        odds = weight[:count] * chance[:count] / (1 - chance[:count])
        odds /= odds.sum()
        shift = odds @ residuals
        of_shift = of_logit @ ((odds * (residuals - shift)) @ own)
        of_shift[:count] += odds * (residuals - shift) - linear.influence @ (odds @ own)
        return replace(
            linear,
            excess=linear.excess - shift,
            features=np.pad(linear.features, ((0, 0), (0, 1)), constant_values=1),
            units=units,
            influence=np.column_stack([np.pad(linear.influence, ((0, len(units) - count), (0, 0))), of_shift]),
        )

    def _logit(self, cell: Cell, columns: Array, treated: Array, weight: Array) -> Array:
        import warnings

        from statsmodels.genmod.families import Binomial
        from statsmodels.genmod.generalized_linear_model import GLM

        with warnings.catch_warnings(action="ignore"):
            fit = GLM(treated.astype(float), columns, Binomial(), var_weights=weight).fit(tol=1e-12)
        chance = special.expit(columns @ fit.params)
        if not fit.converged or chance.max() > 1 - 1e-8:
            raise CausalCurveError(
                f"The covariates separate the cohort of {self.panel.calendar.text(cell.cohort)} from its controls, "
                "so the logit has no fit. Use fewer covariates, or the default method."
            )
        return chance


def standardised(values: Array, weight: Array) -> Array:
    """A constant column becomes zero."""
    scale = Scale.pooled([Scale.moments(values, weight)])
    return Scale(scale.centre, np.where(scale.sd > 1e-10 * np.abs(scale.centre), scale.sd, np.inf))(values)
