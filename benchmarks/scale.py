"""Time and peak memory on large data. Each job runs in a process of its own, on Linux.

python benchmarks/scale.py [job ...]

`beyond` and `within` run all the jobs that lie just past a limit, or just inside one. `parquet2m` and `parquet20m`
run every back end on that many rows.
"""

import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import gigabytes, linear_dose, peak_gigabytes

import causalcurve as cc
from causalcurve.balancing.programme import MOST_CELLS as CVXPY_CELLS

FORMULA = "y ~ dose(t) + ."
PARTITION_ROWS = 200_000
CORES = int(os.environ.get("OMP_NUM_THREADS", 2))


def measure(data, method, truth, intervals=True):
    cc.dose_response(FORMULA, data.head(2000), method, progress=False).tidy(intervals=False)  # pays for imports
    used, start = peak_gigabytes(), time.perf_counter()
    table = cc.dose_response(FORMULA, data, method, progress=False).tidy(intervals=intervals)
    seconds, peak = time.perf_counter() - start, used()
    error = np.sqrt(np.mean((table.estimate - truth(table.dose)) ** 2))
    return f"{seconds:.1f} s, {peak:.2f} GB beyond the frame, error {error:.4f}"


def ebal(rows):
    return measure(linear_dose(rows, 65), cc.EntropyBalancing(moments=1), np.sin)


def rtps(rows, method, intervals=True):
    design = cc.simulate.rtps(rows)
    return measure(design.data, method, design.truth, intervals)


@contextmanager
def parquet_files(rows):
    """In the folder that PARQUET names, where they are left for the next run, or else in a temporary one."""
    with tempfile.TemporaryDirectory() as temporary:
        paths = [Path(os.environ.get("PARQUET", temporary), f"{n:04}.parquet") for n in range(rows // PARTITION_ROWS)]
        for number, path in enumerate(paths):
            if not path.exists():
                linear_dose(PARTITION_ROWS, 65, number).to_parquet(path, compression=None, use_dictionary=False)
        yield list(map(str, paths))


@contextmanager
def on_arrow(paths):
    import pyarrow.dataset

    yield pyarrow.dataset.dataset(paths)


@contextmanager
def on_polars(paths):
    import polars

    yield polars.scan_parquet(paths)


@contextmanager
def on_duckdb(paths):
    import duckdb

    with duckdb.connect() as connection:
        yield connection.read_parquet(paths)


@contextmanager
def on_dask(paths):
    import dask
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    options = {"n_workers": CORES, "threads_per_worker": 1, "memory_limit": "2GB", "scheduler_kwargs": scheduler}
    dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
    with LocalCluster(**options, **loopback) as cluster, Client(cluster):
        yield dd.read_parquet(paths)


@contextmanager
def on_spark(paths):
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {"spark.driver.bindAddress": "127.0.0.1", "spark.driver.host": "127.0.0.1", "spark.driver.memory": "2g"}
    settings |= {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    with SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate() as spark:
        yield spark.read.parquet(*paths)


def parquet(engine, rows):
    """The memory is the sum of each process's peak, and the processor time that of all of them."""
    import psutil

    def processes():
        return [psutil.Process(), *psutil.Process().children(recursive=True)]

    def processor_seconds():
        return sum(sum(process.cpu_times()[:4]) for process in processes())

    with parquet_files(rows) as paths, engine(paths) as data:
        start, worked = time.perf_counter(), processor_seconds()
        table = cc.dose_response(FORMULA, data, cc.EntropyBalancing(moments=1)).tidy()
        seconds, worked = time.perf_counter() - start, processor_seconds() - worked
        statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in processes()]
    peak = sum(map(int, re.findall(r"VmHWM:\s*(\d+)", "".join(statuses)))) * 1024 / 1e9
    error = np.sqrt(np.mean((table.estimate - np.sin(table.dose)) ** 2))
    return f"{seconds:.1f} s ({worked:.1f} s of processor time), {peak:.2f} GB in all, error {error:.4f}"


def with_levels(rows, levels):
    return linear_dose(rows, 3).assign(g=pd.Categorical(np.random.default_rng(0).integers(levels, size=rows)))


def with_holes(rows, columns):
    data = linear_dose(rows, columns)
    return data.assign(x1=data.x1.mask(data.index % 4 == 0))


def with_shared_clusters():
    return with_levels(200_000, 20).assign(c=np.random.default_rng(1).integers(50_000, size=200_000))


FINE_GRID = np.linspace(-1, 1, 100_000)
# Each gives a frame, a method and options.
BEYOND = {
    "cells": lambda: (with_levels(450_000, 1_990), cc.ColangeloLee.paper(learner="trees"), {}),
    "imputed-cells": lambda: (with_holes(2_000_000, 10), "ebal", {"missing": "impute"}),
    "levels": lambda: (with_levels(2_000_000, 5_000), "ebal", {}),
    "constraints": lambda: (linear_dose(3_000, 1_100), cc.EntropyBalancing(interactions=True), {}),
    "constraints-over-rows": lambda: (linear_dose(1_000, 2_400), "ebal", {}),
    "dense-constraints": lambda: (linear_dose(5_000, 1_100), "stable", {}),
    "long-dense-constraints": lambda: (linear_dose(100_000, 710), "ebal", {}),
    "tolerance": lambda: (linear_dose(5_000, 510), cc.EntropyBalancing(tolerance=0.05), {}),
    "cvxpy": lambda: (linear_dose(2_000_000, 8), cc.EntropyBalancing(solver="cvxpy"), {}),
    "lasso": lambda: (linear_dose(3_000, 1_100), cc.PlugIn(learner="lasso"), {}),
    "columns": lambda: (linear_dose(100, 20_100), "doubly_robust", {}),
}
WITHIN = {
    **{
        f"levels-{method}": lambda method=method: (with_levels(450_000, 1_990), method, {})
        for method in ("doubly_robust", "ebal", "ipw", "gps", "dml")
    },
    "levels-ebal-shorter": lambda: (with_levels(200_000, 1_990), "ebal", {}),
    "imputed": lambda: (with_holes(200_000, 10), "ebal", {"missing": "impute"}),
    "columns": lambda: (linear_dose(2_000, 19_990), "doubly_robust", {}),
    "dense-constraints": lambda: (linear_dose(50_000, 990), "ebal", {}),
    "dense-constraints-stable": lambda: (linear_dose(20_000, 990), "stable", {}),
    "long-dense-constraints": lambda: (linear_dose(100_000, 700), "ebal", {}),
    "tolerance": lambda: (linear_dose(5_000, 495), cc.EntropyBalancing(tolerance=0.01), {}),
    "cvxpy": lambda: (linear_dose(CVXPY_CELLS // 42, 20), cc.EntropyBalancing(solver="cvxpy"), {}),
    "lasso": lambda: (linear_dose(3_000, 990), cc.ColangeloLee(learner="lasso"), {}),
    "groups-and-doses": lambda: (with_levels(40_000, 20), "doubly_robust", {"by": "g", "grid": FINE_GRID}),
    "shared-clusters": lambda: (with_shared_clusters(), "doubly_robust", {"by": "g", "cluster": "c"}),
}


def capped(case):
    """Under a cap of 6 GB of address space."""
    resource.setrlimit(resource.RLIMIT_AS, (6 * 2**30,) * 2)
    warnings.simplefilter("ignore", cc.CausalCurveWarning)
    data, method, options = case()
    start, outcome = time.perf_counter(), "fitted"
    try:
        cc.dose_response(FORMULA, data, method, **options).tidy()
    except cc.CausalCurveError as error:
        outcome = f"refused ({str(error)[:50]}...)"
    return f"{outcome} in {time.perf_counter() - start:.1f} s, {gigabytes('VmHWM'):.1f} GB"


JOBS = {
    "ebal-1m": partial(ebal, 1_000_000),
    "ebal-10m": partial(ebal, 10_000_000),
    "default-10k": partial(rtps, 10_000, "doubly_robust"),
    "default-100k": partial(rtps, 100_000, "doubly_robust"),
    "default-1m": partial(rtps, 1_000_000, "doubly_robust"),
    "dml-xgboost-1m": partial(rtps, 1_000_000, cc.ColangeloLee(learner="xgboost")),
    "plugin-boost-1m": partial(rtps, 1_000_000, cc.PlugIn(learner="boost"), intervals=False),
    **{
        f"parquet{millions}m-{engine.__name__.removeprefix('on_')}": partial(parquet, engine, millions * 10**6)
        for millions in (2, 20)
        for engine in (on_arrow, on_polars, on_duckdb, on_dask, on_spark)
    },
    **{f"beyond-{name}": partial(capped, case) for name, case in BEYOND.items()},
    **{f"within-{name}": partial(capped, case) for name, case in WITHIN.items()},
}

if __name__ == "__main__":
    names = [
        name for name in JOBS if name in sys.argv[1:] or name.partition("-")[0] in sys.argv[1:] or not sys.argv[1:]
    ]
    if len(names) == 1:
        print(f"{names[0]}: {JOBS[names[0]]()}", flush=True)
    else:
        for name in names:
            subprocess.run([sys.executable, __file__, name], check=True)
