"""Multiple imputation of missing covariates: scikit-learn's chained equations, with draws by predictive mean matching.

The outcome and the dose are predictors, with their curvature. Without that, imputed rows would flatten the curve.
"""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import Ridge

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.core.process import warnings_filtered
from causalcurve.core.splines import NaturalSpline
from causalcurve.core.threads import one_thread
from causalcurve.core.units import as_floats
from causalcurve.errors import CausalCurveError, counted
from causalcurve.formula.columns import is_categorical
from causalcurve.formula.complete_cases import CompleteCases, Variables
from causalcurve.formula.parse import Parsed
from causalcurve.formula.roles import read_rows
from causalcurve.formula.terms import Evaluator

ROUNDS = 5  # of the chain, as in mice
DONORS = 5  # as in mice
FEW_VALUES = 30  # a column with no more has an indicator for each
DOSE_KNOTS, OTHER_KNOTS = 8, 4  # the curve matters most
FEWEST_OBSERVED = 10  # values, to model a column on


def imputed_columns(
    cases: CompleteCases, parsed: Parsed, names: list[str], count: int, seed: int
) -> Iterator[dict[str, pd.Series]]:
    """Copies of the named columns. `cases` are the rows that lack nothing else, and `parsed` has no covariates."""
    variables, rng, by = cases.variables, np.random.default_rng(seed), cases.roles.by
    evaluator = Evaluator(parsed.aliases, variables.columns, cases.size)
    for name, column in variables.columns.items():
        if not is_categorical(column):
            evaluator.numbers(parsed.aliases.column(name), as_floats(column.dropna()))
    rows = read_rows(evaluator, parsed, variables.weight, np.arange(cases.size), np.arange(cases.size))
    group = pd.factorize(variables.labels[by])[0] if by else np.zeros(cases.size, dtype=int)
    members = [group == number for number in range(group.max() + 1)]
    chains = [
        _Chain(variables.where(own), names, rows.dose[own], rows.outcome[own], cases.roles.cluster) for own in members
    ]
    for _ in range(count):
        source = np.tile(np.arange(len(cases.used)), (len(names), 1))
        for own, chain in zip(members, chains, strict=True):
            given = np.flatnonzero(cases.used)[own]
            source[:, given] = given[chain.donors(rng)]
        yield {name: cases.given.columns[name].iloc[at] for name, at in zip(names, source, strict=True)}


class _Chain:
    """One group's rows as numbers: the incomplete columns, then the predictors."""

    def __init__(
        self, variables: Variables, names: list[str], dose: Array, outcome: Array, cluster: str | None
    ) -> None:
        for name in names:
            if (observed := variables.columns[name].notna().sum()) < min(FEWEST_OBSERVED, len(dose)):
                raise CausalCurveError(
                    f"{name} has {counted(observed, 'value')}, too few to impute from. Leave it out."
                )
        self._incomplete = _standardised(
            np.column_stack([_as_numbers(variables.columns[name], outcome) for name in names])
        )
        self._units = pd.factorize(variables.labels[cluster])[0] if cluster else np.arange(len(dose))
        of_dose, standard = _curves(dose, DOSE_KNOTS), (outcome - outcome.mean()) / (outcome.std() or 1)
        parts = [of_dose, _curves(outcome, OTHER_KNOTS), standard[:, None] * _curves(dose, OTHER_KNOTS)]
        parts += [dose == np.quantile(dose, end) for end in (0, 1)] + [np.log(variables.weight)]
        for name, column in (variables.columns | variables.labels).items():
            if name in names or column.hasnans:
                continue
            if not is_categorical(column) and name != cluster:
                parts.append(_curves(as_floats(column), OTHER_KNOTS))
            elif column.nunique() <= FEW_VALUES:
                parts.append(pd.get_dummies(pd.factorize(column)[0]).to_numpy())
            else:
                parts.append(_means_of_others(np.column_stack([self._incomplete, dose, outcome]), column))
        predictors = np.column_stack(parts).astype(float)
        self._predictors = _standardised(predictors[:, np.ptp(predictors, axis=0) > 0])

    def donors(self, rng: np.random.Generator) -> Array:
        """For each incomplete column and each row, the row whose value it takes: its own, where it has one."""
        missing = np.isnan(self._incomplete)
        imputer = IterativeImputer(
            _Matching(rng),
            max_iter=ROUNDS if missing.any(axis=0).sum() > 1 else 1,
            tol=0,
            initial_strategy="median",
            skip_complete=True,
        )
        # Whole clusters are reweighted, so that the copies differ by the uncertainty of the regressions too.
        weight = rng.exponential(size=self._units.max() + 1)[self._units]
        with warnings_filtered("ignore", category=ConvergenceWarning), one_thread("blas", len(weight)):
            filled = imputer.fit_transform(np.column_stack([self._incomplete, self._predictors, weight]))
        donors = np.tile(np.arange(len(weight)), (missing.shape[1], 1))
        for column, lacking in enumerate(missing.T):
            observed = np.flatnonzero(~lacking)
            donors[column, lacking] = observed[
                KDTree(filled[observed, column, None]).query(filled[lacking, column, None])[1]
            ]
        return donors


class _Matching(BaseEstimator):
    """Draws from one of the rows whose predictions are nearest. The last column of X holds the rows' weights."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def __sklearn_clone__(self) -> "_Matching":
        return _Matching(self.rng)  # a copy of the generator would repeat its draws

    def fit(self, X: Array, y: Array) -> Self:
        values, self._y, self._sd = np.unique(y), y, y.std() or 1
        self._continuous, standard = len(values) > FEW_VALUES, (y - y.mean()) / self._sd
        # Matching on the square too keeps a U-shaped relation with the outcome or the dose.
        targets = (
            np.column_stack([standard, np.minimum(standard**2, 9) / 2]) if self._continuous else y[:, None] == values
        )
        # The penalty is negligible until the predictors are many beside the rows.
        ridge = Ridge(X.shape[1] ** 2 / len(y), solver="cholesky")
        self._model = ridge.fit(X[:, :-1], targets.astype(float), X[:, -1])
        self._fitted = self._predictions(X)
        return self

    def predict(self, X: Array) -> Array:
        predicted, count = self._predictions(X), min(DONORS, len(self._y))
        # The jitter breaks ties, which would otherwise all go to the same few donors.
        donors, takers = (values + self.rng.normal(0, 1e-9, values.shape) for values in (self._fitted, predicted))
        nearest = KDTree(donors).query(takers, range(1, count + 1))[1]
        donor = nearest[np.arange(len(X)), self.rng.integers(count, size=len(X))]
        # Where few rows are observed, the nearest is not near, and lends only its residual.
        return self._y[donor] + self._continuous * self._sd * (predicted[:, 0] - self._fitted[donor, 0])

    def _predictions(self, X: Array) -> Array:
        return self._model.predict(X[:, :-1]).reshape(len(X), -1)


def _as_numbers(column: pd.Series, outcome: Array) -> Array:
    """Levels are ranked by their mean outcome."""
    if not is_categorical(column):
        return as_floats(column)
    codes = pd.factorize(column)[0]
    ranks = pd.Series(outcome[codes >= 0]).groupby(codes[codes >= 0]).mean().rank(method="first")
    return np.r_[ranks, np.nan][codes]


def _standardised(columns: Array) -> Array:
    sd = np.nanstd(columns, axis=0)
    return (columns - np.nanmean(columns, axis=0)) / np.where(sd > 0, sd, 1)


def _curves(values: Array, knots: int) -> Array:
    """The line, and a natural spline's departures from it."""
    found, line = Distribution.from_values(values, np.ones(len(values))), values - values.mean()
    if len(found.values) < 3:
        return line[:, None]
    return np.column_stack([line, NaturalSpline(found.knots(knots))(values)[:, 1:-1]])


def _means_of_others(values: Array, level: pd.Series) -> Any:
    """Each column's mean over the other rows of the same level, or over all rows where there are none."""
    frame = pd.DataFrame(values - np.nanmean(values, axis=0))
    groups = frame.groupby(pd.factorize(level)[0])
    return (groups.transform("sum") - frame.fillna(0)) / (groups.transform("count") - frame.notna()).clip(lower=1)
