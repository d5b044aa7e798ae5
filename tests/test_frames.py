from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support import FORMULA, assert_same, confounded, refused

import causalcurve as cc

ROW = np.arange(500)
LETTERS = pd.Series(np.array(list("abc"))[ROW % 3])
DAYS = pd.Series(ROW % 101 - 50)
DATES = pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, unit="D")


def ebal(formula, data, **options):
    return cc.dose_response(formula, data, "ebal", **options)


def test_one_row_mask_for_every_variable(data):
    data = data.assign(w=1.0 + ROW % 2, g=(ROW // 10).astype(float), unused=np.nan)
    for row, name in enumerate(["y", "t", "x1", "w", "g", "x1"]):
        data.loc[row, name] = np.nan
    fit = ebal("y ~ dose(t) + scale(x1) + x2", data, weights="w", cluster="g")
    assert_same(fit, ebal(FORMULA, data[6:], weights="w", cluster="g"))
    assert fit.nobs == 494
    assert all(count in " ".join(str(fit).split()) for count in ("x1 missing: 2", "g missing: 1", "6 dropped"))


@pytest.mark.parametrize("index", [ROW % 7, ROW[::-1], pd.MultiIndex.from_arrays([ROW % 3, LETTERS])])
def test_weights_line_up_with_any_index(data, index):
    data.loc[3, "x1"] = np.nan
    weights = ebal(FORMULA, data.set_axis(index)).weights
    assert weights.index.equals(data.set_axis(index).index)
    assert_allclose(weights, np.insert(ebal(FORMULA, data.dropna()).weights, 3, np.nan))


@pytest.mark.parametrize(
    ("column", "clean"),
    [
        *((LETTERS.astype(kind), LETTERS) for kind in (object, "string", "string[pyarrow]", "category")),
        (LETTERS.convert_dtypes(dtype_backend="pyarrow"), LETTERS),
        (pd.Categorical(LETTERS, list("zcab"), ordered=True), LETTERS),
        (LETTERS.where(ROW % 2 == 0, LETTERS + " "), LETTERS),
        (LETTERS.where(ROW > 3, ""), LETTERS.where(ROW > 3)),
        (pd.Series(ROW % 3).astype(str), LETTERS),
        *((DAYS.astype(kind), DAYS) for kind in ("int8", "Int64", "float32", "Float64", "int16[pyarrow]", object)),
        (DAYS.astype("Int64").where(ROW > 3), DAYS.where(ROW > 3)),
        (DAYS.astype(object).where(ROW > 3, None), DAYS.where(ROW > 3)),
        (DAYS.astype("Sparse[int]"), DAYS),
        (DAYS.map(Decimal), DAYS),
        *(((DAYS > 0).astype(kind), 1.0 * (DAYS > 0)) for kind in (bool, "boolean", "bool[pyarrow]", object)),
        ((DAYS > 0).astype(object).where(ROW > 3), (1.0 * (DAYS > 0)).where(ROW > 3)),
        *((dates, DAYS) for dates in (DATES, DATES.dt.date, DATES.dt.tz_localize("Asia/Tokyo"), DATES - DATES[0])),
        (DATES.dt.to_period("D"), DAYS),
        (DATES.astype("date32[pyarrow]"), DAYS),
        (DATES.where(ROW > 3), DAYS.where(ROW > 3)),
    ],
)
def test_column_types(data, column, clean):
    assert_same(ebal(f"{FORMULA} + z", data.assign(z=column)), ebal(f"{FORMULA} + z", data.assign(z=clean)))


def test_small_integers_do_not_overflow(data):
    formula = f"{FORMULA} + I(z^2) + I(z*z*z)"
    assert_same(ebal(formula, data.assign(z=DAYS.astype("int8"))), ebal(formula, data.assign(z=DAYS * 1.0)))


@pytest.mark.parametrize("lazy", [False, True])
def test_polars(data, lazy):
    data = data.assign(g=LETTERS, c=(DAYS % 4).astype(str).astype("category"), d=DATES, b=DAYS > 9)
    data.loc[0, "x1"], data.loc[1, "g"] = np.nan, None
    frame = pl.from_pandas(data, nan_to_null=lazy)
    assert_same(ebal("y ~ dose(t) + .", frame.lazy() if lazy else frame), ebal("y ~ dose(t) + .", data))


@pytest.mark.parametrize(
    ("column", "pattern"),
    [
        ([f"{1000 + row:,}" for row in ROW], "numbers as text"),
        ([f"{row % 5},5" for row in ROW], "numbers as text"),
        ([f"${row % 50}" for row in ROW], "numbers as text"),
        ([row / 7 if row else "." for row in ROW], r"beside '\.'"),
        ([f"id{row}" for row in ROW], "identifier"),
        (pd.Categorical(ROW), "identifier"),
        ([[row] for row in ROW], "lists"),
        (np.where(ROW < 2, np.inf, ROW), "undefined in 2 rows"),
    ],
)
def test_columns_that_cannot_be_used(data, column, pattern):
    with refused("odd", pattern):
        ebal("y ~ dose(t) + .", data.assign(odd=column))


def test_an_undefined_term_is_named_with_its_count(data):
    with refused(r"log\(z\)", "3 rows"):
        ebal(f"{FORMULA} + log(z)", data.assign(z=ROW - 2))


@pytest.mark.parametrize(
    ("no", "yes"), [("no", "yes"), ("No", "YES"), (False, True), ("alive", "dead"), ("False", "True"), ("0", "1")]
)
def test_a_yes_no_outcome(data, no, yes):
    fit = ebal(FORMULA, data.assign(y=np.where(data.y > 2, yes, no)))
    assert_same(fit, ebal(FORMULA, data.assign(y=1 * (data.y > 2))))
    assert f"the event is {yes}" in str(fit)


def test_yes_is_the_event_in_any_order_or_spelling(data):
    expected = ebal(FORMULA, data.assign(y=data.y > 0))
    mixed = np.where(data.y > 0, np.where(ROW % 2, "Yes", "yes "), "no")
    assert_same(ebal(FORMULA, data.assign(y=mixed)), expected)
    assert_same(
        ebal(FORMULA, data.assign(y=pd.Categorical(np.where(data.y > 0, "yes", "no"), ["yes", "no"]))), expected
    )


def test_redundant_covariates_are_dropped_and_listed(data):
    fit = ebal("y ~ dose(t) + .", data.assign(one=0.1, again=data.x1, both=data.x1 - 3 * data.x2 + 1, only="a"))
    assert_same(fit, ebal(FORMULA, data))
    listed = ["one (constant)", "again (collinear)", "both (collinear)", "only[a] (constant)"]
    assert all(entry in " ".join(str(fit).split()) for entry in listed)


def test_a_two_valued_column_has_one_moment(data):
    method, flag = cc.EntropyBalancing(moments=2), data.x2 > 0
    coded, plain = (cc.dose_response(FORMULA, data.assign(x2=x2), method) for x2 in (np.where(flag, 1.4, -0.7), flag))
    assert_same(coded, plain)


@pytest.mark.parametrize(
    ("change", "options", "patterns"),
    [
        ({"w": ROW - 2}, {"weights": "w"}, ["negative", "2 rows"]),
        ({"w": 0}, {"weights": "w"}, ["no rows left", "weight 0"]),
        ({"g": "a"}, {"cluster": "g"}, ["one cluster"]),
        ({"x2": np.nan}, {}, ["no rows left", "x2 missing"]),
        ({"t": 1}, {}, ["constant"]),
        ({"t": ROW % 2}, {}, ["two values"]),
        ({"t": LETTERS}, {}, ["dose t must be numeric"]),
        ({"y": LETTERS}, {}, ["outcome y must be numeric"]),
        ({"y": 3}, {}, ["outcome y is constant"]),
    ],
)
def test_samples_that_cannot_be_used(data, change, options, patterns):
    with refused(*patterns):
        ebal(FORMULA, data.assign(**change), **options)


def test_a_repeated_column_name(data):
    with refused("more than one column named 'x1'"):
        ebal(FORMULA, pd.concat([data, data.x1], axis=1))


@pytest.mark.parametrize("smoother", [cc.Spline(knots=[-3, -1, 0, 1, 3]), cc.Loess(span=0.6)])
def test_whole_number_weights_repeat_rows(data, smoother):
    data, method = data.assign(w=ROW % 4), cc.EntropyBalancing(moments=2, smoother=smoother)
    weighted = cc.dose_response(FORMULA, data, method, weights="w")
    repeated = cc.dose_response(FORMULA, data.loc[data.index.repeat(data.w)], method)
    assert weighted.nobs == 375
    assert_allclose(weighted.tidy(intervals=False), repeated.tidy(intervals=False), atol=1e-6)


def test_a_design_too_large_is_refused():
    data = confounded(4000).assign(a=np.arange(4000) % 1000, b=np.arange(4000) // 4)
    with refused("1,000,000 columns", "limits"):
        ebal("y ~ dose(t) + factor(a):factor(b)", data)


def test_a_text_column_of_two_levels_is_one_indicator(data):
    text, number = (data.assign(g=values) for values in (np.where(data.x2 > 0, "m", "f"), data.x2 > 0))
    assert_same(*(cc.dose_response("y ~ dose(t) + g + x1", frame, "ebal") for frame in (text, number)))
