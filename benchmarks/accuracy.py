"""Error, coverage and time of methods on designs with a known curve.

python benchmarks/accuracy.py [--methods ebal gps] [--designs sine counts | --hard] [--draws 100] [--no-intervals]

The methods may include the peers, gaussian_process and xgboost.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from designs import DESIGNS as ORDINARY
from hard_designs import HARD_DESIGNS
from joblib import Parallel, delayed
from peers import PEERS

import causalcurve as cc

DESIGNS = ORDINARY | HARD_DESIGNS


def targets(name):
    """Doses from the 5% to the 95% quantile, with the true curve and slope there."""
    drawn = [DESIGNS[name](seed) for seed in range(10)]
    grid = np.unique(
        np.quantile(np.concatenate([one.data.t for one in drawn]), np.linspace(0.05, 0.95, 41), method="lower")
    )
    return grid, drawn[0].truth(grid), drawn[0].true_slope(grid[grid != 0])


def covered(table, truth, prefix=""):
    return {
        f"{prefix}pointwise": np.mean((table.conf_low <= truth) & (truth <= table.conf_high)),
        f"{prefix}band": np.all((table.band_low <= truth) & (truth <= table.band_high)),
    }


def score(name, method, seed, grid, truth, slope, intervals):
    warnings.simplefilter("ignore", cc.CausalCurveWarning)
    drawn, start = DESIGNS[name](seed), time.process_time()
    inside = (drawn.data.t.min() <= grid) & (grid <= drawn.data.t.max())
    grid, truth, slope = grid[inside], truth[inside], slope[inside[grid != 0]]
    row = {"method": method, "design": name, "refused": 0}
    if method in PEERS:
        estimate, errors = PEERS[method](drawn.data, grid)
        row |= {"error": np.sqrt(np.mean((estimate - truth) ** 2)), "cpu seconds": time.process_time() - start}
        return row if errors is None else row | {"pointwise": np.mean(np.abs(estimate - truth) <= 1.96 * errors)}
    try:
        cluster = "cluster" if "cluster" in drawn.data else None
        fit = cc.dose_response(drawn.formula, drawn.data, method, grid=grid, cluster=cluster, progress=False)
        table = fit.tidy(intervals=intervals)
        row["warned"] = "Warning" in str(fit)
    except cc.CausalCurveError:
        return row | {"refused": 1}
    row |= {"error": np.sqrt(np.mean((table.estimate - truth) ** 2)), "cpu seconds": time.process_time() - start}
    if intervals:
        row |= covered(table, truth) | {"width": np.mean(table.conf_high - table.conf_low)}
        row |= covered(fit.slope().tidy(grid[grid != 0]), slope, "slope ")
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["doubly_robust"])
    parser.add_argument("--designs", nargs="+", default=list(ORDINARY))
    parser.add_argument("--hard", action="store_const", dest="designs", const=list(HARD_DESIGNS))
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--intervals", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    known = {name: targets(name) for name in args.designs}
    rows = Parallel(-1)(
        delayed(score)(name, method, seed, *known[name], args.intervals)
        for name in args.designs
        for method in args.methods
        for seed in range(args.start, args.start + args.draws)
    )
    table = pd.DataFrame(rows).groupby(["method", "design"], sort=False).mean().astype(float)
    print(table.round(4).to_string(), end="\n\n")
    overall = table.assign(error=np.log(table.error)).groupby("method", sort=False).mean()
    print("Over designs (the error is a geometric mean):")
    print(overall.assign(error=np.exp(overall.error)).drop(columns="width", errors="ignore").round(3).to_string())
