"""How often each test rejects at 5%, and how often the confidence sets for a dose hold the true one.

python benchmarks/report_size.py [--method ebal] [--draws 500] [--rows 1000] [--workers -1]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import causalcurve as cc

NAMED = {"ebal": cc.EntropyBalancing(moments=1)}


def draw(curve, clustered, rows, seed):
    """Normal covariates and dose, with an R-squared of 0.14. Clusters of 25 share a fifth of every variance.

    Every cluster holds both groups, and one group's doses are a little higher.
    """
    rng = np.random.default_rng(seed)
    cluster, group, shared = np.arange(rows) // 25, np.arange(rows) % 2, 0.2 * clustered
    normal = (1 - shared) ** 0.5 * rng.normal(size=(rows, 7)) + shared**0.5 * rng.normal(size=(rows, 7))[cluster]
    x = normal[:, :5]
    t = 0.18 * x.sum(axis=1) + 0.2 * group + normal[:, 5]
    y = curve(t) + x @ [0.6, 0.6, 0.3, 0.3, 0] + normal[:, 6]
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=y, cluster=cluster, group=group)


def score(clustered, seed, args):
    warnings.simplefilter("ignore", cc.CausalCurveWarning)

    def fit(curve, by=None):
        data, options = draw(curve, clustered, args.rows, seed), {"cluster": "cluster" if clustered else None, "by": by}
        return cc.dose_response(
            "y ~ dose(t) + x0 + x1 + x2 + x3 + x4", data, NAMED.get(args.method, args.method), progress=False, **options
        )

    def holds(answer, dose):
        return any(low <= dose <= high for low, high in answer.tidy().conf_set[0])

    none, line, groups = fit(np.zeros_like), fit(lambda t: 0.15 * t), fit(np.cos, "group")
    return {
        "clustered": clustered,
        "size: zero": none.test("zero").p_value < 0.05,
        "size: flat": none.test("flat").p_value < 0.05,
        "size: linear": line.test("linear").p_value < 0.05,
        "size: equal_groups": groups.test("equal_groups").p_value < 0.05,
        "size: equal_groups, effects": groups.contrast(0).test("equal_groups").p_value < 0.05,
        "power: flat, slope 0.15": line.test("flat").p_value < 0.05,
        "coverage: best dose of a cosine": holds(groups.group(0).best_dose(), 0),
        "coverage: best dose of a flat curve": holds(none.best_dose(), 0.5),
        "coverage: dose for a target": holds(groups.group(0).dose_for(np.cos(1)), 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"method": "ebal", "draws": 500, "start": 0, "rows": 1000, "workers": -1}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    seeds = range(args.start, args.start + args.draws)
    runs = Parallel(args.workers)(delayed(score)(k, seed, args) for k in (False, True) for seed in seeds)
    print(pd.DataFrame(runs).groupby("clustered").mean().T.round(3).to_string())
    print(f"Three Monte Carlo standard errors: {3 * np.sqrt(0.05 * 0.95 / args.draws):.3f}")
