"""Bounds under an unmeasured confounder."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import LinearRegression
from support import AT, FORMULA, confounded, printed, refused

import causalcurve as cc
from causalcurve.core.splines import NaturalSpline
from causalcurve.formula.build import build_sample
from causalcurve.inference.estimate import Estimate
from causalcurve.inference.omitted import Confounder, bounds
from causalcurve.nuisance.crossfit import CrossFitting
from causalcurve.nuisance.learned_dose import ExpectedDose
from causalcurve.nuisance.representer import Representer


def test_the_representer_has_its_analytic_size():
    data = confounded(6000)
    sample, basis = build_sample(FORMULA, data, {}), NaturalSpline(np.linspace(-1.5, 1.5, 4))
    doses = sample.doses.where(np.abs(sample.doses.values) <= 1.5)
    squares = stats.norm.pdf(doses.values, 0, 1.25**0.5) * np.sqrt(2 * np.pi / 0.75) * np.exp(doses.values**2 / 1.5)
    expected = np.sqrt(len(data) * (basis(AT) @ np.linalg.pinv(basis(doses.values))) ** 2 @ squares)
    assert_allclose(
        np.linalg.norm(
            Representer.fit(
                sample, doses, basis, ExpectedDose.fit(sample, cc.learners.Stack(), CrossFitting.deal(sample, 10, 0))
            )(AT, 0),
            axis=0,
        ),
        expected,
        rtol=0.12,
    )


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


def test_a_confounder_of_the_robustness_r2_just_erases_the_effect(fit):
    r2 = fit.contrast(0).sensitivity().tidy(1).robustness_r2[0]
    assert fit.contrast(0).sensitivity(r2, dose_r2=r2).tidy(1).bound_low[0] == pytest.approx(0, abs=0.02)


def mean_square_weight(t, explained, total):
    """E[w^2 | T = t], up to a factor in t, when normal covariates explain this much of a normal dose's variance."""
    left = total - explained
    return left / np.sqrt(left - explained) * np.exp(t**2 / (left - explained) / 2)


@pytest.mark.parametrize("dose_r2", [0.02, 0.1])
def test_a_partial_r2_is_converted_to_its_analytic_share(dose_r2):
    data = confounded(6000)
    sample, basis = build_sample(FORMULA, data, {}), NaturalSpline(np.linspace(-1.5, 1.5, 4))
    doses = sample.doses.where(np.abs(sample.doses.values) <= 1.5)
    kernel = (basis(AT) @ np.linalg.pinv(basis(doses.values))) ** 2 * stats.norm.pdf(doses.values, 0, 1.25**0.5)
    short, long = (kernel @ mean_square_weight(doses.values, 0.25 + more, 1.25) for more in (0, dose_r2))
    representer = Representer.fit(
        sample, doses, basis, ExpectedDose.fit(sample, cc.learners.Stack(), CrossFitting.deal(sample, 10, 0))
    )
    found = [np.sum(representer(AT, 0, r2) ** 2, axis=0) for r2 in (0, dose_r2)]
    assert_allclose(1 - found[0] / found[1], 1 - short / long, rtol=0.12)


def test_the_two_ways_to_state_a_strength_agree(fit):
    row = fit.sensitivity(0.1, dose_r2=0.05).average_slope().iloc[0]
    by_share = fit.sensitivity(0.1, row.dose_share)
    assert row.dose_share > 0.1
    assert by_share.average_slope().bound_low[0] == pytest.approx(row.bound_low)
    assert "which is 5.0% of the dose's residual variance" in printed(by_share)
    with refused("only one"):
        fit.sensitivity(0.1, 0.1, dose_r2=0.1)


@pytest.fixture(scope="module")
def partially_linear():
    """The figures that tests quote are from DoubleML 0.11.4's DoubleMLPLR on these rows, with linear learners."""
    data = confounded(4000, curve=lambda t: t).eval("t = t + 0.3 * x2").eval("y = y + 0.8 * x2")
    return cc.dose_response(FORMULA, data, cc.DoublyRobust(learner=LinearRegression()))


def test_the_bound_is_doublemls_given_its_sigma_and_nu():
    estimate, sigma2, nu2 = 1.0106789445954167, 0.9838743601463545, 1.0148957810426156
    exact, confounder = Estimate.from_influence(np.array([estimate])), Confounder(0.1, 0.2, rho=0.8)
    row = bounds(exact, sigma2, lambda _: np.sqrt([nu2]), confounder, 0.95).iloc[0]
    assert_allclose(row[["bound_low", "bound_high", "robustness"]], [0.88428085, 1.13707704, 0.696499], atol=1e-5)


def test_a_benchmarks_gains_are_doublemls(partially_linear):
    table = partially_linear.sensitivity(benchmark=["x1", "x2"]).benchmarks()
    assert_allclose(table.outcome_share, [0.757654, 0.229032], atol=0.005)
    assert_allclose(table.dose_r2, [0.238916, 0.095893], atol=0.005)


def test_a_benchmarks_share_is_the_gain_over_the_representer_without_it():
    data = confounded(4000).eval("t = t - 0.05 * x1")
    learned = cc.DoublyRobust(learner=LinearRegression())

    def nu(formula):
        fit = cc.dose_response(formula, data.assign(y=data.t + data.x2 + np.cos(np.arange(4000))), learned)
        row = fit.sensitivity(1, 0.5).average_slope().iloc[0]
        return row.bound_high - row.estimate, fit

    (long, fit), (short, _) = nu(FORMULA), nu("y ~ dose(t) + x2")
    share = fit.sensitivity(benchmark="x1").benchmarks().dose_share[0]
    assert share == pytest.approx(long**2 / short**2 - 1, abs=0.01)
    assert share > 0.3  # where the other ratio would be under 0.25


def test_the_bounds_hold_the_truth_when_a_confounder_is_withheld():
    data = confounded(4000, curve=lambda t: t)
    fit = cc.dose_response("y ~ dose(t) + x2", data, cc.DoublyRobust(learner=LinearRegression()), grid=AT)
    short, long = (smf.ols(formula, data).fit() for formula in ("y ~ t + x2", "y ~ t + x1 + x2"))
    row = fit.sensitivity(1 - long.ssr / short.ssr, dose_r2=0.2).average_slope().iloc[0]
    assert fit.average_slope().conf_low[0] > 1.2
    assert 0 < row.bound_low < 1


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


@pytest.mark.parametrize(
    "method", ["doubly_robust", "dml", cc.PlugIn(learner="lasso"), cc.DoublyRobust(learner="trees", folds=2)]
)
def test_the_only_covariate_can_be_a_benchmark(method):
    """Given the dose, x1 has variance 0.8; and it adds 0.25 to the dose's."""
    fit = cc.dose_response("y ~ dose(t) + x1", confounded(3000), method, progress=False)
    row = fit.sensitivity(benchmark="x1").benchmarks().iloc[0]
    assert_allclose([row.outcome_share, row.dose_r2], [0.8, 0.25], rtol=0.2)
