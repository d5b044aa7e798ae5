"""Whether the sensitivity bounds hold the truth when a confounder of the stated strength is withheld.

python benchmarks/report_sensitivity.py [--method doubly_robust] [--draws 500] [--rows 1000] [--workers -1]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

import causalcurve as cc
from causalcurve.core.splines import NaturalSpline
from causalcurve.formula.build import build_sample
from causalcurve.nuisance.crossfit import CrossFitting
from causalcurve.nuisance.learned_dose import ExpectedDose
from causalcurve.nuisance.representer import Representer

FORMULA = "y ~ dose(t) + ."
GRID = np.linspace(-1.5, 1.5, 7)
SEEN, HIDDEN, ON_OUTCOME = 0.4, 0.35, 0.8  # the dose's loadings on what is seen and on u, and the outcome's on u
TOTAL = 1 + SEEN**2 + HIDDEN**2
OUTCOME_SHARE = ON_OUTCOME**2 / (ON_OUTCOME**2 + 1 + HIDDEN**2)


def mean_square_weight(t, explained):
    """E[w^2 | T = t], when covariates explain this much of the variance of a normal dose."""
    left = TOTAL - explained
    return (
        stats.norm.pdf(t, 0, TOTAL**0.5)
        * left
        * np.sqrt(2 * np.pi / (left - explained))
        * np.exp(t**2 / (left - explained) / 2)
    )


def draw(rows, seed):
    rng = np.random.default_rng(seed)
    x, (u, dose_noise, noise) = rng.normal(size=(rows, 4)), rng.normal(size=(3, rows))
    t = SEEN * x.sum(axis=1) / 2 + HIDDEN * u + dose_noise
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=np.sin(t) + x[:, 0] + ON_OUTCOME * u + noise)


def representer_ratio(data, seed):
    """The estimated size of the representer over its true size, on average over the grid."""
    sample, basis = build_sample(FORMULA, data, {}), NaturalSpline(np.linspace(-1.5, 1.5, 4))
    doses = sample.doses.where(np.abs(sample.doses.values) <= 1.5)
    kernel = basis(GRID) @ np.linalg.pinv(basis(doses.values)) * len(data)
    true = np.sqrt(kernel**2 @ mean_square_weight(doses.values, SEEN**2) / len(data))
    return np.mean(
        np.linalg.norm(
            Representer.fit(
                sample, doses, basis, ExpectedDose.fit(sample, cc.learners.Stack(), CrossFitting.deal(sample, 10, seed))
            )(GRID, 0),
            axis=0,
        )
        / true
    )


def score(seed, args):
    warnings.simplefilter("ignore", cc.CausalCurveWarning)
    data = draw(args.rows, seed)
    fit = cc.dose_response(FORMULA, data, args.method, grid=GRID, progress=False)
    shares = 1 - mean_square_weight(GRID, SEEN**2) / mean_square_weight(GRID, SEEN**2 + HIDDEN**2)
    curve = pd.concat(fit.sensitivity(OUTCOME_SHARE, share).tidy(t) for t, share in zip(GRID, shares, strict=True))
    slope = fit.sensitivity(OUTCOME_SHARE, dose_r2=HIDDEN**2 / (1 + HIDDEN**2)).average_slope(over=(-1.5, 1.5))
    truths = {"curve": np.sin(GRID), "average slope": np.cos(data.t[data.t.abs() <= 1.5]).mean()}

    def holds(table, kind, truth):
        return ((table[f"{kind}_low"] <= truth) & (truth <= table[f"{kind}_high"])).all()

    result = {}
    for (name, truth), plain, bounded in zip(
        truths.items(), (fit.tidy(), fit.average_slope(over=(-1.5, 1.5))), (curve, slope), strict=True
    ):
        result[f"{name}: the fit's own intervals"] = holds(plain, "conf", truth)
        result[f"{name}: bounds"] = holds(bounded, "bound", truth)
        result[f"{name}: bounds with 95% limits"] = holds(bounded, "conf", truth)
    bias = (slope.estimate - truths["average slope"]) / (slope.bound_high - slope.estimate)
    return result | {
        "average slope: bias over its bound": bias[0],
        "representer over its true size": representer_ratio(data, seed),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"method": "doubly_robust", "draws": 500, "start": 0, "rows": 1000, "workers": -1}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    runs = Parallel(args.workers)(delayed(score)(seed, args) for seed in range(args.start, args.start + args.draws))
    print(pd.DataFrame(runs).mean().round(3).to_string())
