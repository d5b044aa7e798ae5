"""by=, and predictions for new rows."""

import pickle
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from support import AT, FORMULA, assert_same, confounded, refused

import causalcurve as cc

LINE = cc.Unadjusted(smoother=cc.Spline(knots=[-3, 3]))


@pytest.fixture
def grouped():
    """Clusters that hold both groups, and share most of the noise."""
    data = confounded(1200).assign(g=np.tile(["a", "b"], 600), c=np.arange(1200) // 20)
    return data.assign(y=data.y + 3 * np.random.default_rng(1).normal(size=60)[data.c] + (data.g == "b") * data.t)


def test_each_group_is_fitted_as_if_alone(grouped):
    grouped.loc[3, "g"] = None
    fit = cc.dose_response("y ~ dose(t) + . - c", grouped, "ebal", by="g", grid=AT)
    table = fit.tidy()
    assert list(table)[:3] == ["group", "dose", "estimate"]
    assert "g missing: 1" in str(fit)
    for label in "ab":
        alone = cc.dose_response(FORMULA, grouped[grouped.g == label], "ebal", grid=AT)
        assert_same(fit.group(label), alone)
        assert_allclose(table[table.group == label].iloc[:, 1:6], alone.tidy().iloc[:, :5])
        assert_allclose(fit.weights[alone.weights.index], alone.weights)
        assert_allclose(fit.average_slope().set_index("group").estimate[label], alone.average_slope().estimate)
    assert not fit.vcov().loc["a", "b"].to_numpy().any()


@pytest.mark.parametrize("refits", [0, 600])
def test_shared_clusters_give_the_covariance_of_one_regression(grouped, refits):
    ols = smf.ols("y ~ t * g", grouped).fit(cov_type="cluster", cov_kwds={"groups": grouped.c})
    fit = cc.dose_response(FORMULA, grouped, LINE, by="g", cluster="c", progress=False)
    difference = (fit.bootstrap(refits, workers=1) if refits else fit).difference()
    for found, term in ((difference.tidy(0), "g[T.b]"), (difference.average_slope(), "t:g[T.b]")):
        assert found.estimate[0] == pytest.approx(ols.params[term])
        assert found.std_error[0] == pytest.approx(ols.bse[term], rel=0.1 if refits else 2e-3)


def test_groups_stay_matched_when_refits_fail_in_one():
    data = confounded(80, 1).assign(rare=np.arange(80) < 2, c=np.arange(80), g=0)
    data.loc[:1, "t"] = data.t[2:].mean() + np.array([-0.15, 0.15])
    data = pd.concat([data, data.assign(g=1, rare=False)])
    fit = cc.dose_response(f"{FORMULA} + rare", data, "ebal", by="g", cluster="c", progress=False)
    with pytest.warns(cc.CausalCurveWarning, match="refits failed"):
        refitted = fit.bootstrap(60, workers=1)
    covariance = refitted.vcov(0).to_numpy()
    assert refitted.glance().n_failed[0] > 0
    assert covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]) > 0.4


def test_equal_groups_compares_levels_or_effects(grouped):
    data = confounded(2000).assign(g=np.arange(2000) % 3)
    fit = cc.dose_response(FORMULA, data.assign(y=data.y + data.g), "ebal", by="g")
    assert fit.test("equal_groups").p_value < 1e-6
    assert fit.contrast(0).test("equal_groups").p_value > 0.05
    assert_allclose(fit.difference(reference=1).coef(0), [-1, 1], atol=0.3)
    assert fit.difference(1).group(2).coef(0).item() == fit.difference(1).coef(0)[2].item()
    assert_same(pickle.loads(pickle.dumps(fit)).group(1), fit.group(1))


def test_groups_that_cannot_be_fitted_are_named(grouped):
    for data, by, cause in [
        (grouped.assign(g=np.arange(1200) < 4), "g", "Where g is True.*4 rows"),
        (grouped, "x2", "1,200 groups"),
        (grouped, "t", "the outcome or the dose"),
        (grouped.assign(t=grouped.t + 20 * (grouped.g == "b")), "g", "share no range"),
    ]:
        with refused(cause):
            cc.dose_response(FORMULA, data, "ebal", by=by)
    with refused("value of g", "'a', 'b'"):
        cc.dose_response(FORMULA, grouped, "ebal", by="g").group("z")
    with refused("by="):
        cc.dose_response(FORMULA, grouped, "ebal").test("equal_groups")


def test_a_warning_names_its_group(grouped):
    with pytest.warns(cc.CausalCurveWarning, match="Where g is b: .*effective sample size") as caught:
        cc.dose_response(FORMULA, grouped.assign(t=grouped.t + 2 * grouped.x1 * (grouped.g == "b")), "ebal", by="g")
    assert caught[0].filename == __file__


def linear(formula, data, **options):
    return cc.dose_response(formula, data, cc.PlugIn(learner=LinearRegression(), folds=1), progress=False, **options)


def test_predictions_keep_the_fits_transforms_and_levels(grouped):
    def cube(x):
        return x**3

    data = grouped.assign(k=grouped.c % 3)
    formula = "y ~ dose(t) + scale(x1) + poly(x2, 2) + cube(x1) + factor(k) + g"
    fit = pickle.loads(pickle.dumps(cc.dose_response(formula, data, cc.PlugIn(learner=LinearRegression(), folds=1))))
    ols = smf.ols("y ~ t + x1 + x2 + I(x2**2) + I(x1**3) + C(k) + g", data).fit()
    new = data[(data.k == 1) & (data.g == "b")].drop(columns=["y", "t"]).head(5).assign(s=np.arange(5))
    found = fit.predict(new, at=[-1, 1])
    assert_allclose(found[1.0], ols.predict(new.assign(t=1)), rtol=1e-6)
    assert found.index.equals(new.index)
    assert_allclose(fit.predict(pl.from_pandas(new), at=[-1, 1]), found)
    assert_allclose(fit.predict(new, [-1, 1], average=True, weights="s").estimate, new.s @ found / new.s.sum())
    with refused("factor.k. has the level 7", "never saw"):
        fit.predict(new.assign(k=7))
    with refused("no column 'x2'"):
        fit.predict(new.drop(columns="x2"))


def test_missing_covariates_give_no_prediction(grouped):
    fit, new = linear(FORMULA, grouped), grouped.head(3).assign(x1=[0, np.nan, 1])
    assert list(fit.predict(new, 0)[0.0].isna()) == [False, True, False]
    with pytest.warns(cc.CausalCurveWarning, match="leaves out 1 row"):
        assert fit.predict(new, 0, average=True).estimate[0] == pytest.approx(fit.predict(new, 0)[0.0].mean())


def test_rows_are_predicted_by_their_own_group(grouped):
    data = grouped.assign(k=np.where(grouped.g == "a", grouped.c % 3, grouped.c % 2))
    fit = linear(f"{FORMULA} + factor(k) + g", data, by="g")
    ols = smf.ols("y ~ t + x1 + x2 + C(k)", data[data.g == "b"]).fit()
    assert fit.predict(data.head(2), 1).iloc[1, 0] == pytest.approx(ols.predict(data.head(2).assign(t=1))[1])
    with refused("Where g is b", "never saw"):
        fit.predict(data.head(2).assign(k=2))
    with refused("never saw"):
        linear(FORMULA, data, by="g").predict(data.assign(g="z"))


@pytest.mark.parametrize("term", ["I(x1 - mean(x1))", "I(x1 > median(x1))", "I(x1 / max(x1))", "I(x1 / x1.std())"])
def test_a_term_that_depends_on_other_rows_cannot_predict(data, term):
    with refused("depends on the other rows"):
        linear(f"y ~ dose(t) + {term}", data).predict(data.head(50))


@pytest.mark.parametrize("term", ["ns(x1, 3)", "bs(x1, df=4)", "center(x1)", "cr(x1, df=4)", "x2:factor(x1 > 0)"])
def test_a_row_is_predicted_alike_in_any_company(data, term):
    fit = linear(f"y ~ dose(t) + {term}", data)
    assert_allclose(fit.predict(data.tail(2), 0), fit.predict(data, 0).tail(2))


def test_a_function_that_cannot_be_pickled_costs_only_predictions(data):
    lock = threading.Lock()

    def guarded(x):
        with lock:
            return x**2

    fit = cc.dose_response(f"{FORMULA} + guarded(x2)", data, "doubly_robust")
    restored = pickle.loads(pickle.dumps(fit))
    assert_allclose(restored.coef(), fit.coef())
    with refused("did not survive pickling"):
        restored.predict(data)
    with refused("no model of each row", "doubly_robust"):
        cc.dose_response(FORMULA, data, "ebal").predict(data)
