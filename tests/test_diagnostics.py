"""Balance, overlap, trimming and capping."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.multivariate.cancorr import CanCorr
from support import AT, FORMULA, NHEFS, assert_same, confounded, refused

import causalcurve as cc
from causalcurve.methods.base import METHODS


def test_nonlinear_dependence_is_a_canonical_correlation(data):
    data = data.assign(t=data.t + 0.7 * data.x2**2, flag=data.x1 > 0)
    table = cc.balance_weights("~ dose(t) + x2 + flag", data, cc.EntropyBalancing(moments=1)).balance()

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


def test_support_falls_steadily_towards_cuts_that_few_could_make():
    table = cc.dose_response(NHEFS, cc.datasets.nhefs()).overlap(np.arange(-40, -9, 2.5))
    assert table.common_support.is_monotonic_increasing
    assert table.thin.is_monotonic_decreasing
    assert table.thin.iloc[0] > table.thin.iloc[-1]


def test_common_support_is_the_share_that_could_have_had_the_dose():
    rng, at = np.random.default_rng(0), np.arange(10, 41, 2.5)
    limit = rng.uniform(0, 50, 1500)
    t = limit * rng.random(1500)
    data = confounded(1500).assign(x1=limit, t=np.where(rng.random(1500) < 0.8, 5 * (t / 5).round(), t))
    assert_allclose(cc.dose_response(FORMULA, data, "unadjusted").overlap(at).common_support, 1 - at / 50, atol=0.15)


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


@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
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
