"""What only the user can settle is told, in a warning and in the summary. Clean data raise no alarm."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import FORMULA, NHEFS, SHARED, confounded, ebal, refused, shared_file, told, unwarned

import causalcurve as cc
from causalcurve.formula.columns import tidy_column
from causalcurve.formula.suspects import warn_of_missing_codes, warn_of_totals

ROW = np.arange(500)
RNG = np.random.default_rng(5)


def plain(data, formula=FORMULA, **options):
    return cc.dose_response(formula, data, "unadjusted", **options)


@pytest.mark.parametrize("column", ["y", "t", "x2"])
@pytest.mark.parametrize(
    ("values", "code"),
    [
        *((RNG.normal(size=500), code) for code in (-99, 999, -9999, 99.9, -9)),
        (RNG.normal(size=500).astype("float32"), 999.9),
        (RNG.integers(18, 86, 500), 99),
        (RNG.integers(18, 86, 500), 998),
        (RNG.integers(1, 6, 500), 9),
        (RNG.integers(1, 6, 500), -8),
        (RNG.lognormal(10, 1, 500).round(), -1),
        (RNG.lognormal(10, 1, 500).round(), 9999999),
        (RNG.normal(0, 5000, 500), -99),
    ],
)
def test_a_missing_value_code(data, column, values, code):
    with unwarned():
        plain(data.assign(**{column: values}))
    coded = data.assign(**{column: np.where(ROW % 33, values, values.dtype.type(code))})
    told(lambda: plain(coded), f"{column} is {code} in 16 rows", "replace it with NaN")


def test_other_forms_of_a_code(data):
    told(lambda: plain(data.assign(y=np.where(ROW % 50, data.y > 0, 9))), "y is 9 in 10 rows", "from 0 to 1")
    told(lambda: plain(data.assign(x2=data.x2.where(ROW > 0, 999))), "x2 is 999 in 1 row")
    told(lambda: plain(data.assign(x2=data.x2.where(ROW > 5, 98 + ROW % 2))), "98 or 99")
    told(lambda: plain(dd.from_pandas(data.assign(x2=data.x2.where(ROW > 9, -99)), npartitions=3)), "x2 is -99")
    days = (np.datetime64("2020-01-01") + ROW).astype("datetime64[s]")
    days[::30] = np.datetime64("9999-12-31")
    for held in (days, days.astype("datetime64[D]").astype(object)):
        told(lambda held=held: plain(data.assign(x2=held)), "x2 is 9999-12-31")
    with unwarned():
        plain(data.assign(k=np.where(ROW % 30, ROW % 3, 9)), f"{FORMULA} + factor(k)")


def test_a_code_in_nhefs():
    nhefs = cc.datasets.nhefs()
    nhefs.loc[::33, "wt82_71"] = -99
    fit = told(lambda: cc.dose_response(NHEFS, nhefs), "wt82_71 is -99 in 48 rows")
    assert all("is -99" in result.to_markdown() for result in (fit.slope(), fit.test(), cc.compare({"a": fit})))


@pytest.mark.parametrize("path", sorted(SHARED.glob("**/data/*.csv*")) or [SHARED / "data"], ids=lambda path: path.name)
def test_no_false_alarm_on_real_files(path):
    data = pd.read_csv(shared_file(path.relative_to(SHARED)))
    columns = {name: tidy_column(column) for name, column in data.items()}
    with unwarned():
        for column in columns.values():
            warn_of_missing_codes(column, ())
        warn_of_totals(columns, np.ones(len(data), dtype=bool), data.index)


def test_false_alarms_are_rare_among_counts_and_scores():
    rng, alarms = np.random.default_rng(1), 0
    for _ in range(400):
        n, size = rng.choice([50, 500, 5000]), 10 ** rng.uniform(-0.5, 2.5)
        for values in (
            rng.poisson(size, n),
            rng.negative_binomial(0.5, 1 / (1 + size), n),
            rng.normal(2 * size, size, n).round(),
            rng.lognormal(np.log(size), 1, n).round().clip(max=99),
        ):
            try:
                with unwarned():
                    warn_of_missing_codes(pd.Series(values, dtype=float), ())
            except cc.CausalCurveWarning:
                alarms += 1
    assert alarms <= 0.01 * 1600


@pytest.mark.parametrize("shift", [0, 10])
@pytest.mark.parametrize("place", [0, 200, 500])
def test_a_row_of_totals(data, shift, place):
    data = (data + shift).round(2)
    total = data.sum().to_frame("Total").T
    told(lambda: plain(pd.concat([data[:place], total, data[place:]])), "labelled Total holds the sum", "y, t")


def test_subtotals(data):
    data = (data + 10).assign(g=np.array(list("abcd"))[ROW % 4], kind="firm")
    both = pd.concat([data, data.groupby("g").sum().reset_index().assign(kind="Subtotal")], ignore_index=True)
    told(lambda: plain(both, f"{FORMULA} + kind"), "4 rows hold the sum")


@pytest.mark.parametrize("kind", ["str", "category"])
def test_levels_that_differ_in_case(data, kind):
    data["g"] = pd.Series(np.array(["north", "North", "south", "east"])[ROW % 4], dtype=kind)
    for formula, options in [(f"{FORMULA} + g", {}), (f"{FORMULA} + factor(g)", {}), (FORMULA, {"cluster": "g"})]:
        told(lambda f=formula, o=options: plain(data, f, **o), "g has levels", "'North' and 'north'", "lower")


@pytest.mark.parametrize(
    ("made", "names"),
    [
        (lambda d: d.assign(a=d.y + d.x2**2, b=d.y - d.x2**2), "a, b"),
        (lambda d: d.assign(a=d.y + d.x2**2, b=d.y - d.x2**2, y=d.y.round(1)), "a, b"),
        (lambda d: d.assign(a=d.y + d.x2**2, b=d.y - d.x2**2).astype("float32"), "a, b"),
        (lambda d: d.assign(pounds=2.2 * d.y), "pounds"),
        (lambda d: d.assign(logged=d.y, y=np.exp(d.y)), "logged"),
        (lambda d: d.assign(high=d.y > 0), "high"),
        (lambda d: d.assign(score=d.y, y=d.y > 0), "score"),
        (lambda d: d.assign(g=pd.Categorical(ROW // 10), y=np.sin(ROW // 10)), "g"),
    ],
)
def test_covariates_that_make_up_the_outcome_are_refused(data, made, names):
    with refused(f"The outcome y .* {names}, so adjusting"):
        cc.dose_response("y ~ dose(t) + .", made(data))


def test_an_outcome_that_is_well_predicted_is_fitted(data):
    with unwarned():
        ebal(FORMULA, data.assign(y=1e4 * data.x1 + data.y))
        ebal(FORMULA, data.assign(y=data.x1 + data.t))
    told(lambda: ebal(FORMULA, data.assign(y=data.x1)), "y is a linear function of the covariate x1")


@pytest.mark.parametrize("hold", [lambda d: d, lambda d: dd.from_pandas(d, npartitions=3)])
def test_the_population_is_compared_with_the_frame_as_given(data, hold):
    data = data.assign(g=np.where(data.x2 > 1, "top", np.where(ROW % 2, "a", "b")), w=1.0 + ROW % 3)
    data = data.assign(y=data.y.where((data.x2 < 0.5) | (ROW % 4 == 0)), x1=data.x1.where(ROW % 25 > 0))
    fit = told(
        lambda: ebal(f"{FORMULA} + g", hold(data), weights="w"), "y missing", "mean of x2 by -0.29", "population"
    )
    table, kept, known = fit.population().set_index("term"), data.dropna(), data.dropna(subset="x1")
    given = [np.average(column, weights=data.w) for column in (data.x2, data.g == "top")]
    assert_allclose(table.given[["x1", "x2", "g[top]"]], [np.average(known.x1, weights=known.w), *given])
    spread = np.cov(data.x2, aweights=data.w, ddof=0) ** 0.5
    assert table["shift"]["x2"] == pytest.approx((np.average(kept.x2, weights=kept.w) - given[0]) / spread)


def test_each_group_is_compared_with_its_own_rows(data):
    data = data.assign(g=ROW % 2, y=data.y.where(ROW % 5 > 0))
    table = ebal(FORMULA, data, by="g").population()
    assert_allclose(table.given[table.term == "x2"], data.groupby("g").x2.mean())


def test_a_large_or_selective_loss_is_told_and_a_small_one_is_not(data):
    told(lambda: plain(data.assign(x2=data.x2.where(ROW < 110))), "390 of 500 rows, or 78%", "x2 missing")
    told(lambda: plain(data.assign(x2=data.x2.where(data.y < 1.5))), "mean of y by")
    with unwarned():
        plain(data.assign(x2=data.x2.where(ROW % 4 > 0)))
        plain(data.assign(w=1.0 * (data.x2 > 0)), weights="w")


def test_imbalance_that_one_outlier_leaves():
    data = confounded(1000).eval("t = t - 0.3 * x1")
    data.loc[0, ["x1", "t"]] = 14, -2.2
    fit = told(lambda: cc.dose_response(FORMULA, data, "ipw"), r"leave x1 with a correlation of -0\.", "outliers")
    assert fit.balance().after[0] < -0.2 < 0 < fit.balance().before[0]


def test_predictions_far_outside_the_data_are_marked(data):
    data["x2"] = data.x1 + 0.1 * data.x2
    fit, new = cc.dose_response(FORMULA, data), pd.DataFrame({"x1": [0, 40, 2], "x2": [0, 40, -2]}, index=list("abc"))
    with unwarned():
        assert not fit.predict(data).attrs
    with pytest.warns(cc.CausalCurveWarning, match="2 rows far outside.* in x.*combination.* label b"):
        assert fit.predict(new).attrs["outside"] == [1, 2]
    with pytest.warns(cc.CausalCurveWarning, match="far outside"):
        assert_allclose(fit.predict(new, average=True).outside, 2 / 3)
