"""ADMIT and its baselines, as users call them."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import AT, FORMULA, confounded, refused
from torch.utils._python_dispatch import TorchDispatchMode

import causalcurve as cc
from causalcurve.neural import trainer

QUICK = cc.ADMIT(steps=300, members=2, sparsity=0.6, reweighting=0.5, refits=8)
BRIEF = {
    "admit": cc.ADMIT(steps=8, refits=3),
    "paper": cc.ADMIT.paper(steps=8, refits=3, width=8, batch_size=64),
    "algorithm-1": cc.ADMIT.paper(steps=8, refits=3, width=8, batch_size=64, bins="width", outcome_gradient=False),
    "vcnet": cc.VCNet.paper(steps=8, refits=3, width=4),
    "vcnet-ebal": cc.VCNet(steps=8, refits=3, balance=cc.EntropyBalancing()),
    "drnet": cc.DRNet.paper(steps=8, refits=3),
    "scigan": cc.SCIGAN.paper(steps=8, refits=3, width=8),
}
every_network = pytest.mark.parametrize("method", BRIEF.values(), ids=BRIEF)
undertrained = pytest.mark.filterwarnings("ignore:.*undertrained")


def fit_with(method, data, formula=FORMULA, **options):
    return cc.dose_response(formula, data, method, progress=False, **{"grid": AT} | options)


def facts(fit):
    """The summary's lines about the method, without the refits that its intervals need."""
    return fit._results.first.fitted.facts


def curve(fit, at=None):
    return fit.tidy(at, intervals=False).estimate.to_numpy()


def test_the_default_on_the_papers_simulation():
    design = cc.simulate.wang(seed=1)
    at = design.data.t.quantile(np.linspace(0.01, 0.99, 41)).to_numpy()
    fit = fit_with("admit", design.data, design.formula, grid=at)
    assert np.sqrt(np.mean((curve(fit) - design.truth(at)) ** 2)) < 0.07
    assert np.sqrt(np.mean((curve(fit.slope()) - design.true_slope(at)) ** 2)) < 0.8
    assert "held-out loss" in facts(fit)["Settings"]
    assert len(fit.plot_history().lines) == 2


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [
        (QUICK, 0.15),
        (cc.ADMIT.paper(steps=300, learning_rate=0.005, width=16, batch_size=200), 0.3),
        (cc.VCNet(steps=250), 0.2),
        (cc.VCNet(steps=250, balance=cc.EntropyBalancing()), 0.2),
        (cc.DRNet(steps=250), 0.3),
    ],
)
def test_removes_confounding(method, tolerance):
    assert_allclose(curve(fit_with(method, confounded(4000))), np.sin(AT), atol=tolerance)


def test_scigan_learns_a_clear_curve():
    data = confounded(2000).assign(y=lambda d: 2 * np.tanh(d.t) + 0.2 * d.x2)
    assert_allclose(curve(fit_with(cc.SCIGAN(steps=400), data)), 2 * np.tanh(AT), atol=0.2)


def test_learned_weights_improve_balance_within_their_bound():
    fit = fit_with(replace(QUICK, reweighting=2), confounded(2000))
    x1 = fit.balance().set_index("term").loc["x1"]
    assert abs(x1.after) < 0.5 * x1.before
    assert fit.weights.mean() == pytest.approx(1)
    assert 2 < fit.weights.max() / fit.weights.min() <= np.exp(2) + 1e-3
    assert_allclose(fit_with(replace(QUICK, reweighting=0, steps=60), confounded()).weights, 1, rtol=1e-6)


def test_individual_curves_vary_and_average_to_the_curve():
    data = confounded(2000).assign(y=lambda d: d.y + d.t * d.x2)
    fit = fit_with(QUICK, data)
    individual = fit.predict(data).to_numpy()
    assert_allclose(individual.mean(axis=0), curve(fit), atol=1e-3)
    truth = np.sin(AT) + data[["x1"]].to_numpy() + data[["x2"]].to_numpy() * AT
    assert np.sqrt(np.mean((individual - truth) ** 2)) < 0.2


def test_binary_and_count_outcomes():
    data, rng = confounded(3000), np.random.default_rng(1)
    binary = data.assign(y=3 + 4 * (data.y > 0))
    probability = torch.special.ndtr(torch.tensor(np.sin(AT) / 2**0.5)).numpy()
    assert_allclose((curve(fit_with(QUICK, binary)) - 3) / 4, probability, atol=0.06)
    counts = data.assign(y=rng.poisson(20 * np.exp(0.4 * data.t + 0.3 * data.x1)))
    assert_allclose(curve(fit_with(QUICK, counts, family="poisson")), 20 * np.exp(0.4 * AT + 0.045), rtol=0.05)


def test_sampling_weights_set_the_population():
    data = confounded(3000).assign(s=lambda d: np.where(d.x2 > 0, 4.5, 0.5), y=lambda d: d.y + d.x2)
    shift = 0.8 * np.sqrt(2 / np.pi)
    assert_allclose(curve(fit_with(QUICK, data, weights="s")), np.sin(AT) + shift, atol=0.2)


def test_groups_get_their_own_networks():
    data = confounded(3000).assign(g=lambda d: d.x2 > 0, y=lambda d: d.y + d.t * (d.x2 > 0))
    table = fit_with(QUICK, data, by="g").tidy(intervals=False)
    assert_allclose(table.estimate, np.r_[np.sin(AT), np.sin(AT) + AT], atol=0.25)


def test_held_out_loss_follows_clusters():
    """If copies of a row fell in different folds, memorising them would win."""
    data = confounded(60).join(pd.DataFrame(np.random.default_rng(1).normal(size=(60, 8))).add_prefix("z"))
    copies, method = pd.concat([data.assign(g=range(60))] * 10), cc.ADMIT(steps=250, reweighting=0, members=1)
    copies["t"] += np.random.default_rng(2).normal(0, 1e-4, 600)  # exact copies would be merged

    def sparsity(**options):
        settings = facts(fit_with(method, copies, "y ~ dose(t) + . - g", grid=[0], **options))
        return float(settings["Settings"].split()[1].rstrip(","))

    assert sparsity(cluster="g") > 2 * sparsity()


def test_a_mass_point_at_the_edge_has_its_own_level():
    data = confounded(3000)
    data["t"] = np.maximum(data.t + 0.6, 0)
    data["y"] += 0.5 * data.t - np.sin(confounded(3000).t) - 2 * (data.t == 0)
    assert_allclose(curve(fit_with(QUICK, data, grid=[0, 0.1, 1])), [-2, 0.05, 0.5], atol=0.2)


def test_a_skewed_dose_is_resolved_at_its_crowded_end():
    data = confounded(4000).assign(t=lambda d: np.exp(d.t))
    assert_allclose(curve(fit_with(QUICK, data, grid=np.exp(AT))), np.sin(AT), atol=0.2)


def test_a_lone_confounder_is_found_among_many_columns():
    data = confounded(1500).join(pd.DataFrame(np.random.default_rng(1).normal(size=(1500, 600))).add_prefix("z"))
    fit = fit_with(replace(QUICK, sparsity=2.4), data, "y ~ dose(t) + .")
    assert "principal components" in facts(fit)["Inputs"]
    assert_allclose(curve(fit), np.sin(AT), atol=0.3)


@undertrained
def test_cached_inner_products_change_nothing(monkeypatch):
    expected = curve(fit_with(BRIEF["paper"], confounded()))
    monkeypatch.setattr("causalcurve.neural.admit.WIDE", 1)
    assert_allclose(curve(fit_with(BRIEF["paper"], confounded())), expected, atol=1e-6)


@undertrained
@every_network
def test_repeats_pickles_and_leaves_random_state_alone(method):
    state, method = torch.get_rng_state(), replace(method, device="cpu")
    with torch.inference_mode():
        fit = fit_with(method, confounded())
    assert_array_equal(pickle.loads(pickle.dumps(fit)).tidy(), fit_with(method, confounded()).tidy())
    assert (curve(fit_with(method, confounded(), seed=1)) != curve(fit)).all()
    assert torch.equal(torch.get_rng_state(), state)


@undertrained
@every_network
def test_steps_could_be_replayed_as_a_graph(method, monkeypatch):
    """A graph repeats the same operations on the same shapes, and can neither read from the host nor write to it."""
    steps = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            steps[-1].append((str(function), [a.shape if torch.is_tensor(a) else a for a in args if not listed(a)]))
            return function(*args, **(kwargs or {}))

    def listed(value):
        return isinstance(value, list | tuple)

    def recorded(step, device):
        steps.clear()

        def call():
            steps.append([])
            with Recorder():
                step()
            assert not [name for name, _ in steps[-1] if any(word in name for word in ("_local_", "nonzero", "lift"))]
            assert len(steps) < 3 or steps[-1] == steps[-2]

        return call

    monkeypatch.setattr(trainer, "Replayed", recorded)
    fit_with(replace(method, steps=4), confounded(100))
    assert len(steps) >= 2


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@undertrained
@every_network
def test_the_gpu_agrees_with_the_cpu(method):
    cpu, gpu = (fit_with(replace(method, device=device), confounded()).tidy() for device in ("cpu", "cuda"))
    assert_allclose(gpu.estimate, cpu.estimate, atol=0.01)
    assert_allclose(gpu.std_error, cpu.std_error, rtol=0.1, atol=1e-3)


def test_the_published_recipe_rescales_only_what_would_not_train():
    design, method = cc.simulate.wang(300), BRIEF["paper"]
    with pytest.warns(cc.CausalCurveWarning, match="undertrained"):
        raw, large = (
            cc.dose_response(design.formula, design.data.assign(y=design.data.y * scale), method) for scale in (1, 1e6)
        )
    assert "Inputs" not in facts(raw)
    assert facts(large)["Inputs"].endswith("paper: outcome")


@pytest.mark.parametrize("method", ["vcnet", "drnet", "scigan"])
def test_baselines_refuse_what_they_do_not_support(method, data):
    with refused("numeric outcomes", "binomial", "admit"):
        fit_with(method, data.assign(y=data.y > 0))
    with refused("sampling weights", "admit"):
        fit_with(method, data.assign(s=2), weights="s")


@pytest.mark.parametrize("method", [cc.DRNet.paper, cc.ADMIT, cc.ADMIT.paper])
def test_divergence_is_an_error(method, data):
    with refused("diverged", "learning_rate"):
        fit_with(method(learning_rate=1e4, steps=20), data)


def test_a_missing_gpu_and_exhausted_memory_are_errors(data, monkeypatch):
    with refused("GPU that is not there", "cpu"):
        fit_with(cc.ADMIT(device="cuda:99"), data)

    def exhaust(*args):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(trainer, "Replayed", exhaust)
    with refused("out of memory", "batch_size"):
        fit_with("admit", data)


@pytest.mark.parametrize(
    "options", [{"device": "gpu"}, {"steps": 0}, {"mmd": "linear"}, {"sparsity": 1}, {"reweighting": -1}, {"epoch": 1}]
)
def test_bad_options_are_named(options):
    with refused(*options):
        cc.ADMIT.paper(**options)


def test_torch_is_optional_and_needs_neither_cvxpy_nor_pygam():
    script = """
import sys
import causalcurve as cc
assert "torch" not in sys.modules
design = cc.simulate.wang(100)
sys.modules.update(torch=None, cvxpy=None, pygam=None)
try:
    cc.dose_response(design.formula, design.data, "admit")
except cc.CausalCurveError as error:
    print(error)
del sys.modules["torch"]
print(cc.dose_response(design.formula, design.data, cc.ADMIT(steps=5, refits=2)).tidy().std_error.gt(0).sum())
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert 'pip install ".[torch]"' in output
    assert output.split()[-1] == "50"
