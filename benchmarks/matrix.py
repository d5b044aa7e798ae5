"""Seconds for every method's fit and result calls, on frames of several shapes. Each cell has its own process (Linux).

python benchmarks/matrix.py [--methods ebal gps] [--shapes 20k levels] [--calls fit summary] [--cap 120]
"""

import argparse
import io
import signal
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
from joblib.externals.loky import get_reusable_executor
from timing import peak_gigabytes

import causalcurve as cc
from causalcurve.methods.base import METHODS

FORMULA = "spend ~ dose(price) + . - half - shop"
REFITS = 4
SHAPES = {
    "500": {"rows": 500},
    "20k": {"rows": 20_000},
    "200k": {"rows": 200_000},
    "wide": {"rows": 5_000, "extra": 300},
    "levels": {"rows": 20_000, "levels": 500},
    "levels-200k": {"rows": 200_000, "levels": 500},
}
VARIANTS = {"loess": cc.EntropyBalancing(smoother="loess"), "gam": cc.EntropyBalancing(smoother="gam")}


def customers(rows, extra=0, levels=4, seed=0):
    """Columns of every common kind, `extra` weak numeric ones, and a factor of so many `levels`."""
    rng = np.random.default_rng(seed)
    age, income, visits = rng.uniform(18, 80, rows), rng.lognormal(10, 0.5, rows), rng.poisson(3, rows)
    member, region, weak = rng.random(rows) < 0.3, rng.permutation(rows) % levels, rng.normal(size=(rows, 3 + extra))
    local, habit = rng.normal(size=levels)[region], weak.sum(axis=1) / (3 + extra) ** 0.5
    price = 10 + age / 70 + 0.1 * visits - 0.3 * member + 0.15 * local + 0.15 * habit + rng.normal(size=rows)
    spend = 20 * np.tanh((11 - price) / 2) + 4 * np.log(income) + age / 9 + (3 + price / 4) * member + local + habit
    named = {"age": age, "income": income, "visits": visits, "member": member, "region": np.char.mod("r%d", region)}
    roles = {"half": rng.integers(2, size=rows), "shop": rng.integers(rows // 10, size=rows)}
    return pd.DataFrame(weak).add_prefix("z").assign(**named, **roles, price=price, spend=rng.normal(spend, 6))


def draw(fit):
    fit.plot().figure.savefig(io.BytesIO())
    plt.close()


def calls(method, data):
    """In order, as a user would make them. `intervals` is the first table, which may need refits."""
    frame, held = pl.from_pandas(data), {}

    def fit(given=data, **options):
        made = cc.dose_response(FORMULA, given, VARIANTS.get(method, method), progress=False, n_jobs=-1, **options)
        made.tidy(intervals=False)
        return made

    return {
        "fit": lambda: held.update(fit=fit()),
        "intervals": lambda: held["fit"].tidy(),
        "summary": lambda: str(held["fit"].summary()),
        "plot": lambda: draw(held["fit"]),
        "predict": lambda: held["fit"].predict(data),
        "sensitivity": lambda: held["fit"].sensitivity().summary(),
        "bootstrap": lambda: held["fit"].bootstrap(REFITS).tidy(),
        "polars": lambda: fit(frame),
        "by": lambda: fit(by="half"),
        "cluster": lambda: fit(cluster="shop"),
    }


def give_up(*_):
    raise TimeoutError


def attempt(call, cap):
    signal.alarm(cap)
    start = time.perf_counter()
    try:
        call()
        return f"{time.perf_counter() - start:.3g}"
    except cc.CausalCurveError:
        return "refused"
    except TimeoutError:
        return f">{cap}"
    except KeyError:  # there is no fit to ask
        return ""
    finally:
        signal.alarm(0)


def measure(method, shape, wanted, cap):
    warnings.simplefilter("ignore", cc.CausalCurveWarning)
    signal.signal(signal.SIGALRM, give_up)
    plt.switch_backend("Agg")
    calls(method, customers(400))["fit"]()  # pays for imports
    draw(cc.dose_response(FORMULA, customers(400), "unadjusted"))
    row, todo = {"method": method, "shape": shape}, calls(method, customers(**SHAPES[shape], seed=1))
    peak = peak_gigabytes()
    for name in ["fit", *(name for name in todo if name != "fit" and (not wanted or name in wanted))]:
        row[name] = attempt(todo[name], cap)
        if name == "fit":
            row["fit GB"] = f"{peak():.2f}"
    get_reusable_executor().shutdown(kill_workers=True)  # this process would otherwise wait for its idle workers
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=[*METHODS, *VARIANTS])
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES))
    parser.add_argument("--calls", nargs="+")
    parser.add_argument("--cap", type=int, default=120, help="seconds after which a call is given up")
    args = parser.parse_args()
    for number, cell in enumerate((method, shape) for method in args.methods for shape in args.shapes):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            row = pool.submit(measure, *cell, args.calls, args.cap).result()
        for line in [row.keys()] * (number == 0) + [row.values()]:
            print(*(text.ljust(13 if place == 0 else 11) for place, text in enumerate(line)), flush=True)
