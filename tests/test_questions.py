"""Tests of shape, projections, effects, ratios and dose finding."""

import json

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from support import AT, FORMULA, confounded, real, refused, shared_file

import causalcurve as cc
from causalcurve.inference.critical import against_the_best
from causalcurve.inference.shapes import quadratic_tail
from causalcurve.methods.base import METHODS

LINE = cc.Unadjusted(smoother=cc.Spline(knots=[-3, 3]))


def fit_to(curve, rows=2000, seed=0, **options):
    return cc.dose_response(FORMULA, confounded(rows, seed, curve), "ebal", **options)


def test_agrees_with_adrftools():
    expected = json.loads(shared_file("reference/adrf_nhanes_marginal_tests.json").read_text())
    method = cc.EntropyBalancing(moments=1, smoother=cc.Spline(knots=[-0.5, 0.5, 1, 1.5, 3.5]))
    fit = cc.dose_response(*real("nhanes"), method, grid=np.linspace(0, 2.5, 51))
    for shape in ("flat", "linear", "quadratic"):
        assert fit.test(shape).p_value == pytest.approx(expected[f"p_{shape}"]["imhof"], abs=1e-6)
    for shape in ("linear", "quadratic"):
        table = fit.projection(shape).tidy()
        assert_allclose(table.estimate, expected[f"projection_{shape}"]["coef"], rtol=1e-6)
        assert_allclose(table.std_error, expected[f"projection_{shape}"]["se"], rtol=1e-6)
    table = fit.tidy(expected["sup_t_grid"])
    assert_allclose((table.band_high - table.estimate) / table.std_error, expected["sup_t_crit_seed1"], atol=0.02)


@pytest.mark.parametrize("rank", [1, 2, 7, 60, 400])
@pytest.mark.parametrize("freedom", [1, 5, 300, 1e7])
def test_the_tail_of_equal_variances_is_fishers(rank, freedom):
    for chance in (0.999, 0.5, 0.05, 1e-6):
        statistic = rank * stats.f.isf(chance, rank, freedom)
        assert quadratic_tail(statistic, np.eye(rank), freedom) == pytest.approx(chance, rel=1e-4)


def test_the_best_of_independent_estimates_has_dunnetts_critical_value():
    # One-sided, for four comparisons at 10 degrees of freedom.
    assert_allclose(against_the_best(np.eye(5), 0.95, 10), 2.47, atol=0.06)


def test_tests_find_departures_and_keep_their_size():
    assert fit_to(lambda t: 3 * np.sin(t)).test("linear").p_value < 1e-3
    assert fit_to(lambda t: 2 * np.sin(t)).slope().test("zero").p_value < 1e-3
    p_values = [fit_to(lambda t: t / 2, 600, seed).test("linear").p_value for seed in range(200)]
    assert np.mean(np.less(p_values, 0.05)) == pytest.approx(0.05, abs=3 * np.sqrt(0.05 * 0.95 / 200))


def test_a_line_is_tested_as_its_slope_is(data):
    fit = cc.dose_response(FORMULA, data.assign(y=data.x2 + 0.08 * data.t), LINE)
    assert fit.test("flat").p_value == pytest.approx(fit.average_slope().p_value[0], rel=1e-5)
    with refused("linear by construction"):
        fit.test("linear")
    with refused("Did you mean 'flat'"):
        fit.test("flatt")


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e6)])
def test_units_do_not_matter(data, scale, shift):
    data = data.assign(y=data.y - data.t**2)
    base, moved = (cc.dose_response(FORMULA, frame, "ebal") for frame in (data, data * scale + shift))
    assert moved.test("quadratic").p_value == pytest.approx(base.test("quadratic").p_value, rel=1e-4)
    assert moved.projection().tidy().estimate[1] == pytest.approx(base.projection().tidy().estimate[1], rel=1e-4)
    columns = ["dose", "conf_low", "conf_high"]
    assert_allclose((moved.best_dose().tidy()[columns] - shift) / scale, base.best_dose().tidy()[columns], atol=1e-3)
    assert_allclose(moved.overlap().iloc[:, 1:4], base.overlap().iloc[:, 1:4], rtol=1e-5)
    assert_allclose(moved.balance().iloc[:, 1:], base.balance().iloc[:, 1:], atol=1e-6)


def test_odds_ratios_are_those_of_a_logit(data):
    data = data.assign(y=(data.y > 0.5).astype(int))
    logit = smf.logit("y ~ t", data).fit(disp=False, cov_type="HC0")
    fit = cc.dose_response(FORMULA, data, LINE)
    row = fit.effect(0, 1, scale="odds_ratio").tidy().iloc[0]
    assert_allclose(np.log(row.estimate), logit.params.t, rtol=1e-4)
    assert_allclose(row.statistic, logit.tvalues.t, rtol=1e-3)
    assert_allclose(np.log([row.conf_low, row.conf_high]), logit.conf_int().loc["t"], rtol=2e-3)
    risks = fit.coef([0, 1]).to_numpy()
    assert fit.contrast(0, "ratio").coef(1).item() == pytest.approx(risks[1] / risks[0])


def test_elasticities_and_ratios_are_those_of_a_poisson_regression(data):
    data = data.assign(t=data.t + 5, y=np.random.default_rng(0).poisson(np.exp(0.4 * data.t)))
    poisson = smf.poisson("y ~ t", data).fit(disp=False, cov_type="HC0")
    fit = cc.dose_response(FORMULA, data, cc.Unadjusted(smoother=cc.Spline(knots=[2, 8])), family="poisson")
    table = fit.elasticity().tidy([4, 6])
    assert_allclose(table.estimate, poisson.params.t * table.dose, rtol=1e-4)
    assert_allclose(table.std_error, poisson.bse.t * table.dose, rtol=1e-3)
    assert_allclose(fit.elasticity(semi=True).coef(), poisson.params.t, rtol=1e-4)
    ratio = fit.contrast(5, "ratio")
    assert ratio.vcov(6).iloc[0, 0] == pytest.approx((np.exp(poisson.params.t) * poisson.bse.t) ** 2, rel=2e-3)
    assert ratio.test("zero").p_value < 1e-6


def test_ratios_need_a_positive_curve():
    fit = fit_to(np.sin)
    for call, cause in [
        (lambda: fit.contrast(1, "ratio").tidy(), "no ratio"),
        (lambda: fit.contrast(1, "odds_ratio"), "not binary"),
        (fit.elasticity, "semi=True"),
        (lambda: fit.slope().contrast(1, "ratio"), "from the fit itself"),
        (lambda: fit.contrast(1, "ratio").slope(), "no slope"),
    ]:
        with refused(cause):
            call()


def test_the_best_dose():
    hill = fit_to(lambda t: -((t - 0.4) ** 2))
    row = hill.best_dose().tidy().iloc[0]
    assert row.status == "interior"
    assert -0.3 < row.conf_low < 0.4 < row.conf_high < 1.2
    assert row.estimate >= hill.coef().max()
    lowest = hill.best_dose("min")
    assert (lowest.tidy().status[0], lowest.tidy().dose[0]) == ("boundary", hill.grid[0])
    assert "an end of the doses searched" in " ".join(str(lowest).split())
    assert "No dose searched can be ruled out" in fit_to(np.zeros_like).best_dose().tidy().note[0]


def test_the_dose_for_a_target_on_a_line_has_fiellers_interval(data):
    ols = smf.ols("y ~ t", data).fit(cov_type="HC0")
    (a, b), covariance, critical = ols.params - [0.5, 0], ols.cov_params().to_numpy(), stats.t.ppf(0.975, 498) ** 2
    quadratic = [b**2, 2 * a * b, a**2] - critical * np.array(
        [covariance[1, 1], 2 * covariance[0, 1], covariance[0, 0]]
    )
    row = cc.dose_response(FORMULA, data, LINE).dose_for(0.5).tidy().iloc[0]
    assert row.dose == pytest.approx(-a / b)
    assert_allclose(row.conf_set, [np.sort(np.roots(quadratic))], atol=1e-4)


def test_a_target_that_is_reached_twice_or_never():
    hill = fit_to(lambda t: -(t**2))
    twice = hill.dose_for(-1).tidy().iloc[0]
    assert_allclose(np.mean(twice.conf_set, axis=1), [-1, 1], atol=0.1)
    assert "also -1 at" in twice.note
    never = hill.dose_for(5)
    assert (never.tidy().status[0], never.tidy().conf_set[0]) == ("none", [])
    assert "stays below 5" in str(never)


def test_a_mass_point_is_a_dose_apart():
    data = confounded(2000, curve=np.zeros_like)
    data = data.assign(t=np.maximum(data.t + 0.5, 0)).eval("y = y + t + 6 * (t == 0)")
    fit = cc.dose_response(FORMULA, data, "ebal")
    assert fit.best_dose().tidy().conf_set[0] == [(0, 0)]
    assert "jumps past" in fit.dose_for(4.5).tidy().note[0]
    assert fit.projection().tidy().estimate[1] == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
def test_every_method_answers(method):
    if type(METHODS[method]()).__name__ in ("ADMIT", "VCNet", "DRNet", "SCIGAN"):
        pytest.skip("networks are too slow to refit here")
    data = confounded(600).assign(g=np.arange(600) % 2, c=np.arange(600) // 10)
    fit = cc.dose_response(FORMULA, data, method, grid=AT, by="g", cluster="c", progress=False)
    fit = fit.bootstrap(12, workers=1) if method == "plugin" else fit
    assert fit.test("flat").p_value < 0.001 < fit.test("equal_groups").p_value
    assert_allclose(fit.projection().tidy().estimate[[1, 3]], 0.8 + 0.4 * (method == "unadjusted"), atol=0.35)
    assert (fit.best_dose().tidy().dose > 0.5).all()
    assert_allclose(fit.dose_for(0).tidy().dose, 0, atol=0.4)
    assert "Overlap" in fit.diagnostics().to_markdown()
