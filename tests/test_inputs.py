"""Awkward inputs and real data, through every method: the right result, or a refusal that names the cause."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from methods import BASELINES, NETWORKS, fit_with
from numpy.testing import assert_allclose
from support import AT, FORMULA, REAL, confounded, real, refused, told, unwarned

import causalcurve as cc
from causalcurve.methods.base import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
each_method = pytest.mark.parametrize("method", METHODS)
# SCIGAN needs far longer training than a test allows, and DRNet's curve is a staircase.
accurate_methods = pytest.mark.parametrize("method", [m for m in METHODS if m not in ("unadjusted", "scigan", "drnet")])
WEIGHTING = ["ebal", "stable", "cbgps", "ipw"]
ROW = np.arange(500)
ROLES = {"nmes": {"weights": "HSQACCWT"}, "ads": {"cluster": "StFIPS"}}
FAILS_AUDIT = {("dml", "nhanes")}
REFUSED_ON = {("cbgps", "nmes"), ("cbgps", "ihdp")}


def estimates(fit, at=None):
    return fit.tidy(at, intervals=False).estimate.to_numpy()


@each_method
def test_a_messy_frame_gives_the_clean_ones_curve(method):
    clean = confounded().assign(g=np.array(list("abc"))[ROW % 3], k=ROW % 7, b=ROW % 2, day=ROW % 50, firm=ROW // 5)
    messy = clean.rename(columns={"t": "hours worked", "x1": "re.74", "x2": "scale", "y": "résultat"}).assign(
        g=pd.Categorical(clean.g, list("azbc")),
        k=clean.k.astype("Int8").astype(object),
        b=clean.b.astype("bool[pyarrow]"),
        day=pd.Timestamp(0) + pd.to_timedelta(clean.day, "D"),
        constant=3,
        again=2 * clean.x1,
    )
    messy = pd.concat([messy.head(2).assign(scale=np.nan), messy, messy.head(1).assign(g=None)])
    messy = messy.reset_index(drop=True).rename_axis("Unnamed: 0").reset_index().set_axis(np.arange(503) % 9)
    expected = estimates(fit_with(method, clean, "y ~ dose(t) + .", cluster="firm"))
    for frame in (messy, pl.from_pandas(messy)):
        fit = fit_with(method, frame, "résultat ~ dose(`hours worked`) + .", cluster="firm")
        assert fit.nobs == 500
        assert_allclose(estimates(fit), expected, atol=1e-6)


@each_method
def test_what_cannot_be_fitted_is_refused(method, data):
    cases = [
        ("y ~ t + x1", {}, {}, "no dose"),
        ("y ~ dose(t):x1", {}, {}, "interaction"),
        ("y ~ dose(t) + y", {}, {}, "is the outcome"),
        ("y ~ dose(t) + x11", {}, {}, "mean 'x1'"),
        ("y ~ dose(t) + log(x1)", {}, {}, r"log\(x1\).* \d+ rows"),
        (FORMULA, {"x2": [f"{1000 + row:,}" for row in ROW]}, {}, "numbers as text"),
        (FORMULA, {"x2": [f"id{row}" for row in ROW]}, {}, "identifier"),
        (FORMULA, {"x2": np.nan}, {}, "no rows left"),
        (FORMULA, {"w": ROW - 1}, {"weights": "w"}, "negative"),
        (FORMULA, {"g": 1}, {"cluster": "g"}, "one cluster"),
        (FORMULA, {"t": ROW % 2}, {}, "two values"),
        (FORMULA, {}, {"grid": [99]}, "outside the observed range"),
        *((FORMULA, {"x2": made}, {}, "block it: x2") for made in (data.t, np.exp(data.t), -data.t.rank(), data.t > 0)),
    ]
    for formula, columns, options, pattern in cases:
        with refused(pattern):
            fit_with(method, data.assign(**columns), formula, **options)


@pytest.mark.parametrize("method", [name for name in METHODS if name not in BASELINES])
def test_a_yes_no_outcome_and_rows_of_no_weight(method, data):
    data = data.assign(y=data.y > 0, w=1.0)
    padded = pd.concat([data.assign(y=np.where(data.y, "yes", "no")), data.head(50).assign(y="no", w=0)])
    assert_allclose(*(estimates(fit_with(method, frame, weights="w")) for frame in (padded, data)), atol=1e-9)


def with_dose(dose, curve, n=3000):
    data = confounded(n)
    t = dose(data)
    return data.assign(t=t, y=data.y - np.sin(data.t) + curve(t))


def jump(t):
    return t + 2.0 * (t == 0)


DOSES = {
    "a mass point at the edge": (lambda d: (d.t + 0.6).clip(0), jump, [0, 0.4, 1, 1.5]),
    "a mass point inside": (lambda d: d.t * (d.x2 > -0.7), np.sin, [-1, -0.01, 0, 0.01, 1]),
    "log-normal": (lambda d: np.exp(d.t), np.log, [0.2, 0.3, 0.5, 1]),
    "five values": (lambda d: (0.7 * d.t + 2).round().clip(0, 4), np.sqrt, [1, 2, 3]),
    "one outlier": (lambda d: d.t.where(d.index > 0, 1e4), np.tanh, [-1, 0, 1]),
}


@accurate_methods
@pytest.mark.parametrize("kind", DOSES)
def test_awkward_doses(method, kind):
    dose, curve, at = DOSES[kind]
    data, edge = with_dose(dose, curve), kind == "a mass point at the edge"
    if method == "vcnet" and edge:
        pytest.skip("the baseline networks give a mass point no level of its own")
    fit = partial(fit_with, METHODS[method]() if method == "plugin" or edge else method, data, grid=at)
    # These are defined by correlations with the dose as it is written, so they must say that it will not do.
    if method == "cbgps" and kind in ("log-normal", "one outlier"):
        with refused("Balance cannot be reached", "Transform a skewed dose"):
            fit()
    elif (method, kind) in [("ebal", "one outlier"), ("stable", "one outlier")]:
        told(fit, "long tail|Overlap is poor")
    else:
        assert_allclose(estimates(fit()), curve(np.array(at)), atol=0.4)


@accurate_methods
def test_no_effect_gives_a_flat_curve(method):
    data = confounded(3000)
    assert np.ptp(estimates(fit_with(method, data.assign(y=data.x1)))) < 0.25  # unadjusted, it rises by 1.2


@pytest.mark.parametrize("method", WEIGHTING)
def test_concentrated_weights_are_warned_of_or_refused(method, data):
    with refused("Balance cannot") if method == "cbgps" else pytest.warns(cc.CausalCurveWarning, match="effective"):
        fit_with(method, data.assign(t=data.t + 2 * data.x1))


@each_method
def test_forty_rows_and_thirty_covariates(method):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 32)), columns=["y", "t", *range(30)])
    with refused("Balance cannot|two rows a covariate") if method in (*WEIGHTING, "subclass") else nullcontext():
        assert np.abs(estimates(fit_with(method, data, "y ~ dose(t) + .", grid=None))).max() < 2


@each_method
def test_a_two_row_category_survives_the_bootstrap(method):
    data = confounded(80).sort_values("t").assign(g=["c"] * 80)
    data.iloc[[20, 60], -1] = "rare"
    with refused("of 8 bootstrap refits failed") if method == "cbgps" else nullcontext():
        fit = fit_with(method, data, f"{FORMULA} + g", grid=None).bootstrap(8, workers=1)
        assert fit.glance().n_refits[0] + fit.glance().n_failed[0] == 8
        assert np.isfinite(fit.tidy().to_numpy()).all()


@pytest.mark.parametrize("method", ["doubly_robust", "dml", "plugin", "admit", *BASELINES])
def test_prediction_refuses_an_unseen_level(method, data):
    fit = fit_with(method, data.assign(g=np.where(ROW % 2, "a", "b")), f"{FORMULA} + g")
    assert_allclose(fit.predict(data.assign(g=np.where(ROW % 2, "a", "b"))).mean(), estimates(fit), atol=0.35)
    with refused("'z'", "never saw"):
        fit.predict(data.assign(g="z"))


@pytest.mark.parametrize("method", ["dml", "plugin", "ebal-loess", "ebal-gam", "gps-quadratic"])
def test_a_long_table_agrees_with_a_short_one(method, data):
    fit, many = fit_with(method, data), np.r_[AT, np.linspace(-2, 2, 3000)]
    columns = ["estimate", "std_error"]
    assert_allclose(fit.tidy(many)[columns][: len(AT)], fit.tidy()[columns], atol=3e-3)


# The networks take seconds a fit, so they get the sets that differ most: one small, and one weighted.
@pytest.mark.parametrize(
    ("name", "method"),
    [(name, m) for name in ("nhefs", *REAL) for m in METHODS if m not in NETWORKS or name in ("lottery", "nmes")],
)
def test_real_data(method, name):
    """With its defaults, each method is near the outcome's mean where doses are common, whatever it warns of."""
    (formula, data), options = real(name), ROLES.get(name, {})
    if (method, name) in REFUSED_ON or (method in BASELINES and "weights" in options):
        with refused("Balance cannot be reached|sampling weights"):
            cc.dose_response(formula, data, method, progress=False, **options)
        return
    expected = pytest.warns(cc.CausalCurveWarning, match="models miss") if (method, name) in FAILS_AUDIT else unwarned()
    with nullcontext() if method in WEIGHTING else expected:
        fit = cc.dose_response(formula, data, method, progress=False, **options)
    table = fit.tidy(intervals=method not in ("plugin", "admit", *BASELINES))
    assert np.isfinite(table.to_numpy()).all()
    outcome = data[formula.split()[0]]
    assert abs(table.estimate.median() - outcome.mean()) < 0.5 * outcome.std()


def test_subclassification_refuses_classes_that_it_would_interpolate(data):
    with refused("too few for these classes"):
        cc.dose_response(FORMULA, data, cc.Subclassification(classes=100))
