"""Agreement with WeightIt, cobalt, adrftools and R's loess."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import real, reference, shared_file

import causalcurve as cc
from causalcurve.balancing.diagnostics import correlations
from causalcurve.formula.build import build_sample

NHANES_SPLINE = cc.EntropyBalancing(moments=1, smoother=cc.Spline(knots=[-0.5, 0.5, 1, 1.5, 3.5]))


@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
@pytest.mark.parametrize(("solver", "rtol", "atol"), [("auto", 1e-8, 0), ("cvxpy", 1e-3, 1e-6)])
@pytest.mark.parametrize(
    ("name", "file", "options", "sampling"),
    [
        ("nhefs", "ebal_nhefs_m1", {}, None),
        ("nhefs", "weights_nhefs", {"moments": 2, "dose_moments": 3}, None),
        ("lottery", "ebal_lottery_m1", {}, None),
        ("nhanes", "ebal_nhanes_m1", {}, None),
        ("nhanes", "ebal_nhanes_m2", {"moments": 2}, None),
        ("nhanes", "ebal_nhanes_d3", {"dose_moments": 3}, None),
        ("nhanes", "ebal_nhanes_m2_d3", {"moments": 2, "dose_moments": 3}, None),
        ("nhanes", "ebal_nhanes_int", {"interactions": True}, None),
        ("nhanes", "ebal_nhanes_sw", {}, "MEC_wt"),
        ("lalonde", "ebal_lalonde_m1", {}, None),
        ("nmes", "ebal_nmes_sw", {}, "HSQACCWT"),
        ("jobcorps", "ebal_jobcorps_m1", {}, None),
    ],
)
def test_entropy_weights(name, file, options, sampling, solver, rtol, atol):
    found = cc.balance_weights(
        *real(name), cc.EntropyBalancing(solver=solver, **{"moments": 1} | options), weights=sampling
    )
    assert_allclose(found.weights, reference(file).iloc[:, 0], rtol=rtol, atol=atol)


def test_nhefs_curves():
    expected = reference("curves_nhefs")
    spline, loess = (
        cc.dose_response(*real("nhefs"), cc.EntropyBalancing(moments=1, smoother=smoother), grid=expected.t).tidy()
        for smoother in (cc.Spline(knots=[-80, -15, -3, 5, 50]), cc.Loess(span=0.75))
    )
    assert_allclose(spline.estimate, expected.spline, rtol=1e-8)
    assert_allclose(spline.std_error, expected.spline_se, rtol=1e-6)
    assert_allclose(loess.estimate, expected.loess, rtol=1e-9)


@pytest.mark.parametrize(("sampling", "suffix"), [(None, ""), ("MEC_wt", "_sw")])
def test_m_estimation(sampling, suffix):
    expected = reference("spline_mest_nhanes")
    table = cc.dose_response(*real("nhanes"), NHANES_SPLINE, weights=sampling).tidy(expected.t)
    assert_allclose(table.estimate, expected[f"est{suffix}"], rtol=1e-8)
    assert_allclose(table.std_error, expected[f"se_mest{suffix}"], rtol=1e-6)


def test_slope_and_band():
    expected = reference("adrf_nhanes_marginal")
    tests = json.loads(shared_file("reference/adrf_nhanes_marginal_tests.json").read_text())
    fit = cc.dose_response(*real("nhanes"), NHANES_SPLINE, grid=expected.t)
    slope, table = fit.slope().tidy(), fit.tidy()
    assert_allclose(slope.estimate, expected.amef, atol=5e-3)
    assert_allclose(slope.std_error, expected.amef_se, atol=5e-3)
    critical = (table.band_high - table.estimate) / table.std_error
    assert_allclose(critical, np.mean(tests["sup_t_crit_51_points_seeds123"]), atol=0.02)


@pytest.mark.parametrize(("column", "span", "degree"), [("span075_deg2", 0.75, 2), ("span050_deg1", 0.5, 1)])
def test_loess(column, span, degree):
    expected = reference("loess_nhanes")
    fit = cc.dose_response(*real("nhanes"), cc.EntropyBalancing(moments=1, smoother=cc.Loess(span=span, degree=degree)))
    assert_allclose(fit.tidy(expected.t).estimate, expected[column], rtol=1e-9)


def test_balance_statistic():
    expected = reference("baltab_nhanes")
    sample = build_sample(*real("nhanes"), {})
    weighted = replace(sample, rows=replace(sample.rows, balancing=reference("glm_nhanes").w.to_numpy()))
    before, after = correlations(weighted)
    # cobalt takes a two-valued column's variance as p(1 - p), which leaves its statistic short of a correlation.
    true_correlations = expected.covariate.isin(["Age", "PIR"])
    assert [term.replace("[", "_").strip("]") for term in sample.terms] == list(expected.covariate)
    assert_allclose(before[true_correlations], expected.corr_unweighted[true_correlations], atol=1e-10)
    assert_allclose(after[true_correlations], expected.corr_weighted_own_sd[true_correlations], atol=1e-10)
    assert_allclose(after, expected.corr_weighted_own_sd, rtol=5e-4)
