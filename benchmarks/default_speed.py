"""The default's time from the formula to `tidy()`, beside an XGBoost plug-in and, where R has it, mgcv's `bam`.

python benchmarks/default_speed.py [--repeats 3] [--jobs "sparse 10k" "dense 1M"]
"""

import argparse
import statistics
import time
from functools import partial

import numpy as np
import pandas as pd
from peers import xgboost
from timing import linear_dose, peak_gigabytes, seconds_in_r

import causalcurve as cc

BAM = """
smooths <- sprintf('s(%s)', setdiff(names(d), 'y'))
model <- bam(reformulate(smooths, 'y'), data = d, discrete = TRUE)
at <- d[rep(1, 50), ]
at$t <- seq(-1.5, 1.5, length.out = 50)
predict(model, at, type = 'terms', terms = 's(t)', se.fit = TRUE)
"""
MOST_PEER_ROWS = 200_000


def dense(rows, covariates, seed):
    """Every covariate moves the outcome, and one of them along a curve."""
    data = linear_dose(rows, covariates, seed)
    return data.assign(y=data.y + data.filter(like="x").sum(axis=1) / covariates**0.5 + 0.3 * data.x2**2)


def interactions(rows, covariates, seed):
    """Products, a step and a kink, some of which drive the dose too."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((covariates, rows))
    t = 0.4 * x[0] + 0.3 * x[1] * x[2] + 0.5 * (x[3] > 0.5) + rng.standard_normal(rows)
    y = np.sin(t) + x[0] * x[1] + 0.5 * x[1] * x[2] + (x[3] > 0.5) + 0.3 * t * x[4] + np.abs(x[5])
    return pd.DataFrame(x.T).add_prefix("x").assign(t=t, y=y + rng.standard_normal(rows))


JOBS = {
    "sparse 10k": partial(linear_dose, 10_000, 20),
    "dense 10k": partial(dense, 10_000, 20),
    "sparse 100k": partial(linear_dose, 100_000, 20),
    "dense 100k": partial(dense, 100_000, 20),
    "interactions 150k": partial(interactions, 150_000, 12),
    "sparse 1M": partial(linear_dose, 1_000_000, 65),
    "dense 1M": partial(dense, 1_000_000, 65),
}


def default(data):
    return cc.dose_response("y ~ dose(t) + .", data, progress=False).tidy()


def plug_in(data):
    return xgboost(data, np.linspace(-1.5, 1.5, 50), threads=None)


def timed(call, data):
    start = time.perf_counter()
    call(data)
    return time.perf_counter() - start


def measure(make, repeats):
    """Medians over fresh draws, since the time depends on what the search and the audit find."""
    ours, theirs, memory = [], [], []
    for seed in range(repeats):
        data, peak = make(seed=100 + seed), peak_gigabytes()
        ours.append(timed(default, data))
        memory.append(peak())
        theirs.append(timed(plug_in, data) if len(data) <= MOST_PEER_ROWS else np.nan)
    bam = seconds_in_r(["mgcv"], BAM, data) if len(data) <= MOST_PEER_ROWS else np.nan
    own, peer = statistics.median(ours), statistics.median(theirs)
    return {"default": own, "slowest": max(ours), "GB": max(memory), "xgboost": peer, "ratio": own / peer, "bam": bam}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", default=list(JOBS), choices=JOBS)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for call in (default, plug_in):  # pays for imports
        call(interactions(2_000, 6, 0))
    for job in args.jobs:
        print(f"{job:18}", *(f"{name} {value:<7.3g}" for name, value in measure(JOBS[job], args.repeats).items()))
