"""Colangelo and Lee's simulation at t = 0: 1,000 rows, 5 folds, lasso, c = 1. They report RMSE 0.101, coverage 93.4%.

python benchmarks/dml_simulation.py [--draws 500]
"""

import argparse

import pandas as pd
from joblib import Parallel, delayed

import causalcurve as cc

METHODS = {"default options": cc.ColangeloLee(learner="lasso"), "paper()": cc.ColangeloLee.paper()}


def score(name, seed):
    design = cc.simulate.colangelo_lee(1000, seed)
    row = cc.dose_response(design.formula, design.data, METHODS[name], grid=[0], progress=False).tidy().iloc[0]
    return {"method": name, "bias": row.estimate, "rmse": row.estimate**2, "coverage": row.conf_low < 0 < row.conf_high}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    draws = parser.parse_args().draws
    table = pd.DataFrame(Parallel(-1)(delayed(score)(name, seed) for name in METHODS for seed in range(draws)))
    print(table.groupby("method").mean().assign(rmse=lambda means: means.rmse**0.5).round(3).to_string())
