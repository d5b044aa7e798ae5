"""Error and coverage of the networks on Wang et al.'s designs, with an ablation of ADMIT's re-weighting.

python benchmarks/neural_accuracy.py [--designs wang news tcga] [--methods admit paper] [--draws 20] [--intervals]
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import causalcurve as cc

METHODS = {
    "admit": cc.ADMIT(),
    "unweighted": cc.ADMIT(reweighting=0),
    "fully-weighted": cc.ADMIT(reweighting=2),
    "paper": cc.ADMIT.paper(),
    "paper-unweighted": cc.ADMIT.paper(reweighting=0),
    "algorithm-1": cc.ADMIT.paper(bins="width", outcome_gradient=False),
    "vcnet": cc.VCNet(),
    "vcnet-ebal": cc.VCNet(balance=cc.EntropyBalancing(moments=1)),
    "drnet": cc.DRNet(),
    "scigan": cc.SCIGAN(),
    "vcnet-paper": cc.VCNet.paper(),
    "drnet-paper": cc.DRNet.paper(),
    "scigan-paper": cc.SCIGAN.paper(),
    "unadjusted": cc.Unadjusted(),
}


def score(design, method, intervals):
    """At 41 evenly spaced quantiles of the dose, so that a plain mean of squared errors is the paper's EMSE."""
    grid = np.quantile(design.data.t, np.linspace(0.01, 0.99, 41))
    fit = cc.dose_response(design.formula, design.data, METHODS[method], grid=grid, progress=False)
    table, truth = fit.tidy(intervals=intervals), design.truth(grid)
    row = {"design": design.name, "method": method, "error": np.sqrt(np.mean((table.estimate - truth) ** 2))}
    return row | ({"coverage": np.mean((table.conf_low <= truth) & (truth <= table.conf_high))} if intervals else {})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", default=["wang"], choices=["wang", "news", "tcga"])
    parser.add_argument("--methods", nargs="+", default=["admit", "paper"], choices=list(METHODS))
    parser.add_argument("--covariates", help="a file of real covariates for news or tcga")
    parser.add_argument("--intervals", action="store_true")
    for name, default in {"draws": 20, "start": 0, "rows": 3_350}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    warnings.simplefilter("ignore", cc.CausalCurveWarning)
    rows = []
    for name in args.designs:
        options = {} if name == "wang" else {"covariates": args.covariates}
        for seed in range(args.start, args.start + args.draws):
            design = getattr(cc.simulate, name)(args.rows, seed, **options)
            rows += [score(design, method, args.intervals) for method in args.methods]
    runs = pd.DataFrame(rows).groupby(["design", "method"], sort=False)
    print(runs.agg(["mean", "sem"]).round(4).to_string())
