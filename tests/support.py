"""Data and assertions that the tests share."""

import re
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import causalcurve as cc

SHARED = Path(__file__).resolve().parents[2] / "shared"
FORMULA = "y ~ dose(t) + x1 + x2"
AT = np.linspace(-1.5, 1.5, 7)

REAL = {
    "nhanes": (
        "nhanes3lead",
        "Math ~ dose(logBLL) + Age + Male + Race + PIR + Enough_Food + Smoke_in_Home + Smoke_Pregnant + NICU",
    ),
    "lottery": (
        "lottery",
        "yearn7 ~ dose(log(yearlpr)) + agew + male + educ + tixbot + workthen + yearw + "
        + " + ".join(f"xearn{year}" for year in range(1, 7)),
    ),
    "lalonde": ("lalonde", "re78 ~ dose(re75) + age + educ + race + married + nodegree + re74"),
    "nmes": (
        "nmes",
        "TOTALEXP ~ dose(packyears) + AGESMOKE + LASTAGE + MALE + factor(RACE3) + factor(beltuse) + factor(marital)"
        " + factor(SREGION) + factor(POVSTALB)",
    ),
    "jobcorps": ("jobcorps", "y ~ dose(d) + ."),
    "ads": (
        "ads",
        "Cont ~ dose(treat) + log_TotalPop + log_Inc + density + per_collegegrads + PercentOver65 + PercentHispanic"
        " + PercentBlack + CanCommute",
    ),
    "ihdp": ("ihdp_covariates", "nnhealth ~ dose(bw) + ."),
}
NHEFS = """wt82_71 ~ dose(smkintensity82_71) + sex + race + age + education
           + smokeintensity + smokeyrs + exercise + active + wt71"""


def shared_file(path):
    if not (SHARED / path).exists():
        pytest.skip(f"needs ../shared/{path}, which is not distributed with the project")
    return SHARED / path


def real(name):
    """A formula and its data."""
    if name == "nhefs":
        return NHEFS, cc.datasets.nhefs()
    file, formula = REAL[name]
    return formula, pd.read_csv(shared_file(f"data/{file}.csv{'.gz' * (name == 'ads')}"))


def reference(name):
    own = Path(__file__).parent / "reference" / f"{name}.csv"
    return pd.read_csv(own if own.exists() else shared_file(f"reference/{name}.csv"))


def confounded(n=500, seed=0, curve=np.sin):
    """The true curve is `curve`, and x1 confounds it."""
    rng = np.random.default_rng(seed)
    x1, x2, dose_noise, outcome_noise = rng.normal(size=(4, n))
    t = 0.5 * x1 + dose_noise
    return pd.DataFrame({"y": curve(t) + x1 + outcome_noise, "t": t, "x1": x1, "x2": x2})


def ebal(formula, data, **options):
    return cc.dose_response(formula, data, "ebal", **options)


def assert_same(fit, other, tolerance=1e-7):
    np.testing.assert_allclose(fit.tidy().to_numpy(), other.tidy().to_numpy(), rtol=tolerance, atol=tolerance)


@contextmanager
def unwarned():
    with warnings.catch_warnings():
        warnings.simplefilter("error", cc.CausalCurveWarning)
        yield


def told(fit, *patterns):
    """Makes the fit, which must both warn and say in its summary what matches every pattern."""
    with pytest.warns(cc.CausalCurveWarning, match=_all_of(patterns)):
        result = fit()
    assert re.search(_all_of(patterns), " ".join(result.summary().facts.values()))
    return result


def printed(result):
    """On one line."""
    return " ".join(str(result).split())


def _all_of(patterns):
    return "(?s)" + "".join(f"(?=.*{pattern})" for pattern in patterns)


def refused(*patterns):
    """The message must match every pattern."""
    return pytest.raises(cc.CausalCurveError, match=_all_of(patterns))
