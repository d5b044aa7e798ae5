"""SCIGAN for one treatment (Bica, Jordon and van der Schaar 2020)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import elu, softplus

from causalcurve.core.arrays import Array
from causalcurve.neural.network import Batch, Block, Loss, Network, Parameters, dense, layer

SLOTS = 5  # doses that the discriminator sees at once, as in the paper


@dataclass(frozen=True, kw_only=True)
class Adversarial(Network):
    """A generator of counterfactual outcomes, a discriminator that looks for the factual one, and an inference network.

    The discriminator treats all slots alike, so nothing is lost by always putting the factual dose in the first.
    Tensors of slots are indexed by member, unit, slot and row.
    """

    noise_draws: ClassVar[int] = 2 * SLOTS - 1

    def blocks(self) -> dict[str, dict[str, Block]]:
        width = self.width

        def responder(name: str, inputs: int) -> dict[str, Block]:
            return (
                layer(f"{name} shared", width, inputs)
                | layer(f"{name} first", width, width)
                | {f"{name} dose": Block(width, 1, 1)}
                | layer(f"{name} second", width, width)
                | layer(f"{name} outcome", 1, width)
            )

        return {
            "generator": responder("generator", self.inputs + 2 + SLOTS),
            "discriminator": layer("embedding", width, self.inputs)
            | layer("pair", width, 2)
            | layer("pooled", width, width)
            | {"pair sum": Block(width, 2, 1 / SLOTS), "pooled sum": Block(width, width, width**-0.5 / SLOTS)}
            | layer("verdict", 1, width),
            "inference": responder("inference", self.inputs),
        }

    def features(self, dose: Array) -> Array:
        return dose[None]

    def represent(self, p: Parameters, covariates: Tensor) -> Tensor:
        return _shared(p, "inference", covariates)

    def respond(self, p: Parameters, representation: Tensor, dose: Tensor) -> Tensor:
        return _outcomes(p, "inference", representation, dose).squeeze(1)

    def generator_loss(self, p: Parameters, batch: Batch) -> Loss:
        doses, generated = _generate(p, batch)
        factual = _root(batch.mean((generated[:, 0] - batch.outcome).square()))
        return factual - _detection_loss(p, batch, doses, generated), {"Generator's factual error": factual}

    def discriminator_loss(self, p: Parameters, batch: Batch) -> Loss:
        loss = _detection_loss(p, batch, *_generate(p, batch))
        return loss, {"Discriminator's loss": loss}

    def inference_loss(self, p: Parameters, batch: Batch) -> Loss:
        doses, generated = _generate(p, batch)
        predicted = _outcomes(p, "inference", self.represent(p, batch.covariates), doses)
        squares = (predicted - _with_factual(batch, generated)).square()
        factual = _root(batch.mean(squares[:, 0]))
        return factual + _root(batch.mean(squares.mean(1))), {"Inference network's factual error": factual}


def _root(squared: Tensor) -> Tensor:
    return (squared + 1e-12).sqrt()


def _each_slot(p: Parameters, name: str, slots: Tensor) -> Tensor:
    return dense(p, name, slots.flatten(2)).unflatten(2, slots.shape[2:])


def _shared(p: Parameters, name: str, inputs: Tensor) -> Tensor:
    """All that comes before the dose is appended."""
    return dense(p, f"{name} first", elu(dense(p, f"{name} shared", inputs)))


def _outcomes(p: Parameters, name: str, shared: Tensor, doses: Tensor) -> Tensor:
    hidden = elu(shared[:, :, None] + p[f"{name} dose"][..., None] * doses)
    return _each_slot(p, f"{name} outcome", elu(_each_slot(p, f"{name} second", hidden))).squeeze(1)


def _generate(p: Parameters, batch: Batch) -> tuple[Tensor, Tensor]:
    doses = torch.cat([batch.dose, batch.noise[SLOTS:]])
    inputs = torch.cat([batch.covariates, batch.dose, batch.outcome[None], batch.noise[:SLOTS]])
    return doses, _outcomes(p, "generator", _shared(p, "generator", inputs), doses)


def _with_factual(batch: Batch, generated: Tensor) -> Tensor:
    return torch.cat([batch.outcome.expand(len(generated), 1, -1), generated[:, 1:]], 1)


def _detection_loss(p: Parameters, batch: Batch, doses: Tensor, generated: Tensor) -> Tensor:
    def equivariant(name: str, slots: Tensor) -> Tensor:
        return _each_slot(p, name, slots) - (p[f"{name} sum"] @ slots.sum(2))[:, :, None]

    pairs = torch.stack([doses.expand_as(generated), _with_factual(batch, generated)], 1)
    hidden = elu(equivariant("pair", pairs) + elu(dense(p, "embedding", batch.covariates))[:, :, None])
    logits = _each_slot(p, "verdict", elu(equivariant("pooled", hidden))).squeeze(1)
    return batch.mean(softplus(logits).sum(1) - logits[:, 0]) / SLOTS
