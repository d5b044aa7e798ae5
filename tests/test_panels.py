"""Fixed effects after a bar, two-way clusters, and the designs that they cannot identify."""

import pickle
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from support import AT, assert_same

import causalcurve as cc
from causalcurve.data import partitioned
from causalcurve.data.demeaning import Columns, Demeaned
from causalcurve.formula.build import Request, prepare
from causalcurve.formula.complete_cases import Roles
from causalcurve.inference.influence import influence_root

BOTH = "y ~ dose(t) + x | firm + year"


def panel(firms=150, years=6, seed=0, curve=lambda t: 0.5 * t):
    rng, (firm, year) = np.random.default_rng(seed), np.indices((firms, years)).reshape(2, -1)
    effects, (x, noise, error) = rng.normal(size=firms)[firm] + np.sin(year), rng.normal(size=(3, len(firm)))
    t = 0.8 * effects + 0.4 * x + noise
    columns = {"t": t, "x": x, "firm": firm, "year": 2000 + year, "state": firm % 10, "rest": effects + x + error}
    counts = rng.poisson(np.exp(0.3 * t + 0.7 * effects))
    return pd.DataFrame(columns).assign(y=curve(t) + columns["rest"], n=counts, w=rng.uniform(0.5, 2, len(t)))


def fit(formula=BOTH, data=None, *method, **options):
    return cc.dose_response(formula, panel() if data is None else data, *method, progress=False, **options)


def slope(found):
    return found.average_slope().iloc[0]


def sample_of(formula, data, **request):
    return prepare(Request(formula, {}, demeans=True, **request), data).whole.sample


def test_demeaning_is_least_squares_on_nested_and_unconnected_effects():
    data = panel(40).sample(frac=0.7, random_state=0).assign(year=lambda d: d.year + 10 * (d.firm % 2))
    sample = sample_of("y ~ dose(t) | firm + state^year + state + year", data)
    chunks = sample.rows.chunks(50).map(lambda rows: Columns(rows, 1 + rows.dose**2, rows.outcome[:, None]))
    found = Demeaned.fit(sample, chunks, 1)[1].stack(lambda chunk: chunk.values[:, 0])
    dummies = np.hstack([pd.get_dummies(level, dtype=float) for level in (data.firm, data.state * 10**4 + data.year)])
    root = np.sqrt(1 + data.t.to_numpy() ** 2)
    assert_allclose(found, data.y - dummies @ np.linalg.lstsq(dummies * root[:, None], data.y * root)[0], atol=1e-7)


@pytest.mark.parametrize("first", ["firm", "state"])
def test_two_way_covariance_is_that_of_statsmodels(first):
    data = panel(60, 12)
    sample = sample_of("y ~ dose(t)", data, roles=Roles(cluster=first, crossed="year"))
    root = influence_root(sample, sample.chunks, lambda rows: (rows.cell, rows.outcome[:, None] - data.y.mean()))
    expected = sm.stats.sandwich_covariance.cov_cluster_2groups(smf.ols("y ~ 1", data).fit(), data[first], data.year)
    assert_allclose(root.T @ root / len(data) ** 2, expected[0])


# From pyfixest 0.60.0: feols(f"y ~ t + x | {effects}", panel(2500, 8), vcov={"CRV1": "+".join(cluster)}).
@pytest.mark.parametrize(
    ("effects", "cluster", "estimate", "std_error"),
    [
        ("firm + year", ["firm"], 0.509242, 0.007232),
        ("firm + year", ["firm", "year"], 0.509242, 0.009125),
        ("firm + state^year", ["state"], 0.508780, 0.007140),
    ],
)
def test_a_line_agrees_with_pyfixest(effects, cluster, estimate, std_error):
    found = slope(fit(f"y ~ dose(t) + x | {effects}", panel(2500, 8), cluster=cluster))
    assert found.estimate == pytest.approx(estimate, abs=std_error / 2)
    assert found.std_error == pytest.approx(std_error, rel=0.2)


def test_spelling_and_order_change_nothing():
    data = panel()
    expected = fit("y ~ dose(t) + x | firm + state^year", data, cluster=["firm", "year"])
    for formula in ("y ~ dose(t) + factor(firm) + x + C(state):C(year)", "y ~ dose(t) + . | year^state + firm"):
        shuffled = data.drop(columns=["rest", "n", "w"]).sample(frac=1, random_state=0)
        assert_same(fit(formula, shuffled, cluster=("year", "firm")), expected, 1e-5)


def test_a_bent_curve_in_two_periods_with_singletons_and_curved_confounding():
    data = panel(2500, 2).sample(frac=0.85, random_state=0)
    data = data.assign(t=data.t + 0.5 * (data.x**2 - 1))
    data = data.assign(y=np.sin(1.5 * data.t) + data.rest + data.x**2)
    found = fit(data=data, grid=AT)
    assert_allclose(found.coef(), np.sin(1.5 * np.array(AT)) + (data.rest + data.x**2).mean(), atol=0.15)
    assert "have one row" in str(found)
    assert found.test("linear").p_value < 1e-6


def test_an_effect_that_varies_with_a_covariate_is_averaged_over_all_rows():
    data = panel(400).assign(t=lambda d: d.t * (1 + (d.x > 0)))
    data = data.assign(y=data.t * (0.5 + 0.5 * data.x) + data.rest)
    assert slope(fit(data=data)).estimate == pytest.approx(0.5 + 0.5 * data.x.mean(), abs=0.06)


def test_slopes_that_differ_with_a_firms_usual_dose_are_not_taken_for_a_bend():
    data = panel(1200, 4).assign(usual=lambda d: d.groupby("firm").t.transform("mean"))
    data = data.assign(y=data.y + 0.8 * data.t * (data.usual - data.usual.mean()))
    found = fit(data=data, grid=AT)
    assert_allclose(found.effect(0, [-1.5, 1.5]).tidy().estimate, [-0.75, 0.75], atol=0.15)
    assert_allclose(found.bootstrap(25, n_jobs=1).tidy().std_error, found.tidy().std_error, rtol=0.4)
    assert np.corrcoef(found.predict(data, at=[0, 1]).diff(axis=1)[1], data.usual)[0, 1] > 0.7
    assert found.test("linear").p_value > 0.01
    counts = data.assign(n=np.random.default_rng(1).poisson(np.exp(1 + 0.15 * data.t * data.usual)))
    with pytest.warns(cc.CausalCurveWarning, match="joins their slopes"):
        fit("n ~ dose(t) | firm", counts, family="poisson")


@pytest.mark.parametrize("family", ["poisson", None])
def test_counts_have_multiplicative_effects(family):
    data = panel(100)
    found = fit("n ~ dose(t) | firm + year", data, family=family, grid=[0, 1])
    live = data[data.groupby("firm").n.transform("sum") > 0]
    peer = smf.glm("n ~ t + C(firm) + C(year)", live, family=sm.families.Poisson()).fit()
    assert "multiplicative" in str(found)
    assert_allclose(found.coef(), [peer.predict(live.assign(t=t)).sum() / len(data) for t in (0, 1)], rtol=0.06)
    assert_allclose(found.bootstrap(40, n_jobs=1).tidy().std_error, found.tidy().std_error, rtol=0.35)


def test_a_positive_outcome_with_additive_effects_keeps_them():
    assert "additive" in str(fit(data=panel().assign(y=lambda d: d.y + 10)))


def test_weights_are_those_of_weighted_least_squares():
    data = panel().assign(y=lambda d: d.y + d.t * (d.w > 1.25))
    expected = smf.wls("y ~ t + x + C(firm) + C(year)", data, weights=data.w).fit()
    assert slope(fit(data=data, weights="w")).estimate == pytest.approx(expected.params["t"], abs=expected.bse["t"] / 2)


def test_a_panel_is_clustered_by_its_units_unless_told_otherwise():
    data = panel(300, 2).assign(row=range(600))
    assert_same(fit(data=data), fit(data=data, cluster="firm"))
    assert fit(data=panel(10, 40)).glance().n_clusters.item() == 10
    assert fit("y ~ dose(t) | state").glance().n_clusters.item() is None
    by_row, expected = fit(data=data, cluster="row"), smf.ols("y ~ t + x + C(firm) + C(year)", data).fit().bse["t"]
    for found in (by_row, by_row.bootstrap(60, n_jobs=1)):
        assert slope(found).std_error == pytest.approx(expected, rel=0.2)


def test_predictions_and_diagnostics():
    data = panel().assign(size=lambda d: d.firm % 7)
    found = pickle.loads(pickle.dumps(fit("y ~ dose(t) + x + size | firm + year", data, grid=AT)))
    own = np.diag(found.predict(data, at=data.t))
    assert np.corrcoef(own, smf.ols("y ~ t + x + C(firm) + C(year)", data).fit().fittedvalues)[0, 1] > 0.998
    assert_allclose(found.predict(data, average=True).estimate, found.coef(), atol=0.02)
    assert re.search("Spanned by the effects: size", str(found.diagnostics()))
    left = [smf.ols(f"{name} ~ C(firm) + C(year)", data).fit().resid for name in "tx"]
    assert_allclose(found.balance().after, [np.corrcoef(left)[0, 1], 0, 0, 0], atol=1e-6)
    with pytest.raises(cc.CausalCurveError, match="firm has the level 999,"):
        found.predict(data.assign(firm=999))


def test_groups_have_their_own_effects():
    data = panel().assign(half=lambda d: d.firm % 2)
    found = fit(data=data, by="half", grid=AT)
    assert_same(found.group(1), fit(data=data[data.half == 1], grid=AT), 1e-5)
    with pytest.raises(cc.CausalCurveError, match="never saw"):
        found.predict(data.assign(half=0))


def test_imputation_sees_the_effects():
    data = panel(300)
    lacking = data.assign(x=data.x.mask(np.random.default_rng(1).random(len(data)) < 0.3))
    found = fit(data=lacking, missing="impute", imputations=3)
    assert slope(found).estimate == pytest.approx(slope(fit(data=data)).estimate, abs=0.04)


def test_partitions_give_the_same_curve(monkeypatch):
    monkeypatch.setattr(partitioned, "MOST_GATHERED", 0)
    data, formula = panel(), "y ~ dose(t) + x + factor(firm) | state^year"
    assert_same(fit(formula, dd.from_pandas(data, 3), grid=AT), fit(formula, data, grid=AT), 1e-4)


def test_other_methods_take_a_few_levels_as_covariates():
    assert_same(fit("y ~ dose(t) + x | state", None, "ipw"), fit("y ~ dose(t) + x + factor(state)", None, "ipw"))


@pytest.mark.parametrize("method", ["doubly_robust", "ebal", "unadjusted"])
def test_a_second_dimension_of_clusters_counts_its_shocks(method):
    data = panel(60, 30).assign(
        t=lambda d: 0.2 * d.x + np.random.default_rng(1).normal(size=len(d)), y=lambda d: d.y + 6 * np.cos(d.year)
    )
    one, two = (fit("y ~ dose(t) + x", data, method, cluster=own, grid=[1]) for own in ("year", ["firm", "year"]))
    assert two.tidy().std_error[0] == pytest.approx(one.tidy().std_error[0], rel=0.2)
    assert "60 (firm) and 30 (year)" in str(two)


def adopted(start, firms=150):
    data = panel(firms)
    t = (data.year >= start(data.firm)) * np.random.default_rng(1).uniform(0.2, 2, firms)[data.firm]
    return data.assign(t=t, y=t + data.rest)


@pytest.mark.parametrize("method", ["doubly_robust", "gps"])
@pytest.mark.parametrize("firms", [20, 150])
@pytest.mark.parametrize(
    ("start", "cause"), [(lambda firm: 2003, "All start at once"), (lambda firm: 2002 + firm % 5, "different times")]
)
def test_adoption_is_sent_to_did(start, cause, firms, method):
    with pytest.raises(cc.CausalCurveError, match=cause) as error:
        fit("y ~ dose(t) + x + factor(year) + factor(firm)", adopted(start, firms), method, weights="w")
    assert str(error.value).endswith('cc.did("y ~ dose(t) + x", data, unit="firm", time="year", weights="w")')


def test_one_cohort_with_controls_has_its_curve():
    data = adopted(lambda firm: 2003 + 9 * (firm % 3 == 0), 900)
    assert_allclose(fit(data=data).effect(0, [0.5, 1, 1.5]).tidy().estimate, [0.5, 1, 1.5], atol=0.15)


@pytest.mark.parametrize("formula", [BOTH, "y ~ dose(t) + factor(firm) + factor(year)"])
@pytest.mark.parametrize("firms", [20, 150])
@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_a_dose_that_is_constant_within_firms(formula, firms, jitter):
    data = panel(firms).assign(t=lambda d: d.groupby("firm").t.transform("mean") + jitter * d.w)
    with pytest.raises(cc.CausalCurveError, match=r'no variation.*unit="firm", time="year", first_treated'):
        fit(formula, data)


def test_a_group_in_which_everyone_starts_at_once():
    data = adopted(lambda firm: 2003 + 9 * (firm % 4 == 0)).assign(half=lambda d: d.firm % 2)
    with pytest.raises(cc.CausalCurveError, match=r"half is 1: .*which rows have t = 0.*cc\.did"):
        fit(data=data, by="half")


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ dose(t) | firm | year", {}, "cannot be read"),
        ("y ~ dose(t) | firm[x]", {}, "cannot be read"),
        ("y ~ dose(t) | firm^year", {}, "several rows in a level"),
        ("state ~ dose(t) | firm", {}, "leave state no variation"),
        ("y ~ dose(ifelse(firm == 0, t, state)) | firm", {}, "in one cluster"),
        (BOTH, {"method": "ebal"}, "Only the default"),
        (BOTH, {"cluster": ["firm", "year", "state"]}, "two different"),
        (BOTH, {"cluster": ["firm", "year"], "by": "state"}, "between groups"),
        ("y ~ dose(t) + x", {"cluster": ["firm", "year"], "method": "dml"}, "two-way"),
    ],
)
def test_refusals(formula, options, cause):
    with pytest.raises(cc.CausalCurveError, match=cause):
        fit(formula, **options)


def test_two_way_clusters_have_no_bootstrap():
    with pytest.raises(cc.CausalCurveError, match="no bootstrap"):
        fit(cluster=["firm", "year"]).bootstrap(10)
