"""CPU seconds for a curve with its band, its slope with a band, and both averages, on 50,000 units and 6 periods.

moderndid is timed too, where it is installed.
"""

import importlib.util
import time

import numpy as np

import causalcurve as cc

data = cc.simulate.panel(50_000).data
data["d"] = data.groupby("id").d.transform("max")


def ours(smoother):
    did = cc.did("y ~ dose(d)", data, unit="id", time="year", first_treated="g", smoother=smoother)
    return did.tidy(), did.slope().tidy(), did.average_effect(), did.average_slope()


def median_seconds(run):
    run()
    times = []
    for _ in range(5):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return np.median(times)


runs = {"cc.did": lambda: ours("spline"), "cc.did, cubic": lambda: ours(cc.BSpline())}
if importlib.util.find_spec("moderndid"):
    import moderndid
    import polars

    frame, doses = polars.from_pandas(data), np.linspace(0.1, 1.9, 50)
    runs["moderndid, cubic, 200 draws"] = lambda: moderndid.cont_did(
        frame, "y", "year", "id", "g", "d", dvals=doses, cband=True, biters=200, random_state=0
    )
for name, run in runs.items():
    print(f"{name}: {median_seconds(run):.2f}")
