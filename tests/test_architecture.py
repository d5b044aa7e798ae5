"""Imports flow in the order of the table in docs/architecture.md, and heavy libraries stay in their folders."""

import ast
import re
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pytest
from engines import as_if_large
from support import confounded

import causalcurve as cc
from causalcurve.formula import parse, tokens
from causalcurve.formula.build import build_sample
from causalcurve.inference.shapes import trapezoid_weights
from causalcurve.results import tables

ROOT = Path(__file__).resolve().parents[1]
LAYERS = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
ONLY_USER = {
    "formulaic": "formula",
    "narwhals": "formula",
    "torch": "neural",
    "dask": "backends",
    "pyspark": "backends",
}


def imported(folder):
    for path in (ROOT / "causalcurve" / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)


def test_every_folder_is_a_layer():
    assert set(LAYERS) == {path.parent.name for path in (ROOT / "causalcurve").glob("*/__init__.py")}


@pytest.mark.parametrize("folder", LAYERS)
def test_imports_flow_one_way(folder):
    modules = list(imported(folder))
    later = {*LAYERS[LAYERS.index(folder) + 1 :], "api"}
    assert not later & {module[1] for module in modules if module[0] == "causalcurve"}
    assert all(ONLY_USER.get(module[0], folder) == folder for module in modules)


@pytest.mark.parametrize("partitions", [0, 3])
@as_if_large()
def test_a_role_is_one_entry(monkeypatch, partitions):
    for module in (tokens, parse):
        monkeypatch.setattr(module, "ROLE_MARKERS", (*tokens.ROLE_MARKERS[:2], "instrument"))
    data = confounded().assign(x2=lambda data: data.x2.mask(data.index < 7))
    given = dd.from_pandas(data, partitions) if partitions else data
    sample = build_sample("y ~ dose(t) + . + instrument(x2) + instrument(exp(x2))", given, {})
    assert sample.terms == ("x1",)
    np.testing.assert_allclose(sample.collect().roles["instrument"], np.c_[data.x2, np.exp(data.x2)][7:])


def test_the_estimand_in_the_docs_works_as_written():
    code = re.search(r"```python\n(def area.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)[1]
    exec(f"from __future__ import annotations\n{code}", scope := {"np": np, "trapezoid_weights": trapezoid_weights})
    fit = cc.dose_response("y ~ dose(t) + x1", confounded(), "ebal")
    row = tables.coefficients(fit, ["area"], fit._results.pooled(lambda means: scope["area"](means, fit.grid)), 0.95)
    weights = np.trapezoid(np.eye(len(fit.grid)), fit.grid)
    assert row.estimate[0] == pytest.approx(weights @ fit.coef())
    assert row.std_error[0] ** 2 == pytest.approx(weights @ fit.vcov() @ weights)
