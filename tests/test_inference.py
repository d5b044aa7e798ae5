import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import AT, FORMULA, confounded, refused

import causalcurve as cc
from causalcurve.inference.critical import simultaneous


@pytest.mark.parametrize("doses", [2, 5, 30])
def test_the_band_for_independent_estimates_is_sidaks(doses):
    expected = stats.norm.ppf((1 + 0.95 ** (1 / doses)) / 2)
    assert simultaneous(np.diag(np.arange(1.0, doses + 1)), 0.95, 1e9) == pytest.approx(expected, abs=0.02)


def test_the_band_for_one_estimate_in_many_guises_is_students():
    assert simultaneous(np.array([[1.0, -2, 0, 3]]), 0.9, 7) == pytest.approx(stats.t.ppf(0.95, 7))


@pytest.mark.parametrize("cluster", [None, "g"])
def test_intervals_and_bands_cover(cluster):
    pointwise, band = [], []
    for seed in range(200):
        data = confounded(1000, seed).assign(g=np.arange(1000) // 25)
        if cluster:
            data["y"] += np.random.default_rng([seed, 1]).normal(size=40)[data.g]
        table = cc.dose_response(FORMULA, data, cc.EntropyBalancing(moments=1), grid=AT, cluster=cluster).tidy()
        pointwise.append(np.mean((table.conf_low < np.sin(AT)) & (np.sin(AT) < table.conf_high)))
        band.append(np.all((table.band_low < np.sin(AT)) & (np.sin(AT) < table.band_high)))
    assert_allclose([np.mean(pointwise), np.mean(band)], 0.95, atol=3 * np.sqrt(0.95 * 0.05 / 200))


@pytest.mark.parametrize("cluster", [None, "g"])
@pytest.mark.parametrize("binary", [False, True])
def test_the_bootstrap_refits_the_weights(cluster, binary):
    # x1 drives the outcome, so standard errors that took the weights as fixed would be far larger.
    data = confounded(4000).assign(g=np.arange(4000) // 20, s=1 + np.arange(4000) % 3)
    y = data.y + 3 * data.x1
    data = data.assign(y=y > 0 if binary else y, t=data.t - 0.3 * data.x1)
    method = cc.EntropyBalancing(smoother=cc.Spline(knots=[-3, 3]))
    fit = cc.dose_response(FORMULA, data, method, grid=AT, cluster=cluster, weights="s")
    refitted = fit.bootstrap(999)
    assert_allclose(refitted.tidy().std_error, fit.tidy().std_error, rtol=0.08)
    assert_allclose(refitted.slope().tidy().std_error, fit.slope().tidy().std_error, rtol=0.08)


def with_rare_category(margin):
    """Two rows, whose doses must lie either side of a replicate's mean for it to be balanced."""
    data = confounded(80, 1).assign(rare=np.arange(80) < 2)
    data.loc[:1, "t"] = data.t[2:].mean() + np.array([-margin, margin])
    return cc.dose_response(f"{FORMULA} + rare", data, "ebal")


def test_failed_refits_are_counted():
    with pytest.warns(cc.CausalCurveWarning, match="refits failed"):
        fit = with_rare_category(0.15).bootstrap(200)
    glance = fit.glance().iloc[0]
    assert glance.n_failed > 10
    assert glance.n_failed + glance.n_refits == 200
    assert f"200 refits, {glance.n_failed} failed" in str(fit)
    assert np.isfinite(fit.tidy().to_numpy()).all()


def test_too_many_failed_refits_are_refused():
    with refused("of 100 bootstrap refits failed", "Too many"):
        with_rare_category(0.01).bootstrap(100)


@pytest.mark.parametrize("method", ["doubly_robust", "ebal", "dml"])
def test_one_large_cluster_is_allowed_for(method):
    """A third of the rows share one shock, which the fit takes up and its residuals hide."""
    held, draws = [], 120 if method == "ebal" else 80
    for seed in range(draws):
        data, rng = confounded(300, seed), np.random.default_rng(seed + 100)
        data["g"] = np.maximum(np.arange(300) // 5, 19) - 19
        data["y"] += rng.normal(size=41)[data.g]
        row = cc.dose_response(FORMULA, data, method, cluster="g").tidy(0).iloc[0]
        held.append(row.conf_low < 0 < row.conf_high)
    assert np.mean(held) >= 0.95 - 3 * np.sqrt(0.95 * 0.05 / draws)
