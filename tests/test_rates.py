"""Rates and shares."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from engines import as_if_large
from methods import BASELINES, all_but_baselines, fit_with
from numpy.testing import assert_allclose
from scipy.special import expit
from support import AT, assert_same, confounded, ebal, printed, refused, shared_file, told, unwarned

import causalcurve as cc
from causalcurve.core.splines import NaturalSpline

RATE, SHARE = "deaths ~ dose(t) + x1 + x2 + offset(log(pop))", "cbind(wins, losses) ~ dose(t) + x1 + x2"


def areas(n=500):
    """Larger areas have higher rates, so the overall rate is not the mean of the rates."""
    data, rng = confounded(n).drop(columns="y"), np.random.default_rng(1)
    data["pop"] = np.ceil(200 * np.exp(0.5 * data.x2))
    data["deaths"] = rng.poisson(data["pop"] * 0.05 * np.exp(0.3 * data.t + 0.2 * data.x1 + 0.5 * data.x2))
    trials = rng.poisson(data["pop"] / 40)
    data["wins"] = rng.binomial(trials, expit(0.5 * data.t + 0.3 * data.x1 + data.x2))
    return data.assign(losses=trials - data.wins)


def test_a_rate_is_rs_quasi_poisson_regression():
    folder = "reference/estimands"
    data = pd.read_csv(shared_file(f"{folder}/data/cross_section.csv"))
    data = data.join(pd.read_csv(shared_file(f"{folder}/cross_section_weights.csv")))
    expected = pd.read_csv(shared_file(f"{folder}/outcomes.csv")).query("case == 'rate'")
    method = cc.Unadjusted(smoother=cc.Spline(knots=[3, 4.5, 5.5, 7]))
    table = cc.dose_response("count ~ dose(d) + offset(log(pop))", data, method, weights="w").tidy(expected["at"])
    assert_allclose(np.log(table.estimate), expected.estimate, rtol=0, atol=1e-8)
    assert_allclose(table.std_error / table.estimate, expected.se, rtol=1e-8)


def test_a_share_is_a_binomial_regression():
    data, knots = areas(), [-2, 0, 2]
    fit = cc.dose_response("cbind(wins, losses) ~ dose(t)", data, cc.Unadjusted(smoother=cc.Spline(knots=knots)))
    tried, basis = data[data.wins + data.losses > 0], NaturalSpline(np.array(knots, dtype=float))
    glm = sm.GLM(tried[["wins", "losses"]], basis(tried.t.to_numpy()), sm.families.Binomial()).fit(tol=1e-12)
    assert_allclose(fit.coef(AT), glm.predict(basis(AT)), atol=1e-8)
    assert fit.nobs == len(tried) < len(data)
    assert "wins + losses is 0" in printed(fit)


@all_but_baselines
@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
def test_every_method_gives_the_overall_rate_and_share(method):
    if method == "gps-quadratic":
        pytest.skip("the quadratic surface is biased by design")
    data, at = areas(2500), AT[1:-1]
    x1 = data.x1.to_numpy() * (1 if method != "unadjusted" else 0.8**0.5) + 0.4 * at[:, None] * (method == "unadjusted")
    rate = 0.05 * np.exp(0.3 * at[:, None] + 0.2 * x1 + 0.5 * data.x2.to_numpy())
    share = expit(0.5 * at[:, None] + 0.3 * x1 + data.x2.to_numpy())
    assert_allclose(fit_with(method, data, RATE, grid=at).coef(), np.average(rate, 1, data["pop"]), rtol=0.12)
    assert_allclose(fit_with(method, data, SHARE, grid=at).coef(), np.average(share, 1, data["pop"]), atol=0.05)


@pytest.mark.parametrize("method", BASELINES)
def test_the_baseline_networks_refuse(method):
    with refused("no offset"):
        fit_with(method, areas(), RATE, family="gaussian")


@pytest.mark.parametrize(
    "formula",
    [
        "deaths ~ offset(np.log(pop)) + dose(t) + x1 + x2",
        "deaths ~ dose(t) + . + offset(log(pop)) - wins - losses - log_pop",
        "deaths ~ dose(t) + x1 + x2 + offset(log_pop)",
        "deaths ~ dose(t) + x1 + x2 + offset(log(pop / 4)) + offset(log(4 + 0 * pop))",
        "deaths ~ dose(t) + x1 + x2 + offset(log(pop * 1000) - log(1000))",
    ],
)
def test_ways_to_write_an_offset(formula):
    with unwarned():
        assert_same(ebal(formula, areas().assign(log_pop=lambda data: np.log(data["pop"]))), ebal(RATE, areas()), 1e-6)


@as_if_large()
def test_exposure_goes_with_everything_else():
    data = areas().assign(s=lambda data: 1.5 + np.sin(data.x1), g=np.arange(500) % 2, c=np.arange(500) // 5)
    by_hand = data.assign(rate=data.deaths / data["pop"], w=data.s * data["pop"])
    expected = ebal("rate ~ dose(t) + x1 + x2", by_hand, weights="w", family="poisson", by="g", cluster="c")
    assert_same(ebal(RATE, data, weights="s", by="g", cluster="c"), expected)
    assert_same(ebal(RATE, dd.from_pandas(data, 3)), ebal(RATE, data))
    assert_same(
        ebal("cbind(wins, n - wins) ~ dose(t) + x1 + x2", data.assign(n=data.wins + data.losses)), ebal(SHARE, data)
    )
    for formula in (RATE, SHARE):
        assert_allclose(cc.balance_weights(formula, data).weights, ebal(formula, data).weights)
    holes = data.assign(
        pop=data["pop"].mask(data.index < 5).mask(data.index == 9, 0), deaths=data.deaths.mask(data.index == 9, 0)
    )
    assert_same(ebal(RATE, holes), ebal(RATE, data.drop([0, 1, 2, 3, 4, 9])))


def test_a_new_populations_rate_is_weighted_by_its_exposure():
    data = areas()
    fit = cc.dose_response(RATE, data, grid=AT)
    expected = np.average(fit.predict(data), 0, data["pop"])
    assert_allclose(expected, fit.coef(), rtol=0.03)
    for newdata, weights in ((data, None), (data, "pop"), (data.rename(columns={"pop": "size"}), "size")):
        assert_allclose(fit.predict(newdata, average=True, weights=weights).estimate, expected)
    with refused("Add pop"):
        fit.predict(data.drop(columns="pop"), average=True)


@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("deaths ~ dose(t) + offset(pop)", r"offset\(log\(pop\)\)"),
        ("deaths ~ dose(t) + offset(log10(pop))", "natural logarithm"),
        ("deaths ~ dose(t) + offset(log(x1))", "x1 is negative"),
        ("deaths ~ dose(t) + offset(log(wins))", "deaths is positive where wins is 0"),
        ("x2 ~ dose(t) + offset(log(pop))", "x2 is negative"),
        ("log(deaths) ~ dose(t) + offset(log(pop))", "the count itself"),
        ("deaths ~ dose(t) + x1:offset(log(pop))", "cannot be in an interaction"),
        ("deaths ~ dose(t) + deaths + offset(log(pop))", "deaths is the outcome"),
        ("cbind(wins) ~ dose(t)", "two columns"),
        ("cbind(wins, losses) ~ dose(t) + offset(log(pop))", "no offset"),
        ("cbind(wins, losses - 1) ~ dose(t)", "negative|exceeds"),
    ],
)
def test_a_bad_rate_is_refused_by_its_cause(formula, message):
    with refused(f"({message})"):
        ebal(formula, areas())


def test_one_trial_a_row_is_a_binary_outcome():
    data = areas().assign(won=lambda data: data.wins > 2)
    assert_same(ebal("cbind(won, 1 - won) ~ dose(t) + x1", data), ebal("won ~ dose(t) + x1", data))


def test_what_may_be_a_slip_is_told():
    data = areas().assign(n=lambda data: data.wins + data.losses, lp=lambda data: np.log(data["pop"]))
    told(lambda: ebal("cbind(wins, n) ~ dose(t) + x1", data), r"cbind\(wins, n - wins\)")
    assert_same(
        told(lambda: ebal(RATE.replace("log(pop)", "lp"), data), "lp is taken to be one"), ebal(RATE, data), 1e-6
    )
