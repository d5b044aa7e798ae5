"""Frames as pandas reads them from files and databases, and formulas and frames put together at random."""

import os
import random
import sqlite3
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from methods import BASELINES, NETWORKS, VARIANTS, every_method, fit_with
from support import assert_same, confounded, refused
from threadpoolctl import threadpool_info, threadpool_limits

import causalcurve as cc
from causalcurve.methods.base import METHODS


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


@pytest.mark.parametrize("kind", ["csv", "dta", "sql"])
def test_the_saved_index_of_a_sorted_frame_is_no_confounder(data, kind, tmp_path):
    data, path = data.sort_values("y", ignore_index=True), tmp_path / f"sorted.{kind}"
    if kind == "sql":
        with closing(sqlite3.connect(path)) as connection:
            data.to_sql("sorted", connection)
            read = pd.read_sql("select * from sorted", connection)
    else:
        read = data.to_csv(path) or pd.read_csv(path) if kind == "csv" else data.to_stata(path) or pd.read_stata(path)
    found = cc.dose_response("y ~ dose(t) + .", read, "ebal")
    assert_same(found, cc.dose_response("y ~ dose(t) + .", data, "ebal"))
    assert "(row numbers)" in str(found)


def test_a_column_that_is_only_called_index_is_kept(data):
    assert list(cc.balance_weights("~ dose(t) + . - y", data.rename(columns={"x2": "index"})).balance().term) == [
        "x1",
        "index",
    ]


def spike(rng, n):
    return np.where(np.arange(n) == rng.integers(n), 1e7, rng.normal(size=n))


NUMBERS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: np.exp(2 * rng.normal(size=n)),
    "heavy": lambda rng, n: rng.standard_cauchy(n),
    "counts": lambda rng, n: rng.poisson(0.7, n).astype("int8"),
    "mostly zero": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.15),
    "capped": lambda rng, n: rng.normal(size=n).clip(-0.3, 0.3).astype("float32"),
    "years": lambda rng, n: pd.array(rng.integers(1990, 1996, n), dtype="Int64"),
    "holed": lambda rng, n: np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
    "spike": spike,
    "flag": lambda rng, n: rng.random(n) < 0.1,
}
COLUMNS = NUMBERS | {
    "text": lambda rng, n: rng.choice(["a", "b", " b", "", "rare"], n, p=[0.5, 0.3, 0.1, 0.08, 0.02]),
    "many levels": lambda rng, n: pd.Categorical(rng.integers(n // 3, size=n)),
    "dates": lambda rng, n: pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
    "constant": lambda rng, n: np.full(n, 0.1),
}


def random_frame(rng, rows, kinds):
    frame = pd.DataFrame({name: COLUMNS[kind](rng, rows) for name, kind in zip("ytabc", kinds, strict=True)})
    return frame.assign(weights=rng.lognormal(size=rows), cluster=rng.integers(7, size=rows), by=np.arange(rows) % 2)


@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
@every_method
@settings(max_examples=int(os.environ.get("FRAMES", 6)))
@given(
    seed=st.integers(0, 10**6),
    kinds=st.tuples(
        st.sampled_from([kind for kind in NUMBERS if kind != "spike"]),
        st.sampled_from(["normal", "capped", "years", "holed"]),
        *[st.sampled_from(["normal", "counts", "capped", "years", "dates", "constant"])] * 3,
    ),
    roles=st.sets(st.sampled_from(["weights", "cluster", "by"])),
)
def test_any_ordinary_frame_gives_a_curve(method, seed, kinds, roles):
    """The outcome is drawn apart from the dose, so the curve is flat at its mean."""
    if method in BASELINES:
        kinds, roles = (kinds[0].replace("flag", "counts"), *kinds[1:]), roles - {"weights"}
    frame = random_frame(np.random.default_rng(seed), 400, kinds)
    found = fit_with(method, frame, "y ~ dose(t) + a + b + c", grid=None, **{role: role for role in roles})
    for curve in (found, found.slope()):
        assert np.isfinite(curve.tidy(intervals=method not in NETWORKS).to_numpy(dtype=float)).all()
    assert method in NETWORKS or "nan" not in str(found)
    assert abs(found.coef().median() - frame.y.mean()) < frame.y.std()


def process_state():
    return (
        list(warnings.filters),
        warnings.showwarning,
        warnings._showwarnmsg_impl,
        {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        np.random.get_state()[1].tobytes(),  # noqa: NPY002
        np.random.get_state()[2:],  # noqa: NPY002
        random.getstate(),
        torch.get_rng_state().numpy().tobytes(),
        torch.get_num_threads(),
        np.geterr(),
    )


@contextmanager
def nothing_else_touched():
    import cvxpy  # noqa: F401 - the libraries that bring thread pools are loaded first
    import sklearn.ensemble  # noqa: F401

    with threadpool_limits(2):
        before = process_state()
        yield
        assert process_state() == before


ANY_CALL = [
    *["{}"] * 12,
    *(
        "log({})",
        "I({}^2)",
        "factor({})",
        "ns({}, 2)",
        "scale({})",
        "I({} > 0)",
        "pmax({}, a, b)",
        "np.maximum(a, b, {})",
    ),
    *("is.na({})", "I({}.fillna(0))", "cut({}, 3)", "interaction({}, by)", "I({} == 'b')", "I({} + c)", "{}:b"),
]
any_term = st.builds(str.format, st.sampled_from(ANY_CALL), st.sampled_from("abc"))


@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
def test_any_formula_and_frame_leave_all_else_alone_and_fail_only_by_refusal():
    fitted = []

    @settings(max_examples=int(os.environ.get("FRAMES", 70)), suppress_health_check=list(HealthCheck))
    @given(
        method=st.sampled_from(list(METHODS | VARIANTS)),
        seed=st.integers(0, 2**64),
        rows=st.sampled_from([200, 60, 14]),
        kinds=st.tuples(*[st.sampled_from(list(NUMBERS))] * 2, *[st.sampled_from(list(COLUMNS))] * 3),
        terms=st.lists(any_term, min_size=1, max_size=3),
        roles=st.sets(st.sampled_from(["weights", "cluster", "by"])),
    )
    def check(method, seed, rows, kinds, terms, roles):
        frame = random_frame(np.random.default_rng(seed), rows, kinds)
        before, options = frame.copy(deep=True), {role: role for role in roles}
        fitted.append(False)
        with nothing_else_touched(), suppress(cc.CausalCurveError):
            found = fit_with(method, frame, f"y ~ dose(t) + {' + '.join(terms)}", grid=None, seed=seed, **options)
            for curve in (found, found.slope()):
                assert np.isfinite(curve.tidy(intervals=method not in NETWORKS).to_numpy(dtype=float)).all()
            fitted[-1] = True
        pd.testing.assert_frame_equal(frame, before)

    check()
    assert 0.3 < np.mean(fitted) < 0.95


@pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
def test_fits_on_several_threads_leave_all_else_alone():
    data = confounded(600).assign(g=np.arange(600) % 3)
    data["k"] = np.where(np.arange(600) % 2, "north", "North")

    def work(method):
        return fit_with(method, data, "y ~ dose(t) + x1 + k", by="g")

    methods = ["doubly_robust", "dml-lasso", "ebal-approximate", "ipw"] * 2
    with nothing_else_touched(), ThreadPoolExecutor(6) as threads:
        fits = list(threads.map(work, methods))
    assert [str(found) for found in fits[:4]] == [str(work(method)) for method in methods[:4]]


def test_a_first_fit_leaves_the_warning_filters_alone():
    """Libraries that are loaded on first use add filters of their own."""
    code = """if True:
        import warnings, causalcurve as cc
        design = cc.simulate.hirano_imbens(300)
        before = list(warnings.filters)
        for method in ("doubly_robust", cc.HiranoImbens(dose_model="gamma"), cc.EntropyBalancing(tolerance=0.1)):
            print(cc.dose_response(design.formula, design.data, method))
        assert warnings.filters == before"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
