"""What the trainer needs of a network, and the layers that networks share.

Every tensor has a leading axis with one entry a member, so many networks train as one. Rows run along the last axis.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from causalcurve.core.arrays import Array

Parameters = dict[str, Tensor]
# For each group of parameters that has its own optimiser, one row of numbers a member.
State = dict[str, Array]
# Each member's objective, and the parts of it that the history records.
Loss = tuple[Tensor, dict[str, Tensor]]


@dataclass(frozen=True)
class Batch:
    """Members see the same rows, and differ in how they weight them."""

    covariates: Tensor  # column, row
    dose: Tensor  # feature, row; the first feature is the dose on the unit interval
    outcome: Tensor
    rows: Tensor  # their numbers in the sample
    present: Tensor  # 0 for the rows that pad the last batch of an epoch
    weight: Tensor  # member, row
    settings: Tensor  # member, setting
    noise: Tensor  # uniform draws: draw, row

    def mean(self, values: Tensor) -> Tensor:
        return (values * self.weight).sum(-1) / self.present.sum()


@dataclass(frozen=True)
class Block:
    """A matrix of parameters that starts as normal draws."""

    outputs: int
    inputs: int
    sd: float = 0


@dataclass(frozen=True, kw_only=True)
class Network(ABC):
    noise_draws: ClassVar[int] = 0
    jumps: ClassVar[bool] = False

    inputs: int
    width: int
    family: str = "gaussian"

    @abstractmethod
    def blocks(self) -> dict[str, dict[str, Block]]:
        """The parameters, by group and name."""

    @abstractmethod
    def features(self, dose: Array) -> Array:
        """The functions of the dose that the layers read, one row each."""

    @abstractmethod
    def represent(self, p: Parameters, covariates: Tensor) -> Tensor: ...

    @abstractmethod
    def respond(self, p: Parameters, representation: Tensor, dose: Tensor) -> Tensor:
        """The outcome on the link's scale. `dose` has a column for each row, or one for all."""

    def log_weights(self, p: Parameters, representation: Tensor, dose: Tensor, settings: Tensor) -> Tensor:
        return torch.zeros_like(representation[:, 0])

    def constants(self, covariates: Tensor) -> Parameters:
        """Fixed tensors that the losses find among the parameters. `covariates` has all the sample's rows."""
        return {}

    @property
    def affine(self) -> bool:
        """Whether the mean outcome over rows is the outcome at their mean representation."""
        return False

    @cached_property
    def layout(self) -> dict[str, dict[str, Block]]:
        return self.blocks()

    def initial(self, members: int, rng: np.random.Generator) -> State:
        sds = {
            group: np.concatenate([np.full(block.outputs * block.inputs, block.sd) for block in blocks.values()])
            for group, blocks in self.layout.items()
        }
        return {group: sd * rng.standard_normal((members, len(sd))) for group, sd in sds.items()}

    def unpack(self, state: dict[str, Tensor]) -> Parameters:
        """Each block under its name, and each group's flat row under the group's."""
        named = dict(state)
        for group, blocks in self.layout.items():
            parts = state[group].split([block.outputs * block.inputs for block in blocks.values()], dim=1)
            for (name, block), part in zip(blocks.items(), parts, strict=True):
                named[name] = part.view(-1, block.outputs, block.inputs)
        return named

    def mean(self, eta: Tensor) -> Tensor:
        if self.family == "gaussian":
            return eta
        return eta.sigmoid() if self.family == "binomial" else eta.clamp(max=30).exp()

    def deviance(self, eta: Tensor, outcome: Tensor) -> Tensor:
        if self.family == "gaussian":
            return (eta - outcome).square()
        if self.family == "binomial":
            return 2 * (functional.softplus(eta) - outcome * eta)
        return 2 * (self.mean(eta) - outcome * (eta + 1) + torch.xlogy(outcome, outcome))


def layer(name: str, outputs: int, inputs: int, sd: float | None = None) -> dict[str, Block]:
    """The blocks of a `dense` layer. By default, it starts by keeping the scale of its inputs."""
    sd = 1 / math.sqrt(inputs) if sd is None else sd
    return {name: Block(outputs, inputs, sd), f"{name} bias": Block(outputs, 1)}


def dense(p: Parameters, name: str, inputs: Tensor) -> Tensor:
    weight, bias = p[name], p[f"{name} bias"]
    if inputs.dim() == 2:  # members share their inputs, so they take one matrix product
        return torch.addmm(bias.flatten(0, 1), weight.flatten(0, 1), inputs).unflatten(0, weight.shape[:2])
    if len(weight) == 1:  # half the time of a batched product on a CPU
        return torch.addmm(bias.squeeze(0), weight.squeeze(0), inputs.squeeze(0))[None]
    return torch.baddbmm(bias, weight, inputs)


def varying(p: Parameters, name: str, inputs: Tensor, basis: Tensor) -> Tensor:
    """The sum over k of basis_k (W_k inputs + a_k), from a `layer` that stacks the W_k."""
    size = basis.shape[-2]
    if basis.shape[-1] == 1:  # at one dose it is a dense layer
        mixed = {key: (p[key].unflatten(1, (size, -1)) * basis[..., None]).sum(1) for key in (name, f"{name} bias")}
        return dense(mixed, name, inputs)
    return (dense(p, name, inputs).unflatten(1, (size, -1)) * basis.unsqueeze(-2)).sum(1)


def truncated_powers(dose: Array, knots: Array) -> Array:
    """A quadratic spline's basis."""
    return np.vstack([np.ones_like(dose), dose, dose**2, np.maximum(dose - knots[:, None], 0) ** 2])
