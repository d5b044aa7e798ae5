"""`did` against stored outputs of moderndid, diff-diff, and R's did and DIDHAD."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import shared_file

import causalcurve as cc

CURVES = [
    *("two_d1k0", "two_d3k0", "two_d3k2", "tariffs_d3k0"),
    *("staggered_d3k0_never", "staggered_d3k0_notyet", "staggered_d3k2_notyet"),
    *("fracking_d1k0_never", "fracking_d1k0_notyet", "fracking_d3k0_notyet"),
]
BINARY = [
    *(f"{data}_{control}" for data in ("staggered", "fracking") for control in ("never", "notyet")),
    "tariffs_never",
]


@cache
def read(name):
    return pd.read_csv(shared_file(f"reference/estimands/{name}.csv"))


def panel(case):
    name = case.partition("_")[0]
    return read(f"data/{name if name in ('fracking', 'tariffs', 'pntr') else f'did_{name}'}")


@cache
def fit(case):
    basis = re.search(r"d(\d)k(\d)", case)
    return cc.did(
        "y ~ dose(d) + x1 + x2" if "covariates" in case else "y ~ dose(d)",
        panel(case),
        unit="id",
        time="t",
        first_treated="g",
        control="never" if "never" in case else "not_yet",
        weights="w" if "weighted" in case else None,
        smoother=cc.BSpline(*map(int, basis.groups())) if basis else cc.BSpline(1),
        method="sant_anna_zhao" if case.endswith("_dr") else "regression",
    )


def ours(did, quantity, at, base="varying"):
    if quantity.startswith("event"):
        table = did.event_study("slope" if "acrt" in quantity else "effect", base=base).tidy()
        assert table.event_time.tolist() == at.tolist()
        return table
    if quantity.startswith("overall"):
        return did.average_slope() if "acrt" in quantity else did.average_effect()
    return (did.slope() if quantity == "acrt" else did).tidy(at=at.to_numpy())


def check(file, case, *, errors=True, fitted=None, **options):
    """The peers' errors lack the factor sqrt(n / (n - 1)), for n units."""
    did, rows = fit(fitted or case), read(file).query("case == @case and quantity != 'pretrend_wald'")
    units = did.glance().n_units.item()
    assert len(rows)
    for quantity, theirs in rows.groupby("quantity"):
        table = ours(did, quantity, theirs["at"], **options)
        np.testing.assert_allclose(table.estimate, theirs.estimate, rtol=0, atol=1e-8, err_msg=quantity)
        if errors is True or quantity in errors:
            expected = theirs.se.fillna(0) * np.sqrt(units / (units - 1))
            np.testing.assert_allclose(table.std_error, expected, rtol=1e-8, err_msg=quantity)


@pytest.mark.parametrize("case", CURVES)
def test_moderndid(case):
    check("did_moderndid", case)


@pytest.mark.parametrize("case", CURVES)
def test_diff_diff(case):
    """Its errors take the cohorts' shares as fixed, so they agree only where there is one cohort."""
    check("did_diffdiff", case, errors=("att", "acrt", "overall_att") if case.startswith(("two", "tariffs")) else ())


@pytest.mark.parametrize(
    ("case", "errors"),
    [
        ("covariates_d3k0_reg", ("att", "acrt", "overall_att")),
        ("covariates_d3k0_dr", ("att", "acrt", "overall_att")),
        ("two_d3k0_weighted", ()),
    ],
)
def test_diff_diff_with_covariates_or_weights(case, errors):
    check("did_diffdiff", case, errors=errors)


@pytest.mark.parametrize("base", ["varying", "universal"])
@pytest.mark.parametrize("case", BINARY)
def test_r_did(case, base):
    check("did_binary", f"{case}_{base}", fitted=case, base=base)


@pytest.mark.parametrize("case", BINARY)
def test_r_dids_wald_test(case):
    theirs = read("did_binary").query(f"case == '{case}_universal' and quantity == 'pretrend_wald'").estimate.item()
    units = fit(case).glance().n_units.item()
    assert fit(case).test("cohort_pretrends").statistic * units / (units - 1) == pytest.approx(theirs, rel=1e-8)


@pytest.mark.parametrize("case", ["covariates_reg", "covariates_dr", "two_weighted"])
def test_r_did_with_covariates_or_weights(case):
    check("did_binary", case)


@pytest.mark.parametrize("row", range(11))
def test_didhad(row):
    """Its horizon k is k periods after the last untreated one. It centres intervals on the corrected estimate."""
    theirs = read("did_no_untreated").iloc[row]
    data, time = panel("pntr") if theirs.case == "pntr" else read("data/did_all_dosed"), theirs.horizon - 1
    kernel = {"epa": "epanechnikov", "tri": "triangular"}[theirs.kernel]
    for corrected, expected in ((False, theirs.estimate), (True, (theirs.lower + theirs.upper) / 2)):
        control = cc.QuasiUntreated(theirs.bandwidth, kernel, corrected)
        did = cc.did("y ~ dose(d)", data, unit="id", time="t", first_treated="g", control=control)
        table = did.event_study("per_dose", base="universal", window=(time, time)).tidy()
        assert table.estimate.item() == pytest.approx(expected, abs=1e-8)
    assert table.std_error.item() == pytest.approx(theirs.se, rel=0.2)  # theirs has nearest-neighbour residuals
    tests = did.test("yatchew").tidy().set_index("hypothesis")
    found = tests.loc[f"{'linear' if time >= 0 else 'constant'} at {time}"]
    np.testing.assert_allclose(found, [theirs.yatchew_stat, theirs.yatchew_p], atol=1e-8)
    if time >= 0:
        test = did.test("reaches_zero")
        np.testing.assert_allclose([test.statistic, test.p_value], [theirs.near_zero_stat, theirs.near_zero_p])
