"""The API reference, and the docstrings that it is built from."""

import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import causalcurve as cc
from causalcurve.methods.base import METHODS
from causalcurve.report.summary import Summary
from causalcurve.results.answers import Answer
from causalcurve.results.sensitivity import Sensitivity

ROOT = Path(__file__).parents[1]
PUBLIC = {
    name: getattr(module, name)
    for module in (cc, cc.learners, cc.simulate)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
} | {"nhefs": cc.datasets.nhefs, "jobcorps": cc.datasets.jobcorps, "fracking": cc.datasets.fracking}
RESULTS = (cc.Fit, cc.DiD, cc.EventStudy, cc.Weights, cc.Comparison, Answer, Sensitivity, Summary)
MEMBERS = {
    f"{owner.__name__}.{name}": getattr(owner, name)
    for owner in (*RESULTS, cc.simulate.Simulation)
    for name in dir(owner)
    if not name.startswith("_") and not isinstance(getattr(owner, name), str)
} | {f"{name}.paper": owner.paper for name, owner in PUBLIC.items() if hasattr(owner, "paper")}
CALLED = {
    name: member
    for name, member in (PUBLIC | MEMBERS).items()
    if inspect.isroutine(member) or dataclasses.is_dataclass(member)
}


def sections(member):
    parts = re.split(r"(?m)^(\w[\w ]*)\n-{4,}\n", inspect.getdoc(member))
    return dict(zip(parts[1::2], parts[2::2], strict=True))


@pytest.mark.parametrize("name", CALLED)
def test_a_docstring_matches_its_signature(name):
    member, found = CALLED[name], sections(CALLED[name])
    signature = inspect.signature(member.__init__ if inspect.isclass(member) else member)
    described = re.findall(r"(?m)^(?:\*\*(\w+)|(\w+) : \S.*)\n    \S", found.get("Parameters", ""))
    assert sorted(map("".join, described)) == sorted(set(signature.parameters) - {"self"})
    assert inspect.isclass(member) or "Returns" in found
    assert "numpy" not in str(signature) or name.endswith("Simulation") or name.endswith("from_arrays")


@pytest.mark.parametrize("name", PUBLIC | CALLED)
def test_a_public_name_has_an_example(name):
    assert ">>> " in sections((PUBLIC | CALLED)[name])["Examples"]


@pytest.mark.parametrize("name", METHODS)
def test_a_method_is_listed_and_states_its_model_and_source(name):
    assert re.search(f'"{name}" +`{METHODS[name].__name__}`', cc.dose_response.__doc__)
    assert {"Notes", "References"} <= set(sections(METHODS[name]))


def test_what_results_offer_is_described():
    assert [name for name, member in MEMBERS.items() if not inspect.getdoc(member)] == []


def test_the_reference_builds_without_warnings_and_has_every_name(tmp_path):
    subprocess.run([sys.executable, "-m", "sphinx", "-qW", "docs/api", tmp_path], cwd=ROOT, check=True)
    pages = "".join(page.read_text("utf-8") for page in tmp_path.glob("*.html"))
    documented = set(re.findall(r'id="causalcurve[\w.]*\.(\w+)"', pages))
    assert {*PUBLIC, *(name.partition(".")[2] for name in MEMBERS)} - documented == set()


def test_a_star_import_leaves_the_users_names_alone():
    scope = {"formula": "y ~ dose(t)"}
    exec("from causalcurve import *", scope)
    assert scope["formula"] == "y ~ dose(t)"
    assert scope["Subclassification"] is cc.Subclassification
