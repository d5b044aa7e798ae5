import sys

import numpy as np
import pandas as pd
import pygam
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.genmod import families
from support import AT, FORMULA, confounded, refused

import causalcurve as cc

SMOOTHERS = ["spline", "loess", "gam"]


def smooth(t, y, smoother="spline", **options):
    return cc.dose_response("y ~ dose(t)", pd.DataFrame({"t": t, "y": y}), cc.Unadjusted(smoother=smoother), **options)


@pytest.mark.parametrize("family", [families.Gaussian(), families.Binomial(), families.Poisson()])
def test_given_knots_match_statsmodels_with_clusters(data, family):
    name = type(family).__name__.lower()
    outcomes = {"gaussian": data.y, "binomial": 1.0 * (data.y > 0), "poisson": np.floor(np.exp(data.y / 2))}
    data = data.assign(y=outcomes[name], g=np.arange(500) // 10)
    model = smf.glm("y ~ cr(t, knots=[-1, 0.5], lower_bound=-5, upper_bound=5) - 1", data, family=family)
    result = model.fit(cov_type="cluster", cov_kwds={"groups": data.g, "use_correction": False})
    expected = result.get_prediction(pd.DataFrame({"t": AT}))
    method = cc.Unadjusted(smoother=cc.Spline(knots=[-5, -1, 0.5, 5]))
    table = cc.dose_response(FORMULA, data, method, cluster="g", family=name).tidy(AT)
    assert_allclose(table.estimate, expected.predicted_mean, rtol=1e-6)
    assert_allclose(table.std_error, expected.se_mean * np.sqrt(50 / 49), rtol=1e-4)


def test_gam_is_pygams_fit(data):
    fit = cc.dose_response(FORMULA, data, cc.EntropyBalancing(smoother=cc.GAM(n_splines=9)))
    expected = pygam.LinearGAM(pygam.s(0, n_splines=9)).fit(data[["t"]], data.y, weights=fit.weights)
    assert_allclose(fit.tidy(AT).estimate, expected.predict(AT), atol=1e-5)


def test_a_missing_extra_gives_its_command(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygam", None)
    with refused(r'pip install "\.\[gam\]"'):
        smooth(data.t, data.y, "gam")


@pytest.mark.parametrize("smoother", SMOOTHERS)
@pytest.mark.parametrize(("curve", "most"), [(lambda t: t, 0.035), (lambda t: np.sin(4 * t), 0.08)])
def test_smoothing_adapts_to_the_curve(smoother, curve, most):
    t, noise = np.random.default_rng(1).normal(size=(2, 3000))
    table = smooth(t, curve(t) + 0.6 * noise, smoother).tidy()
    assert np.sqrt(np.mean((table.estimate - curve(table.dose)) ** 2)) < most


@pytest.mark.parametrize("smoother", SMOOTHERS)
def test_an_outcome_without_noise(data, smoother):
    table = smooth(data.t, 2 * data.t + 1, smoother).tidy()
    assert_allclose(table.estimate, 2 * table.dose + 1, atol=1e-5)
    assert table.std_error.max() < 1e-4


def test_intervals_allow_for_the_bias_of_too_wide_a_span():
    t, noise = np.random.default_rng(2).normal(size=(2, 3000))
    table = smooth(t, np.cos(2 * t) + 0.3 * noise, cc.Loess(span=0.9, degree=1)).tidy([0])
    assert table.estimate[0] < 0.7
    assert table.conf_high[0] > 1


@pytest.mark.parametrize("side", [1, -1])
def test_a_mass_point_at_the_edge_has_its_own_level(side):
    rng = np.random.default_rng(3)
    t = side * rng.exponential(size=2000) * (rng.random(2000) > 0.3)
    y = 2 * (t == 0) + t + 0.3 * rng.normal(size=2000)
    fit = smooth(t, y)
    at = side * np.array([0, 0.02, 0.2, 1])
    assert_allclose(fit.tidy(at).estimate, at + 2 * (at == 0), atol=0.06)
    assert fit.average_slope().estimate[0] == pytest.approx(1, abs=0.08)
    assert "dose 0 has its own level" in str(fit)
    assert np.ptp(smooth(t, y, cc.Spline()).tidy([0, side * 1e-9]).estimate) < 1e-3


@pytest.mark.parametrize("smoother", SMOOTHERS)
def test_a_mass_point_inside_the_range_leaves_the_curve_continuous(smoother):
    rng = np.random.default_rng(4)
    t = rng.normal(size=2000) * (rng.random(2000) > 0.6)
    at = np.array([-1, -1e-6, 0, 1e-6, 1])
    table = smooth(t, np.sin(t) + 0.3 * rng.normal(size=2000), smoother).tidy(at)
    assert_allclose(table.estimate, np.sin(at), atol=0.08)
    assert np.ptp(table.estimate[1:4]) < 1e-3


def test_a_skewed_dose_is_accurate_where_the_rows_crowd():
    log_t, noise = np.random.default_rng(5).normal(size=(2, 2000))
    at = np.exp(1.5 * np.linspace(-1.6, 1.6, 9))
    assert_allclose(smooth(np.exp(1.5 * log_t), 1.5 * log_t + 0.5 * noise).tidy(at).estimate, np.log(at), atol=0.12)


@pytest.mark.parametrize("smoother", SMOOTHERS)
@pytest.mark.parametrize("values", [3, 5])
def test_a_dose_with_few_values(smoother, values):
    t = np.arange(2000) % values
    table = smooth(t, np.sqrt(t) + 0.3 * np.random.default_rng(6).normal(size=2000), smoother).tidy()
    assert list(table.dose) == list(range(values))
    assert_allclose(table.estimate, np.sqrt(table.dose), atol=0.06)


def test_doses_with_no_events_keep_finite_intervals():
    rng = np.random.default_rng(7)
    t = rng.exponential(size=1000) * (rng.random(1000) > 0.3)
    table = smooth(t, rng.random(1000) < 0.2 * (t > 0)).tidy([0, 1])
    assert table.estimate[0] < 0.002 < table.conf_high[0] < 0.05
    assert table.estimate[1] == pytest.approx(0.2, abs=0.05)
    assert_allclose(smooth(t, t > 1).tidy([0.5, 1.5]).estimate, [0, 1], atol=0.01)


def test_knots_beyond_the_data():
    with refused("Too few distinct doses"):
        cc.dose_response(FORMULA, confounded(), cc.Unadjusted(smoother=cc.Spline(knots=[0, 10, 20, 30, 40])))
