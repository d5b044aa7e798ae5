"""Imports flow in the order of the table in docs/architecture.md, and heavy libraries stay in their folders."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
LAYERS = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
ONLY_USER = {"formulaic": "formula", "torch": "neural"}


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
