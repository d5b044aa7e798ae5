import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from support import FORMULA, assert_same, confounded, ebal, refused

import causalcurve as cc

ROW = np.arange(500)
LETTERS = pd.Series(np.array(list("abc"))[ROW % 3])
DAYS = pd.Series(ROW % 101 - 50)
DATES = pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, unit="D")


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
        (pd.Categorical(LETTERS.where(ROW % 2 == 0, LETTERS + " ").where(ROW > 3, "")), LETTERS.where(ROW > 3)),
        (LETTERS.replace("a", "\u00e9").where(ROW % 2 == 0, LETTERS.replace("a", "e\u0301")), LETTERS),
        (
            pd.Series(pa.array(LETTERS).dictionary_encode(), dtype=pd.ArrowDtype(pa.dictionary("int32", "string"))),
            LETTERS,
        ),
        (pd.Series(ROW % 3).map("{} months".format), LETTERS),
        ((DATES - DATES[0]).astype("duration[s][pyarrow]"), DAYS),
        (DATES.astype("timestamp[us, UTC][pyarrow]"), DAYS),
        (DATES.astype("datetime64[ns]").astype("int64"), DAYS),
        ((pd.Timestamp("2020-01-01 12:00") + pd.to_timedelta(DAYS, "min")).dt.time, DAYS),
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
        ([f"{50 + row % 40} kg" for row in ROW], "numbers as text"),
        ([f"{row % 30 / 10}k" for row in ROW], "numbers as text"),
        ([f"5'{row % 12}\"" for row in ROW], "numbers as text"),
        ([f"USD {row % 40}" for row in ROW], "numbers as text"),
        ([f"{row % 12:02}:30" for row in ROW], "times as text"),
        ([f"{1 + row % 12}:15 PM" for row in ROW], "times as text"),
        *((DATES.dt.strftime(form), "dates as text") for form in ("%d%b%Y", "%d-%b-%y", "%B %d, %Y", "%a %d %b %Y")),
        (pd.Categorical([20 + row % 50 if row % 40 else "Refused" for row in ROW]), "beside 'Refused'"),
        ([f"id{row}" for row in ROW], "identifier"),
        (pd.Categorical(ROW), "identifier"),
        ([[row] for row in ROW], "lists"),
        *((ROW * size, "Change its units") for size in (1e200, 1e-200)),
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


@pytest.mark.parametrize("kind", [object, "category", "ordered", "enum"])
@pytest.mark.parametrize(
    ("yes", "no"),
    [
        ("1. Yes", "2. No"),
        ("(1) YES", "(5) NO"),
        ("Yes ", "no"),
        ("Yes, I did", "don't recall"),
        ("Ja", "Nein"),
        ("employed", "not employed"),
    ],
)
def test_the_level_that_says_yes_is_the_event(data, yes, no, kind):
    answers = data.assign(y=np.where(data.y > 0, yes, no))
    if kind == "enum":
        answers = pl.from_pandas(answers).cast({"y": pl.Enum([yes, no])})
    elif kind is not object:
        answers["y"] = pd.Categorical(answers.y, [yes, no], ordered=kind == "ordered")
    fit = ebal(FORMULA, answers)
    assert_same(fit, ebal(FORMULA, data.assign(y=data.y > 0)))
    assert f"the event is {yes.strip()}" in str(fit)


def test_otherwise_the_last_level_is_the_event(data):
    expected, words = ebal(FORMULA, data.assign(y=data.y > 0)), data.assign(y=np.where(data.y > 0, "high", "low"))
    assert_same(ebal(FORMULA, pl.from_pandas(words).cast({"y": pl.Enum(["low", "high"])})), expected)
    assert_same(ebal(FORMULA, words.assign(y=pd.Categorical(words.y, ["low", "high"], ordered=True))), expected)
    assert_same(ebal("relevel(y, ref='low') ~ dose(t) + x1 + x2", words), expected)
    assert_same(ebal(FORMULA, data.assign(y=np.where(data.y > 0, "M", "F"))), expected)


def test_every_table_names_the_event(data):
    words = data.assign(y=np.where(data.y > 0, "high", "low"))
    fits = {"a": ebal(FORMULA, words), "b": ebal(FORMULA, words.assign(y=pd.Categorical(words.y, ["low", "high"])))}
    assert ["Event", "low", "high"] in cc.compare(fits).summary().tables[0].footer
    assert {"a (low)", "b (high)"} <= {text.get_text() for text in cc.compare(fits).plot().get_legend().get_texts()}
    fit = fits["b"]
    for result in (fit.slope(), fit.test(), fit.effect(0, 1), fit.projection(), fit.best_dose(), fit.diagnostics()):
        assert "the event is high" in str(result)
    assert fit.__maketables_depvar__ == "y = high"


@pytest.mark.parametrize(
    "held",
    [
        lambda d: d,
        lambda d: d.assign(g=d.g.astype("int64[pyarrow]")),
        lambda d: d.assign(g=d.g.astype(object).where(d.g.notna(), None)),
        lambda d: d.assign(g=[None if pd.isna(g) else Decimal(int(g)) * 10**5 for g in d.g]),
        pl.from_pandas,
        lambda d: pl.from_pandas(d).cast({"g": pl.Decimal(38, 0)}),
    ],
)
def test_long_identifiers_stay_distinct(data, held):
    short = pd.Series(ROW // 25, dtype="Int64").where(ROW > 0)
    long, short = held(data.assign(g=short + 10**17)), data.assign(g=short)
    assert_same(ebal(FORMULA, long, cluster="g"), ebal(FORMULA, short, cluster="g"))
    assert_same(ebal(f"{FORMULA} + factor(g)", long), ebal(f"{FORMULA} + factor(g)", short))


@pytest.mark.parametrize("ids", [1e17 + ROW // 5, (1e8 + ROW // 5).astype("float32")])
def test_identifiers_that_floats_have_merged_are_refused(data, ids):
    with refused("g holds identifiers", "as text"):
        ebal(FORMULA, data.assign(g=ids), cluster="g")
    with refused("g holds identifiers"):
        ebal(f"{FORMULA} + factor(g)", data.assign(g=ids))


@pytest.mark.parametrize("nested", [pl.struct("x1", "x2"), pl.concat_list("x1", "x2"), pl.concat_arr("x1", "x2")])
def test_a_nested_polars_column_is_named(data, nested):
    frame = pl.from_pandas(data).with_columns(odd=nested)
    with refused("odd holds lists"):
        ebal("y ~ dose(t) + .", frame)
    assert_same(ebal("y ~ dose(t) + . - odd", frame), ebal(FORMULA, data))


@pytest.mark.parametrize(
    ("spoil", "pattern"),
    [
        (lambda d: pd.read_csv(io.StringIO(d.to_csv(sep=";", index=False))), "one column.*semicolons.*sep=';'"),
        (lambda d: pd.read_csv(io.StringIO(d.to_csv(sep="\t", index=False))), "tabs"),
        (lambda d: pd.read_csv(io.StringIO("Title,,,,\n" + d.to_csv(index=False))), "header="),
        (lambda d: d.set_index("g"), "'g'.*in the index.*reset_index"),
        (lambda d: d.set_index(["t", "x1"]), "in the index"),
        (lambda d: pd.concat({"mean": d}, axis=1).swaplevel(axis=1), "2 levels"),
    ],
)
def test_the_reason_that_a_column_is_not_found(data, spoil, pattern):
    with refused(pattern):
        ebal(FORMULA, spoil(data.assign(g=ROW // 10)), cluster="g")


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
