"""Factors with many levels: absorbed for the methods that learn, and sparse for those that are linear."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from engines import as_if_large
from methods import fit_with
from numpy.testing import assert_allclose
from support import AT, assert_same

import causalcurve as cc
from causalcurve.core import scale

pytestmark = pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
FORMULA = "y ~ dose(t) + x1 + factor(g)"


def panel(units, periods, confounding=0.6, seed=0):
    """The true slope is 0.5."""
    rng, g = np.random.default_rng(seed), np.arange(units * periods) // periods
    effect, (x1, dose_noise, noise) = rng.normal(size=units)[g], rng.normal(size=(3, len(g)))
    t = confounding * effect + 0.3 * x1 + dose_noise
    return pd.DataFrame({"y": 0.5 * t + effect + x1 + noise, "t": t, "x1": x1, "g": g})


def rise(fit):
    return np.polyfit(AT, fit.tidy(AT, intervals=False).estimate, 1)[0]


@pytest.mark.parametrize("method", ["doubly_robust", "gps", "dml", "plugin", "admit", "dml-lasso"])
@pytest.mark.parametrize(("units", "periods", "cluster"), [(400, 4, None), (400, 4, "g"), (6, 250, "g")])
def test_learners_agree_with_the_within_estimator(method, units, periods, cluster):
    data = panel(units, periods)
    within = smf.ols("y ~ t + x1", data - data.groupby("g").transform("mean")).fit().params["t"]
    assert rise(fit_with(method, data, FORMULA, cluster=cluster)) == pytest.approx(within, abs=0.06)


def test_the_standard_error_is_the_within_estimators():
    data = panel(500, 3)
    expected = smf.ols("y ~ t + x1 + C(g)", data).fit().bse["t"]
    found = cc.dose_response(FORMULA, data, grid=np.linspace(-2, 2, 9)).projection("linear").tidy().std_error[1]
    assert found == pytest.approx(expected, rel=0.25)


def test_indicators_made_beforehand_are_absorbed_too():
    data = panel(200, 5)
    made = pd.get_dummies(data, columns=["g"], dtype=float)
    made.iloc[:, 3:] = 7 - 2 * made.iloc[:, 3:]
    fit = cc.dose_response("y ~ dose(t) + .", made)
    assert "Fixed effects:" in str(fit)
    assert_same(fit, cc.dose_response("y ~ dose(t) + x1 + g", data.astype({"g": "category"})), 5e-3)


@as_if_large()
def test_results_of_a_fit_with_absorbed_effects():
    data = panel(100, 10)
    fit = pickle.loads(pickle.dumps(cc.dose_response(FORMULA, data, cluster="g")))
    own = np.diag(fit.predict(data, at=data.t))
    assert np.corrcoef(own, smf.ols("y ~ t + x1 + C(g)", data).fit().fittedvalues)[0, 1] > 0.995
    strength = fit.sensitivity(benchmark=["g", "x1"]).benchmarks().set_index("term").dose_r2
    assert strength["g"] > strength["x1"] > 0
    assert_same(fit, cc.dose_response(FORMULA, dd.from_pandas(data, npartitions=3), cluster="g"), 1e-5)


def test_the_same_doses_at_every_level():
    data = panel(100, 5)
    data = data.assign(y=data.y + 0.5 * (data.index % 5 - 2 - data.t), t=data.index % 5 - 2)
    assert rise(cc.dose_response("y ~ dose(t) + factor(g)", data)) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    "method",
    [
        *("ebal", "stable", "cbgps", "ipw", "subclass", "gps-quadratic", "ebal-approximate"),
        cc.EntropyBalancing(moments=2),
        cc.StableBalancing(tolerance=0.01),
    ],
)
def test_sparse_columns_change_nothing(method, monkeypatch):
    def results():
        fit = fit_with(method, panel(64, 40, confounding=0.15), FORMULA)
        return pd.concat([fit.tidy(), fit.bootstrap(4, workers=1).tidy()])

    found = results()
    monkeypatch.setattr(scale, "FEWEST_SPARSE_COLUMNS", np.inf)
    assert_allclose(found, results(), atol=1e-4)


def test_many_weak_confounders_leave_no_bias():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 300))
    t = 0.7 * x.sum(axis=1) / 300**0.5 + rng.normal(size=1000)
    y = 0.5 * t + x.sum(axis=1) / 300**0.5 + rng.normal(size=1000)
    least_squares = np.linalg.lstsq(np.column_stack([t, x, t**0]), y)[0][0]
    fit = cc.dose_response("y ~ dose(t) + .", pd.DataFrame(x).assign(y=y, t=t))
    assert rise(fit) == pytest.approx(least_squares, abs=0.07)
