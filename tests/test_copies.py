"""Rows that are copies count as weights. Rows that tie by chance stay independent."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from engines import as_if_large
from methods import BASELINES, fit_with
from numpy.testing import assert_allclose
from support import AT, FORMULA, assert_same, confounded, ebal, printed

import causalcurve as cc
from causalcurve.methods.base import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
COUNTS = np.random.default_rng(0).integers(1, 7, 300)


def expanded(data, counts=COUNTS):
    return data.loc[data.index.repeat(counts)]


@pytest.mark.parametrize("method", [name for name in METHODS if name not in BASELINES])
def test_a_table_expanded_by_its_counts_gives_the_weighted_fit(method):
    data = confounded(300)
    assert_same(fit_with(method, expanded(data)), fit_with(method, data.assign(w=COUNTS), weights="w"), 1e-9)


def test_four_copies_have_the_error_of_one():
    data = confounded(300)
    fit = cc.dose_response(FORMULA, pd.concat([data] * 4), grid=AT)
    assert_same(fit, cc.dose_response(FORMULA, data, grid=AT))
    assert fit.nobs == 1200
    assert "900 rows are copies of others" in printed(fit)


@pytest.mark.parametrize("outcome", [lambda y: y > 0, np.round, lambda y: y.clip(0)])
@pytest.mark.parametrize("dose", [lambda t: t, np.round])
def test_copies_are_found_in_coarse_outcomes_and_doses(outcome, dose):
    data = confounded(300)
    data = data.assign(y=outcome(data.y), t=dose(data.t))
    shuffled = expanded(data).sample(frac=1, random_state=0)
    assert_same(ebal(FORMULA, shuffled), ebal(FORMULA, data.assign(w=COUNTS), weights="w"), 1e-6)


def test_copies_keep_their_place_in_groups_trimming_and_the_weights():
    data = confounded(300).assign(g=np.arange(300) % 2, w=COUNTS)
    data.loc[0, "x1"] = np.nan
    options = {"by": "g", "trim": (-2, 2)}
    fit, expected = ebal(FORMULA, expanded(data), **options), ebal(FORMULA, data, weights="w", **options)
    assert_same(fit, expected)
    assert_allclose(fit.weights, expanded(expected.weights))
    assert fit.nobs == fit.weights.notna().sum() == COUNTS.sum() - fit.glance().n_dropped[0]
    assert f"dose above 2: {data.w[data.t > 2].sum()}" in printed(fit)


@pytest.mark.parametrize("method", ["doubly_robust", "ebal"])
@as_if_large()
def test_copies_across_partitions(method):
    data = expanded(confounded(300)).sample(frac=1, random_state=0).reset_index(drop=True)
    fit, expected = (cc.dose_response(FORMULA, frame, method) for frame in (dd.from_pandas(data, npartitions=4), data))
    assert_same(fit, expected, 1e-6)
    assert str(fit) == str(expected)
    assert_allclose(fit.weights.compute(), expected.weights, atol=1e-6)


def test_rows_that_differ_only_in_a_joined_column_are_clustered():
    joined = expanded(confounded(300).round(3).assign(id=np.arange(300)), 4).assign(wave=np.arange(1200) % 4)
    fit, expected = (
        cc.dose_response(f"{FORMULA} + wave", joined, grid=AT, cluster=cluster) for cluster in (None, "id")
    )
    assert "300 (rows that share their outcome and dose)" in printed(fit)
    assert_allclose(fit.coef(), expected.coef(), atol=0.05)
    assert_allclose(fit.tidy().std_error, expected.tidy().std_error, rtol=0.15)


def coarse(rng, n):
    x1, x2 = rng.integers(2, size=n), rng.integers(4, size=n)
    t = rng.binomial(4, 0.3 + 0.3 * x1)
    return pd.DataFrame({"y": rng.random(n) < 0.1 + 0.1 * t + 0.2 * x1, "t": t, "x1": x1, "x2": x2})


CHANCE = {
    "a few cells": coarse,
    "a rare event": lambda rng, n: coarse(rng, n).assign(y=rng.random(n) < 0.02),
    "an outcome that the cell fixes": lambda rng, n: coarse(rng, n).eval("y = t + x1 > 2"),
    "people in counties": lambda rng, n: expanded(confounded(60), n // 60).assign(
        y=lambda d: rng.random(len(d)) < 1 / (1 + np.exp(-d.y))
    ),
    "inactive accounts": lambda rng, n: confounded(n).abs().mul(rng.random(n) < 0.6, axis=0),
    "a close link between scores": lambda rng, n: (10 * confounded(n)).eval("y = t + y / 20").round() + 0.0,
    "rounded measures": lambda rng, n: (2 * confounded(n)).round() + 0.0,
}


@pytest.mark.parametrize("kind", CHANCE)
@pytest.mark.parametrize("n", [600, 6000])
def test_ties_by_chance_are_not_copies(kind, n):
    data = CHANCE[kind](np.random.default_rng(n), n)
    assert data.duplicated(["y", "t"]).any()
    assert not {"Repeated rows", "Clusters"} & set(cc.dose_response(FORMULA, data, "unadjusted").summary().facts)
