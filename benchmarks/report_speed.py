"""Processor milliseconds for each table and test of a fit: at the first call on a fresh fit, and at later ones.

python benchmarks/report_speed.py [--method ebal] [--rows 10000]
"""

import argparse
import pickle
import statistics
import time
from contextlib import suppress

import pandas as pd
from timing import linear_dose

import causalcurve as cc
from causalcurve.formula.build import build_sample

FORMULA = "y ~ dose(t) + ."
CALLS = {
    "tidy": lambda fit: fit.tidy(),
    "summary": lambda fit: fit.summary().to_latex(),
    "average_slope": lambda fit: fit.average_slope(),
    "test": lambda fit: fit.test("linear"),
    "projection": lambda fit: fit.projection("quadratic"),
    "effect": lambda fit: fit.effect(0, 1),
    "best_dose": lambda fit: fit.best_dose(),
    "dose_for": lambda fit: fit.dose_for(0.5),
    "balance": lambda fit: fit.balance(),
    "overlap": lambda fit: fit.overlap(),
    "diagnostics": lambda fit: fit.diagnostics(),
    "compare": lambda fit: cc.compare({"a": fit, "b": fit}).to_latex(),
    "equal_groups": lambda fit: fit.test("equal_groups"),
    "sensitivity": lambda fit: fit.sensitivity().summary(),
}


def milliseconds(call, *args):
    start = time.process_time()
    call(*args)
    return 1000 * (time.process_time() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="ebal")
    parser.add_argument("--rows", type=int, default=10_000)
    args = parser.parse_args()
    data = linear_dose(args.rows, 20).assign(g=lambda frame: frame.index % 2)
    stored = {
        by: pickle.dumps(cc.dose_response(FORMULA, data, args.method, by=by, progress=False)) for by in (None, "g")
    }
    times = {}
    for name, call in CALLS.items():
        with suppress(cc.CausalCurveError):
            fits = [pickle.loads(stored["g" if name == "equal_groups" else None]) for _ in range(3)]
            times[name] = {
                when: statistics.median(milliseconds(call, fit) for fit in fits) for when in ("first", "later")
            }
    print(pd.DataFrame(times).T.round(1).to_string())
    wide = milliseconds(build_sample, FORMULA, linear_dose(1000, 4000), {})
    print(f"A dot over 4,000 columns of 1,000 rows: {wide:.0f}")
