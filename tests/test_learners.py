import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor, StackingRegressor, VotingRegressor
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from support import AT, FORMULA, assert_same, confounded, refused

import causalcurve as cc
from causalcurve.learners import LEARNERS, as_learner
from causalcurve.learners.base import Training
from causalcurve.learners.lasso import coordinate_descent


def training(x, y, dose=None, weight=None):
    rows = np.arange(len(y))
    return Training(dose, x, y, np.ones(len(y)) if weight is None else weight / weight.mean(), rows, rows % 5)


def plug_in(data, learner, **options):
    return cc.dose_response(FORMULA, data, cc.PlugIn(learner=learner), grid=AT, **options)


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_recovers_a_curve_in_any_units(name):
    data = confounded(3000)
    fit = plug_in(data, name)
    assert np.sqrt(np.mean((fit.tidy(intervals=False).estimate - np.sin(AT)) ** 2)) < 0.13
    assert np.mean(fit.slope().tidy(np.linspace(-1, 1, 41), intervals=False).estimate) == pytest.approx(0.84, abs=0.15)
    moved = cc.dose_response(FORMULA, 1e-6 * data + 1, cc.PlugIn(learner=name)).tidy(1e-6 * AT + 1, intervals=False)
    assert_allclose(1e6 * (moved.estimate - 1), fit.tidy(intervals=False).estimate, atol=0.02)


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_follows_the_weights(name):
    rng = np.random.default_rng(0)
    x, heavy = rng.normal(size=(1500, 2)), rng.random(1500) < 0.5
    model = as_learner(name).fit(training(x, x[:, 0] + heavy, weight=np.where(heavy, 9.0, 1)))
    assert np.mean(model.predict(None, x) - x[:, 0]) == pytest.approx(0.9, abs=0.08)


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_takes_a_constant_column_and_target(name):
    x = np.column_stack([np.linspace(0, 1, 60), np.ones(60)])
    model = as_learner(name).fit(training(x, np.full(60, 3.0), dose=np.cos(np.arange(60))))
    assert_allclose(model.curves(x, np.array([0.0, 0.5])), 3)


@pytest.mark.parametrize("name", ["boost", "lasso", "sieve", "stack"])
def test_analytic_slopes_are_the_curves_derivatives(data, name):
    x = data[["x1", "x2"]].to_numpy()
    model = as_learner(name).fit(training(x, (data.y + data.t * data.x2).to_numpy(), data.t.to_numpy()))
    assert_allclose(model.curves(x, AT, 1), (model.curves(x, AT + 1e-5) - model.curves(x, AT - 1e-5)) / 2e-5, atol=1e-5)
    assert_allclose(model.curves(x, AT)[:, 2], model.predict(np.full(500, AT[2]), x), atol=1e-10)


def test_the_lasso_is_scikit_learns_on_the_stated_dictionary(data):
    t, a, b = StandardScaler().fit_transform(data[["t", "x1", "x2"]]).T
    terms = StandardScaler().fit_transform(
        np.column_stack([v**k for v in (t, a, b) for k in (1, 2, 3)] + [t * a, t * b])
    )
    expected = Lasso(alpha=0.01 * data.y.std(ddof=0), tol=1e-10).fit(terms, data.y).predict(terms)
    x, dose = data[["x1", "x2"]].to_numpy(), data.t.to_numpy()
    model = cc.learners.Lasso(penalty=0.01).fit(training(x, data.y.to_numpy(), dose))
    assert_allclose(model.predict(dose, x), expected, atol=2e-3)


def test_boost_learns_an_interaction_that_lines_miss():
    design = cc.simulate.friedman(4000)
    at = np.linspace(-2, 1, 13)
    table = cc.dose_response(design.formula, design.data, cc.PlugIn(learner="boost")).tidy(at, intervals=False)
    assert np.sqrt(np.mean((table.estimate - design.truth(at)) ** 2)) < 0.4 * design.truth(at).std()


@pytest.mark.parametrize("weights", [None, "s"])
def test_a_pipeline_gives_its_own_average_prediction(data, weights):
    data = data.assign(s=1 + 4 * (data.x2 > 0))
    pipeline, s = make_pipeline(PolynomialFeatures(2), LinearRegression()), weights and data.s
    found = plug_in(data, pipeline, weights=weights).tidy(intervals=False).estimate
    assert not hasattr(pipeline[-1], "coef_")
    pipeline.fit(data[["t", "x1", "x2"]], data.y, linearregression__sample_weight=s)
    assert_allclose(found, [np.average(pipeline.predict(data[["t", "x1", "x2"]].assign(t=t)), weights=s) for t in AT])


def test_a_regressor_without_weights_still_follows_them():
    rng = np.random.default_rng(0)
    x, heavy = rng.normal(size=(1500, 1)), rng.random(1500) < 0.5
    model = as_learner(KNeighborsRegressor(50)).fit(training(x, 1.0 * heavy, weight=np.where(heavy, 9.0, 1)))
    assert model.predict(None, x).mean() == pytest.approx(0.9, abs=0.04)


def test_an_unseeded_regressor_takes_the_fits_seed(data):
    method = cc.DoublyRobust(learner=RandomForestRegressor(5), folds=2)
    assert_same(cc.dose_response(FORMULA, data, method), cc.dose_response(FORMULA, data, method), 1e-12)


@pytest.mark.parametrize(
    ("learner", "pattern"),
    [("laso", "mean 'lasso'"), (RandomForestClassifier(), "regressor"), (LinearRegression, "object"), (3, "one of")],
)
def test_bad_learners(learner, pattern):
    with refused(pattern):
        cc.PlugIn(learner=learner)


def test_xgboost_missing(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with refused(r"\.\[xgboost\]"):
        plug_in(data, "xgboost")


@pytest.mark.parametrize(
    ("signal", "most"),
    [
        (lambda t, x: np.sin(2 * t) * np.exp(x[:, 0] / 2 + x[:, 1] / 3), 0.2),
        (lambda t, x: t + 2 * np.sin(x[:, 2] * x[:, 3]), 0.3),
        (lambda t, x: t + 3.0 * (x[:, :3] > 0).all(axis=1), 0.4),
    ],
    ids=["product", "pair", "step"],
)
def test_the_stack_finds_structure_among_idle_covariates(signal, most):
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(4000, 12)), rng.normal(size=4000)
    model = cc.learners.Stack().fit(training(x[:2000], signal(t, x)[:2000] + 0.5 * rng.normal(size=2000), t[:2000]))
    assert np.sqrt(np.mean((model.predict(t, x) - signal(t, x))[2000:] ** 2)) < most


def test_the_stack_takes_more_covariates_than_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 500))).add_prefix("x").assign(t=lambda d: d.x400 + rng.normal(size=300))
    data["y"] = data.t + 2 * data.x400 + rng.normal(size=300)
    assert cc.dose_response("y ~ dose(t) + .", data, "doubly_robust").average_slope().estimate[0] == pytest.approx(
        1, abs=0.2
    )


@pytest.mark.parametrize("alpha", [0.01, 0.2])
def test_scikit_learn_solves_the_lasso_from_a_gram_matrix_alone(alpha):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 12)) + rng.normal(size=(200, 1))
    y = x[:, :3].sum(axis=1) + rng.normal(size=200)
    y, slopes = y / y.std(), cp.Variable(12)
    cp.Problem(cp.Minimize(cp.sum_squares(y - x @ slopes) / 400 + alpha * cp.norm1(slopes))).solve(cp.CLARABEL)
    assert_allclose(coordinate_descent(x.T @ x / 200, x.T @ y / 200, np.zeros(12), alpha), slopes.value, atol=1e-4)


def scaled(regressor):
    return make_pipeline(StandardScaler(), regressor)


COMPOSED = {
    "stack": lambda: StackingRegressor([("line", LinearRegression())], LinearRegression()),
    "vote": lambda: VotingRegressor([("line", LinearRegression())]),
    "search": lambda: GridSearchCV(LinearRegression(), {"fit_intercept": [True]}),
    "search of a pipeline": lambda: GridSearchCV(scaled(LinearRegression()), {"standardscaler__with_std": [True]}),
    "pipeline of a search": lambda: scaled(GridSearchCV(LinearRegression(), {"fit_intercept": [True]})),
    "nested pipeline": lambda: scaled(scaled(LinearRegression())),
    "transformed target": lambda: TransformedTargetRegressor(scaled(LinearRegression()), transformer=StandardScaler()),
    "stack of pipelines": lambda: StackingRegressor([("line", scaled(LinearRegression()))], LinearRegression()),
}


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("kind", COMPOSED)
def test_weights_reach_a_composed_learner(kind, routing):
    data = confounded(4000)
    data["w"] = np.where(data.t > 0, 9.0, 1.0)
    expected, unweighted = (plug_in(data, LinearRegression(), weights=w).coef() for w in ("w", None))
    with sklearn.config_context(enable_metadata_routing=routing):
        found = plug_in(data, COMPOSED[kind](), weights="w").coef()
    assert_allclose(found, expected, atol=0.08 if "stack" in kind else 1e-8)
    assert np.abs(expected - unweighted).max() > 0.15


class Unweighted(LinearRegression):
    def fit(self, X, y, sample_weight=None):
        if sample_weight is not None:
            raise RuntimeError("no weights here")
        return super().fit(X, y)


def test_a_refits_own_error_is_shown(data):
    with refused("4 of 4 bootstrap refits failed", "Unweighted failed: no weights here"):
        plug_in(data, Unweighted()).bootstrap(4, workers=1)
