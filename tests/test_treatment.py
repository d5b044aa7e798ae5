"""What `dose()` can state: a transform, and mass points."""

import dask.dataframe as dd
import numpy as np
import pytest
from engines import as_if_large
from methods import BASELINES, NETWORKS, every_method, fit_with
from numpy.testing import assert_allclose
from support import AT, FORMULA, assert_same, confounded, ebal, printed, refused

import causalcurve as cc

pytestmark = pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")

LOG = "y ~ dose(t, transform='log') + x1 + x2"
WITHOUT_OWN_LEVELS = [*BASELINES, "ipw", "cbgps", "subclass", "ebal-loess", "ebal-gam", "gps-quadratic", "plugin"]


def skewed(n=500):
    return confounded(n).assign(t=lambda data: np.exp(data.t))


def with_mass_point(data, dose, jump=1.5):
    at = np.random.default_rng(5).random(len(data)) < 0.15
    return data.assign(t=data.t.mask(at, dose), y=data.y.mask(at, jump + data.x1 + data.x2.iloc[::-1].to_numpy()))


@every_method
def test_a_log_is_modelled_and_the_dose_reported(method):
    doses = np.exp(AT)
    fit, plain = fit_with(method, skewed(), LOG, grid=doses), fit_with(method, skewed(), "y ~ dose(log(t)) + x1 + x2")
    table, expected = (one.tidy(intervals=method not in NETWORKS) for one in (fit, plain))
    assert_allclose(table.dose, doses)
    assert_allclose(table.iloc[:, 1:], expected.iloc[:, 1:], atol=2e-5)
    assert_allclose(fit.slope().coef() * doses, plain.slope().coef(), atol=1e-4)


def test_everything_else_is_in_the_doses_own_units():
    data, doses = skewed().assign(y=lambda data: data.y + 10), np.exp(AT)
    fit, plain = cc.dose_response(LOG, data, grid=doses), cc.dose_response("y ~ dose(log(t)) + x1 + x2", data, grid=AT)
    assert_allclose(fit.elasticity().coef(), plain.elasticity().coef(), atol=1e-4)
    assert_allclose(fit.predict(data.head()), plain.predict(data.head()), atol=1e-8)
    assert_allclose(fit.overlap().ess, plain.overlap().ess)
    assert_allclose(fit.sensitivity().tidy().bound_low, plain.sensitivity().tidy().bound_low, atol=1e-6)
    inside = data.t[data.t.between(0.3, 4)]
    assert fit.average_slope(over=(0.3, 4)).estimate[0] == pytest.approx(fit.slope().coef(inside).mean(), rel=1e-3)
    assert "log scale" in printed(fit)
    knots = np.array([0.2, 1, 2, 6])
    given = [cc.EntropyBalancing(smoother=cc.Spline(knots=own)) for own in (knots, np.log(knots))]
    assert_allclose(
        cc.dose_response(LOG, data, given[0]).coef(doses),
        cc.dose_response("y ~ dose(log(t)) + x1 + x2", data, given[1]).coef(AT),
    )


@every_method
@pytest.mark.parametrize("where", ["at zero, under a log", "inside"])
def test_a_stated_mass_point_has_its_own_level_or_is_refused(method, where):
    logged = where != "inside"
    data, beside = with_mass_point(skewed(2500) if logged else confounded(2500), 0), 0.3
    formula = f"y ~ dose(t, transform={'log' if logged else None!r}, mass_points=[0]) + x1 + x2"
    if method in WITHOUT_OWN_LEVELS:
        with refused("a level of its own"):
            fit_with(method, data.head(300), formula, grid=[0, beside])
    else:
        truth = [1.5, np.sin(np.log(beside) if logged else beside)]
        confounding = 0.4 * (method == "unadjusted") * np.array([0, np.log(beside) if logged else beside])
        assert_allclose(fit_with(method, data, formula, grid=[0, beside]).coef(), truth + confounding, atol=0.36)


@pytest.mark.parametrize("method", ["doubly_robust", "dml", "plugin"])
def test_a_mass_point_inside_is_never_interpolated_across(method):
    fit = cc.dose_response("y ~ dose(t, mass_points=0) + x1 + x2", with_mass_point(confounded(), 0), method)
    near, fine = [-0.002, 0, 0.002], np.r_[-0.002, 0, 0.002, np.linspace(-1.1, 1.3, 900)]
    assert_allclose(fit.coef(fine)[:3], fit.coef(near), atol=1e-3)
    refitted = fit.bootstrap(6, n_jobs=1)
    assert refitted.contrast(-0.002).tidy(0.002).std_error[0] < 0.2 * refitted.contrast(0).tidy(0.002).std_error[0]


@pytest.mark.parametrize(
    ("method", "levels"), [("ebal", 70), ("stable", 2), (cc.EntropyBalancing(tolerance=0.01, moments=2), 2)]
)
def test_balancing_covers_who_sits_at_a_stated_mass_point(method, levels):
    data, rng = skewed(6000), np.random.default_rng(1)
    zero = rng.random(6000) < 1 / (1 + np.exp(1 - 0.6 * data.x2))
    data = data.assign(t=data.t.mask(zero, 0), g=rng.integers(levels, size=6000))
    fit = cc.dose_response("y ~ dose(t, transform='log', mass_points=0) + x1 + x2 + factor(g)", data, method)
    for rows, dose in ((zero | True, zero), (~zero, np.log(data.t + zero))):
        moments = np.cov([dose[rows], data.x1[rows], data.x2[rows]], aweights=fit.weights[rows])
        assert np.abs(moments[0, 1:] / np.sqrt(moments[0, 0] * np.diag(moments)[1:])).max() < 0.04
    assert_allclose(fit.bootstrap(40, n_jobs=1).tidy([0, 1]).std_error, fit.tidy([0, 1]).std_error, rtol=0.35)


def test_what_the_data_suggest_can_be_turned_off():
    zeros = with_mass_point(skewed(), 0)
    assert "Mass points" in printed(ebal(FORMULA, zeros))
    assert "Mass points" not in printed(ebal("y ~ dose(t, mass_points=[]) + x1 + x2", zeros))
    assert_same(ebal(LOG, zeros), ebal("y ~ dose(t, transform=log, mass_points=c(0)) + x1 + x2", zeros))
    as_written = cc.dose_response("y ~ dose(t, transform='none') + x1 + x2", skewed(), "ipw")
    assert_same(as_written, cc.dose_response(FORMULA, skewed(), cc.IPW(transform=False)))


@as_if_large()
def test_groups_and_partitions_share_what_was_stated():
    data, formula = with_mass_point(skewed(), 0), "y ~ dose(t, transform='log', mass_points=[0]) + x1 + x2"
    assert_same(ebal(formula, dd.from_pandas(data, 3)), ebal(formula, data))
    data["g"] = (data.t > 0) & (data.index % 2 == 0)
    grouped, at = ebal(formula, data, by="g"), [0.5, 2]
    assert_allclose(grouped.group(False).coef([0, *at]), ebal(formula, data[~data.g]).coef([0, *at]))
    assert_allclose(grouped.group(True).coef(at), ebal(LOG, data[data.g]).coef(at))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("transform='sqrt'", "transform must be one of 'log', 'none'"),
        ("transform='log'", "needs positive doses"),
        ("mass_point=[0]", "Did you mean 'mass_points'"),
        ("mass_points=[0.25]", "exactly 0.25 in 0 rows"),
        ("mass_points=x1", "must be a constant"),
        ("mass_points='zero'", "mass_points must be a finite number"),
        ("'log'", "takes one argument"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with refused(message):
        ebal(f"y ~ dose(t, {options}) + x1", confounded())


def test_a_few_zeros_under_a_log_must_be_listed():
    with refused("List 0 in mass_points"):
        ebal(LOG, skewed().assign(t=lambda data: data.t.mask(data.index < 8, 0)))
