"""The doubly robust default: its two chances to be right, and awkward doses and outcomes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from support import AT, FORMULA, confounded, told

import causalcurve as cc


def error(fit, truth, at=None):
    table = fit.tidy(at, intervals=False)
    return np.sqrt(np.mean((table.estimate - truth(table.dose)) ** 2))


def with_dose(t, curve, data):
    return data.assign(t=t, y=data.y - np.sin(data.t) + curve(t))


@pytest.mark.parametrize("learner", [DummyRegressor(), LinearRegression()])
def test_the_correction_repairs_a_wrong_outcome_model(learner):
    x1, x2, dose_noise, outcome_noise = np.random.default_rng(0).normal(size=(4, 4000))
    confounder = np.abs(x1) - np.sqrt(2 / np.pi)
    t = confounder + dose_noise
    data = pd.DataFrame({"y": t + 3 * confounder + outcome_noise, "t": t, "x1": x1, "x2": x2})
    plug_in, corrected = (cc.dose_response(FORMULA, data, m(learner=learner)) for m in (cc.PlugIn, cc.DoublyRobust))
    assert error(corrected, lambda t: t) < 0.15 * error(plug_in, lambda t: t)
    table = corrected.tidy()
    assert table.dose.between(table.band_low, table.band_high).all()


def test_the_outcome_model_covers_for_a_dose_that_cannot_be_modelled():
    # The covariate sets the dose's skew alone, which no model of its mean sees.
    rng = np.random.default_rng(0)
    data = confounded(4000)
    t = np.sign(data.x1) * (rng.exponential(size=4000) - 1)
    data = with_dose(t, np.sin, data)
    at = np.linspace(-1.5, 1.5, 13)
    assert error(cc.dose_response(FORMULA, data), np.sin, at) < 0.15 * error(
        cc.dose_response(FORMULA, data, "unadjusted"), np.sin, at
    )


def test_intervals_widen_where_the_curve_is_extrapolated():
    data = confounded(2000)
    noise = data.t - 0.5 * data.x1
    good, poor = (
        cc.dose_response(FORMULA, with_dose(np.sqrt(1 - s**2) * data.x1 + s * noise, np.sin, data)).tidy([-1.5, 0, 1.5])
        for s in (0.99, 0.25)
    )
    assert (poor.std_error > good.std_error * [2, 0.8, 2]).all()


@pytest.mark.parametrize("method", ["doubly_robust", "gps"])
def test_a_mass_point_at_zero_has_its_own_level(method):
    data, rng = confounded(4000), np.random.default_rng(1)
    t = np.abs(data.t) * (rng.random(4000) < expit(1 + data.x1))
    at = np.array([0, 0.03, 0.3, 1, 2])
    fit = cc.dose_response(FORMULA, with_dose(t, lambda t: t + 2 * (t == 0), data), method)
    assert_allclose(fit.tidy(at).estimate, at + 2 * (at == 0), atol=0.2)
    assert "dose 0 has its own level" in " ".join(str(fit).split())


@pytest.mark.parametrize("method", ["doubly_robust", "gps"])
@pytest.mark.parametrize("jump", [0, 0.8])
def test_a_mass_point_inside_the_range_has_its_own_level_as_far_as_the_data_ask(method, jump):
    data = confounded(3000)
    # Were x2 alone to decide, a propensity score could not tell the level at 0 from an effect of x2.
    chance = np.random.default_rng(1).normal(size=len(data)) * (method == "gps")
    data = with_dose(data.t * (data.x2 + chance > -0.3), lambda t: np.sin(t) + jump * (t == 0), data)
    fit = cc.dose_response(FORMULA, data, method)
    below, at, above = fit.tidy([-1e-6, 0, 1e-6]).estimate
    assert above == pytest.approx(below, abs=1e-4)
    assert at - below == pytest.approx(jump, abs=0.15 if jump else 0.06)
    assert ("dose 0 has its own level" in " ".join(str(fit).split())) == (0 in fit.grid) == bool(jump)
    average = fit.average_slope().iloc[0]
    sloped = data.t[data.t.between(average.dose_low, average.dose_high) & ((data.t != 0) | (not jump))]
    assert average.estimate == pytest.approx(np.cos(sloped).mean(), abs=0.15)


def test_a_log_normal_dose_is_accurate_at_the_low_end():
    data = confounded(3000)
    fit = cc.dose_response(FORMULA, with_dose(np.exp(1.3 * data.t), np.log, data))
    assert error(fit, np.log, np.geomspace(0.08, 1, 10)) < 0.12


def test_a_dose_with_five_values():
    data = confounded(3000)
    fit = cc.dose_response(FORMULA, with_dose((data.t + 2).round().clip(0, 4), np.sqrt, data))
    assert list(fit.grid) == [0, 1, 2, 3, 4]
    assert error(fit, np.sqrt) < 0.08


def test_no_effect_gives_a_flat_curve(data):
    fit = told(lambda: cc.dose_response(FORMULA, data.assign(y=data.x1)), "nothing left to explain")
    assert_allclose(fit.tidy().estimate, data.x1.mean(), atol=1e-4)
    assert fit.test("flat").p_value > 0.05


def test_a_count_gets_the_log_link_unless_the_user_says_otherwise():
    data = confounded(3000)
    data["y"] = np.random.default_rng(1).poisson(np.exp(0.5 * data.t + 0.6 * data.x1 + 0.6 * data.x2))
    chosen, stated = (cc.dose_response(FORMULA, data, family=family) for family in (None, "gaussian"))
    assert "log link" in str(chosen)
    assert "log link" not in str(stated)
    assert error(chosen, lambda t: np.exp(0.5 * t + 0.36)) < 0.1


def test_a_rare_event_keeps_useful_intervals():
    data = confounded(3000)
    table = cc.dose_response(
        FORMULA, data.assign(y=np.random.default_rng(1).random(3000) < expit(-6 + 1.5 * data.t))
    ).tidy()
    assert (table.conf_low >= 0).all()
    assert (table.conf_high < 0.1).all()
    assert expit(-6 + 1.5 * table.dose).between(table.band_low, table.band_high).all()


@pytest.mark.parametrize("rows", [10, 15, 30])
@pytest.mark.parametrize("binary", [False, True])
def test_tiny_samples(rows, binary):
    data = confounded(rows)
    table = cc.dose_response(FORMULA, data.assign(y=data.y > 0) if binary else data).tidy()
    assert np.isfinite(table.to_numpy()).all()
    assert (table.conf_high > table.conf_low).all()


def test_intervals_admit_that_a_dose_almost_fixed_by_a_covariate_says_little(data):
    table = cc.dose_response(FORMULA, with_dose(data.x1 + 0.02 * (data.t - 0.5 * data.x1), np.sin, data)).tidy(AT)
    assert np.sin(table.dose).between(table.band_low, table.band_high).all()
    assert table.thin.all()
