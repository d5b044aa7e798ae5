"""The trainer, the penalty and the published network, against plain reimplementations."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from causalcurve.neural import discrepancy, trainer
from causalcurve.neural.admit import Published
from causalcurve.neural.network import Batch
from causalcurve.neural.optimisers import Adam, Nesterov


def tensor(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng([seed, *shape]).random(shape))


def looped_mmd(x, groups, base, weights, moved):
    def mean_kernel(a, mass_a, b, mass_b):
        return mass_a @ torch.exp(-((a[:, None] - b) ** 2).sum(-1) / 2) @ mass_b / mass_a.sum() / mass_b.sum()

    largest = []
    for own in groups:
        one = (x[own] * weights[own, None], base[own]) if moved else (x[own], base[own] * weights[own])
        others = [(x[other], base[other]) for other in groups if other is not own]
        squares = [mean_kernel(*one, *one) - 2 * mean_kernel(*one, *two) + mean_kernel(*two, *two) for two in others]
        largest.append(max(squares))
    return sum(largest) / len(largest)


@pytest.mark.parametrize("equal", ["count", "width"])
@pytest.mark.parametrize("moved", [False, True])
def test_the_penalty_and_its_gradient_match_a_loop_over_bins(equal, moved):
    x, base, weights = tensor(50, 3), tensor(2, 50) + 0.1, (tensor(2, 50, seed=1) + 0.5).requires_grad_()
    dose, present = x[:, 0] * 0.75, (torch.arange(50) < 43).double()
    if equal == "count":
        groups = dose[:43].argsort().tensor_split(5)
    else:  # the last bin is empty
        groups = [torch.where((dose[:43] * 5).floor() == number)[0] for number in range(4)]
    penalty = discrepancy.moved_mmd if moved else discrepancy.weighted_mmd
    found = penalty(x @ x.T, discrepancy.dose_bins(dose, present, 5, equal), base, weights)
    expected = torch.stack([looped_mmd(x, groups, base[m], weights[m], moved) for m in range(2)])
    assert_allclose(found.detach(), expected.detach(), atol=1e-10)
    assert_allclose(*(torch.autograd.grad(value.sum(), weights)[0] for value in (found, expected)), atol=1e-10)


def published(**options):
    return Published(inputs=3, width=4, **{"bins": "count", "mmd": "moved", "outcome_gradient": True} | options)


def published_loss(network):
    x, t, y = tensor(30, 3), tensor(30), tensor(30, seed=1)
    flat = (tensor(*network.initial(1, np.random.default_rng(0))["all"].shape) - 0.45).requires_grad_()
    p, ones = network.unpack({"all": flat}), torch.ones(30).double()
    dose = torch.from_numpy(network.features(t.numpy()))
    batch = Batch(x.T, dose, y, torch.arange(30), ones, ones[None], torch.tensor([[2.0]]), torch.empty(0))
    return x, t, y, p, network.loss(p, batch)


def test_the_published_loss_follows_its_formulas():
    x, t, y, p, (found, _) = published_loss(published())

    def linear(name, z):
        return z @ p[name][0].T + p[f"{name} bias"][0, :, 0]

    def varying(name, z, basis):
        parts = linear(name, z).chunk(basis.shape[1], dim=1)
        return sum(basis[:, [k]] * part for k, part in enumerate(parts))

    def learned(name, z):
        waves = torch.stack([torch.cos(np.pi * t), torch.sin(np.pi * t)], 1)
        return varying(name, z, linear(f"{name} basis", linear(f"{name} waves", waves).relu()))

    z = linear("second", linear("first", x).relu()).relu()
    powers = torch.stack([t**0, t, t**2, (t - 0.33).relu() ** 2, (t - 0.66).relu() ** 2], 1)
    fitted = varying("outcome", varying("hidden", z, powers).relu(), powers)[:, 0]
    w = 30 * torch.softmax(2 * learned("weight", learned("weight hidden", z).relu())[:, 0].sigmoid(), 0)
    expected = (w * (y - fitted) ** 2).mean() + looped_mmd(x, t.argsort().tensor_split(5), t**0, w, moved=True)
    assert found.item() == pytest.approx(expected.item(), rel=1e-9)
    assert_allclose(*(torch.autograd.grad(v, p["all"], retain_graph=True)[0] for v in (found, expected)), atol=1e-9)


@pytest.mark.parametrize("reaches", [False, True])
def test_algorithm_1_keeps_the_outcome_gradient_from_the_weights(reaches):
    *_, p, (_, parts) = published_loss(published(outcome_gradient=reaches))
    (gradient,) = torch.autograd.grad(parts["Weighted outcome loss"], p["weight"], allow_unused=True)
    assert (gradient is not None) == reaches


@pytest.mark.parametrize(
    ("ours", "options"),
    [(Adam(0.1, decay=0.01), {}), (Nesterov(0.1, 0.9, 0.01), {"momentum": 0.9, "nesterov": True})],
)
def test_optimisers_match_those_of_torch(ours, options):
    values, expected = tensor(2, 5), tensor(2, 5)
    update = ours.start(values)
    theirs = (torch.optim.SGD if options else torch.optim.Adam)([expected], lr=0.1, weight_decay=0.01, **options)
    for step in range(5):
        expected.grad = tensor(2, 5, seed=step) - 0.5
        update(expected.grad.clone(), torch.ones(1).double())
        theirs.step()
    assert_allclose(values, expected, rtol=1e-7)


def trained(members, steps=12, device="cpu"):
    network, rng = published(), np.random.default_rng(0)
    state, weight = network.initial(3, rng)["all"] * 30, rng.exponential(size=(3, 70))
    values = np.column_stack([rng.random((70, 3)), network.features(rng.random(70)).T, rng.random(70)])
    table = trainer.Table(torch.tensor(values, dtype=torch.float32, device=device), 3)
    stage = trainer.Stage([trainer.Move("all", network.loss, Nesterov(0.01, 0.9, 0))], steps, 32, by_epoch=True)
    options = {"weight": weight[members], "settings": np.full((len(members), 1), 2), "rng": rng}
    return trainer.train(network, stage, table, {"all": state[members]}, **options)[0]["all"] - state[members]


def test_members_train_together_as_they_would_alone():
    together = trained([0, 1, 2])
    assert np.abs(together).max() > 0.01
    assert_allclose(together, np.vstack([trained([member]) for member in range(3)]), atol=1e-5)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_replayed_graphs_take_the_same_steps_as_the_cpu():
    steps = trainer.STEPS_A_BLOCK + 20
    assert_allclose(trained([0, 1], steps, "cuda"), trained([0, 1], steps), atol=2e-3)
