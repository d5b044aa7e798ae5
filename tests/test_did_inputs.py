"""Panels as users bring them, and those that `did` refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import shared_file

import causalcurve as cc

DATA = cc.simulate.panel(300, 1).data
CONSTANT = DATA.assign(d=DATA.groupby("id").d.transform("max"))
TREATED, DATED = DATA.g > 0, {"first_treated": "g"}


def fit(data=DATA, formula="y ~ dose(d)", **options):
    return cc.did(formula, data, **{"unit": "id", "time": "year"} | options)


def months(numbers):
    return pd.to_datetime({"year": 2020, "month": numbers, "day": 1}, errors="coerce")


def figures(did):
    tables = did.tidy(at=[0.5, 1.5]), did.average_slope(), did.event_study().tidy()
    return pd.concat(tables)[["estimate", "std_error", "event_time"]].to_numpy(float)


MONTHLY = CONSTANT.assign(year=months(DATA.year), g=months(DATA.g))
SAME = {
    "dates named": (DATA, DATED),
    "constant dose": (CONSTANT, DATED),
    **{f"never is {v}": (CONSTANT.assign(g=DATA.g.where(TREATED, v)), DATED) for v in (np.nan, np.inf, 9999, -1)},
    "date only once treated": (DATA.assign(g=DATA.g.where(DATA.d > 0, 0)), DATED),
    "no dose until treated": (DATA.assign(d=DATA.d.where(DATA.d > 0)), DATED),
    "a dose that never came": (CONSTANT.assign(d=CONSTANT.d.where(TREATED, 1)), DATED),
    "a date with no dose": (CONSTANT.assign(g=DATA.g.where(TREATED, 4)), DATED),
    "zero is a period": (CONSTANT.assign(year=DATA.year - 3, g=(DATA.g - 3).where(TREATED, 0)), DATED),
    "months": (MONTHLY, DATED),
    "pandas periods": (MONTHLY.assign(year=MONTHLY.year.dt.to_period("M"), g=MONTHLY.g.dt.to_period("M")), DATED),
    "categorical periods": (DATA.astype({"year": "category"}), {}),
    "shuffled, with names": (DATA.assign(id="u" + DATA.id.astype(str)).sample(frac=1, random_state=0), {}),
    "clusters of one": (DATA, {"cluster": "id"}),
    "polars": (pl.from_pandas(DATA).lazy(), {}),
}


@pytest.fixture(scope="module")
def expected():
    return figures(fit())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SAME)
def test_every_coding_gives_the_same_answer(name, expected):
    data, options = SAME[name]
    np.testing.assert_allclose(figures(fit(data, **options)), expected, rtol=1e-6)


def test_the_order_of_rows_does_not_move_the_learners_and_the_frame_is_untouched():
    data = DATA.sample(frac=1, random_state=0)
    copy = data.copy()
    np.testing.assert_allclose(
        figures(fit(data, "y ~ dose(d) + .", **DATED)), figures(fit(DATA, "y ~ dose(d) + x1 + x2"))
    )
    pd.testing.assert_frame_equal(data, copy)


@pytest.mark.parametrize("data", [CONSTANT, MONTHLY], ids=["numbers", "dates"])
def test_a_gap_in_the_calendar_is_one_in_event_time(data):
    events = fit(data[(DATA.year != 5) & DATA.g.isin([0, 3])], **DATED).event_study().tidy()
    assert events.event_time.tolist() == [-1, 0, 1, 3]


def test_a_missing_outcome_is_a_missing_row_and_is_counted():
    lost = np.random.default_rng(0).random(len(DATA)) < 0.2
    blank = fit(CONSTANT.assign(y=DATA.y.mask(lost)), **DATED)
    np.testing.assert_allclose(figures(blank), figures(fit(CONSTANT[~lost], **DATED)))
    assert f"y missing: {lost.sum()}" in blank.summary().facts["Rows"]
    assert blank.glance().n_dropped.item() == lost.sum() == len(DATA) - blank.nobs


def test_a_unit_unseen_when_it_adopts_is_not_put_in_a_later_cohort():
    hidden = (DATA.g == 3) & (DATA.id % 2 == 0)
    did = fit(DATA[~hidden | (DATA.year != 3)], control="never")
    assert did.average_effect().estimate.item() == pytest.approx(
        fit(DATA[~hidden], control="never").average_effect().estimate.item()
    )
    assert "whose effect is not seen" in did.summary().facts["Units"]


def test_covariates_are_read_before_treatment():
    formula, options = "y ~ dose(d) + x1", {"method": "regression"}
    expected = figures(fit(DATA, formula, **options))
    with pytest.warns(cc.CausalCurveWarning, match="x1 changes over time"):
        np.testing.assert_allclose(figures(fit(DATA.assign(x1=DATA.x1 + DATA.d), formula, **options)), expected)
    np.testing.assert_allclose(
        figures(fit(DATA.assign(x1=DATA.x1.where(DATA.year == 6)), formula, **options)), expected
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (CONSTANT.assign(g=DATA.g - 0.5 * TREATED), DATED, "not one of the periods"),
        (CONSTANT.assign(g=DATA.g.where(DATA.g != 6)), DATED, "g is missing in .* with a dose"),
        (DATA, {"weights": "year"}, "change over time"),
        (
            DATA.assign(year=np.array([0, 201910, 201911, 201912, 202001, 202002, 202003])[DATA.year]),
            {},
            "year and a month",
        ),
        (CONSTANT[(DATA.g != 4) | (DATA.year != 3)], DATED, "cohorts of 4 are left out"),
    ],
)
def test_a_doubtful_panel_brings_a_warning_that_the_summary_repeats(data, options, message):
    with pytest.warns(cc.CausalCurveWarning, match=message):
        assert "Warning" in fit(data, **options).summary().facts


REFUSED = [
    (DATA.assign(d=DATA.d * DATA.year), {}, r"d changes after adoption in \d+ units \(id \d"),
    (DATA.assign(d=DATA.d * (DATA.year < 6)), DATED, "d changes after adoption"),
    (DATA[DATA.year > 2], {}, "treated from the start, 3"),
    (CONSTANT[DATA.year > 2], DATED, "treated from the start, 3"),
    (CONSTANT, {}, "first_treated="),
    (pd.concat([DATA, DATA.head(2)]), {}, "id 1 has 2 rows where year is 1"),
    (DATA[~TREATED | ((DATA.g == 4) & (DATA.id < 15))], {}, "only cohort, of 4, has . units .* too small"),
    (DATA.assign(g=DATA.g + (DATA.g == 3)), DATED, "d changes before g"),
    (DATA.assign(g=DATA.g * (DATA.g != 3)), DATED, "switches on .* never treated"),
    (CONSTANT.assign(g=DATA.g + TREATED * (DATA.year == 1)), DATED, "g varies"),
    (DATA.assign(d=0), {}, "No unit is seen to become treated"),
    (DATA.assign(d=DATA.d > 0), {}, "binary treatment"),
    (DATA.assign(d=DATA.g * (DATA.d > 0)), {}, "varies within no cohort"),
    (DATA.assign(y=DATA.id), {}, "never changes"),
    (DATA[TREATED], {"control": "never"}, 'Use control="not_yet"'),
    (DATA, {"control": cc.QuasiUntreated()}, "adopt at once"),
    (DATA, {"control": "nevr"}, "Did you mean 'never'"),
    (DATA[DATA.g == 4], {"formula": "y ~ dose(d) + x1"}, "cannot adjust for covariates"),
    (DATA[DATA.g == 4], {"control": cc.QuasiUntreated(1e-4)}, "wider bandwidth"),
    (DATA[(DATA.g == 4) | (DATA.id == DATA.id[~TREATED].min())], {}, "controls in 2 or more units"),
    (DATA, {"cluster": "year"}, "whole units"),
    (DATA, {"cluster": ["id", "year"]}, "name of one column"),
    (DATA, {"unit": "idd"}, "Did you mean 'id'"),
    (DATA.assign(id=range(len(DATA))), {}, "only one row"),
    (DATA[DATA.year == 1], {}, "fewer than two periods"),
    (DATA.assign(year="Y" + DATA.year.astype(str)), {}, "holds text"),
    (MONTHLY.assign(g=DATA.g), DATED, "g holds numbers, and year holds dates"),
    (DATA, {"smoother": "loess"}, "needs a spline"),
    (DATA, {"formula": "y ~ dose(d) + factor(year)"}, "already removes"),
    (DATA, {"formula": "y ~ dose(d) | x2"}, r"\|"),
    (DATA, {"formula": "y ~ dose(d) + offset(x1)"}, "no offset"),
    (DATA, {"formula": "y ~ dose(d) + g"}, "unlike any control's"),
    (DATA.assign(x2=TREATED), {"formula": "y ~ dose(d) + x2", "method": "regression"}, "cannot fix its trend"),
]


@pytest.mark.filterwarnings("ignore:offset")
@pytest.mark.parametrize(("data", "options", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_refusal_names_its_cause(data, options, message):
    with pytest.raises(cc.CausalCurveError, match=message):
        fit(data, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 3}, "window must be"),
        ({"window": (9, None)}, "No event time"),
        ({"split": [7]}, "outside the observed"),
    ],
)
def test_an_event_study_checks_its_options(options, message):
    with pytest.raises(cc.CausalCurveError, match=message):
        fit().event_study(**options)


def test_the_fracking_data(tmp_path):
    DATA.to_csv(tmp_path / "other.csv")
    with pytest.raises(cc.CausalCurveError, match="not the fracking file"):
        cc.datasets.fracking(tmp_path / "other.csv")
    data = cc.datasets.fracking(shared_file("reference/estimands/data/fracking.csv"))
    assert data.shape == (10_050, 6)
    assert data.county[data.score == 0].nunique() == 73
