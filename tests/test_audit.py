"""The audit for confounding that both models missed, and the structure that the models find before it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from support import FORMULA, confounded, shared_file, told

import causalcurve as cc
from causalcurve.regression.cycles import Periodogram
from causalcurve.regression.neighbours import NEAREST, Grids, Pattern, covariance, nearest

ALL = "y ~ dose(t) + ."


def frame(x, t, y):
    return pd.DataFrame(x.T).add_prefix("x").assign(t=t, y=y)


def confounded_by(hidden, x, rng):
    t = hidden + rng.normal(size=len(hidden))
    return frame(x, t, 0.5 * t + 1.5 * (hidden - hidden.mean()) + rng.normal(size=len(t)))


def slope(fit):
    return fit.average_slope().iloc[0]


def test_the_nearest_rows_are_those_of_a_full_sort():
    rng = np.random.default_rng(0)
    points, values, weight, fold = rng.normal(size=(300, 3)), rng.normal(size=300), rng.random(300), np.arange(300) % 5
    distances = np.where(fold[:, None] == fold, np.inf, np.linalg.norm(points[:, None] - points, axis=2))
    chosen = np.argsort(distances, axis=1)[:, :NEAREST]
    same = np.isclose(nearest(points, fold, weight)(values), np.average(values[chosen], 1, weight[chosen]))
    assert same.mean() > 0.98  # the rest are near ties


def test_a_grids_neighbours_share_a_cell_and_no_fold():
    rng = np.random.default_rng(0)
    x, values, fold = rng.normal(size=(400, 1)), rng.normal(size=400), np.arange(400) % 4
    cell = x[:, 0].argsort().argsort() // 50
    members = (cell[:, None] == cell) & (fold[:, None] != fold)
    smoother = Grids(x, [0], fold, np.ones(400)).smoother(Pattern(0, (0,), 8))
    assert_allclose(smoother(values), members @ values / members.sum(axis=1))


@pytest.mark.parametrize("rows_a_cluster", [1, 20])
def test_the_statistic_is_standard_normal_where_one_residual_is_noise(rows_a_cluster):
    rng, unit = np.random.default_rng(0), np.arange(1000) // rows_a_cluster
    x, weight = rng.normal(size=(1000, 2))[unit] + 0.3 * rng.normal(size=(1000, 2)), rng.uniform(0.2, 2, 1000)
    smoother, patterned = nearest(x, unit % 10, weight), np.sin(2 * x[:, 0])
    z = [covariance(smoother, patterned, rng.normal(size=1000)[unit], weight, unit)[1] for _ in range(400)]
    assert abs(np.mean(z)) < 0.15
    assert 0.8 < np.std(z) < 1.1


@settings(max_examples=20, derandomize=True, deadline=None)
@given(period=st.floats(5, 300), origin=st.floats(-1e6, 1e6), seed=st.integers(0, 99))
def test_a_cycles_period_is_found(period, origin, seed):
    rng = np.random.default_rng(seed)
    day = rng.integers(2000, size=1500)
    response = np.sin(2 * np.pi * day / period + seed) + day / 500 + rng.normal(size=1500)
    cycle = Periodogram(origin + day[:, None], 0).cycle(np.ones(1500), response, 1500)
    assert 2000 / cycle.period == pytest.approx(2000 / period, abs=0.15)


@pytest.mark.parametrize("method", ["doubly_robust", "gps", "dml"])
def test_a_weekly_cycle_in_a_date_is_adjusted_for(method):
    rng = np.random.default_rng(0)
    day = rng.integers(1500, size=1500)
    data = confounded_by(1.5 * (day % 7 < 2), day[None], rng)
    fit = cc.dose_response(ALL, data.assign(x0=pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")), method)
    assert slope(fit).estimate == pytest.approx(0.5, abs=0.15)  # with no adjustment, 0.97
    assert "no clear sign of missed confounding" in " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("columns", [[0, 1, 2], [21, 27]], ids=["three", "two of many"])
def test_a_product_that_no_covariate_shows_alone_is_adjusted_for(columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(max(columns) + 3, 1500))
    fit = cc.dose_response(ALL, confounded_by(0.6 * x[columns].prod(axis=0), x, rng))
    assert slope(fit).estimate == pytest.approx(0.5, abs=0.08)


def test_what_cannot_be_learned_is_named_and_widens_the_intervals():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 1500))
    hidden = np.sign(np.sin(3 * x[0] + 2 * x[1] * x[2]))
    fit = told(lambda: cc.dose_response(ALL, confounded_by(hidden, x, rng)), "confounding in x0, x1, x2")
    assert slope(fit).std_error > 0.08  # with nothing missed, 0.03
    audit = fit.audit().set_index(["models", "moment"])
    assert audit.p_value["final", "mean"] < 0.01 < audit.p_value["final", "spread"]
    assert "confounding remains in x0" in " ".join(str(fit.diagnostics()).split())


def test_a_confounder_of_the_spread_grows_the_dose_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 4000))
    t = np.exp(0.5 * np.cos(2 * x[0])) * rng.normal(size=4000)
    data = frame(x, t, 2 * np.cos(2 * x[0]) + rng.normal(size=4000))
    fit, raw = (cc.dose_response(ALL, data, m) for m in (cc.DoublyRobust(learner=LinearRegression()), "unadjusted"))
    assert fit.audit().iloc[0][["models", "moment"]].tolist() == ["first", "spread"]
    assert np.ptp(fit.coef()) < 0.2 * np.ptp(raw.coef())


def test_an_outcome_model_that_misses_everything_raises_no_alarm(data):
    assert cc.dose_response(FORMULA, data, cc.DoublyRobust(learner=DummyRegressor())).audit().p_value.min() > 0.05


@pytest.mark.parametrize("seed", range(3))
def test_fixed_effects_raise_no_alarm(seed):
    rng, unit = np.random.default_rng(seed), np.arange(1200) // 4
    data = confounded_by(rng.normal(size=300)[unit], rng.normal(size=(1, 1200)), rng).assign(unit=unit)
    assert cc.dose_response("y ~ dose(t) + x0 + factor(unit)", data, cluster="unit").audit().p_value.min() > 0.04


def test_a_method_that_learns_nothing_has_no_audit(data):
    with pytest.raises(cc.CausalCurveError, match="no models to audit"):
        cc.dose_response(FORMULA, data, "ebal").audit()


@pytest.mark.parametrize(
    ("curve", "named"),
    [(lambda t: 1.5 * (t > 0.3), "a step near 0.3"), (lambda t: 3 * np.abs(t - 0.3), "a bend near 0.")],
    ids=["jump", "kink"],
)
def test_a_break_is_followed_and_named(curve, named):
    data, at = confounded(2500), np.array([-1, 0.1, 0.2, 0.4, 0.5, 1.5])
    fit = cc.dose_response(FORMULA, data.assign(y=data.y - np.sin(data.t) + curve(data.t)))
    assert_allclose(fit.coef(at), curve(at), atol=0.15)
    assert named in " ".join(str(fit).split())


@pytest.mark.parametrize("method", ["doubly_robust", "gps", "dml"])
def test_one_wild_dose_leaves_the_curve(method, data):
    wild = cc.dose_response(FORMULA, data.assign(t=np.r_[1e6, data.t[1:]]), method).coef([-1, 0, 1])
    assert_allclose(wild, np.sin([-1, 0, 1]), atol=0.35)


def test_one_more_zero_is_no_cliff():
    def at_zero(zeros):
        data = confounded(2000)
        t = np.abs(data.t) * (np.arange(2000) >= zeros)
        return cc.dose_response(FORMULA, data.assign(t=t, y=data.y - np.sin(data.t) + t + (t == 0))).tidy([0, 0.1])

    fewer, more = at_zero(100), at_zero(101)
    assert (abs(fewer.estimate - more.estimate) < 0.5 * more.std_error).all()
    assert_allclose(fewer.std_error, more.std_error, rtol=0.2)
    assert_allclose(fewer.estimate, [1, 0.1], atol=0.3)


@pytest.mark.parametrize("method", ["doubly_robust", "gps", "ebal"])
def test_tiny_variation_inside_clumps_sets_no_slope(method):
    rng, state = np.random.default_rng(0), np.arange(1500) % 15
    x, inside = rng.normal(size=(1, 1500)), rng.normal(size=1500)
    t = rng.normal(size=15)[state] + 0.001 * inside
    fit = cc.dose_response(ALL, frame(x, t, -0.4 * t + 0.4 * inside + x[0] + rng.normal(size=1500)), method)
    assert slope(fit).estimate == pytest.approx(-0.4, abs=0.12)


@pytest.mark.parametrize("cluster", ["state_fips", None])
def test_petrol_has_about_the_elasticity_of_least_squares(cluster):
    formula = "log_q ~ dose(log_p) + . - share - distance_oil1000" + ("" if cluster else " - state_fips")
    fit = cc.dose_response(formula, pd.read_csv(shared_file("data/petrol.csv")), cluster=cluster)
    assert slope(fit).estimate == pytest.approx(-0.37, abs=0.2)


def test_controls_that_are_over_half_the_rows_leave_no_bias():
    def estimate(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(60, 90))
        t = x[:20].sum(axis=0) / 4 + 0.7 * rng.normal(size=90)
        return slope(cc.dose_response(ALL, frame(x, t, x[:20].sum(axis=0) / 4 + 0.5 * rng.normal(size=90)))).estimate

    assert abs(np.mean([estimate(seed) for seed in range(5)])) < 0.2  # with no adjustment, 0.72
