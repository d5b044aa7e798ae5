"""Units, the order of rows and columns, and the names of levels change nothing."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from methods import VARIANTS, fit_with
from numpy.testing import assert_allclose
from support import confounded

import causalcurve as cc
from causalcurve.methods.base import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::causalcurve.CausalCurveWarning")
DETERMINISTIC = ["ebal", "stable", "cbgps", "ipw", "subclass", "unadjusted", "ebal-approximate", "gps-quadratic"]
SEEDED = ["doubly_robust", "gps", "dml", "plugin", "admit", "vcnet", "drnet", "scigan", "ebal-loess", "ebal-gam"]

seeds = st.integers(0, 10**6)
scales = st.lists(st.floats(-6, 6), min_size=4, max_size=4).map(lambda exponents: 10 ** np.array(exponents))


def draw(seed, skewed):
    data = confounded(400, seed)
    return data.assign(t=np.exp(data.t) if skewed else data.t, g=np.array(list("abc"))[np.arange(400) % 3])


def curve(method, data, formula="y ~ dose(t) + x1 + x2 + g", **options):
    return fit_with(method, data, formula, grid=None, **options).tidy(intervals=method in DETERMINISTIC)


def test_every_method_is_here():
    assert set(METHODS) <= {*DETERMINISTIC, *SEEDED} <= {*METHODS, *VARIANTS}


@pytest.mark.parametrize("method", DETERMINISTIC + SEEDED)
@settings(max_examples=2)
@given(seeds, scales, st.booleans())
def test_units(method, seed, scale, skewed):
    data = draw(seed, skewed and method not in ("cbgps", "ebal-approximate"))
    moved = data.assign(**(data[["y", "t", "x1", "x2"]] + 100) * scale)
    table, expected = curve(method, moved), curve(method, data)
    assert_allclose(table.dose / scale[1] - 100, expected.dose, atol=1e-9)
    # Only in its own units can a skewed dose be log-normal, so gps may choose another model.
    tolerance = 0.3 if skewed and method == "gps" else 1e-3
    for column in {"estimate", "conf_low", "band_high"} & set(table):
        assert_allclose(table[column] / scale[0] - 100, expected[column], atol=tolerance)


@pytest.mark.parametrize(
    "method", [name for name in DETERMINISTIC + SEEDED if name not in ("vcnet", "drnet", "scigan")]
)
@settings(max_examples=2)
@given(seeds, st.permutations(["x1", "x2", "g"]), st.permutations("abc"), st.sampled_from([-1, 1]))
def test_order_signs_and_reference_level(method, seed, terms, levels, sign):
    data = draw(seed, skewed=False)
    moved = data.assign(g=data.g.map(dict(zip("abc", levels, strict=True))), x1=sign * data.x1)
    table = curve(method, moved.sample(frac=1, random_state=seed), f"y ~ dose(t) + {' + '.join(terms)}")
    expected = curve(method, data)
    assert np.sqrt(np.mean((table.estimate - expected.estimate) ** 2)) < (1e-5 if method in DETERMINISTIC else 0.15)


@pytest.mark.parametrize("method", DETERMINISTIC)
@settings(max_examples=2)
@given(seeds)
def test_whole_number_weights_repeat_rows(method, seed):
    data, options = draw(seed, skewed=False), VARIANTS.get(method) or METHODS[method]()
    data["w"] = np.random.default_rng(seed).integers(0, 4, 400)
    if hasattr(options, "smoother"):
        options = replace(options, smoother=cc.Spline(knots=[-2, -0.5, 0.5, 2]))
    weighted = fit_with(options, data, weights="w").tidy(intervals=False)
    assert_allclose(weighted, fit_with(options, data.loc[data.index.repeat(data.w)]).tidy(intervals=False), atol=1e-4)
