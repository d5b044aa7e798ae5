"""Coverage of entropy balancing's 95% intervals and band, on designs that first moments can balance.

python benchmarks/ebal_coverage.py [--draws 500] [--refits 200] [--smoother spline]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import causalcurve as cc

GRID = np.linspace(-1.75, 1.75, 36)
CURVES = {
    "line": lambda t: 0.5 * t,
    "bend": lambda t: 0.5 * t + 0.06 * t**2,
    "sine": np.sin,
    "bump": lambda t: np.exp(-2 * t**2),
}


def draw(curve, clustered, rows, seed):
    """Normal covariates and dose, with an R-squared of 0.14. Clusters of 25 share a fifth of every variance."""
    rng = np.random.default_rng(seed)
    cluster, shared = np.arange(rows) // 25, 0.2 * clustered
    normal = (1 - shared) ** 0.5 * rng.normal(size=(rows, 7)) + shared**0.5 * rng.normal(size=(rows, 7))[cluster]
    x = normal[:, :5]
    t = 0.18 * x.sum(axis=1) + normal[:, 5]
    y = CURVES[curve](t) + x @ [0.6, 0.6, 0.3, 0.3, 0] + normal[:, 6]
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=y, cluster=cluster)


def score(curve, clustered, seed, args):
    warnings.simplefilter("ignore", cc.CausalCurveWarning)
    fit = cc.dose_response(
        "y ~ dose(t) + . - cluster",
        draw(curve, clustered, args.rows, seed),
        cc.EntropyBalancing(moments=1, smoother=args.smoother),
        grid=GRID,
        cluster="cluster" if clustered else None,
        progress=False,
    )
    fits = {"analytic": fit} | ({"bootstrap": fit.bootstrap(args.refits, seed, workers=1)} if args.refits else {})
    truth = CURVES[curve](GRID)
    return [
        {
            "curve": curve,
            "clustered": clustered,
            "inference": inference,
            "rmse": np.sqrt(np.mean((table.estimate - truth) ** 2)),
            "pointwise": np.mean((table.conf_low <= truth) & (truth <= table.conf_high)),
            "band": np.all((table.band_low <= truth) & (truth <= table.band_high)),
            "width": np.mean(table.conf_high - table.conf_low),
        }
        for inference, table in ((name, fit.tidy()) for name, fit in fits.items())
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"draws": 500, "start": 0, "rows": 1000, "refits": 200, "smoother": "spline"}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    seeds = range(args.start, args.start + args.draws)
    runs = Parallel(-1)(delayed(score)(c, k, seed, args) for c in CURVES for k in (False, True) for seed in seeds)
    table = pd.DataFrame([row for run in runs for row in run]).groupby(["inference", "clustered", "curve"]).mean()
    print(table.round(3).to_string())
