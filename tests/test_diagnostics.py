"""Balance, overlap, trimming, capping and sensitivity."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import LinearRegression
from statsmodels.multivariate.cancorr import CanCorr
from support import AT, FORMULA, assert_same, confounded, refused

import causalcurve as cc
from causalcurve.core.splines import NaturalSpline
from causalcurve.formula.build import build_sample
from causalcurve.inference.representer import Representer
from causalcurve.methods.base import METHODS


def test_nonlinear_dependence_is_a_canonical_correlation(data):
    data = data.assign(t=data.t + 0.7 * data.x2**2, flag=data.x1 > 0)
    table = cc.balance_weights("~ dose(t) + x2 + flag", data).balance()

    def quadratic(column):
        squashed = (z := stats.zscore(column.astype(float))) / np.sqrt(1 + z**2 / 4)
        return np.column_stack([squashed, squashed**2])

    expected = [CanCorr(quadratic(data.t), x).cancorr[0] for x in (quadratic(data.x2), quadratic(data.flag)[:, :1])]
    assert_allclose(table.nonlinear_before, expected)
    assert abs(table.after[0]) < 1e-9 < 0.4 < table.nonlinear_after[0]


@pytest.mark.parametrize("prefix", ["", "nonlinear_"])
def test_the_love_plot_draws_the_table(data, prefix):
    fit = cc.dose_response(FORMULA, data, cc.EntropyBalancing(tolerance=0.1))
    ax = fit.plot_balance(nonlinear=bool(prefix))
    table = fit.balance().set_index("term").loc[[label.get_text() for label in ax.get_yticklabels()]]
    assert_allclose([line.get_xdata() for line in ax.lines[:2]], table[[f"{prefix}before", f"{prefix}after"]].T)


def test_overlap_and_the_weights_count_what_they_say(data):
    data = data.assign(t=data.t.round().clip(-2, 2))
    fit = cc.dose_response(FORMULA, data, "ebal")
    weights, table = fit.weights.groupby(data.t), fit.overlap()
    assert list(table.rows) == list(weights.size())
    assert_allclose(table.ess, weights.sum() ** 2 / weights.agg(lambda w: w @ w))
    assert_allclose(fit.plot_overlap().lines[0].get_ydata(), table.ess)
    row = fit.weight_distribution().iloc[0]
    assert_allclose(row[["median", "max"]], fit.weights.quantile([0.5, 1]))
    assert row.top_share == pytest.approx(fit.weights.nlargest(5).sum() / 500)
    assert fit.plot_weights().patches[0].get_data().values.sum() == 500


@pytest.mark.parametrize("decimals", [1, 9])
def test_a_gap_in_the_doses_is_marked(decimals):
    data = confounded(2000).round(decimals)
    fit = cc.dose_response(FORMULA, data[data.t.abs() > 0.6], "ebal", grid=AT)
    assert list(fit.tidy([-1, 0, 1]).thin) == [0, 1, 0]
    assert "thin" not in fit.tidy([-1, 1])
    assert fit.tidy().thin[3] == 1
    assert list(fit.contrast(0).tidy([-1, 1]).thin) == [1, 1]
    assert "† Little support" in str(fit)
    assert "†" in cc.compare({"a": fit}).to_markdown()
    (span,) = [patch for patch in fit.plot().patches if patch.get_label() == "Thin support"]
    assert span.get_x() < 0 < span.get_x() + span.get_width() < 1


def test_a_small_sample_keeps_the_usual_columns():
    fit = cc.dose_response(FORMULA, confounded(200), "ebal")
    assert fit.overlap().thin.any()
    assert list(fit.tidy())[-1] == "band_high"


def test_a_dose_that_few_kinds_of_unit_get_is_thin():
    data = confounded(3000)
    table = cc.dose_response(FORMULA, data.assign(t=data.t + 4 * data.x1), "unadjusted").overlap([0, 7])
    assert (table.ess > 100).all()
    assert list(table.thin) == [False, True]


def test_trimming_says_how_the_population_changed(data):
    fit, kept = cc.dose_response(FORMULA, data, "ebal", trim=(None, 0.5)), data[data.t <= 0.5]
    assert_same(fit, cc.dose_response(FORMULA, kept, "ebal"))
    assert list(fit.weights.dropna().index) == list(kept.index)
    shift = (kept.x1.mean() - data.x1.mean()) / data.x1.std(ddof=0)
    assert fit.population()["shift"][0] == pytest.approx(shift)
    assert f"x1 moved most, by {shift:+.2f} SD" in str(fit)
    assert f"dose above 0.5: {len(data) - len(kept)}" in str(fit)
    for trim, cause in [((1, 0), "lowest and highest"), (3, "lowest and highest"), ((50, 60), "0 rows")]:
        with refused(cause):
            cc.dose_response(FORMULA, data, "ebal", trim=trim)


@pytest.mark.parametrize("method", ["ebal", "ipw"])
def test_capping(method):
    data = confounded(3000)
    chosen = METHODS[method](smoother=cc.Spline(knots=[-3, 3]))
    plain, capped = (cc.dose_response(FORMULA, data, chosen, cap=cap, progress=False) for cap in (None, 2.5))
    assert capped.weights.max() == pytest.approx(2.5)
    assert np.ptp((capped.weights / plain.weights)[capped.weights < 2.49]) < 1e-9
    assert capped.population().weighted[0] == pytest.approx(np.average(data.x1, weights=capped.weights))
    assert_allclose(capped.bootstrap(400, workers=1).tidy().std_error, capped.tidy().std_error, rtol=0.12)
    with refused("no weights to cap"):
        cc.dose_response(FORMULA, data, "gps", cap=3)


def test_the_representer_has_its_analytic_size():
    data = confounded(6000)
    sample, basis = build_sample(FORMULA, data, {}), NaturalSpline(np.linspace(-1.5, 1.5, 4))
    doses = sample.doses.where(np.abs(sample.doses.values) <= 1.5)
    squares = stats.norm.pdf(doses.values, 0, 1.25**0.5) * np.sqrt(2 * np.pi / 0.75) * np.exp(doses.values**2 / 1.5)
    expected = np.sqrt(len(data) * (basis(AT) @ np.linalg.pinv(basis(doses.values))) ** 2 @ squares)
    assert_allclose(np.linalg.norm(Representer.of(sample, doses, basis, 0)(AT, 0), axis=0), expected, rtol=0.12)


@pytest.fixture(scope="module")
def fit():
    return cc.dose_response(FORMULA, confounded(2000), "doubly_robust", grid=AT)


def test_a_confounder_of_the_robustness_value_just_erases_the_effect(fit):
    contrast = fit.contrast(0)
    row = contrast.sensitivity().tidy(1).iloc[0]
    assert contrast.sensitivity(row.robustness, row.robustness).tidy(1).bound_low[0] == pytest.approx(0, abs=1e-9)
    assert contrast.sensitivity(*[row.robustness_conf] * 2).tidy(1).conf_low[0] == pytest.approx(0, abs=1e-9)
    assert_allclose(fit.sensitivity(0, 0.5).tidy().conf_low, fit.tidy().conf_low)
    assert_allclose(contrast.sensitivity().plot().lines[0].get_ydata(), contrast.coef())


def test_benchmarks_measure_a_covariates_strength(fit):
    table = fit.sensitivity(benchmark=["x1", "x2"]).benchmarks()
    # Without x1, the residual variance is 1.8 in place of 1, and the dose's is 1.25 in place of 1.
    assert_allclose(table.outcome_share, [0.8, 0], atol=0.1)
    assert_allclose(table.dose_share, [0.3, 0], atol=0.12)


def test_the_bounds_hold_the_truth_when_a_confounder_is_withheld():
    data = confounded(4000, curve=lambda t: t)
    fit = cc.dose_response("y ~ dose(t) + x2", data, cc.DoublyRobust(learner=LinearRegression()), grid=AT)
    short, long = (smf.ols(formula, data).fit() for formula in ("y ~ t + x2", "y ~ t + x1 + x2"))
    row = fit.sensitivity(1 - long.ssr / short.ssr, 0.2).average_slope().iloc[0]
    assert fit.average_slope().conf_low[0] > 1.2
    assert 0.2 < row.bound_low < 1


def test_sensitivity_refuses_what_it_cannot_bound(fit, data):
    for call, cause in [
        (cc.dose_response(FORMULA, data, "ebal").sensitivity, "doubly_robust"),
        (lambda: fit.sensitivity(benchmark="x11"), "Did you mean 'x1'"),
        (lambda: fit.sensitivity(0.1, 1), "dose_share"),
        (lambda: fit.sensitivity().tidy(2.5), "grid's range"),
        (fit.elasticity(semi=True).sensitivity, "levels, differences and slopes"),
    ]:
        with refused(cause):
            call()
