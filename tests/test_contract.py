"""What every method promises."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from methods import all_but_baselines, every_method, fit_with
from numpy.testing import assert_allclose, assert_array_equal
from support import AT, FORMULA, assert_same, confounded, refused

pytestmark = pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")


@cache
def base_fit(method):
    return fit_with(method, confounded())


@every_method
def test_recovers_a_known_curve(method):
    if method in ("gps-quadratic", "scigan"):
        pytest.skip("the quadratic surface is biased by design, and SCIGAN needs far longer training")
    fit = fit_with(method, confounded(4000))
    confounding = 0.4 * (method == "unadjusted")
    assert_allclose(
        fit.tidy(intervals=False).estimate, np.sin(AT) + confounding * AT, atol=0.3 if method == "drnet" else 0.2
    )


@every_method
def test_tidy_and_vcov_agree(method):
    fit = base_fit(method)
    table = fit.tidy()
    assert list(table) == ["dose", "estimate", "std_error", "conf_low", "conf_high", "band_low", "band_high"]
    ordered = table[["band_low", "conf_low", "estimate", "conf_high", "band_high"]]
    assert (np.diff(ordered, axis=1) > 0).all()
    assert_allclose(np.diag(fit.vcov()), table.std_error**2)
    assert (fit.tidy(level=0.8).conf_high < table.conf_high).all()
    assert_allclose(fit.tidy(AT[[4, 1]]).iloc[:, :5], table.iloc[[4, 1], :5])


@every_method
def test_contrasts_and_slopes_derive_from_the_curve(method):
    fit = base_fit(method)
    values, covariance = fit.tidy().estimate, fit.vcov().to_numpy()
    contrast = fit.contrast(reference=AT[3]).tidy()
    assert_allclose(contrast.estimate, values - values[3], atol=1e-10)
    assert_allclose(contrast.std_error**2, np.diag(covariance) + covariance[3, 3] - 2 * covariance[3], atol=1e-10)
    fine = np.linspace(-1.5, 1.5, 121)
    if method == "drnet":  # its curve jumps, so its slope does not add up to it
        return
    assert np.trapezoid(fit.slope().tidy(fine).estimate, fine) == pytest.approx(values[6] - values[0], rel=0.05)
    doses, average = confounded().t[lambda t: t.abs() <= 1.5], fit.average_slope(over=(-1.5, 1.5))
    assert average.estimate[0] == pytest.approx(fit.slope().tidy(doses).estimate.mean(), abs=5e-3)


@every_method
def test_refuses_doses_outside_the_data(method):
    for call in (base_fit(method).tidy, base_fit(method).contrast, base_fit(method).slope().vcov):
        with refused("outside the observed range"):
            call(50)


@every_method
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 1e12)])
def test_units_do_not_matter(method, scale, shift):
    table = fit_with(method, confounded() * scale + shift, grid=AT * scale + shift).tidy()
    expected = base_fit(method).tidy()
    assert_allclose((table.estimate - shift) / scale, expected.estimate, atol=1e-4)
    assert_allclose(table.std_error / scale, expected.std_error, rtol=1e-3)


@every_method
def test_the_order_of_rows_matters_only_through_the_seed(method):
    expected = base_fit(method).tidy()
    table = fit_with(method, confounded().sort_values("t")).tidy()
    assert (np.abs(table.estimate - expected.estimate) < 1.5 * expected.std_error).all()


@all_but_baselines
def test_a_binary_outcome_stays_a_probability(method):
    data = confounded(1000)
    table = fit_with(method, data.assign(y=data.y > 2.3)).tidy().drop(columns="dose")
    assert ((table >= 0) & (table <= 1)).all(axis=None)
    assert table.estimate.iloc[-1] > table.estimate.iloc[0] + 0.05


@all_but_baselines
def test_a_count_outcome(method):
    data = confounded(3000)
    data["y"] = np.random.default_rng(1).poisson(np.exp(0.4 * data.t + 0.3 * data.x2))
    table = fit_with(method, data, family="poisson").tidy()
    assert_allclose(table.estimate, np.exp(0.4 * AT + 0.045), rtol=0.2)
    assert (table.band_low >= 0).all()


@all_but_baselines
def test_sampling_weights_set_the_population(method):
    data = confounded(3000)
    data = data.assign(y=data.y + 2 * (data.x2 > 0), s=np.where(data.x2 > 0, 4.5, 0.5))
    weighted, plain = (fit_with(method, data, weights=s).tidy(intervals=False) for s in ("s", None))
    assert np.mean(weighted.estimate - plain.estimate) == pytest.approx(0.8, abs=0.15)


@every_method
def test_copies_in_a_cluster_add_no_information(method):
    copies = pd.concat([confounded().assign(g=np.arange(500))] * 4)
    ratio = fit_with(method, copies, cluster="g").tidy().std_error / base_fit(method).tidy().std_error
    assert 0.75 < ratio.mean() < 1.35


@every_method
def test_bootstrap(method):
    fit = base_fit(method)
    before = fit.tidy()
    assert_same(fit.bootstrap(5, seed=1, workers=1), fit.bootstrap(5, seed=1, workers=2), 1e-9)
    refitted = fit.bootstrap(24)
    assert_array_equal(refitted.tidy().estimate, before.estimate)
    assert 0.65 < np.mean(refitted.tidy().std_error / before.std_error) < 1.4
    assert refitted.glance().n_refits[0] == 24
    assert_array_equal(fit.tidy(), before)


@every_method
def test_pickles_and_touches_nothing_else(method):
    data, state = confounded(), np.random.get_state()[1].copy()  # noqa: NPY002
    fit = fit_with(method, data)
    pd.testing.assert_frame_equal(data, confounded())
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    data.iloc[:] = 0.0
    assert_same(pickle.loads(pickle.dumps(fit)), base_fit(method), 1e-12)


@every_method
def test_displays(method):
    for curve in (fit := base_fit(method), fit.slope(), fit.contrast(0)):
        assert FORMULA in repr(curve)
        assert "<table>" in curve._repr_html_()
        assert_allclose(curve.plot().lines[0].get_ydata(), curve.tidy().estimate)
