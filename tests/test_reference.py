"""The API reference, and the docstrings that it is built from."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import causalcurve as cc

ROOT = Path(__file__).parents[1]
PUBLIC = {
    name: getattr(module, name)
    for module in (cc, cc.learners, cc.simulate)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
} | {"nhefs": cc.datasets.nhefs, "jobcorps": cc.datasets.jobcorps}
MEMBERS = {
    name: getattr(result, name)
    for result in (cc.Fit, cc.Weights, cc.Comparison)
    for name in dir(result)
    if not name.startswith("_")
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example(name):
    assert ">>> " in PUBLIC[name].__doc__


def test_what_results_offer_is_described():
    assert [name for name, member in MEMBERS.items() if not inspect.getdoc(member)] == []


def test_the_reference_builds_without_warnings_and_has_every_name(tmp_path):
    subprocess.run([sys.executable, "-m", "sphinx", "-qW", "docs/api", tmp_path], cwd=ROOT, check=True)
    pages = "".join(page.read_text("utf-8") for page in tmp_path.glob("*.html"))
    documented = set(re.findall(r'id="causalcurve[\w.]*\.(\w+)"', pages))
    assert {*PUBLIC, *MEMBERS} - documented == set()


def test_a_star_import_leaves_the_users_names_alone():
    scope = {"formula": "y ~ dose(t)"}
    exec("from causalcurve import *", scope)
    assert scope["formula"] == "y ~ dose(t)"
    assert scope["Subclassification"] is cc.Subclassification
