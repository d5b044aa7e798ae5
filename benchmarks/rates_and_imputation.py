"""Coverage of 95% intervals for rates, shares and imputed confounders, on 1,000 rows.

python benchmarks/rates_and_imputation.py [--method doubly_robust] [--draws 200] [design ...]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

import causalcurve as cc

NAMED = {"ebal": cc.EntropyBalancing(moments=1)}

ROWS, GRID = 1000, np.linspace(-1.5, 1.5, 7)
NORMAL = special.ndtri((np.arange(20_000) + 0.5) / 20_000)


def rate(rng, scatter=0.0, inequality=0.5):
    """Larger areas have higher rates, and higher doses."""
    x, z, noise, size = rng.normal(size=(4, ROWS))
    t, pop = 0.5 * x + noise, np.ceil(np.exp(6 + 0.5 * x + inequality * size))
    mean = 0.02 * np.exp(0.3 * np.sin(t) + 0.3 * x + 0.2 * z + rng.normal(-(scatter**2) / 2, scatter, ROWS))
    data = pd.DataFrame({"deaths": rng.poisson(pop * mean), "pop": pop, "t": t, "x": x, "z": z})
    truth = 0.02 * np.exp(0.3 * np.sin(GRID) + 0.3 * 0.5 + (0.3**2 + 0.2**2) / 2)
    return "deaths ~ dose(t) + x + z + offset(log(pop))", data, {}, truth


def share(rng):
    x, noise = rng.normal(size=(2, ROWS))
    t, trials = 0.5 * x + noise, rng.poisson(20 * np.exp(0.5 * x))
    wins = rng.binomial(trials, special.expit(np.sin(t) + 0.7 * x - 1))
    truth = special.expit(np.sin(GRID)[:, None] + 0.7 * (NORMAL + 0.5) - 1).mean(axis=1)
    data = pd.DataFrame({"wins": wins, "losses": trials - wins, "t": t, "x": x})
    return "cbind(wins, losses) ~ dose(t) + x", data, {}, truth


def missing(rng, confounder=lambda x: x, effect=lambda x, t: x, mode="impute"):
    """30% of the confounder is missing, most often where the outcome is high."""
    x, z, dose_noise, noise = rng.normal(size=(4, ROWS))
    x, population = confounder(x), confounder(NORMAL)
    t = 0.5 * (x - population.mean()) / population.std() + dose_noise
    y = np.sin(t) + effect(x, t) + 0.5 * z + noise
    lost = rng.random(ROWS) < special.expit(1.2 * (y - y.mean()) / y.std() - 1.08)
    data = pd.DataFrame({"y": y, "t": t, "x": np.where(lost, np.nan, x), "z": z})
    truth = np.sin(GRID) + [effect(population, dose).mean() for dose in GRID]
    return "y ~ dose(t) + x + z", data, {"missing": mode}, truth


DESIGNS = {
    "rate": rate,
    "rate, overdispersed": lambda rng: rate(rng, scatter=0.4),
    "rate, uneven areas": lambda rng: rate(rng, scatter=0.2, inequality=1.2),
    "share": share,
    "imputed": missing,
    "dropped": lambda rng: missing(rng, mode="drop"),
    "imputed, binary": lambda rng: missing(rng, lambda x: 2.0 * (x > 0.3)),
    "imputed, skewed": lambda rng: missing(rng, lambda x: np.exp(0.6 * x)),
    "imputed, curved": lambda rng: missing(rng, effect=lambda x, t: x * (1 + 0.3 * t) + 0.4 * x**2),
}


def score(design, method, seed):
    warnings.simplefilter("ignore", cc.CausalCurveWarning)
    formula, data, options, truth = DESIGNS[design](np.random.default_rng(seed))
    table = cc.dose_response(formula, data, NAMED.get(method, method), grid=GRID, progress=False, **options).tidy()
    return {
        "coverage": 100 * ((table.conf_low <= truth) & (truth <= table.conf_high)).mean(),
        "band": 100 * ((table.band_low <= truth) & (truth <= table.band_high)).all(),
        "error": np.sqrt(np.mean((table.estimate - truth) ** 2)),
        "std_error": table.std_error.mean(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    for name, default in {"method": "doubly_robust", "draws": 200, "start": 0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    for design in args.designs:
        runs = Parallel(-1)(delayed(score)(design, args.method, args.start + seed) for seed in range(args.draws))
        print(f"{design}:", *(f"{name} {value:.3g}" for name, value in pd.DataFrame(runs).mean().items()), flush=True)
