"""One pandas frame in each engine, and the checks that every engine must pass."""

from contextlib import contextmanager
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support import confounded

import causalcurve as cc
from causalcurve.backends import kept, streams
from causalcurve.data import partitioned

FORMULA = "y ~ dose(t) + x1 + ns(x2, 3) + g + factor(k) + again"
KNOTS = cc.Spline(knots=[-3, -1, 0, 1, 3])
FIXED = cc.EntropyBalancing(moments=1, smoother=KNOTS)
ROLES = {"weights": "s", "cluster": "c"}


def mixed(size=1500):
    """With missing values, a level that only the last rows have, a redundant column, weights, clusters and groups."""
    data, row = confounded(size), np.arange(size)
    data = data.assign(g=np.where(row >= size - 60, "rare", np.where(row % 2, "a", "b")), k=row * 5 // size // 2)
    data = data.assign(again=2 * data.x1, x1=data.x1.mask(np.isin(row, [5, 700])), s=1.0 + row % 3)
    return data.assign(c=[f"c{number % 45}" for number in row], side=np.where(row % 5 < 2, "left", "right"))


@contextmanager
def as_if_large():
    """So that a few rows take the way of many: cut into parts, and left with their engine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "MOST_HELD_CELLS", 0)
        patch.setattr(streams, "PART_CELLS", 4000)
        patch.setattr(kept, "FEWEST_MAPPED_BYTES", 1000)
        patch.setattr(partitioned, "MOST_GATHERED", 0)
        yield


def is_partitioned(fit):
    return not any(sample.rows.in_memory for sample in fit._results.samples)


def assert_agree(fit, other, tolerance=1e-8):
    tables = (one.tidy().select_dtypes("number").to_numpy() for one in (fit, other))
    np.testing.assert_allclose(*tables, rtol=tolerance, atol=tolerance)


def awkward(size=1500):
    """A formula, and an Arrow table of many types under odd names. Nulls and levels come in runs, as after a sort."""
    data, row, rng = confounded(size), np.arange(size), np.random.default_rng(1)
    early, late = row < 450, row >= size - 40
    columns = {
        "y": pa.array(np.where(row == 900, np.nan, data.y), mask=row == 901),
        "the dose": pa.array(data.t, pa.float32()),
        "a.b": pa.array([Decimal(f"{value:.2f}") for value in data.x1], pa.decimal128(8, 2)),
        '^"q".*$': pa.array(rng.integers(9, size=size), pa.int8(), mask=row == 1300),
        "select": pa.array(rng.random(size) < 0.5, mask=row == 1000),
        "âge": pa.array(np.datetime64("2020-01-01") + rng.integers(900, size=size), mask=row == 1100),
        "seen": pa.array(rng.integers(10**15, 2 * 10**15, size=size), pa.timestamp("us", "UTC")),
        "text": pa.array(np.where(late, "late", rng.choice(["u", " v", "v"], size)), mask=early),
        "kind": pa.array(np.where(late[::-1] | (row % 7 == 0), "z", rng.choice(["m", "n"], size))).dictionary_encode(),
        "unused": pa.array([[1]] * size),
    }
    return "y ~ dose(`the dose`) + . - unused", pa.table(columns)
