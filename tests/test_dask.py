import os
import pickle
import signal
from contextlib import contextmanager

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from support import assert_same, confounded, refused

import causalcurve as cc

FORMULA = "y ~ dose(t) + x1 + ns(x2, 3) + g + factor(k) + again"
FIXED = cc.EntropyBalancing(smoother=cc.Spline(knots=[-3, -1, 0, 1, 3]))
ROLES = {"weights": "s", "cluster": "c"}


@pytest.fixture(scope="module")
def frame():
    data, row = confounded(1500), np.arange(1500)
    data = data.assign(g=np.where(row < 60, "rare", np.where(row % 2, "a", "b")), k=row // 600, again=2 * data.x1)
    data.loc[[5, 700], "x1"] = np.nan
    return data.assign(s=1.0 + row % 3, c=[f"c{number % 45}" for number in row])


def split(frame, ends):
    parts = [frame.iloc[start:end] for start, end in zip([0, *ends], [*ends, len(frame)], strict=True)]
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=frame.iloc[:0], verify_meta=False)


@pytest.mark.parametrize("roles", [{}, ROLES])
@pytest.mark.parametrize("by_dose", [False, True])
@pytest.mark.parametrize("ends", [[], [0, 5, 6, 100, 100, 1499]])
def test_any_split_gives_the_result_in_memory(frame, ends, by_dose, roles):
    rows = frame.sort_values("t") if by_dose else frame
    fit, expected = (cc.dose_response(FORMULA, data, FIXED, **roles) for data in (split(rows, ends), frame))
    assert_same(fit, expected, 1e-9)
    assert str(fit) == str(expected)
    assert isinstance(fit.weights, dd.Series)
    pd.testing.assert_series_equal(fit.weights.compute().sort_index(), expected.weights)


@pytest.mark.parametrize(
    "method", ["doubly_robust", "ebal", "stable", cc.EntropyBalancing(moments=2, smoother="loess"), "unadjusted"]
)
def test_methods_and_their_bootstraps(frame, method):
    fit, expected = (cc.dose_response(FORMULA, data, method, **ROLES) for data in (split(frame, [400, 400]), frame))
    assert_same(fit, expected, 1e-6)
    assert_same(fit.bootstrap(3), expected.bootstrap(3, workers=1), 1e-4)
    assert_allclose(fit.balance().after, expected.balance().after, atol=1e-6)
    assert fit.test("flat").p_value == pytest.approx(expected.test("flat").p_value, abs=1e-6)
    assert_same(pickle.loads(pickle.dumps(fit)).slope(), expected.slope(), 1e-6)


def test_parquet_with_more_rows_than_the_subsample(tmp_path):
    data = confounded(230_000)
    data = data.assign(y=np.where(data.y > 0, "yes", "no"), g=np.where(data.index < 8, "rare", "usual"))
    dd.from_pandas(data, npartitions=5).to_parquet(tmp_path)
    formula, grid = "y ~ dose(t) + scale(x1) + x2 + g", [-1, 0, 1]
    fit, expected = (cc.dose_response(formula, frame, FIXED, grid=grid) for frame in (dd.read_parquet(tmp_path), data))
    assert_same(fit, expected, 1e-7)
    assert fit.balance().after.abs().max() < 1e-8


@pytest.mark.parametrize(
    ("formula", "options", "pattern"),
    [
        (FORMULA, {"method": "gps"}, "cannot run on a Dask frame"),
        (FORMULA, {"method": cc.EntropyBalancing(tolerance=0.1)}, "cannot run on a Dask frame"),
        (FORMULA, {"by": "g"}, "in memory"),
        ("y ~ dose(t) + I(x2 - x2.mean())", {}, "depends on the other rows"),
        ("y ~ dose(t) + x3", {}, "no column 'x3'"),
    ],
)
def test_refusals(frame, formula, options, pattern):
    with refused(pattern):
        cc.dose_response(formula, split(frame, [700]), **options)


@pytest.mark.parametrize("index", [np.arange(1500), np.arange(1500) % 30])
def test_a_column_named_index_is_treated_as_in_memory(index):
    data = confounded(1500).assign(index=index)
    fit, expected = (cc.dose_response("y ~ dose(t) + .", rows, FIXED) for rows in (split(data, [700]), data))
    assert str(fit) == str(expected)


def test_a_frame_that_changes_between_readings_is_refused(frame):
    with refused("changed since", "random filter"):
        cc.dose_response(FORMULA, split(frame, [700]).map_partitions(lambda part: part.sample(frac=0.9)), "ebal")


@pytest.mark.parametrize("method", ["ebal", "doubly_robust"])
def test_a_fit_never_answers_from_files_that_have_changed(tmp_path, method):
    data, path = confounded(1500), tmp_path / "rows.parquet"
    data.to_parquet(path)
    fit = cc.dose_response("y ~ dose(t) + x1", dd.read_parquet(path), method)
    before = fit.coef()
    data.assign(y=data.y[::-1].to_numpy()).to_parquet(path)
    with refused("changed since|could not be read"):
        fit.balance()
    path.unlink()
    with refused("could not be read"):
        fit.bootstrap(2)
    assert_allclose(fit.coef(), before)
    if method == "doubly_robust":
        assert fit.predict(data, at=0).notna().all(axis=None)


def test_a_fit_outlives_its_client(frame, tmp_path):
    with cluster_client(tmp_path, n_workers=1):
        fit, held = (
            cc.dose_response(FORMULA, rows, "ebal") for rows in (split(frame, [700]), split(frame, [9]).persist())
        )
    expected = cc.dose_response(FORMULA, frame, "ebal")
    assert str(fit) == str(expected)
    assert fit.test("flat").statistic == pytest.approx(expected.test("flat").statistic)
    with refused("could not be read", "client"):
        held.balance()


@contextmanager
def cluster_client(folder, **options):
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"temporary-directory": str(folder)}),
        LocalCluster(threads_per_worker=1, scheduler_kwargs=scheduler, **loopback, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_a_worker_that_dies_changes_nothing(frame, tmp_path):
    parts, visits = [frame.iloc[start : start + 250] for start in range(0, 1500, 250)], tmp_path / "visits"

    def read(number):
        """Its worker dies at one of the later passes over this partition."""
        if number == 3:
            with visits.open("a") as file:
                file.write("x")
            if visits.stat().st_size == 12:
                os.kill(os.getpid(), signal.SIGTERM)
        return parts[number]

    with cluster_client(tmp_path, n_workers=2) as client:
        before = set(client.run(os.getpid).values())
        fit = cc.dose_response(FORMULA, dd.from_map(read, range(6), meta=frame.iloc[:0]), "ebal", **ROLES)
        assert_same(fit, cc.dose_response(FORMULA, frame, "ebal", **ROLES), 1e-6)
        assert before - set(client.run(os.getpid).values())


def test_sensitivity_is_that_in_memory():
    data = confounded(900)
    whole, parts = (
        cc.dose_response("y ~ dose(t) + x1 + x2", frame, progress=False).sensitivity(benchmark="x1")
        for frame in (data, dd.from_pandas(data, 3))
    )
    pd.testing.assert_frame_equal(parts.tidy(), whole.tidy(), atol=1e-5)
    pd.testing.assert_frame_equal(parts.benchmarks(), whole.benchmarks(), atol=1e-5)
