"""Frames as pandas reads them from files and databases, and formulas put together at random."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, confounded, refused

import causalcurve as cc


@pytest.fixture(scope="module")
def survey():
    data, row = confounded(300), np.arange(300)
    return pd.DataFrame(
        {
            "employed": np.where(data.y > 0, "yes", "no"),
            "hours": (40 + 8 * data.t).round(2),
            "income": (30_000 + 4_000 * data.x1).round().where(row % 50 > 0),
            "region": pd.Series(np.array(["north", "süd", "east"])[row % 3]).where(row % 70 > 0),
            "joined": pd.Timestamp("2015-01-01") + pd.to_timedelta((300 * data.x2).round(), unit="D"),
            "member": row % 4 == 0,
            "firm": row // 6,
        }
    )


def fit(frame):
    return cc.dose_response("employed ~ dose(hours) + .", frame, "ebal", cluster="firm")


def through_sql(frame, path):
    with closing(sqlite3.connect(path)) as connection:
        frame.to_sql("survey", connection, index=False)
        return pd.read_sql("select * from survey", connection, parse_dates=["joined"])


ROUND_TRIPS = {
    "csv": lambda d, path: d.to_csv(path, index=False) or pd.read_csv(path, parse_dates=["joined"]),
    "arrow.csv": lambda d, path: (
        d.to_csv(path, index=False) or pd.read_csv(path, engine="pyarrow", dtype_backend="pyarrow")
    ),
    "xlsx": lambda d, path: d.to_excel(path, index=False) or pd.read_excel(path),
    "dta": lambda d, path: d.to_stata(path, write_index=False, version=118) or pd.read_stata(path),
    "labelled.dta": lambda d, path: (
        d.astype({"employed": "category", "region": "category"}).to_stata(path, write_index=False, version=118)
        or pd.read_stata(path)
    ),
    "parquet": lambda d, path: d.to_parquet(path) or pd.read_parquet(path, dtype_backend="numpy_nullable"),
    "sqlite": through_sql,
}


@pytest.mark.parametrize("kind", ROUND_TRIPS)
def test_a_saved_frame_gives_the_same_curve(survey, kind, tmp_path):
    assert_same(fit(ROUND_TRIPS[kind](survey, tmp_path / f"survey.{kind}")), fit(survey))


@pytest.mark.parametrize(
    ("saving", "pattern"),
    [({}, "joined holds dates as text"), ({"date_format": "%d/%m/%Y"}, "dates as text"), ({"decimal": ","}, "as text")],
)
def test_a_file_read_without_its_options_is_refused(survey, saving, pattern, tmp_path):
    # Few enough distinct dates to pass for a factor.
    survey.assign(
        joined=survey.joined.dt.to_period("Y").dt.to_timestamp() + pd.to_timedelta(survey.firm % 9, "D")
    ).to_csv(tmp_path / "survey.csv", index=False, **saving)
    with refused(pattern):
        fit(pd.read_csv(tmp_path / "survey.csv"))


PIECES = ["x1", "x2", "g", "`x1`", "x9", "t", "y", ".", "1", "0", "2", "dose(x1)", "'a'", "", "(", ")"]
CALLS = ["{}", "{}", "log({})", "I({}^2)", "factor({})", "poly({}, 2)", "ns({}, 2)", "scale({})", "({})", "I({} > 0)"]
terms = st.builds(str.format, st.sampled_from(CALLS), st.sampled_from(PIECES))


@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(["+", "+", "+", "-", ":", "*", "/", "^", "%in%"]), terms), max_size=3))
def test_any_formula_gives_a_curve_or_a_refusal(rest):
    data = confounded(120).assign(g=list("abc") * 40)
    try:
        table = cc.dose_response(" ".join(["y ~ dose(t)", *map(" ".join, rest)]), data, "unadjusted").tidy()
    except cc.CausalCurveError as error:
        assert "_v" not in str(error)
        assert "_dot_" not in str(error)
    else:
        assert np.isfinite(table.to_numpy()).all()
