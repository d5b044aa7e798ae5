"""Imputed copies: those that users bring, and those that missing="impute" makes."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from methods import all_but_baselines, fit_with
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from support import AT, FORMULA, assert_same, confounded, ebal, printed, refused

import causalcurve as cc


def copies(count=3, n=300):
    data, rng = confounded(n), np.random.default_rng(2)
    return [data.assign(x1=data.x1 + (data.index % 3 == 0) * rng.normal(size=n)) for _ in range(count)]


def with_holes(data, *names):
    """Most often where the outcome is high."""
    rng = np.random.default_rng(3)
    return data.assign(**{name: data[name].mask(rng.random(len(data)) < expit(data.y - 1.2)) for name in names})


def imputed(formula, data, **options):
    return ebal(formula, data, missing="impute", **{"imputations": 4} | options)


@all_but_baselines
@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
def test_copies_are_pooled_by_rubins_rules(method):
    fit = fit_with(method, copies(2))
    each = fit.imputations
    assert_allclose(each[1].coef(), fit_with(method, copies(2)[1]).coef(), atol=1e-6)
    values = np.array([one.coef() for one in each])
    assert_allclose(fit.coef(), values.mean(axis=0))
    assert_allclose(fit.vcov(), np.mean([one.vcov() for one in each], axis=0) + 1.5 * np.cov(values.T), atol=1e-12)


def test_intervals_have_barnard_and_rubins_degrees_of_freedom():
    clustered = [frame.assign(c=frame.index // 10) for frame in copies()]
    fit = ebal(FORMULA, clustered, cluster="c")
    row, each = fit.average_slope().iloc[0], pd.concat(one.average_slope() for one in fit.imputations)
    share = 4 / 3 * each.estimate.var() / row.std_error**2
    df = 1 / (share**2 / 2 + 1 / (30 / 32 * 29 * (1 - share)))
    assert row.conf_high - row.estimate == pytest.approx(stats.t.ppf(0.975, df) * row.std_error)


def test_ratios_are_pooled_before_they_are_exponentiated():
    fit = ebal(FORMULA, [frame.assign(y=frame.y + 5) for frame in copies()], grid=AT)
    each = [one.contrast(0, "ratio").coef() for one in fit.imputations]
    assert_allclose(fit.contrast(0, "ratio").coef(), stats.gmean(each))


def test_copies_share_their_treatment_and_grid():
    data = confounded(400).assign(t=lambda data: data.t.clip(data.t.quantile(0.045)))
    other = data.assign(t=data.t.mask(data.index < 12, data.t.min()))
    assert "Mass points" not in printed(ebal(FORMULA, data))
    fit = ebal(FORMULA, [data, other])
    assert all("Mass points" in printed(one) and (one.grid == fit.grid).all() for one in fit.imputations)


def test_every_question_has_a_pooled_answer():
    frames = [frame.assign(g=frame.index % 2) for frame in copies()]
    fit = cc.dose_response(FORMULA, frames, by="g", grid=AT)
    each = fit.imputations

    def assert_mean(read):
        assert_allclose(read(fit), np.mean([read(one) for one in each], axis=0))

    assert_mean(lambda one: one.difference().average_slope().estimate)
    assert_mean(lambda one: one.predict(frames[0].head()))
    assert_mean(lambda one: one.balance().after)
    assert_mean(lambda one: one.overlap().ess)
    assert_mean(lambda one: one.glance().ess)
    assert_mean(lambda one: one.group(0).sensitivity().tidy().estimate)
    assert fit.nobs == 300
    assert fit.test("flat").p_value < 0.01
    assert "3 copies" in printed(fit.diagnostics())
    assert cc.compare({"pooled": fit.group(1)}).summary().tables[0].footer == [["Rows", "150"]]
    assert_same(pickle.loads(pickle.dumps(fit)), fit)
    with refused("fit.imputations"):
        _ = fit.weights


def test_imputing_a_confounder_removes_the_bias_of_dropping():
    whole = confounded(4000)
    data, expected = with_holes(whole, "x1"), ebal(FORMULA, whole, grid=AT).coef()
    with pytest.warns(cc.CausalCurveWarning, match="impute"):
        assert np.abs(ebal(FORMULA, data, grid=AT).coef() - expected).mean() > 0.3
    fit = imputed(FORMULA, data, grid=AT)
    assert_allclose(fit.coef(), expected, atol=0.07)
    assert f"x1: {data.x1.isna().sum():,}" in printed(fit)


def test_a_category_that_confounds_is_imputed_as_one():
    data = confounded(4000)
    data["g"] = pd.cut(data.x1, [-9, -0.5, 0.5, 9], labels=["b", "c", "a"])
    data["y"] += 1.5 * (data.g == "c") - data.x1 + (data.g == "a")
    formula = "y ~ dose(t) + g + x2"
    assert_allclose(
        imputed(formula, with_holes(data, "g"), grid=AT).coef(), ebal(formula, data, grid=AT).coef(), atol=0.12
    )


def test_columns_of_every_kind_are_imputed_and_nothing_else_changes():
    data = confounded(400).set_axis(np.arange(400) // 2)
    kinds = {
        "word": np.where(data.x1 > 0, "u", "v"),
        "flag": pd.array(data.x2 > 0.5, "boolean"),
        "size": np.exp(data.x2).to_numpy(),
        "day": (pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(400) * 7 % 365, "D")).to_numpy(),
        "count": pd.array(np.arange(400) % 7, "Int64"),
    }
    data = with_holes(
        data.assign(**kinds, c=np.arange(400) % 50, w=1.0 + np.arange(400) % 3, g=np.arange(400) // 200), *kinds
    )
    data.iloc[:3, 0] = data.iloc[3:5, 1] = np.nan
    formula = "y ~ dose(t) + x1 + word * flag + log(size) + day + count"
    before, state = data.copy(), np.random.get_state()  # noqa: NPY002
    options = {"cluster": "c", "weights": "w", "by": "g", "imputations": 2}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cc.CausalCurveWarning)
        fit = imputed(formula, data, **options)
        assert_same(imputed(formula, pl.from_pandas(data), **options), fit)
        assert not np.allclose(imputed(formula, data, seed=1, **options).coef(), fit.coef())
    assert fit.nobs == 395
    pd.testing.assert_frame_equal(data, before)
    assert (np.random.get_state()[1] == state[1]).all()  # noqa: NPY002


def test_with_nothing_to_impute_there_is_one_fit():
    data = with_holes(confounded(), "x2")
    for formula in ("y ~ dose(t) + x1", "y ~ dose(t) + x1 + ifelse(is.na(x2), 0, x2)"):
        assert_same(fit := imputed(formula, data), ebal(formula, data))
        assert len(fit.imputations) == 1


def test_a_warning_is_not_repeated_for_each_copy():
    with pytest.warns(cc.CausalCurveWarning, match="-99") as caught:
        ebal(FORMULA, [frame.assign(x2=frame.x2.mask(frame.index < 9, -99)) for frame in copies()])
    assert len(caught) == 1


def test_frames_that_are_not_copies():
    with refused("copy 2 of 2", "number of rows", "pd.concat"):
        ebal(FORMULA, [confounded(300), confounded(200)])
    with refused("copy 3 of 3", "no column 'x2'"):
        ebal(FORMULA, [*copies(2), confounded(300).drop(columns="x2")])
    with pytest.warns(cc.CausalCurveWarning, match="share no dose"):
        ebal(FORMULA, [confounded(seed=1), confounded(seed=2)])
    with refused("1 to 1,000"):
        ebal(FORMULA, [])
    with refused("x2 is infinite"):
        imputed(FORMULA, with_holes(confounded(), "x1").assign(x2=np.r_[np.inf, np.arange(499)]))
    with refused("already imputed"):
        imputed(FORMULA, copies())
    with refused("x2 has 4 values"):
        imputed(FORMULA, confounded().assign(x2=lambda data: data.x2.where(data.index < 4)))
