"""Coverage on panels with fixed effects or two-way clusters, and the time for a million rows.

python benchmarks/fixed_effects.py [draws] [design ...]
python benchmarks/fixed_effects.py speed
"""

import resource
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import causalcurve as cc

BOTH = "y ~ dose(t) + x | firm + year"
AT = np.linspace(-1.5, 1.5, 7)
TWO_WAY = {"cluster": ["firm", "year"]}
POOLED = {"firms": 60, "years": 30, "driven": 0, "formula": "y ~ dose(t) + x", "options": TWO_WAY}
DESIGNS: dict[str, dict[str, Any]] = {
    "line": {},
    "sine": {"curve": "sine"},
    "two periods": {"curve": "sine", "firms": 800, "years": 2},
    "unbalanced, with singletons": {"curve": "sine", "firms": 900, "years": 4, "kept": 0.45},
    "40 firms, persistent errors": {"firms": 40, "years": 25, "persistence": 0.8},
    "12 firms, 60 years": {"firms": 12, "years": 60, "persistence": 0.8},
    "curved confounding": {"confounding": "curved"},
    "effect varies with x": {"confounding": "moderated"},
    "slopes vary with the firm": {"confounding": "firm slopes"},
    "state^year": {"curve": "sine", "formula": "y ~ dose(t) + x | firm + state^year", "state_shocks": 1},
    "sampling weights": {"curve": "sine", "options": {"weights": "w"}},
    "imputed x": {"options": {"missing": "impute", "imputations": 5}, "lost": 0.3, "firms": 150},
    "binary": {"outcome": "binary"},
    "counts, poisson": {"outcome": "count", "options": {"family": "poisson"}},
    "counts, no family": {"outcome": "count"},
    "two-way, 30 years": {"firms": 60, "years": 30, "persistence": 0.6, "year_slopes": 0.2, "options": TWO_WAY},
    "two-way, 6 years": {"persistence": 0.6, "year_slopes": 0.2, "options": TWO_WAY},
    "two-way, no effects": POOLED,
    "two-way, ebal": POOLED | {"method": "ebal"},
    "one cohort, with controls": {"adoption": True},
}


def panel(
    seed: int,
    firms: int = 300,
    years: int = 6,
    *,
    curve: str = "line",
    confounding: str = "linear",
    outcome: str = "normal",
    persistence: float = 0,
    year_slopes: float = 0,
    state_shocks: float = 0,
    driven: float = 1,
    kept: float = 1,
    lost: float = 0,
    adoption: bool = False,
    two_way: bool = False,
) -> tuple[pd.DataFrame, Callable[[np.ndarray], np.ndarray]]:
    """With the true curve. Shocks that no cluster allows for are the same in every draw, as fixed effects are."""
    rng, fixed, shape = np.random.default_rng(seed), np.random.default_rng(0), (firms, years)
    firm, year = np.indices(shape)

    def persistent() -> np.ndarray:
        values = rng.normal(size=shape)
        for now in range(1, years):
            values[:, now] = persistence * values[:, now - 1] + np.sqrt(1 - persistence**2) * values[:, now]
        return values

    def shocks(random: bool, size: tuple[int, ...]) -> np.ndarray:
        values = (rng if random else fixed).normal(size=size)
        return values if random else values - values.mean()

    a, b = rng.normal(size=(firms, 1)), 0.5 * shocks(two_way, (years,))
    local = state_shocks * shocks(False, (20, years))[firm % 20, year]
    x = 0.6 * rng.normal(size=(firms, 1)) + 0.8 * rng.normal(size=shape)
    of_x = 0.7 * (x**2 - 1) if confounding == "curved" else x
    t = driven * (0.8 * a + 0.6 * b + 0.5 * local) + 0.4 * of_x + persistent()
    t += (1 - driven) * 0.5 * (rng.normal(size=(firms, 1)) + rng.normal(size=years))
    if adoption:
        t = (year >= years / 2) * (a + rng.normal(size=a.shape) > -0.7) * 2 * expit(a + rng.normal(size=a.shape))

    def f(dose: np.ndarray) -> np.ndarray:
        return np.sin(1.5 * dose) if curve == "sine" else 0.5 * dose

    mean = f(t) + year_slopes * rng.normal(size=years) * t + a + b + local + of_x
    mean += 0.4 * x * t * (confounding == "moderated")
    mean += 0.3 * a * t * (confounding == "firm slopes")
    others = np.random.default_rng(1).normal(scale=np.sqrt(2), size=(100_000, 1, 1)) + b[:, None] if firms < 5000 else 0
    y, truth = mean + persistent(), f
    if outcome == "binary":
        y, truth = rng.binomial(1, expit(mean)), lambda at: expit(others + f(at)).mean(axis=(0, 1))
    if outcome == "count":
        y = rng.poisson(np.exp(0.6 * mean) * rng.gamma(4, 1 / 4, shape))
        truth = lambda at: np.exp(0.6 * f(at) + 0.36) * np.exp(0.6 * b).mean()  # noqa: E731
    columns = {"y": y, "t": t, "x": np.where(rng.random(shape) < lost, np.nan, x), "firm": firm, "year": 2000 + year}
    columns |= {"state": firm % 20, "w": rng.uniform(0.2, 3, (firms, 1)) + 0 * year}
    data = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return data[rng.random(len(data)) < kept], truth


def coverage(name: str, draws: int) -> dict[str, Any]:
    design = dict(DESIGNS[name])
    formula, options = design.pop("formula", BOTH), design.pop("options", {})
    method = design.pop("method", "doubly_robust")
    at, rows = np.r_[0, np.linspace(0.4, 1.6, 6)] if design.get("adoption") else AT, []
    for seed in range(draws):
        data, truth = panel(seed, two_way=options is TWO_WAY, **design)
        fit = cc.dose_response(formula, data, method, grid=at, progress=False, **options)
        table, true, change = fit.tidy(), truth(at), fit.effect(at[1], at[-2]).tidy().iloc[0]
        rise = true[-2] - true[1]
        rows.append(
            {
                "curve": ((table.conf_low < true) & (true < table.conf_high)).mean(),
                "band": ((table.band_low < true) & (true < table.band_high)).all(),
                "effect": change.conf_low < rise < change.conf_high,
                "warned": "Warning" in str(fit),
                "error": change.estimate - rise,
                "std_error": change.std_error,
            }
        )
    found = pd.DataFrame(rows)
    shares = {key: round(100 * float(found[key].mean()), 1) for key in ("curve", "band", "effect", "warned")}
    sd, bias, std_error = float(found.error.std()), float(found.error.mean()), float(found.std_error.mean())
    return shares | {"bias/sd": round(bias / sd, 2), "se/sd": round(std_error / sd, 2)}


def speed() -> None:
    data = panel(0, 100_000, 10)[0]
    for options in ({"cluster": "firm"}, TWO_WAY):
        wall, cpu = time.perf_counter(), time.process_time()
        slope = cc.dose_response(BOTH, data, progress=False, **options).average_slope().iloc[0]
        print(
            f"{options}: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of CPU, peak "
            f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB; "
            f"slope {slope.estimate:.4f} ({slope.std_error:.4f})"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", cc.CausalCurveWarning)
    if sys.argv[1:] == ["speed"]:
        speed()
    else:
        for name in sys.argv[2:] or DESIGNS:
            print(f"{name:30}", coverage(name, int(sys.argv[1]) if sys.argv[1:] else 100), flush=True)
