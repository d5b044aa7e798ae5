"""Agreement of the density-based methods with WeightIt, CBPS, causaldrf, and Colangelo and Lee's estimates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import real, reference, shared_file

import causalcurve as cc

pytestmark = pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")


@pytest.mark.parametrize(
    ("name", "method", "sampling", "file", "column", "tolerance"),
    [
        ("nhefs", "ipw", None, "weights_nhefs", "glm", 2e-4),
        ("nhefs", "cbgps", None, "weights_nhefs", "cbps", 1e-7),
        ("nhanes", "ipw", None, "glm_nhanes", "w", 2e-4),
        ("nhanes", "ipw", "MEC_wt", "glm_nhanes", "w_sw", 2e-4),
        ("nhanes", cc.IPW(numerator="normal"), None, "iptw_nhanes_weights", "w", 1e-10),
        ("nhanes", "cbgps", None, "cbps_nhanes", "w_weightit", 1e-7),
        ("nhanes", "cbgps", None, "cbps_nhanes", "w_cbps", 1e-2),
    ],
)
def test_weights(name, method, sampling, file, column, tolerance):
    formula, data = real(name)
    expected = reference(file)[column]
    found = cc.balance_weights(formula, data, method, weights=sampling).weights
    assert_allclose(found, expected / np.average(expected, weights=sampling and data[sampling]), rtol=tolerance)


def test_causaldrfs_weighted_quadratic():
    (formula, data), expected = real("nhanes"), reference("causaldrf_nhanes")
    weights = cc.balance_weights(formula, data, cc.IPW(numerator="normal")).weights
    assert_allclose(
        np.polyval(np.polyfit(data.logBLL, data.Math, 2, w=weights**0.5), expected.t), expected.iptw, rtol=1e-8
    )


def test_ipw_standard_errors():
    expected = reference("spline_mest_nhanes")
    table = cc.dose_response(*real("nhanes"), cc.IPW(smoother=cc.Spline(knots=[-0.5, 0.5, 1, 1.5, 3.5]))).tidy(
        expected.t
    )
    assert_allclose(table.estimate, expected.est_glm, rtol=1e-5)
    assert_allclose(table.std_error, expected.se_mest_glm, rtol=1e-2)


@pytest.mark.parametrize(
    ("name", "file", "column", "dose_model"),
    [
        ("nhefs", "curves_nhefs", "hirano_imbens", "normal"),
        ("nhanes", "causaldrf_nhanes", "hi", "normal"),
        *(
            (name, f"hi_{name}", model, model)
            for name in ("lottery", "nmes")
            for model in ("normal", "lognormal", "gamma")
        ),
    ],
)
def test_hirano_imbens(name, file, column, dose_model):
    (formula, data), expected = real(name), reference(file)
    method = cc.HiranoImbens(dose_model=dose_model, surface="quadratic")
    table = cc.dose_response(formula.replace("log(yearlpr)", "yearlpr"), data, method).tidy(expected.t)
    assert_allclose(table.estimate, expected[column], rtol=1e-4 if dose_model == "gamma" else 1e-8)


@pytest.mark.parametrize("kind", ["pilot_2x_rule_of_thumb", "undersmoothed_0.8_hstar"])
def test_job_corps_lasso(kind):
    """With the authors' folds and penalties. Theirs are for unit-norm columns of 3,219 training rows."""
    expected = reference("colangelo_lee_jobcorps").query("learner == 'lasso' and bandwidth_kind == @kind")
    data = cc.datasets.jobcorps(shared_file("data/jobcorps.csv")).sample(frac=1, random_state=20)
    data = data.astype(dict.fromkeys(data.select_dtypes("integer"), "category"))
    outcome, density = (cc.learners.Lasso(penalty=penalty * 3219**0.5) for penalty in (6.9944e-4, 1.60472e-4))
    method = cc.ColangeloLee.paper(
        learner=outcome, density_learner=density, bandwidth=expected.h.iloc[0], shuffle=False
    )
    table = cc.dose_response("y ~ dose(d) + .", data, method).tidy(expected.t)
    assert_allclose(table.estimate, expected.beta, atol=0.5)
    assert_allclose(table.std_error, expected.se, rtol=0.1)
