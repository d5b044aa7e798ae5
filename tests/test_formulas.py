import math
import pickle
from contextlib import nullcontext, suppress

import numpy as np
import pandas as pd
import pytest
from support import FORMULA, assert_same, ebal, refused, unwarned

import causalcurve as cc
from causalcurve.formula.build import build_sample


def test_dot_leaves_out_columns_with_another_role(data):
    data = data.assign(w=1 + np.arange(500) % 3, g=np.arange(500) // 10, e=np.exp(data.t)).drop(columns="t")
    fit = ebal("y ~ dose(log(e)) + .", data, weights="w", cluster="g")
    assert list(fit.balance().term) == ["x1", "x2"]
    assert fit.plot().get_xlabel() == "log(e)"
    assert list(ebal("y ~ dose(e) + . - g - w - x2", data).balance().term) == ["x1"]


@pytest.mark.parametrize(
    "name",
    ["dose", "C", "scale", "log", "I", "`hours worked`", "âge", "剂量", "re.74", "µg", "class", "`a+b^2`", "`2x`"],
)
def test_any_column_name(data, name):
    plain, expected = name.strip("`"), ebal(FORMULA, data)
    as_dose = ebal(f"y ~ dose({name}) + x1 + scale(x2)", data.rename(columns={"t": plain}))
    as_covariate = ebal(f"y ~ dose(t) + scale({name}) + x2", data.rename(columns={"x1": plain}))
    assert_same(as_dose, expected)
    assert_same(as_covariate, expected)
    assert as_dose.plot().get_xlabel() == plain
    assert as_covariate.balance().term[0] == f"scale({plain})"


@pytest.mark.parametrize(
    ("written", "by_hand"),
    [
        ("I(k^2)", lambda d: [d.k**2]),
        ("I(p^(1/2) + 1)", lambda d: [np.sqrt(d.p)]),
        ("I(-x2^2)", lambda d: [d.x2**2]),
        ("sqrt(p) + log(p, 2)", lambda d: [np.sqrt(d.p), np.log(d.p)]),
        ("np.log1p(p)", lambda d: [np.log1p(d.p)]),
        ("factor(k)", lambda d: [d.k == 1, d.k == 2]),
        ("C(k, Treatment(2))", lambda d: [d.k == 1, d.k == 2]),
        ("poly(x2, 2)", lambda d: [d.x2, d.x2**2]),
        ("bs(x2, df=3)", lambda d: [d.x2, d.x2**2, d.x2**3]),
        ("x2*p", lambda d: [d.x2, d.p, d.x2 * d.p]),
        ("(x2 + p)^2", lambda d: [d.x2, d.p, d.x2 * d.p]),
        ("x2:factor(k)", lambda d: [d.x2 * (d.k == level) for level in range(3)]),
        ("I(x2 > 0 & k > 0 | !(p > 0.5))", lambda d: [((d.x2 > 0) & (d.k > 0)) | (d.p <= 0.5)]),
        ("I(k %in% c(0, 2))", lambda d: [d.k != 1]),
        ("ifelse(x2 > 0, x2, 0)", lambda d: [d.x2.clip(0)]),
        ("I((x2 - x2.mean()).abs())", lambda d: [(d.x2 - d.x2.mean()).abs()]),
        ("x2 - 1", lambda d: [d.x2]),
        ("pmax(x2, p, k)", lambda d: [d[["x2", "p", "k"]].max(axis=1)]),
        ("pmin(x2, p, k, 0.5)", lambda d: [d[["x2", "p", "k"]].min(axis=1).clip(upper=0.5)]),
        ("I((x2 > 0) + (k > 0) + (p > 1))", lambda d: [1 * (d.x2 > 0) + (d.k > 0) + (d.p > 1)]),
        ("I((x2 > 0) - (k > 0))", lambda d: [1 * (d.x2 > 0) - (d.k > 0)]),
        ("np.add(x2 > 0, k > 0)", lambda d: [1 * (d.x2 > 0) + (d.k > 0)]),
        ("I(k in {0, 2})", lambda d: [d.k != 1]),
        ("I(k not in (0, 2))", lambda d: [d.k == 1]),
        ("I(k %in% 1:2)", lambda d: [d.k > 0]),
        ("I(k %% 2)", lambda d: [d.k == 1]),
        ("I(-1 < x2 <= 1)", lambda d: [d.x2.abs() < 1]),
        ("cut(x2, c(-Inf, 0, 1, Inf))", lambda d: [d.x2 > 0, d.x2 > 1]),
        ("cut(k, c(0, 1, 2), include.lowest=TRUE)", lambda d: [d.k == 2]),
        ("cut(k, c(0, 1, 3), right=FALSE)", lambda d: [d.k == 0]),
        ("cut(p, 3)", lambda d: [pd.cut(d.p, 3)]),
        ("cut(x2, quantile(x2, seq(0, 1, 0.25)), include.lowest=T)", lambda d: [pd.qcut(d.x2, 4)]),
        ("interaction(k, x2 > 0)", lambda d: [pd.Categorical(2 * d.k + (d.x2 > 0))]),
        ("relevel(factor(k), ref=2)", lambda d: [d.k == 1, d.k == 2]),
        ("splines::bs(x2, df=3)", lambda d: [d.x2, d.x2**2, d.x2**3]),
        ("ifelse(k > 1, 'high', 'low')", lambda d: [d.k == 2]),
    ],
)
def test_terms_mean_what_they_do_in_r(data, written, by_hand):
    data = data.assign(k=np.arange(500) % 3, p=np.exp(np.sin(np.arange(500))))
    columns = {f"z{number}": column for number, column in enumerate(by_hand(data))}
    expected = ebal("y ~ dose(t) + .", data[["y", "t", "x1"]].assign(**columns))
    assert_same(ebal(f"y ~ dose(t) + x1 + {written}", data), expected)


def test_ns_spans_the_natural_spline_on_quantiles(data):
    knots = np.quantile(data.x1, [0, 1 / 3, 2 / 3, 1])
    cubes = [((data.x1 - k).clip(0) ** 3 - (data.x1 - knots[-1]).clip(0) ** 3) / (knots[-1] - k) for k in knots[:-1]]
    by_hand = data.assign(a=cubes[0] - cubes[2], b=cubes[1] - cubes[2])
    assert_same(ebal("y ~ dose(t) + ns(x1, 3)", data), ebal("y ~ dose(t) + x1 + a + b", by_hand))


def test_the_outcome_is_arithmetic(data):
    assert_same(ebal("after - x2 ~ dose(t) + x1 + x2", data.assign(after=data.y + data.x2)), ebal(FORMULA, data))


def test_the_callers_names_are_visible_in_parallel_refits_too(data):
    cut, log = 0.3, math.log  # noqa: F841

    def bend(x):
        return np.maximum(x, 0)

    method = cc.EntropyBalancing(smoother=cc.Loess(span=0.8))
    fit = cc.dose_response("y ~ dose(t) + x1 + bend(x2 - cut) + log(x2^2)", data, method)
    by_hand = data.assign(a=(data.x2 - 0.3).clip(0), b=np.log(data.x2**2))
    expected = cc.dose_response("y ~ dose(t) + x1 + a + b", by_hand, method)
    assert_same(pickle.loads(pickle.dumps(fit)).bootstrap(8, workers=2), expected.bootstrap(8, workers=1), 1e-5)


@pytest.mark.parametrize(
    ("formula", "patterns"),
    [
        ("y ~ t + x1", ["no dose", r"dose\(t\)"]),
        ("y ~ dose(t) + dose(x1)", ["more than one", r"dose\(x1\)"]),
        ("y ~ dose(t):x1", ["interaction", r"y ~ dose\(t\) \+"]),
        ("y ~ dose(t)*x1", ["interaction"]),
        ("y ~ log(dose(t))", ["outermost"]),
        ("y ~ dose(t, x1)", ["one argument"]),
        ("y ~ dose(t) + t", ["t is the dose"]),
        ("y ~ dose(t) + I(t^2)", ["t is the dose"]),
        ("y ~ dose(t) + y", ["y is the outcome"]),
        ("y ~ dose(y) + x1", ["both the outcome and the dose"]),
        ("y ~ dose(t) + X1", ["no column 'X1'", "mean 'x1'"]),
        ("y ~ dose(t) + log(x22)", ["no column 'x22'", "mean 'x2'"]),
        ("y ~ dose(t) + . - x11", ["no column 'x11'"]),
        ("y ~ does(t) + x1", ["does", "mean 'dose'"]),
        ("y ~ dose(t) + s(x1)", [r"s\(\)", "not defined"]),
        ("y ~ dose(t) + x1 | x2", ["x2", "500 levels"]),
        ("y ~ dose(t) + (x1", ["cannot be read"]),
        ("y ~ dose(t) + x1 x2", ["cannot be read"]),
        ("y ~ dose(t) ~ x1", ["cannot be read"]),
        ("y ~ dose(t) + mean(x1)", ["one value for each"]),
        ("y ~ dose(t) + i.x1", ["Stata", r"factor\(x1\)"]),
        ("y ~ dose(t) + c.x1", ["Stata", "write x1"]),
        ("y ~ dose(t) + L.x1", ["Stata", "shift"]),
        ("y ~ dose(t) + x1##x2", [r"a\*b"]),
        ("y ~ dose(t) + lag(x1)", ["^(?!.*log)", "shift"]),
        ("y ~ dose(t) + sinh(x1)", ["^(?!.*mean)", "not defined"]),
        ("y ~ dose(t) + cut(x1, c(0, 1, 2))", ["outside the breaks"]),
        ("y ~ dose(t) + I(x1 == '1')", ["x1 holds numbers"]),
        ("y ~ dose(t) + I(x1 == NA)", [r"is\.na"]),
        ("~ dose(t) + x1", ["no outcome"]),
        ("y = dose(t)", ["must be text of the form"]),
    ],
)
def test_formulas_that_cannot_work(data, formula, patterns):
    with refused(*patterns):
        ebal(formula, data)


def in_place(x):
    x[x < 0] = 0
    return x


@pytest.mark.parametrize("term", ["pmax(x1, x2, z)", "in_place(z)", "np.clip(x2, 0, 1, z)", "I(in_place(z) + x2)"])
def test_no_function_writes_to_the_frame(data, term):
    data = data.assign(z=np.sin(np.arange(500)))
    before = data.copy()
    with suppress(cc.CausalCurveError) if "clip" in term else nullcontext():
        cc.dose_response(f"y ~ dose(t) + {term}", data, "ebal")
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize("term", ["np.maximum(x1, x2, z)", "sqrt(x1, z)", "np.add(x1, x2, out=z)"])
def test_an_argument_that_numpy_would_write_to_is_refused(data, term):
    with refused("takes (one|two)"):
        ebal(f"y ~ dose(t) + {term}", data.assign(z=1.0))


@pytest.mark.parametrize("kind", [bool, "boolean", "bool[pyarrow]"])
def test_booleans_add_as_numbers(data, kind):
    items = pd.DataFrame({"a": data.y > -1, "b": data.y > 0, "c": data.x2 > 0}).astype(kind)
    expected = ebal("y ~ dose(t) + x1", data.assign(y=items.astype(int).sum(axis=1)))
    assert_same(ebal("a + b + c ~ dose(t) + x1", data.join(items)), expected)


@pytest.mark.parametrize("kind", ["str", "category"])
@pytest.mark.parametrize("test", ["g == 'North'", "'North' != g", "g %in% c('south', 'North')", "g.isin(['North'])"])
def test_a_level_that_the_column_lacks_is_refused(data, kind, test):
    data["g"] = pd.Series(np.array(["north", "south", "east"])[np.arange(500) % 3], dtype=kind)
    with refused("no level 'North'", "'east', 'north', 'south'"):
        ebal(f"{FORMULA} + I({test})", data)
    fit = cc.dose_response(f"{FORMULA} + I({test.lower()})", data)
    assert fit.predict(data[data.g == "east"], at=0).notna().all(axis=None)


def filled(x):
    return x.fillna(0)


def positive(x):
    return np.where(x > 0, 1, 0)


@pytest.mark.parametrize(
    "terms",
    [
        "I(x2.fillna(0)) + is.na(x2)",
        "ifelse(is.na(x2), 0, x2) + I(!is.na(x2))",
        "np.where(np.isnan(x2), 0, x2) + I(x2.isna())",
        "scale(filled(x2)) + factor(is.na(x2))",
    ],
)
def test_rows_stay_where_the_terms_have_a_value(data, terms):
    data.loc[::7, "x2"] = np.nan
    by_hand = data.assign(a=data.x2.fillna(0), b=data.x2.isna())
    fit = cc.dose_response(f"y ~ dose(t) + x1 + {terms}", data, "ebal")
    assert_same(fit, ebal("y ~ dose(t) + x1 + a + b", by_hand))
    assert cc.dose_response(f"y ~ dose(t) + {terms}", data).predict(data, at=0).notna().all(axis=None)


@pytest.mark.parametrize(
    "terms",
    [
        "x2 + I(x2.fillna(0))",
        "I(x2 > 0)",
        "positive(x2)",
        "ifelse(x2 > 0, 1, 0)",
        "I(x1.fillna(0) > x2)",
        "np.where(x2 > 0, x1.fillna(0), 0)",
        "ns(x1.fillna(0) * x2, 2)",
        "I(x2 %in% c(1, 2))",
    ],
)
def test_a_missing_value_never_becomes_a_number_by_accident(data, terms):
    data.loc[:19, "x2"] = np.nan
    assert cc.dose_response(f"y ~ dose(t) + x1 + {terms}", data, "ebal").nobs == 480


@pytest.mark.parametrize("term", ["ifelse(x2 == -99, NA, x2)", "I(x2.replace(-99, np.nan))"])
def test_a_term_can_make_a_value_missing(data, term):
    coded = data.assign(x2=data.x2.where(data.index >= 20, -99))
    with unwarned():
        assert_same(ebal(f"y ~ dose(t) + x1 + {term}", coded), ebal(FORMULA, data[20:]))


def test_a_series_outside_the_data_is_named_as_such(data):
    income = pd.Series(np.arange(500))  # noqa: F841
    with refused("income", "outside the data"):
        cc.dose_response("y ~ dose(t) + log(income + 1)", data)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda d: cc.dose_response(FORMULA, d, wieghts="x2"), "mean 'weights'"),
        (lambda d: cc.dose_response(FORMULA, d, weights="xx2"), "mean 'x2'"),
        (lambda d: cc.dose_response(FORMULA, d, weights=d.x2), "column's name"),
        (lambda d: cc.dose_response(FORMULA, d, "ebla"), "mean 'ebal'"),
        (lambda d: cc.dose_response(FORMULA, d, cc.EntropyBalancing), r"EntropyBalancing\(\)"),
        (lambda d: cc.dose_response(FORMULA, d, family="binomal"), "mean 'binomial'"),
        (lambda d: cc.dose_response(FORMULA, d, family="poisson"), "from 0 to inf"),
        (lambda d: cc.dose_response(FORMULA, d.to_numpy()), "DataFrame"),
        (lambda d: cc.EntropyBalancing(moment=2), "mean 'moments'"),
        (lambda d: cc.EntropyBalancing(moments=4), "from 1 to 3"),
        (lambda d: cc.EntropyBalancing(smoother="lowess"), "mean 'loess'"),
        (lambda d: cc.HiranoImbens(dose_model=d.x2.to_numpy()), "^(?=.{,400}$).*scores.*Pass a function"),
        (lambda d: cc.dose_response(FORMULA, d, d.x2), "^(?=.{,300}$).*not this Series"),
        (lambda d: cc.dose_response(FORMULA, d, "glm"), "^(?!.*Did you mean)"),
        (lambda d: ebal(FORMULA, d).plot("left"), "one matplotlib Axes"),
        (lambda d: ebal(FORMULA, d).plot(color="bleu"), "colour"),
        (lambda d: cc.IPW(transform="no"), "transform must be one of True, False"),
        (lambda d: ebal(FORMULA, d).tidy(intervals="no"), "intervals must be one of True, False"),
        (lambda d: cc.Spline(knots=4), "knots must list"),
        (lambda d: ebal(FORMULA, d).tidy(level=95), r"level must be a number in \(0, 1\)"),
    ],
)
def test_bad_arguments(data, call, pattern):
    with refused(pattern):
        call(data)


def test_no_covariates_gives_the_unadjusted_curve(data):
    fit = cc.dose_response("y ~ dose(t)", data)
    assert_same(fit, cc.dose_response(FORMULA, data, "unadjusted"))
    assert "Unadjusted" in str(fit)


@pytest.mark.parametrize("dotted", [".", ". - c", ". + I(c^2)", ".:c", ". * c - a", "(.)^2", "c / (. - c)", ". + .:a"])
def test_a_dot_is_the_columns_written_out(data, dotted):
    data = data.assign(**dict(zip("abcde", np.random.default_rng(1).normal(size=(5, 500)), strict=True)))
    written = dotted.replace(".", "(x1 + x2 + a + b + c + d + e)")
    found, expected = (build_sample(f"y ~ dose(t) + {side}", data, {}).terms for side in (dotted, written))
    assert sorted(map(sorted, (term.split(":") for term in found))) == sorted(sorted(t.split(":")) for t in expected)


def test_a_dot_over_thousands_of_columns_keeps_their_order(data):
    wide = pd.DataFrame(np.random.default_rng(1).normal(size=(500, 4000))).add_prefix("z").join(data[["y", "t"]])
    assert list(build_sample("y ~ dose(t) + . - z7", wide, {}).terms) == [f"z{j}" for j in range(4000) if j != 7]
