"""Error and coverage of entropy balancing with first moments, and with the constraints that it chooses.

python benchmarks/ebal_search.py [--draws 100] [--start 0] [--method ebal]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import causalcurve as cc
from causalcurve.methods.base import METHODS


def linear_dose(rng, x):
    return 0.5 * x[0] + 0.3 * x[1] + rng.standard_normal(x.shape[1])


def two_humps(rng, x):
    return np.where(rng.random(x.shape[1]) < expit(1.2 * x[0]), 2, -2) + 0.7 * linear_dose(rng, x)


def spending(rng, x):
    return (rng.random(x.shape[1]) < expit(1 + x[0])) * np.exp(linear_dose(rng, x))


def coded(x):
    """The first covariate has no effect where it is missing."""
    x[0, :80] = 0
    return np.where(x == 0, -99, x)


def plain(x):
    return x[0] + 0.5 * x[1]


# What the analyst sees of four normal covariates, the dose, the curve, and the covariates' effect, of mean 0.
DESIGNS = {
    "linear and normal": (np.copy, linear_dose, np.sin, plain),
    "skewed covariates": (lambda x: np.exp(1.5 * x), linear_dose, lambda t: 0.5 * t, plain),
    "the same, with a sine curve": (lambda x: np.exp(1.5 * x), linear_dose, np.sin, plain),
    "two-humped dose": (np.copy, two_humps, lambda t: 0.3 * t, plain),
    "spending as the dose": (np.copy, spending, np.log1p, plain),
    "missing-value code": (coded, linear_dose, lambda t: 0.5 * t, plain),
    "squared confounder, linear dose": (np.copy, linear_dose, lambda t: 0.5 * t, lambda x: x[0] ** 2 - 1),
}


def draw(name, seed, rows=1000):
    seen, dose, curve, effect = DESIGNS[name]
    rng = np.random.default_rng(seed)
    columns = pd.DataFrame(seen(x := rng.standard_normal((4, rows))).T).add_prefix("x")
    t = dose(rng, x)
    return columns.assign(t=t, y=curve(t) + effect(x) + rng.standard_normal(rows))


def score(name, method, seeds):
    grid = np.unique(np.quantile(draw(name, 2**31, 100_000).t, np.linspace(0.05, 0.95, 41)))
    truth, runs = DESIGNS[name][2](grid), []
    for seed in seeds:
        table = cc.dose_response("y ~ dose(t) + .", draw(name, seed), method, grid=grid).tidy()
        covered = (table.conf_low <= truth) & (truth <= table.conf_high)
        runs.append({"rmse": np.sqrt(np.mean((table.estimate - truth) ** 2)), "pointwise": covered.mean()})
    return pd.DataFrame(runs).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"draws": 100, "start": 0, "method": "ebal"}.items():
        parser.add_argument(f"--{option}", type=type(default), default=default)
    args = parser.parse_args()
    warnings.simplefilter("ignore", cc.CausalCurveWarning)
    seeds, kind = range(args.start, args.start + args.draws), METHODS[args.method]
    methods = {"moments=1": kind(moments=1), "chosen": kind()}
    rows = {name: pd.concat({key: score(name, own, seeds) for key, own in methods.items()}) for name in DESIGNS}
    print(pd.DataFrame(rows).T.round(3).to_string())
