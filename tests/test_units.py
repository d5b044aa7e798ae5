"""Dates, durations, single precision, extreme scales and logarithms."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from methods import every_method, fit_with
from numpy.testing import assert_allclose
from support import FORMULA, assert_same, confounded, ebal, printed, real, refused

import causalcurve as cc
from causalcurve.core.units import as_written

ROW = np.arange(500)
START = pd.Timestamp("2020-06-01")


@given(st.lists(st.integers(-999_999, 999_999), min_size=20), st.integers(0, 12))
def test_a_single_precision_number_is_read_as_it_was_typed(digits, decimals):
    typed = np.array([float(f"{number}e-{decimals}") for number in digits])
    assert (as_written(typed.astype("float32")) == typed).all()


@pytest.mark.parametrize("kind", ["float32", "Float32", "float[pyarrow]"])
def test_a_single_precision_dose(data, kind):
    data["t"] = (0.4 + 0.2 * data.t).clip(0.1, 0.7).round(1)
    single, formula = data.astype({"t": kind}), f"{FORMULA} + I(z > 0.6)"
    single["z"], data["z"] = (ROW % 10 / 10).astype("float32"), ROW % 10 / 10
    fit, expected = (ebal(formula, frame, trim=(0.1, 0.6)) for frame in (single, data))
    assert fit.nobs == expected.nobs
    assert_same(fit.contrast(0.1), expected.contrast(0.1))
    assert_same(fit.contrast(float(single.t.min())), expected.contrast(0.1))
    assert ebal("y ~ dose(t * 3) + x1", single, trim=(0.3, 1.2)).nobs == (data.t <= 0.4).sum()


@pytest.fixture
def days(data):
    return data.assign(t=(100 + 25 * data.t).round())


@pytest.mark.parametrize("at", [np.timedelta64(12, "W"), pd.Timedelta(weeks=12), timedelta(hours=2016), "84 days", 84])
def test_a_duration_as_the_dose(days, at):
    expected = ebal(FORMULA, days).tidy([84])
    assert_allclose(ebal(FORMULA, days.assign(t=pd.to_timedelta(days.t, "D"))).tidy([at]), expected)
    dated = days.assign(start=START, end=START + pd.to_timedelta(days.t, "D"))
    assert_allclose(ebal("y ~ dose(end - start) + x1 + x2", dated).tidy(at), expected)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("hold", [pd.DataFrame, pl.from_pandas])
def test_a_date_as_the_dose(days, zone, hold):
    dated = days.assign(t=(START + pd.to_timedelta(days.t, "D")).dt.tz_localize(zone))
    fit, expected = ebal(FORMULA, hold(dated), trim=("2020-07-21", None)), ebal(FORMULA, days, trim=(50, None))
    day = pd.Timestamp("2020-09-09", tz=zone)
    for at in (day, "2020-09-09", date(2020, 9, 9), np.datetime64("2020-09-09T00:00:00.000"), pd.Series([day])):
        assert_allclose(fit.tidy(at).estimate, expected.tidy(100).estimate)
        assert fit.tidy(at).dose[0] == day
    assert_allclose(fit.tidy(fit.grid).estimate, fit.tidy().estimate)
    assert "from dose 2020-09-09" in str(fit.contrast(day))
    for result in (
        fit,
        fit.effect(day, "2020-10-01"),
        fit.test(),
        fit.best_dose(),
        fit.diagnostics(),
        cc.compare({"a": fit}),
    ):
        assert "2020-" in str(result)
        assert "18," not in str(result)
    for ax in (fit.plot(), fit.plot_overlap()):
        ax.figure.canvas.draw()
        assert "Sep" in [label.get_text() for label in ax.get_xticklabels()]
    for at, cause in [(timedelta(14), "duration"), ("01/09/2020", "ambiguous"), (START, "outside.* 2020-07-2")]:
        with refused(cause):
            fit.tidy(at)


def test_a_date_is_no_dose_for_a_number(data):
    for at in (np.timedelta64(1, "W"), START):
        with refused("holds numbers"):
            ebal(FORMULA, data).tidy(at)


def test_dates_in_terms_and_groups(data):
    data["day"] = START + pd.to_timedelta(ROW % 90 - 30, "D")
    expected = ebal(f"{FORMULA} + z", data.assign(z=data.day > START))
    for term in ("I(day > '2020-06-01')", "I(day > START)", "I(day - START > 0)", "I(day > as.Date('2020-06-01'))"):
        assert_same(cc.dose_response(f"{FORMULA} + {term}", data, "ebal"), expected)
    assert_same(
        ebal(f"{FORMULA} + factor(day.dt.month)", data), ebal(f"{FORMULA} + z", data.assign(z=data.day.dt.month_name()))
    )
    fit = cc.dose_response(FORMULA, data.assign(month=data.day.dt.to_period("M")), by="month")
    assert "month = 2020-05 (" in printed(fit)
    assert fit.group("2020-06").nobs == (data.day.dt.month == 6).sum()
    assert fit.predict(data.assign(month=data.day.dt.to_period("M")), at=0).notna().all(axis=None)


@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
@every_method
def test_extreme_scales(method, data):
    expected = fit_with(method, data, grid=[0, 1]).tidy()
    table = fit_with(method, data * [1e-22, 1e25, 1e-30, 1e30], grid=[0, 1e25]).tidy()
    assert_allclose(table[["estimate", "std_error"]] * 1e22, expected[["estimate", "std_error"]], rtol=2e-3, atol=1e-4)


@pytest.fixture(scope="module")
def demand():
    """The elasticity is -0.8 everywhere."""
    data = confounded(3000)
    log_t = 1 + 0.3 * data.t
    return data.assign(t=np.exp(log_t), y=np.exp(5 - 0.8 * log_t + 0.1 * (data.y - np.sin(data.t))))


@pytest.mark.parametrize("outcome", ["y", "log(y)", "log10(y)", "100 * np.log(y)", "I(log(y, 2))"])
@pytest.mark.parametrize("dose", ["t", "log(t)", "log2(t)"])
def test_an_elasticity_with_either_side_logged(demand, outcome, dose):
    curve = ebal(f"{outcome} ~ dose({dose}) + x1", demand).elasticity()
    assert curve.tidy().estimate.mean() == pytest.approx(-0.8, abs=0.04)
    assert curve.summary().title == "Elasticity"
    assert float(curve.summary().tables[1].rows[0][1]) == pytest.approx(-0.8, abs=0.04)


def test_semi_elasticities_and_doubtful_logarithms(demand):
    fit = ebal("log(y) ~ dose(t) + x1", demand)
    assert_same(fit.elasticity(semi=True), fit.slope())
    both = ebal("log(y) ~ dose(log(t)) + x1", demand)
    assert_same(both.elasticity(semi=True), both.elasticity())
    with pytest.warns(cc.CausalCurveWarning, match="from its name"):
        named = ebal("ln_q ~ dose(logprice) + x1", demand.assign(ln_q=np.log(demand.y), logprice=np.log(demand.t)))
        assert_same(named.elasticity(), both.elasticity())
    assert_same(
        *(
            ebal("y ~ dose(.) + x1".replace(".", name), demand.assign(logins=demand.t)).elasticity()
            for name in ("t", "logins")
        )
    )
    with refused("no elasticity"):
        ebal("asinh(y) ~ dose(t) + x1", demand).elasticity()


def test_the_average_slope_ignores_the_grid_and_states_its_range():
    formula, data = real("lottery")
    formula = formula.replace("log(yearlpr)", "yearlpr")
    fit, gridded = (cc.dose_response(formula, data, grid=grid) for grid in (None, [50, 100]))
    pd.testing.assert_frame_equal(fit.average_slope(), gridded.average_slope())
    pd.testing.assert_frame_equal(fit.sensitivity().average_slope(), gridded.sensitivity().average_slope())
    low, high = data.yearlpr.quantile([0.05, 0.95], interpolation="nearest")
    assert_allclose(fit.average_slope()[["dose_low", "dose_high"]].iloc[0], [low, high], rtol=0.05)
    assert f"doses from {fit.average_slope().dose_low[0]:.0f} to" in str(gridded)
    slopes = fit.slope().tidy(data.yearlpr[data.yearlpr.between(50, 100)]).estimate
    assert fit.average_slope(over=(50, 100)).estimate[0] == pytest.approx(slopes.mean(), rel=0.01)


@pytest.mark.parametrize("cluster", [None, "c"])
def test_the_average_of_a_difference_is_the_difference_of_the_averages(cluster):
    data = confounded(2000).assign(g=np.arange(2000) % 2, c=np.arange(2000) // 20)
    data = data.assign(t=data.t + 1.5 * data.g).eval("y = t**2 + y")
    fit = cc.dose_response(FORMULA, data, by="g", cluster=cluster)
    own, difference = fit.average_slope(), fit.difference().average_slope()
    assert difference.estimate[0] == pytest.approx(own.estimate[1] - own.estimate[0])
    assert difference.std_error[0] == pytest.approx(np.hypot(*own.std_error), rel=0.2 if cluster else 1e-6)
    assert "over its own doses" in printed(fit.difference())
