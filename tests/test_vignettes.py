"""The notebooks at their smallest size, their stored outputs, and the code in the README and the translation table."""

import re
from pathlib import Path

import nbformat
import pytest
from support import shared_file

from vignettes.run import NOTEBOOKS, run

ROOT = Path(__file__).parents[1]
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def figures(notebook):
    return sum("image/png" in output.get("data", {}) for cell in code_cells(notebook) for output in cell.outputs)


def run_python_blocks(page):
    blocks, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    for block in blocks:
        exec(block, names)
    return names


@each_notebook
def test_a_notebook_runs_and_draws_its_figures(path):
    jobcorps = shared_file("data/jobcorps.csv") if "job_corps" in path.name else None
    fracking = shared_file("reference/estimands/data/fracking.csv") if "panel" in path.name else None
    assert figures(run(path, "small", jobcorps, fracking)) == figures(nbformat.read(path, as_version=4)) > 0


@each_notebook
def test_stored_outputs_are_from_one_full_run(path):
    notebook = nbformat.read(path, as_version=4)
    cells = code_cells(notebook)
    assert notebook.metadata["size"] == "full"
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    printed = "".join(output.get("text", "") for cell in cells for output in cell.outputs)
    assert not re.search(r"\.py:\d+|site-packages", printed), "a warning shows a local path"


@each_notebook
def test_only_the_public_interface_is_used(path):
    code = "\n".join(cell.source for cell in code_cells(nbformat.read(path, as_version=4)))
    assert not re.search(r"from causalcurve|import causalcurve\.|\._[a-z]", code)


def test_the_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_python_blocks((ROOT / "README.md").read_text("utf-8"))["fit"].nobs == 1566


def test_the_calls_in_the_translation_table():
    page = (ROOT / "docs/translation.md").read_text("utf-8")
    names, calls = run_python_blocks(page), re.findall(r"`((?:cc|fit)\.[^`]+)`", page)
    assert calls
    for call in calls:
        assert eval(call, names) is not None, call
