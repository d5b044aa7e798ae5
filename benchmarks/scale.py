"""Time and peak memory on large data. Each job runs in a process of its own, on Linux.

python benchmarks/scale.py [job ...]
"""

import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import gigabytes, linear_dose, peak_gigabytes

import causalcurve as cc

FORMULA = "y ~ dose(t) + ."
PARTITION_ROWS = 200_000


def measure(data, method, truth, intervals=True):
    cc.dose_response(FORMULA, data.head(2000), method, progress=False).tidy(intervals=False)  # pays for imports
    used, start = peak_gigabytes(), time.perf_counter()
    table = cc.dose_response(FORMULA, data, method, progress=False).tidy(intervals=intervals)
    seconds, peak = time.perf_counter() - start, used()
    error = np.sqrt(np.mean((table.estimate - truth(table.dose)) ** 2))
    return f"{seconds:.1f} s, {peak:.2f} GB beyond the frame, error {error:.4f}"


def ebal(rows):
    return measure(linear_dose(rows, 65), "ebal", np.sin)


def rtps(rows, method, intervals=True):
    design = cc.simulate.rtps(rows)
    return measure(design.data, method, design.truth, intervals)


def parquet(rows=20_000_000):
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with tempfile.TemporaryDirectory() as folder:
        for number in range(rows // PARTITION_ROWS):
            part = linear_dose(PARTITION_ROWS, 65, number)
            part.to_parquet(Path(folder, f"{number:04}.parquet"), compression=None, use_dictionary=False)
        options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB", "scheduler_kwargs": scheduler}
        with LocalCluster(**options, **loopback) as cluster, Client(cluster) as client:
            data, start = dd.read_parquet(folder), time.perf_counter()
            data.map_partitions(pd.DataFrame.tail, 1).compute()
            reading, start = time.perf_counter() - start, time.perf_counter()
            table = cc.dose_response(FORMULA, data, "ebal").tidy()
            seconds, peaks = time.perf_counter() - start, client.run(gigabytes, "VmHWM").values()
    error = np.sqrt(np.mean((table.estimate - np.sin(table.dose)) ** 2))
    return f"{seconds:.0f} s (one reading takes {reading:.0f} s), {max(peaks):.2f} GB a worker, error {error:.4f}"


def refusals():
    """Input past each limit, under caps of 6 GB of address space and a minute of processor time."""
    resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60,) * 2)
    long, wide = linear_dose(2_000_000, 8), linear_dose(3_000, 1_100)
    row = np.arange(len(long))
    cases = {
        "cells": ("y ~ dose(t) + factor(g)", long.assign(g=row % 600), "ebal"),
        "levels": ("y ~ dose(t) + factor(g)", long.assign(g=row % 5_000), "ebal"),
        "constraints": (FORMULA, wide, cc.EntropyBalancing(interactions=True)),
        "cvxpy": (FORMULA, long, cc.EntropyBalancing(solver="cvxpy")),
        "lasso": (FORMULA, wide, cc.PlugIn(learner="lasso")),
    }
    times = []
    for name, case in cases.items():
        start = time.perf_counter()
        try:
            cc.dose_response(*case)
            times.append(f"{name} was not refused")
        except cc.CausalCurveError:
            times.append(f"{name} {time.perf_counter() - start:.1f} s")
    return ", ".join(times)


JOBS = {
    "ebal-1m": partial(ebal, 1_000_000),
    "ebal-10m": partial(ebal, 10_000_000),
    "default-10k": partial(rtps, 10_000, "doubly_robust"),
    "default-100k": partial(rtps, 100_000, "doubly_robust"),
    "default-1m": partial(rtps, 1_000_000, "doubly_robust"),
    "dml-xgboost-1m": partial(rtps, 1_000_000, cc.ColangeloLee(learner="xgboost")),
    "plugin-boost-1m": partial(rtps, 1_000_000, cc.PlugIn(learner="boost"), intervals=False),
    "parquet-20m": parquet,
    "refusals": refusals,
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(JOBS)
    if len(names) == 1:
        print(f"{names[0]}: {JOBS[names[0]]()}", flush=True)
    else:
        for name in names:
            subprocess.run([sys.executable, __file__, name], check=True)
