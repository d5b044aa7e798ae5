"""With no moments stated, balancing chooses its own constraints."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from engines import as_if_large
from numpy.testing import assert_allclose
from scipy import stats
from support import AT, FORMULA, assert_same, confounded, ebal, told, unwarned

import causalcurve as cc

pytestmark = pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
FIRST_MOMENTS = cc.EntropyBalancing(moments=1)

# What the analyst sees of two normal covariates, and the function of them that moves the dose and the outcome.
HIDDEN = {
    "rank(x1)": lambda a, b: (np.exp(1.5 * a), b, a),
    "x1": lambda a, b: (a, b, np.abs(a) / 0.6 - 1.33),
    "rank(x1):rank(x2)": lambda a, b: (a, b, a * b),
    "bend(x1": lambda a, b: (stats.norm.cdf(a), b, 1.4 * np.cos(10 * np.pi * stats.norm.cdf(a))),
}


def hidden(kind="rank(x1)", rows=1500):
    rng = np.random.default_rng(0)
    x1, x2, confounder = HIDDEN[kind](*rng.normal(size=(2, rows)))
    t = 0.5 * confounder + rng.normal(size=rows)
    return pd.DataFrame({"y": t + confounder + rng.normal(size=rows), "t": t, "x1": x1, "x2": x2, "u": confounder})


def left(found, a, b):
    covariance = np.cov(a, b, aweights=found.weights)
    return abs(covariance[0, 1]) / np.sqrt(covariance[0, 0] * covariance[1, 1])


def chosen(result):
    return result.summary().facts["Also uncorrelated"]


@pytest.mark.parametrize("kind", HIDDEN)
@pytest.mark.parametrize("method", ["ebal", "stable"])
def test_it_removes_a_confounder_that_first_moments_miss(kind, method):
    data = hidden(kind)
    fit, first = (cc.dose_response(FORMULA, data, own, grid=AT) for own in (method, FIRST_MOMENTS))
    assert left(fit, data.t, data.u) < 0.08 < 0.2 < left(first, data.t, data.u)
    assert np.abs(fit.coef() - AT).mean() < 0.6 * np.abs(first.coef() - AT).mean()
    assert fit.balance().after.abs().max() < 1e-8
    assert kind in chosen(fit)
    assert "Also uncorrelated" not in first.summary().facts


def test_mass_points_of_the_dose_and_of_a_covariate():
    data = confounded(1500)
    data = data.assign(t=np.exp(data.t / 2) * (data.x2 + data.y - np.sin(data.t) - data.x1 > -1))
    assert left(cc.balance_weights(FORMULA, data), data.t == 0, data.x2) < 0.02
    data = confounded(1500)
    coded = data.x1.where(data.index >= 100, -99)
    found = cc.balance_weights(FORMULA, data.assign(x1=coded))
    assert left(found, data.t, coded.replace(-99, 0)) < 0.05


def test_linear_normal_data_need_no_more_terms():
    draws = [confounded(seed=seed) for seed in range(20)]
    with unwarned():
        found = [cc.balance_weights(FORMULA, data) for data in draws]
    plain = [number for number, own in enumerate(found) if chosen(own) == "nothing"]
    assert len(plain) >= 17
    assert found[plain[0]].ess > 0.6 * cc.balance_weights(FORMULA, draws[plain[0]], FIRST_MOMENTS).ess


def test_chance_is_that_of_the_clusters():
    repeated = confounded(60).loc[np.arange(1200) % 60]
    data = repeated + 0.01 * np.random.default_rng(0).normal(size=repeated.shape)
    assert chosen(ebal(FORMULA, data.assign(g=data.index), cluster="g")) == "nothing" != chosen(ebal(FORMULA, data))


def test_the_choice_ignores_the_outcome_units_and_order():
    data = hidden().assign(g=np.array(list("abc"))[np.arange(1500) % 3])
    moved = data.assign(y=0.5 * data.x2, t=1e3 - 1e-3 * data.t, x1=7 - 1e6 * data.x1, g=data.g.replace("a", "z"))
    found = ebal("y ~ dose(t) + g + x2 + x1", moved.sample(frac=1, random_state=0))
    assert_allclose(found.weights.sort_index(), cc.balance_weights(f"{FORMULA} + g", data).weights, rtol=1e-5)


def test_what_cannot_be_balanced_is_told():
    data = confounded(1500)
    data["t"] = data.x2**2 + 0.2 * data.t
    fit = told(lambda: ebal(FORMULA, data), "t still depends on x2", "default method")
    assert fit.balance().after.abs().max() < 1e-8


def test_standard_errors_match_the_bootstrap():
    method = cc.EntropyBalancing(smoother=cc.Spline(knots=[-3, 3]))
    fit = cc.dose_response(FORMULA, hidden("rank(x1):rank(x2)"), method, grid=AT)
    assert_allclose(fit.tidy().std_error, fit.bootstrap(200, n_jobs=1).tidy().std_error, rtol=0.2)


@pytest.mark.parametrize("options", [{"tolerance": 0.05}, {"max_weight": 6}, {"solver": "cvxpy"}])
def test_the_other_options_hold(options):
    data = hidden(rows=600)
    found = cc.balance_weights(FORMULA, data, cc.EntropyBalancing(**options))
    assert left(found, data.t, data.u) < 0.1
    assert found.weights.max() <= options.get("max_weight", np.inf)
    assert found.balance().after.abs().max() <= options.get("tolerance", 1e-5)


def test_each_group_has_its_own_terms():
    data = pd.concat([hidden().assign(g="a"), confounded().assign(g="b")], ignore_index=True)
    assert chosen(ebal(FORMULA, data, by="g", cap=10)).endswith("rank(x1) [a]; nothing [b]")


@as_if_large()
def test_a_subsample_chooses_for_all_rows(monkeypatch):
    monkeypatch.setattr("causalcurve.balancing.search.FIRST_LOOK_ROWS", 500)
    monkeypatch.setattr("causalcurve.balancing.search.SUBSAMPLE_ROWS", 1000)
    data = hidden(rows=3000)
    fit = ebal(FORMULA, data)
    assert "searched on" in chosen(fit)
    assert left(fit, data.t, data.u) < 0.03
    assert_same(ebal(FORMULA, dd.from_pandas(data, 2)), fit, 1e-6)
