"""Coverage of `cc.did`'s 95% intervals and bands, and how often its pre-trend test rejects a true hypothesis at 5%.

python benchmarks/did_coverage.py [--draws 300] [--first-seed 0] [DESIGN ...]
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import causalcurve as cc

GRID = np.linspace(0.1, 1.9, 19)
DESIGNS = {
    "three cohorts": {},
    "covariates": {"confounded": True},
    "40 clusters": {"clusters": 40},
    "20% missing": {"missing": 0.2},
    "150 units": {"n": 150},
    "19 small cohorts": {"n": 120, "periods": 20, "cohorts": range(2, 21)},
    "no never treated": {"untreated": 0},
    "no untreated": {"untreated": 0, "cohorts": [4]},
}


def covered(table, truth, kind="conf"):
    return ((table[f"{kind}_low"] <= truth) & (truth <= table[f"{kind}_high"])).to_numpy()


def one_draw(seed, options):
    design = cc.simulate.panel(seed=seed, **options)
    cluster = "cluster" if "clusters" in options else None
    # Named, since the test that would choose it rejects in 5% of draws.
    control = cc.QuasiUntreated() if len(options.get("cohorts", ())) == 1 else "not_yet"
    did = cc.did(design.formula, design.data, unit="id", time="year", cluster=cluster, control=control, progress=False)
    grid = GRID[(design.data.d[design.data.d > 0].min() <= GRID) & (design.data.d.max() >= GRID)]
    curve, events = did.tidy(at=grid), did.event_study().tidy()
    path = design.event_study.loc[events.event_time].to_numpy()
    return {
        "curve": covered(curve, design.truth(grid)).mean(),
        "band": covered(curve, design.truth(grid), "band").all(),
        "average effect": covered(did.average_effect(), design.average_effect).item(),
        "average slope": covered(did.average_slope(), design.average_slope).item(),
        "event study": covered(events, path).mean(),
        "event band": covered(events, path, "band").all(),
        "pre-trend test": did.test("pretrends").p_value < 0.05,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore", cc.CausalCurveWarning)
    rows = {}
    for name in args.designs:
        start, seeds = time.process_time(), range(args.first_seed, args.first_seed + args.draws)
        rows[name] = 100 * pd.DataFrame([one_draw(seed, DESIGNS[name]) for seed in seeds]).mean()
        rows[name]["CPU seconds"] = time.process_time() - start
    print(pd.DataFrame(rows).T.round(1).to_string())
