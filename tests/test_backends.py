"""Every engine gives the result in memory, from one reading of its frame. Spark's turn is in test_spark.py."""

import errno
import gc
import os
import pickle
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import cloudpickle
import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from engines import FIXED, FORMULA, KNOTS, ROLES, as_if_large, assert_agree, awkward, is_partitioned, mixed
from numpy.testing import assert_allclose
from support import confounded, refused

import causalcurve as cc
from causalcurve.backends import kept
from causalcurve.data.rows import is_drawn
from causalcurve.formula import snapshot

ENDS = [0, 5, 6, 100, 100, 1499]  # some partitions are empty, and one has only an incomplete row


def split(frame, ends=ENDS):
    parts = [frame.iloc[start:end] for start, end in zip([0, *ends], [*ends, len(frame)], strict=True)]
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=frame.iloc[:0], verify_meta=False)


ENGINES = {
    "dask": lambda path: split(pd.read_parquet(path)),
    "table": pq.read_table,
    "dataset": ds.dataset,
    "scanner": lambda path: ds.dataset(path).scanner(),
    "reader": lambda path: ds.dataset(path).scanner().to_reader(),
    "polars": pl.scan_parquet,
    "duckdb": lambda path: duckdb.connect().read_parquet(str(path)),
}


@pytest.fixture(scope="module")
def frame():
    return mixed()


@pytest.fixture
def held(tmp_path):
    """A pandas frame or an Arrow table, as an engine reads it from Parquet."""

    def hold(engine, data):
        table = data if isinstance(data, pa.Table) else pa.Table.from_pandas(data, preserve_index=False)
        pq.write_table(table, path := tmp_path / "rows.parquet", row_group_size=400)
        return ENGINES[engine](path)

    return hold


@pytest.fixture
def large():
    """Dask's tasks are pickled, as on a cluster."""

    def get(graph, keys, **_):
        return dask.get(pickle.loads(cloudpickle.dumps(dict(graph.__dask_graph__()))), keys)

    with as_if_large(), dask.config.set({"scheduler": get, "dataframe.convert-string": False}):
        yield


def computed(weights):
    return weights.compute() if isinstance(weights, dd.Series) else weights


@pytest.mark.parametrize("engine", ENGINES)
def test_groups_trimming_weights_and_clusters(frame, held, large, engine):
    data, options = frame.sort_values("t", ignore_index=True), {"by": "side", "trim": (-2.5, 2.5), **ROLES}
    fit, expected = (cc.dose_response(FORMULA, rows, FIXED, **options) for rows in (held(engine, data), data))
    assert is_partitioned(fit)
    assert_agree(fit, expected)
    assert_allclose(fit.vcov(), expected.vcov(), atol=1e-9)
    assert str(fit) == str(expected)
    pd.testing.assert_series_equal(computed(fit.weights), expected.weights)


@pytest.mark.parametrize("engine", ENGINES)
def test_every_type_and_any_name(held, large, engine):
    formula, table = awkward()
    fit, expected = (cc.dose_response(formula, rows, FIXED) for rows in (held(engine, table), table.to_pandas()))
    assert_agree(fit, expected)
    assert str(fit) == str(expected)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("doubly_robust", {}),
        ("ebal", ROLES),
        (cc.StableBalancing(moments=2, smoother="loess"), {}),
        ("ipw", {"cap": 3, "by": "side", **ROLES}),
        ("cbgps", {}),
        ("gps", ROLES),
        (cc.HiranoImbens.paper(), {"by": "side"}),
        (cc.ColangeloLee(folds=2), ROLES),
        (cc.ColangeloLee.paper(folds=2), {"trim": (-2, 2)}),
        ("subclass", {}),
        ("plugin", {}),
        ("unadjusted", {}),
    ],
    ids=[
        "default",
        "ebal",
        "stable",
        "ipw",
        "cbgps",
        "gps",
        "gps-paper",
        "dml",
        "dml-paper",
        "subclass",
        "plugin",
        "unadjusted",
    ],
)
def test_every_method_from_one_reading(frame, large, tmp_path, method, options):
    data, log = frame[::2], tmp_path / "read"

    def counted(part):
        with log.open("a") as file:
            file.write("x" * len(part))
        return part

    counting = split(data, [300, 300]).map_partitions(counted, meta=data.iloc[:0])
    fit, expected = (
        cc.dose_response("y ~ dose(t) + x1 + x2 + g", rows, method, progress=False, **options).bootstrap(2, n_jobs=1)
        for rows in (counting, data)
    )
    assert is_partitioned(fit)
    assert_agree(fit, expected, 1e-4)
    assert_allclose(fit.coef(), expected.coef(), atol=1e-8)
    assert str(fit.diagnostics()) == str(expected.diagnostics())
    assert log.stat().st_size == len(data)


@pytest.mark.parametrize(
    ("engine", "method"), [("dask", "doubly_robust"), ("polars", cc.ColangeloLee(folds=2))], ids=["default", "dml"]
)
def test_sensitivity_predictions_and_pickles(held, large, engine, method):
    data = confounded(600)
    fit, expected = (
        cc.dose_response("y ~ dose(t) + x1 + x2", rows, method, progress=False) for rows in (held(engine, data), data)
    )
    fit = pickle.loads(pickle.dumps(fit))
    assert_agree(fit, expected, 1e-6)
    assert str(fit.sensitivity(benchmark="x1")) == str(expected.sensitivity(benchmark="x1"))
    assert_allclose(fit.predict(held("dataset", data[:5])), expected.predict(data[:5]), atol=1e-6)


def test_more_rows_than_the_subsample(held, monkeypatch):
    data = confounded(210_000)
    data = data.assign(y=np.where(data.y > 0, "yes", "no"), g=np.where(data.index < 8, "z", "a"))
    data = data.assign(t=np.exp(data.t / 2), j=data.x2 + 0.3 * (data.t > 0)).sort_values("t")
    # A level that the subsample lacks, on rows with high doses.
    data["h"] = np.isin(np.arange(len(data)), np.flatnonzero(~is_drawn(np.arange(len(data)), 0.5))[-6:])
    formula, knots = "y ~ dose(t) + scale(x1) + x2 + g", cc.Spline(knots=[0.2, 0.7, 1.4, 4])
    monkeypatch.setattr("causalcurve.backends.streams.MOST_HELD_CELLS", 0)
    stream = held("dataset", data)
    for method in (cc.EntropyBalancing(moments=1, smoother=knots), cc.IPW(smoother=knots)):
        fit, expected = (cc.dose_response(formula, rows, method) for rows in (stream, data.sort_index()))
        assert is_partitioned(fit)
        assert_agree(fit, expected)
    assert_allclose(fit.weight_distribution(), expected.weight_distribution(), rtol=0.03)
    formula, method = "j ~ dose(t) + x1 + factor(h)", cc.HiranoImbens(dose_model="gamma")
    fit, expected = (cc.dose_response(formula, rows, method) for rows in (stream, data))
    assert "a step near" in fit.summary().facts["Breaks"]
    assert (abs(fit.coef() - expected.coef()).to_numpy() < 0.3 * expected.tidy().std_error).all()


@pytest.mark.parametrize("engine", ["dask", "duckdb"])
def test_copies_in_other_batches_and_groups(frame, held, large, engine):
    data = pd.concat([frame[:500]] * 3, ignore_index=True)
    fit, expected = (
        cc.dose_response("y ~ dose(t) + x1", rows, FIXED, by="side", trim=(-2, 3))
        for rows in (held(engine, data), data)
    )
    assert_agree(fit, expected)
    assert str(fit) == str(expected)
    assert_allclose(computed(fit.weights), expected.weights)


@pytest.mark.parametrize("index", [np.arange(1500), np.arange(1500) % 750])
@pytest.mark.parametrize("engine", ["dask", "dataset"])
def test_a_column_named_index_is_treated_as_in_memory(held, large, engine, index):
    data = confounded(1500).assign(index=index)
    fit, expected = (cc.dose_response("y ~ dose(t) + .", rows, FIXED) for rows in (held(engine, data), data))
    assert str(fit) == str(expected)


NEED_MEMORY = [
    (FORMULA, {"method": cc.EntropyBalancing(tolerance=0.1)}, "cannot run on a Dask frame"),
    (FORMULA, {"method": FIXED, "missing": "impute", "imputations": 2}, "impute.* cannot run on a Dask frame"),
    ("y ~ dose(t) + I(x2 - x2.mean())", {"method": FIXED}, "depends on the other rows"),
]


@pytest.mark.parametrize(("formula", "options", "pattern"), NEED_MEMORY)
def test_what_needs_memory_is_collected_from_a_stream(frame, held, large, monkeypatch, formula, options, pattern):
    assert_agree(*(cc.dose_response(formula, rows, **options) for rows in (held("polars", frame), frame)))
    with refused(pattern):
        cc.dose_response(formula, split(frame), **options)
    monkeypatch.setattr(snapshot, "MOST_CELLS", 1000)
    with refused("needs the frame in memory", "1,000 cells"):
        cc.dose_response(formula, held("polars", frame), **options)


@pytest.mark.parametrize("engine", ENGINES)
def test_small_frames_come_into_memory_and_bad_ones_are_refused(frame, held, engine):
    fit = cc.dose_response(FORMULA, held(engine, frame), FIXED)
    assert not is_partitioned(fit)
    assert_agree(fit, cc.dose_response(FORMULA, frame, FIXED))
    with refused("no column 'x3'"):
        cc.dose_response("y ~ dose(t) + x3", held(engine, frame))
    with refused("no rows left"):
        cc.dose_response(FORMULA, held(engine, frame[:0]))


def test_only_the_columns_in_use_are_read(frame):
    def unreadable(_):
        raise AssertionError

    lazy = pl.from_pandas(frame).lazy().with_columns(z=pl.col("t").map_batches(unreadable, pl.Float64))
    assert cc.dose_response(FORMULA, lazy, FIXED).nobs == 1498


def test_a_frame_that_differs_at_each_reading_is_read_once(frame, large):
    thinned = split(frame, [700]).map_partitions(lambda part: part.sample(frac=0.9))
    fit = cc.dose_response(FORMULA, thinned, FIXED)
    assert fit.balance().after.abs().max() < 1e-9
    with refused("changed since", "random filter"):
        fit.weights.compute()


def test_a_spent_reader_and_a_closed_connection(frame, held, large):
    reader, connection = held("reader", frame), duckdb.connect()
    relation = connection.from_df(frame)
    fits = [cc.dose_response(FORMULA, rows, FIXED) for rows in (reader, relation)]
    connection.close()
    assert_agree(*(fit.bootstrap(2) for fit in fits), 1e-5)
    with refused("read only once"):
        cc.dose_response(FORMULA, reader, FIXED)
    with refused("DuckDB relation could not be read", "closed"):
        cc.dose_response(FORMULA, relation, FIXED)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="lists open files as Linux does")
def test_temporary_files_go_with_the_fit(frame, held, large, tmp_path, monkeypatch):
    def open_files():
        gc.collect()
        return [link for link in Path("/proc/self/fd").iterdir() if str(folder) in os.path.realpath(link)]

    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(kept, "FILE_BYTES", 0)
    fit = cc.dose_response(FORMULA, held("dataset", frame), FIXED)
    assert open_files()
    del fit
    assert not open_files()


def test_an_array_is_written_once(monkeypatch):
    monkeypatch.setattr(kept, "FILE_BYTES", np.inf)
    first = kept.Kept(np.arange(100_000.0))
    (file,) = {region.file for region, _ in first._places}
    second = kept.Kept({"tail": first.get()[50_000:], "new": np.ones(10_000)})
    written = file.size - first._places[0][0].start
    del first
    assert 880_000 < written < 900_000
    assert_allclose(np.r_[tuple(second.get().values())], np.r_[50_000:100_000, np.ones(10_000)])


def test_a_full_disk_is_named(frame, held, large, monkeypatch):
    def append(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(kept._File, "append", append)
    with refused("No space left", "TMPDIR"):
        cc.dose_response(FORMULA, held("polars", frame), FIXED)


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


def test_a_fit_outlives_a_worker_and_its_client_but_never_answers_from_changed_files(frame, tmp_path):
    method, paths = cc.IPW(smoother=KNOTS), [tmp_path / "same.parquet", tmp_path / "changed.parquet"]
    expected = cc.dose_response(FORMULA, frame, method)
    with as_if_large(), cluster_client(tmp_path, n_workers=1) as client:
        for path in paths:
            frame.to_parquet(path, row_group_size=800)
        fit, stale = (cc.dose_response(FORMULA, dd.read_parquet(path, split_row_groups=True), method) for path in paths)
        frame.assign(y=frame.y[::-1].to_numpy()).to_parquet(paths[1], row_group_size=800)
        (worker,) = client.run(os.getpid).values()
        os.kill(worker, signal.SIGKILL)
        assert_agree(fit.bootstrap(2), expected.bootstrap(2, n_jobs=1))
        assert worker not in client.run(os.getpid).values()
        with refused("changed since|could not be read"):
            stale.balance()
    assert str(fit) == str(expected)
    paths[1].unlink()
    with refused("could not be read"):
        stale.balance()
    assert_allclose(stale.coef(), expected.coef())
