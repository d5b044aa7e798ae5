"""What `did` estimates, and what its results offer."""

import pickle

import maketables
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import causalcurve as cc

DESIGN = cc.simulate.panel(600, 1)
DATA = DESIGN.data
AT = np.linspace(0.2, 1.8, 5)


def fit(data=DATA, formula="y ~ dose(d)", **options):
    return cc.did(formula, data, unit="id", time="year", **options)


def z_scores(table, truth):
    return np.abs(table.estimate.to_numpy() - truth) / table.std_error.to_numpy()


def final_dose(data):
    return data.groupby("id").d.transform("max")


@pytest.fixture(scope="module")
def did():
    return fit()


@pytest.mark.parametrize(
    "options", [{}, {"missing": 0.2}, {"clusters": 60}, {"untreated": 0}, {"untreated": 0, "cohorts": [4]}], ids=str
)
def test_the_truth_is_recovered(options):
    design = cc.simulate.panel(6000, **options)
    did = fit(design.data, cluster="cluster" if "clusters" in options else None)
    events = did.event_study().tidy()
    assert z_scores(did.tidy(at=AT), design.truth(AT)).max() < 3.5
    assert z_scores(did.slope().tidy(at=AT), design.true_slope(AT)).max() < 3.5
    assert z_scores(did.average_effect(), design.average_effect) < 3.5
    assert z_scores(did.average_slope(), design.average_slope) < 3.5
    assert z_scores(events, design.event_study.loc[events.event_time].to_numpy()).max() < 3.5
    assert did.tidy(at=AT).std_error.max() < 0.25


def test_covariates_remove_non_linear_trends_that_a_linear_regression_leaves():
    design = cc.simulate.panel(12_000, confounded=True)
    worst = {
        method: z_scores(fit(design.data, design.formula, method=method).tidy(at=AT), design.truth(AT)).max()
        for method in ("doubly_robust", "regression")
    }
    assert worst["doubly_robust"] < 3.5 < worst["regression"]


def test_the_weights_rescue_a_useless_model_of_the_trend(monkeypatch):
    from causalcurve.panel import doubly_robust

    learn = doubly_robust._CrossFitted.__call__

    def without_trends(self, target, chosen, family=None):
        return np.zeros(len(target)) if (target[chosen] < 0).any() else learn(self, target, chosen, family)

    monkeypatch.setattr(doubly_robust._CrossFitted, "__call__", without_trends)
    design = cc.simulate.panel(12_000, confounded=True)
    assert z_scores(fit(design.data, design.formula).tidy(at=AT), design.truth(AT)).max() < 3.5
    assert z_scores(fit(design.data).tidy(at=AT), design.truth(AT)).max() > 5


def test_one_cohort_in_two_periods_is_welchs_t_test():
    from scipy.stats import ttest_ind

    data = cc.simulate.panel(40, periods=2, cohorts=[2]).data
    change, treated = np.diff(data.y.to_numpy().reshape(-1, 2)).ravel(), data.g.to_numpy()[::2] > 0
    welch, row = ttest_ind(change[treated], change[~treated], equal_var=False), fit(data).average_effect().iloc[0]
    np.testing.assert_allclose([row.statistic, row.p_value], [welch.statistic, welch.pvalue])


def test_influence_is_the_derivative_by_a_clusters_weight_with_covariates_and_missing_rows():
    data = cc.simulate.panel(400, clusters=24, missing=0.15, confounded=True).data.assign(w=lambda d: 1 + d.id % 3)
    options = {"weights": "w", "cluster": "cluster", "smoother": cc.BSpline(2), "method": "sant_anna_zhao"}
    data = data[data.year.isin([2, 3, 4]) & (data.g != 6)].assign(d=final_dose(data))

    def figures(weights):
        did = fit(data.assign(w=weights), "y ~ dose(d) + x1", first_treated="g", **options)
        tables = did.tidy(at=[1]), did.average_effect(), did.average_slope(), did.average_effect(per_dose=True)
        return pd.concat(tables)

    table, step, clusters = figures(data.w), 1e-5, data.cluster.unique()
    moves = [
        (figures(data.w * (1 + step * (data.cluster == one))).estimate - table.estimate) / step for one in clusters
    ]
    expected = np.linalg.norm(moves, axis=0) * np.sqrt(len(clusters) / (len(clusters) - 1))
    np.testing.assert_allclose(table.std_error, expected, rtol=1e-3)


def test_whole_weights_are_copies_of_units():
    twice = DATA[DATA.id % 2 == 0]
    weighted = fit(DATA.assign(w=2 - DATA.id % 2), weights="w", smoother=cc.BSpline())
    copied = fit(pd.concat([DATA, twice.assign(id=-twice.id)]), smoother=cc.BSpline())
    np.testing.assert_allclose(weighted.coef(AT), copied.coef(AT))
    np.testing.assert_allclose(weighted.event_study().tidy().estimate, copied.event_study().tidy().estimate)


def test_attrition_of_high_doses_does_not_bend_the_curve():
    design = cc.simulate.panel(20_000)
    data = design.data.assign(d=final_dose(design.data))
    left = (data.year > 4) & (np.random.default_rng(0).random(20_000)[data.id - 1] < 0.4 * data.d)
    did = fit(data[~left], first_treated="g")
    assert z_scores(did.tidy(at=AT), design.truth(AT)).max() < 3.5
    assert z_scores(did.average_slope(), design.average_slope) < 3.5


def test_cohorts_with_higher_doses_and_larger_effects_make_no_slope():
    data = cc.simulate.panel(3000).data
    early, noise = data.g == 3, np.random.default_rng(0).standard_normal(len(data))
    did = fit(data.assign(d=(data.d + early) * (data.d > 0), y=noise + (data.d > 0) * (1 + 3 * early)))
    assert z_scores(did.average_slope(), 0) < 3.5
    assert did.test("flat").p_value > 0.001


def test_small_cohorts_borrow_the_shape():
    design = cc.simulate.panel(120, periods=20, cohorts=range(2, 21))
    assert z_scores(fit(design.data).tidy(at=AT), design.truth(AT)).max() < 3.5
    with pytest.raises(cc.CausalCurveError, match=r"cohort of \d+ is too small for a spline of its own"):
        fit(design.data, smoother=cc.BSpline())


def test_units_change_nothing(did):
    other = fit(DATA.assign(d=DATA.d * 1e6, y=DATA.y * 1e-4 + 5))
    np.testing.assert_allclose(other.tidy(at=AT * 1e6).iloc[:, 1:5] * 1e4, did.tidy(at=AT).iloc[:, 1:5], rtol=1e-5)
    assert other.test("pretrends").p_value == pytest.approx(did.test("pretrends").p_value)


def test_a_log_dose_is_reported_in_its_own_units():
    data = DATA.assign(y=np.log(DATA.d.where(DATA.d > 0, 1)) + DATA.year)
    did = fit(data, "y ~ dose(d, transform='log')")
    np.testing.assert_allclose(did.coef(AT), np.log(AT), atol=1e-6)
    assert did.average_slope().estimate.item() == pytest.approx(np.mean(1 / data.d[(data.year == 6) & (data.d > 0)]))


@pytest.mark.parametrize("levels", [2, 4])
def test_a_few_doses_get_their_own_effects(levels):
    dose = np.ceil(DATA.d * levels / 2)
    did = fit(DATA.assign(d=dose, y=dose**2 + 0.01 * DATA.y))
    np.testing.assert_allclose(did.coef(), np.arange(1, levels + 1) ** 2, atol=0.03)


def test_the_pretrend_test_tells_a_level_from_a_tilt(did):
    dose = final_dose(DATA)

    def p_values(drift):
        return fit(DATA.assign(y=DATA.y + 0.4 * drift * DATA.year), control="never").test("pretrends").tidy().p_value

    assert (p_values(DATA.g > 0) < 0.001).tolist() == [True, True, False]
    assert (p_values((dose - 1) * (DATA.g > 0)) < 0.001).tolist() == [True, False, True]
    assert did.test("pretrends").p_value == did.test("pretrends").tidy().p_value[0] > 0.01
    with pytest.raises(cc.CausalCurveError, match="need two periods before"):
        fit(DATA[DATA.g.isin([0, 3]) & (DATA.year > 1)]).test("pretrends")


def test_a_path_for_low_doses_is_that_of_those_units_alone():
    never = fit(control="never")
    both, alone = never.event_study(split=[1]).tidy(), fit(DATA[final_dose(DATA) <= 1], control="never").event_study()
    low = both[both.group == "d <= 1"]
    np.testing.assert_allclose(low[["estimate", "std_error"]], alone.tidy()[["estimate", "std_error"]])
    assert (both.band_low < both.conf_low).all()
    assert never.event_study(split="median").tidy().groupby("group").n_units.max().diff().abs().max() <= 1


def test_a_balanced_window_holds_the_cohorts_fixed(did):
    table = did.event_study(window=(-1, 2), balanced=True, base="universal").tidy()
    assert table.event_time.tolist() == [-1, 0, 1, 2]
    assert table.n_cohorts.tolist() == [0, 2, 2, 2]
    assert table.estimate[0] == table.std_error[0] == 0


def test_an_event_time_with_one_treated_unit_is_left_out_and_named():
    events = fit(DATA[(DATA.g != 3) | (DATA.id == DATA.id[DATA.g == 3].min())]).event_study()
    assert events.tidy().event_time.max() == 2
    assert "event times 3" in " ".join(events.summary().notes)


def test_the_fixed_effects_coefficient_is_least_squares():
    data = cc.simulate.panel(60, missing=0.2).data.assign(w=lambda data: 1 + data.id % 4)
    theirs = smf.wls("y ~ d + C(id) + C(year)", data, weights=data.w)
    theirs = theirs.fit(cov_type="cluster", cov_kwds={"groups": data.id, "use_correction": False})
    row = fit(data, weights="w").fixed_effects().iloc[0]
    np.testing.assert_allclose([row.estimate, row.std_error], [theirs.params.d, theirs.bse.d * np.sqrt(60 / 59)])


def test_doses_far_from_zero_give_only_contrasts():
    data = cc.simulate.panel(500, cohorts=[4], untreated=0).data
    near, data = fit(data), data.assign(d=data.d + 3 * (data.d > 0))
    with pytest.warns(cc.CausalCurveWarning, match="do not reach zero"):
        far = fit(data)
    least = data.d[data.d > 0].min()
    np.testing.assert_allclose(far.coef(AT + 3), near.contrast(least - 3 + 1e-12).coef(AT), atol=1e-6)
    assert far.test("pretrends").tidy().hypothesis.tolist() == ["tilt"]
    assert "average effect" not in str(far)
    for question in (far.average_effect, far.event_study):
        with pytest.raises(cc.CausalCurveError, match="not identified"):
            question()
    with pytest.warns(cc.CausalCurveWarning, match="extrapolated"):
        assert len(fit(data, control=cc.QuasiUntreated()).average_effect()) == 1


def test_the_summary_says_what_each_figure_needs(did):
    summary = did.summary()
    assert [row[:2] for row in summary.tables[1].rows[:2]] == [
        ["average effect", "parallel trends"],
        ["average slope", "strong parallel trends"],
    ]
    assert summary.tables[1].rows[2][0] == "two-way fixed effects"
    assert "strong" in did.slope().summary().facts["Assumptions"]
    assert "Repeated rows" not in summary.facts


def test_it_works_as_any_curve(did):
    assert did.test("flat").p_value < 0.001 and did.test("zero").p_value < 0.001
    assert did.effect(0.2, 0.8).tidy().estimate.item() == pytest.approx(np.diff(did.coef([0.2, 0.8])).item())
    assert 0.5 < did.best_dose().tidy().dose.item() < 1.3
    assert did.average_slope(over=(None, 0.6)).estimate.item() > 0 > did.average_slope(over=(1.2, None)).estimate.item()
    both = cc.compare({"not yet": did, "never": fit(control="never", grid=AT)})
    assert both.tidy(at=[1]).estimate[0] == did.coef(1).item()
    assert both.plot().get_ylabel() == "Effect on y"
    assert "average effect" in maketables.ETable([did]).make("tex")
    assert "event time 0" in maketables.ETable([did.event_study()]).make("tex")
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(did)).event_study().tidy(), did.event_study().tidy())


def test_what_needs_the_mean_outcome_is_refused(did):
    for question in (did.elasticity, lambda: did.contrast(1, "ratio"), did.slope().sensitivity):
        with pytest.raises(cc.CausalCurveError, match="difference in differences"):
            question()
    with pytest.raises(cc.CausalCurveError, match="different quantities"):
        cc.compare({"effect": did, "mean": cc.dose_response("y ~ dose(d)", DATA[DATA.year == 6])})


def test_names_stay_text():
    did = fit(DATA.rename(columns={"y": "<b>y_%", "d": "$d$&"}), "`<b>y_%` ~ dose(`$d$&`)")
    for result in (did, did.event_study(split="median")):
        assert "<b>" not in result.to_html()
        assert "y_%" not in result.to_latex() and "$d$&" not in result.to_latex()
        result.plot().figure.canvas.draw()


@pytest.mark.parametrize(("degree", "knots"), [(1, 0), (2, 1), (3, 2)])
def test_a_bspline_is_least_squares_in_dose_response_too(degree, knots):
    data = DATA[(DATA.year == 6) & (DATA.d > 0)]
    inner = list(np.quantile(data.d, np.arange(1, knots + 1) / (knots + 1)))
    theirs = smf.ols(f"y ~ bs(d, knots={list(map(float, inner))}, degree={degree})", data).fit()
    ours = cc.dose_response("y ~ dose(d)", data, cc.Unadjusted(smoother=cc.BSpline(degree, knots)))
    np.testing.assert_allclose(ours.coef(AT), theirs.predict(pd.DataFrame({"d": AT})))
