import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from support import AT, FORMULA, confounded, refused

import causalcurve as cc

pytestmark = pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")


def with_dose(kind, n=2000):
    data, rng = confounded(n), np.random.default_rng(1)
    t = {
        "normal": data.t,
        "log-normal": np.exp(data.t),
        "gamma": rng.gamma(2, np.exp(0.5 * data.x1)),
        "location-scale": data.x1**2 + rng.choice([-1, 1], n) + 0.3 * rng.normal(size=n),
    }[kind]
    return data.assign(t=t, y=data.y - np.sin(data.t) + np.arctan(t))


@pytest.mark.parametrize("kind", ["normal", "log-normal", "gamma", "location-scale"])
def test_the_dose_model_is_chosen_and_named(kind):
    fit = cc.dose_response(FORMULA, with_dose(kind), "gps")
    assert f" {kind}, chosen by held-out likelihood" in str(fit)
    table = fit.tidy()
    assert np.arctan(table.dose).between(table.band_low, table.band_high).all()
    assert table.std_error.median() < 0.2


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        *(
            (kind, cc.HiranoImbens(dose_model=kind.replace("-", ""), surface="quadratic"))
            for kind in ("normal", "log-normal", "gamma")
        ),
        *(("normal", method(smoother=cc.Spline(knots=[-3, 3]))) for method in (cc.IPW, cc.CBGPS, cc.StableBalancing)),
    ],
)
def test_analytic_intervals_cover_both_stages(kind, method):
    data = with_dose(kind)
    data = data.assign(y=data.y + 3 * data.x1, t=data.t - 0.3 * data.x1 * (kind == "normal"))
    fit = cc.dose_response(FORMULA, data, method)
    assert_allclose(fit.tidy().std_error, fit.bootstrap(300, workers=1).tidy().std_error, rtol=0.17)


@pytest.mark.parametrize("surface", ["quadratic", "spline"])
def test_a_density_of_ones_own(data, surface):
    slopes, rss = np.linalg.lstsq(np.c_[np.ones(500), data.x1, data.x2], data.t)[:2]

    def density(dose, covariates):
        return stats.norm.pdf(dose, slopes[0] + covariates[["x1", "x2"]] @ slopes[1:], np.sqrt(rss / 497))

    own, named = (
        cc.dose_response(FORMULA, data, cc.HiranoImbens(dose_model=m, surface=surface)) for m in (density, "normal")
    )
    assert_allclose(own.tidy().estimate, named.tidy().estimate, atol=1e-8 if surface == "quadratic" else 0.1)
    with refused("non-negative density"):
        cc.dose_response(FORMULA, data, cc.HiranoImbens(dose_model=lambda dose, covariates: dose))


def test_a_log_model_needs_positive_doses(data):
    with refused("positive doses", r"\d+ rows"):
        cc.dose_response(FORMULA, data, cc.HiranoImbens(dose_model="gamma"))


def test_the_balance_check_by_blocks():
    data = confounded(3000)
    table = cc.dose_response(FORMULA, data, cc.HiranoImbens.paper()).balance()
    lowest = data.t <= data.t.quantile(1 / 3)
    assert table.before[0] == pytest.approx(
        stats.ttest_ind(data.x1[lowest], data.x1[~lowest], equal_var=False).statistic
    )
    assert len(table) == 6

    slopes = np.linalg.lstsq(np.c_[np.ones(3000), data.x1, data.x2], data.t)[0]
    median = data.t[lowest].quantile(0.5, interpolation="lower")
    score = -np.abs(median - slopes[0] - data[["x1", "x2"]] @ slopes[1:])
    block = pd.cut(score, [-np.inf, *np.quantile(score[lowest], [0.2, 0.4, 0.6, 0.8, 1], method="inverted_cdf")])
    cells = data.x1.groupby([block, lowest], observed=True).agg(["mean", "sem", "size"]).unstack()
    size = cells["size"].sum(axis=1)
    by_hand = size @ (cells["mean"][True] - cells["mean"][False]) / np.sqrt(size**2 @ (cells["sem"] ** 2).sum(axis=1))
    assert table.after[0] == pytest.approx(by_hand)


def test_the_papers_score_by_hand(data):
    """With linear learners and no cross-fitting, at a dose where the density is fitted rather than interpolated."""
    h = 0.5
    at = data.t.min() + 14 * h / 2
    x, u = data[["x1", "x2"]], (data.t - at) / h
    g = LinearRegression().fit(data[["t", "x1", "x2"]], data.y).predict(data[["t", "x1", "x2"]].assign(t=at))
    f = LinearRegression().fit(x, stats.norm.pdf(u) / h).predict(x)
    psi = g + 0.75 * (1 - u**2).clip(0) / h * (data.y - g) / f
    method = cc.ColangeloLee.paper(learner=LinearRegression(), bandwidth=h, folds=1)
    table = cc.dose_response(FORMULA, data, method).tidy(at)
    assert table.estimate[0] == pytest.approx(psi.mean(), abs=2e-3)
    assert table.std_error[0] == pytest.approx(psi.std(ddof=0) / np.sqrt(500), rel=0.01)


@pytest.mark.parametrize("density", ["multigps", "regps", "location-scale"])
def test_each_density_corrects_a_wrong_outcome_model(density):
    method = cc.ColangeloLee(learner=DummyRegressor(), density_learner="lasso", density=density)
    table = cc.dose_response(FORMULA, confounded(8000), method).tidy([-1, 0, 1])
    assert_allclose(table.estimate, np.sin(table.dose), atol=0.17)  # unadjusted, it is off by 0.4


@pytest.mark.parametrize("learner", ["forest", "trees"])
def test_tree_learners(learner):
    table = cc.dose_response(FORMULA, confounded(1500), cc.ColangeloLee(learner=learner, folds=2)).tidy(AT, 0.999)
    assert ((table.band_low < np.sin(AT)) & (np.sin(AT) < table.band_high)).all()
    assert table.std_error.median() < 0.25


def bandwidth(data, **options):
    return float(
        cc.dose_response(FORMULA, data, cc.ColangeloLee(learner="lasso", **options))
        .summary()
        .facts["Bandwidth"]
        .split()[0]
    )


def test_bandwidths_are_in_the_doses_units(data):
    assert bandwidth(data, c=2) == pytest.approx(2 * data.t.std(ddof=0) * 500**-0.2, rel=1e-3)
    optimal = bandwidth(data, bandwidth="optimal")
    assert bandwidth(data.assign(t=1000 * data.t), bandwidth="undersmoothed") == pytest.approx(800 * optimal, rel=2e-3)


def test_the_guard_keeps_tiny_densities_from_wrecking_the_curve():
    data = confounded(1000)
    data = data.assign(t=data.t + 1.5 * data.x1, y=data.y - np.sin(data.t))
    guarded, bare = (
        cc.dose_response(
            FORMULA,
            data,
            cc.ColangeloLee(learner=make_pipeline(PolynomialFeatures(4), LinearRegression()), guard=guard),
        )
        for guard in (True, False)
    )
    assert 0 < float(guarded.summary().facts["Density guard"].split()[2].strip("%")) < 30
    assert guarded.tidy().std_error.max() < 0.5 * bare.tidy().std_error.max()
    assert guarded.tidy().estimate.abs().max() < 0.5 * bare.tidy().estimate.abs().max()


def test_the_density_shares_the_methods_folds():
    fitted = cc.dose_response(FORMULA, confounded(), cc.ColangeloLee(folds=2))._results.first.fitted
    assert len(fitted.dose_model.regression.models) == 2
    assert fitted.dose_model.regression.crossfitting is fitted.outcome_model.crossfitting


def test_a_window_without_events_still_has_a_binomial_error():
    rng = np.random.default_rng(0)
    data = confounded(1000).assign(t=rng.uniform(0, 10, 1000), y=rng.random(1000) < 0.05)
    data.loc[data.t.between(4.5, 5.5), "y"] = False
    method = cc.ColangeloLee(learner=DummyRegressor(), bandwidth=0.5)
    row = cc.dose_response(FORMULA, data, method).tidy([5]).iloc[0]
    kernel = (1 - ((data.t - 5) / 0.5) ** 2).clip(0)
    binomial = np.sqrt(data.y.mean() * (1 - data.y.mean()) * (kernel**2).sum()) / kernel.sum()
    assert row.estimate < 0.005
    assert 0.6 * binomial < row.std_error < binomial


def test_a_panels_slope_is_about_as_uncertain_as_the_within_estimator():
    rng, unit = np.random.default_rng(0), np.arange(320) // 8
    effect, (dose, shock) = 2 * rng.normal(size=40)[unit], 0.3 * rng.normal(size=(2, 40, 8)).cumsum(2).reshape(2, -1)
    data = pd.DataFrame({"t": 0.6 * effect + dose, "y": 0.5 * dose + effect + shock, "unit": unit})
    fit = cc.dose_response("y ~ dose(t) + factor(unit)", data, "dml", cluster="unit")
    t, y = (data[name] - data[name].groupby(unit).transform("mean") for name in "ty")
    within = np.linalg.norm((t * (y - t * (t @ y) / (t @ t))).groupby(unit).sum()) / (t @ t)
    assert 0.85 * within < fit.average_slope().std_error[0] < 1.5 * within
