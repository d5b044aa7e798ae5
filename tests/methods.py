"""Every method, in forms quick enough to test."""

import pytest
from support import AT, FORMULA

import causalcurve as cc
from causalcurve.methods.base import METHODS

VARIANTS = {
    "ebal-loess": cc.EntropyBalancing(smoother="loess"),
    "ebal-gam": cc.EntropyBalancing(smoother="gam"),
    "ebal-approximate": cc.EntropyBalancing(tolerance=0.01, max_weight=8),
    "gps-quadratic": cc.HiranoImbens.paper(),
    "gps-flexible": cc.HiranoImbens(dose_model="stack"),
    "dml-lasso": cc.ColangeloLee(learner="lasso"),
    # In place of defaults whose intervals take many slow refits.
    "admit": cc.ADMIT(steps=200, members=2, sparsity=1.2, reweighting=0.5),
    "vcnet": cc.VCNet(steps=120, width=8, learning_rate=0.02, batch_size=128),
    "drnet": cc.DRNet(steps=120, width=8, learning_rate=0.02, batch_size=128),
    "scigan": cc.SCIGAN(steps=40, width=4, batch_size=32),
    "plugin": cc.PlugIn(learner="lasso"),
}
every_method = pytest.mark.parametrize("method", list(METHODS | VARIANTS))
BASELINES = ["vcnet", "drnet", "scigan"]
NETWORKS = ["admit", *BASELINES]
# The baseline networks refuse what they cannot do, which their own tests check.
all_but_baselines = pytest.mark.parametrize("method", [name for name in METHODS | VARIANTS if name not in BASELINES])


def fit_with(method, data, formula=FORMULA, **options):
    return cc.dose_response(formula, data, VARIANTS.get(method, method), progress=False, **{"grid": AT} | options)
