"""WeightIt's entropy balancing from the formula to tidy(), beside its peers. Needs `pip install ebal`; R is optional.

python benchmarks/ebal_speed.py
"""

import subprocess
import sys

import pandas as pd
from ebal import ebal_con
from timing import linear_dose, seconds, seconds_in_r

import causalcurve as cc

R_PACKAGES = ["WeightIt", "adrftools", "splines"]
R_CURVE = """
W <- weightit(f, d, method = "ebal")
fit <- glm_weightit(y ~ ns(t, 4), d, weightit = W{options})
plot(adrf(fit, treat = "t", n = 51))
"""


def compare(rows, covariates, refits):
    data = linear_dose(rows, covariates)

    def ours():
        fit = cc.dose_response("y ~ dose(t) + .", data, cc.EntropyBalancing(moments=1), progress=False)
        return (fit.bootstrap(refits) if refits else fit).tidy()

    def pypi():
        return ebal_con(PCA=False, print_level=-1, max_moment_treat=1).ebalance(data.t, data.filter(like="x"))

    times = {
        "causalcurve": seconds(ours),
        "ebal, weights only": None if refits else seconds(pypi, 1),
        "WeightIt + adrftools": seconds_in_r(
            R_PACKAGES, R_CURVE.format(options=f", vcov = 'BS', R = {refits}" if refits else ""), data
        ),
    }
    speed_up = times["WeightIt + adrftools"] / times["causalcurve"]
    return {"rows": rows, "covariates": covariates, "refits": refits, **times, "speed-up over R": speed_up}


if __name__ == "__main__":
    jobs = [(1_000, 5, 0), (10_000, 20, 0), (100_000, 20, 0), (10_000, 20, 200)]
    print(pd.DataFrame([compare(*job) for job in jobs]).round(3).to_string(index=False))
    start_and_import = seconds(lambda: subprocess.run([sys.executable, "-c", "import causalcurve"], check=True))
    print(f"Starting Python and importing causalcurve: {start_and_import:.2f} s")
