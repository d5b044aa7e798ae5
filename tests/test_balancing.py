import re

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import AT, FORMULA, assert_same, confounded, real, refused

import causalcurve as cc

ROW = np.arange(500)


def correlation(weights, a, b):
    covariance = np.cov(a, b, aweights=weights)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_weights_meet_their_constraints(seed, moments, dose_moments, interactions):
    data = confounded(800, seed).assign(s=np.random.default_rng(seed).uniform(0.2, 3, 800))
    method = cc.EntropyBalancing(moments=moments, dose_moments=dose_moments, interactions=interactions)
    mass = cc.balance_weights("~ dose(t) + x1 + x2", data, method, weights="s").weights * data.s
    crossed = [data.x1**moments, data.x2**moments, data.x1 * data.x2 if interactions else data.x1]
    assert_allclose([correlation(mass, data.t, column) for column in crossed], 0, atol=1e-9)
    for column in (*crossed, data.t**dose_moments, data.x2**dose_moments, 1):
        assert np.sum(mass * column) == pytest.approx(np.sum(data.s * column), abs=1e-6)


def test_capped_weights_solve_the_stated_programme(data):
    centred = (data - data.mean())[["t", "x1", "x2"]].to_numpy()
    w = cp.Variable(500)
    rules = [cp.sum(w) == 500, np.c_[centred, centred[:, 1:] * centred[:, :1]].T @ w == 0, w <= 3]
    cp.Problem(cp.Maximize(cp.sum(cp.entr(w))), rules).solve()
    weights = cc.balance_weights(FORMULA, data, cc.EntropyBalancing(moments=1, max_weight=3)).weights
    assert weights.max() <= 3
    assert_allclose(weights, w.value, atol=2e-3)


@pytest.mark.parametrize("tolerance", [0.02, 0.1])
def test_tolerance_bounds_the_correlation_that_is_reported(tolerance):
    found = cc.balance_weights(*real("nhefs"), cc.EntropyBalancing(tolerance=tolerance))
    assert 0.98 * tolerance < found.balance().after.abs().max() <= tolerance
    assert found.ess > cc.balance_weights(*real("nhefs")).ess


def test_tolerance_does_not_depend_on_the_reference_level(data):
    group = pd.cut(data.x1, [-9, -0.5, 0.5, 9], labels=list("abc"))
    first, second = (
        cc.balance_weights("~ dose(t) + g", data.assign(g=g), cc.EntropyBalancing(tolerance=0.05)).weights
        for g in (group, group.cat.reorder_categories(list("cab")))
    )
    assert_allclose(first, second, rtol=1e-4)


def test_both_solvers_give_the_same_intervals(data):
    assert_same(*(cc.dose_response(FORMULA, data, cc.EntropyBalancing(solver=s)) for s in ("auto", "cvxpy")), 1e-4)


@pytest.mark.parametrize("options", [{"max_weight": 3}, {"tolerance": 0.1}])
def test_approximate_balance_has_the_bootstraps_standard_errors(data, options):
    fit = cc.dose_response(FORMULA, data, cc.EntropyBalancing(smoother=cc.Spline(knots=[-3, 3]), **options), grid=AT)
    assert_allclose(fit.tidy().std_error, fit.bootstrap(200).tidy().std_error, rtol=0.15)


def test_a_dose_that_a_covariate_fixes(data):
    with refused("Balance cannot be reached", "block it: x1\\.", "remove"):
        cc.dose_response(FORMULA, data.assign(t=data.x1), "ebal")


def test_too_many_covariates_for_the_rows():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 32))).add_prefix("x")
    with refused("Balance cannot be reached", r"block it: x\d", "tolerance"):
        cc.dose_response("x0 ~ dose(x1) + .", data, "ebal")


@pytest.mark.parametrize("rows", [500, 12_000])
def test_the_blocking_term_is_named(rows):
    data = confounded(rows)
    with refused("block it: high. "):
        cc.balance_weights(f"{FORMULA} + high", data.assign(high=data.t > 1.5), cc.EntropyBalancing())


def test_a_cap_that_blocks_balance(data):
    with refused("at most 1.1", "x1", "raise max_weight"):
        cc.balance_weights(FORMULA, data, cc.EntropyBalancing(max_weight=1.1))


@pytest.mark.parametrize(("strength", "cause"), [(1, "tenth of the doses"), (4, "A few rows")])
def test_concentrated_weights_are_warned_of(data, strength, cause):
    with pytest.warns(cc.CausalCurveWarning, match=rf"{cause}.*effective sample size is \d") as caught:
        cc.dose_response(FORMULA, data.assign(t=data.t + strength * data.x1), "ebal")
    assert caught[0].filename == __file__


def test_too_many_constraints():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 101))).add_prefix("x")
    with refused("limit is 5,000"):
        cc.balance_weights("~ dose(x0) + .", data, cc.EntropyBalancing(interactions=True))


def test_weights_alone_never_read_the_outcome(data):
    found = cc.balance_weights("y ~ dose(t) + .", data.assign(y=np.nan))
    assert_allclose(found.weights, cc.dose_response(FORMULA, data, "ebal").weights)
    assert_allclose(found.balance().before, data[["x1", "x2"]].corrwith(data.t))
    assert "Effective sample" in str(found)


@pytest.mark.parametrize("smoother", ["spline", "loess", "gam"])
@pytest.mark.parametrize("cluster", [None, "g"])
def test_chunks_do_not_change_the_result(data, monkeypatch, smoother, cluster):
    def fit():
        method = cc.EntropyBalancing(moments=2, smoother=smoother)
        return cc.dose_response(FORMULA, data.assign(g=ROW % 40), method, cluster=cluster).tidy()

    whole = fit()
    monkeypatch.setattr("causalcurve.data.rows.CHUNK_CELLS", 0)
    monkeypatch.setattr("causalcurve.data.rows.FEWEST_CHUNK_ROWS", 66)
    monkeypatch.setattr("causalcurve.core.chunks.KEPT_CELLS", 0)
    assert_allclose(fit(), whole, atol=1e-6)


@pytest.mark.parametrize("options", [{"tolerance": 0.02}, {"max_weight": 4}, {"tolerance": 0.02, "max_weight": 3}])
def test_steps_on_the_dual_solve_the_primal_programme(options):
    dual, primal = (
        cc.balance_weights(*real("nhefs"), cc.EntropyBalancing(solver=solver, **options)).weights
        for solver in ("auto", "cvxpy")
    )
    assert_allclose(dual, primal, atol=1e-5)


@pytest.mark.parametrize("cap", [None, 2.2])
def test_stable_weights_solve_the_stated_programme(data, cap):
    centred, w = (data - data.mean())[["t", "x1", "x2"]].to_numpy(), cp.Variable(500, bounds=[0, cap])
    rules = [cp.sum(w) == 500, np.c_[centred, centred[:, 1:] * centred[:, :1]].T @ w == 0]
    cp.Problem(cp.Minimize(cp.sum_squares(w - 1)), rules).solve(solver=cp.CLARABEL)
    assert_allclose(
        cc.balance_weights(FORMULA, data, cc.StableBalancing(moments=1, max_weight=cap)).weights, w.value, atol=2e-3
    )


@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
@pytest.mark.parametrize("options", [{}, {"tolerance": 0.01}, {"tolerance": 0.1, "max_weight": 1.5}])
@pytest.mark.parametrize("method", [cc.EntropyBalancing, cc.StableBalancing])
def test_the_tolerance_that_is_advised_works(data, method, options):
    data["t"] = np.where(data.x1 > 0, 1, -1) + 0.1 * data.t
    data["x2"] = data.t + 0.05 * data.x2
    with refused("Balance cannot be reached", "tolerance=") as caught:
        cc.balance_weights("~ dose(t) + x1 + x2", data, method(**options))
    advised = float(re.search(r"tolerance=([\d.]+)", str(caught.value))[1])
    found = cc.balance_weights("~ dose(t) + x1 + x2", data, method(**options | {"tolerance": advised}))
    assert found.balance().after.abs().max() <= advised


def test_more_constraints_than_rows_are_refused_without_solving():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 2401))).rename(columns={0: "t"})
    with refused("4,802 constraints", "1,000 rows"):
        cc.balance_weights("~ dose(t) + .", data)


def test_chosen_balance_keeps_the_mean_of_a_squared_confounder():
    data = confounded(4000)
    data["t"] += 0.3 * data.x1
    kept, narrowed = (cc.balance_weights(FORMULA, data, m).weights for m in ("ebal", cc.EntropyBalancing(moments=1)))
    assert np.average(data.x1**2, weights=kept) == pytest.approx(np.mean(data.x1**2), abs=0.05)
    assert np.average(data.x1**2, weights=narrowed) < 0.85
