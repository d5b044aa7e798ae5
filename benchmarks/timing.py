"""What the speed benchmarks share: the data, the clock, and peers that run in R."""

import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def linear_dose(rows, covariates, seed=0):
    """Standard normal covariates, and a dose that is linear in them with an R-squared of 0.14."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((covariates, rows))
    t = 0.4 * x.sum(axis=0) / covariates**0.5 + rng.standard_normal(rows)
    y = np.sin(t) + x[0] + 0.5 * x[1] + rng.standard_normal(rows)
    return pd.DataFrame(x.T, copy=False).add_prefix("x").assign(t=t, y=y)


def seconds(call, repeats=5):
    """The median time, after one call that pays for imports."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def gigabytes(field):
    lines = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(lines[field].split()[0]) * 1024 / 1e9


def peak_gigabytes():
    """A function that gives the most memory used from now on, beyond what is held now."""
    Path("/proc/self/clear_refs").write_text("5")  # restarts the record
    held = gigabytes("VmRSS")
    return lambda: gigabytes("VmHWM") - held


def seconds_in_r(packages, code, data):
    """The time of `code`, which sees the frame `d` and the formula `f`. NaN where R lacks a package."""
    loading = "; ".join(f"suppressMessages(library({package}))" for package in packages)
    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", loading], capture_output=True).returncode:
        return np.nan
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "d.csv"), index=False)
        Path(folder, "peer.R").write_text(
            f"{loading}\nall <- read.csv('d.csv')\nf <- reformulate(setdiff(names(all), c('t', 'y')), 't')\n"
            f"run <- function() {{{code}}}\nd <- head(all, 500)\ninvisible(run())\n"
            "d <- all\ncat('\\n', system.time(run())[['elapsed']])\n"
        )
        return float(subprocess.check_output(["Rscript", "peer.R"], cwd=folder, text=True).split()[-1])
