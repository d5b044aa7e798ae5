"""VCNet and DRNet, with a density head and targeted regularisation (Nie et al. 2021)."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor

from causalcurve.core.arrays import Array
from causalcurve.neural.network import Batch, Block, Loss, Network, Parameters, dense, layer, truncated_powers, varying

DENSITY_POINTS = np.linspace(0, 1, 11)  # this and the next four are as in VCNet's code
DENSITY_WEIGHT = 0.5
HEAD_FUNCTIONS = 5
# The rows of the dose's features.
HEAD = slice(1, 6)
HATS = slice(6, 17)
CORRECTION = slice(17, 29)


@dataclass(frozen=True, kw_only=True)
class Targeted(Network):
    published: bool

    @abstractmethod
    def head_blocks(self) -> dict[str, Block]: ...

    @abstractmethod
    def head_basis(self, dose: Array) -> Array: ...

    @abstractmethod
    def head(self, p: Parameters, representation: Tensor, dose: Tensor) -> Tensor: ...

    @property
    def sd(self) -> float | None:
        return 0.01 if self.published else None

    def blocks(self) -> dict[str, dict[str, Block]]:
        return {
            "network": layer("first", self.width, self.inputs, self.sd)
            | layer("second", self.width, self.width, self.sd)
            | layer("density", len(DENSITY_POINTS), self.width, 0.01)
            | self.head_blocks(),
            "correction": {"epsilon": Block(1, CORRECTION.stop - CORRECTION.start)},
        }

    def features(self, dose: Array) -> Array:
        hats = np.maximum(1 - np.abs(dose - DENSITY_POINTS[:, None]) / DENSITY_POINTS[1], 0)
        return np.vstack([dose, self.head_basis(dose), hats, truncated_powers(dose, DENSITY_POINTS[1:-1])])

    def represent(self, p: Parameters, covariates: Tensor) -> Tensor:
        return dense(p, "second", dense(p, "first", covariates).relu()).relu()

    def respond(self, p: Parameters, representation: Tensor, dose: Tensor) -> Tensor:
        outcome, _, correction = self._outputs(p, representation, dose)
        return outcome + correction

    def loss(self, p: Parameters, batch: Batch) -> Loss:
        outcome, density, correction = self._outputs(p, self.represent(p, batch.covariates), batch.dose)
        residual = batch.outcome - outcome
        factual, surprise = batch.mean(residual.square()), -batch.mean(density.log())
        objective = factual + DENSITY_WEIGHT * surprise + batch.mean((residual - correction).square())
        return objective, {"Outcome loss": factual, "Density loss": surprise}

    def correction_loss(self, p: Parameters, batch: Batch) -> Loss:
        fitted = self.respond(p, self.represent(p, batch.covariates), batch.dose)
        return batch.mean((batch.outcome - fitted).square()), {}

    def _outputs(self, p: Parameters, representation: Tensor, dose: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # The density sums to 1 over its 11 points. Dividing by the paper's floor can blow up where overlap is poor.
        floor = 1e-6 if self.published else 0.02
        density = (dense(p, "density", representation).softmax(1) * dose[HATS]).sum(1) + floor
        return self.head(p, representation, dose), density, p["epsilon"].squeeze(1) @ dose[CORRECTION] / density


@dataclass(frozen=True, kw_only=True)
class VaryingHead(Targeted):
    def head_blocks(self) -> dict[str, Block]:
        sd = 1 if self.published else None
        hidden = layer("hidden", HEAD_FUNCTIONS * self.width, self.width, sd)
        return hidden | layer("outcome", HEAD_FUNCTIONS, self.width, sd)

    def head_basis(self, dose: Array) -> Array:
        knots = np.array([0.33, 0.66])
        if self.published:
            return truncated_powers(dose, knots)
        # The same splines in a basis that Adam learns far sooner.
        return BSpline(np.r_[0, 0, 0, knots, 1, 1, 1], np.eye(HEAD_FUNCTIONS), 2)(dose).T

    def head(self, p: Parameters, representation: Tensor, dose: Tensor) -> Tensor:
        return varying(p, "outcome", varying(p, "hidden", representation, dose[HEAD]).relu(), dose[HEAD]).squeeze(1)


@dataclass(frozen=True, kw_only=True)
class IntervalHeads(Targeted):
    """A head for each fifth of the unit interval, which is a varying layer whose basis marks the fifths."""

    jumps: ClassVar[bool] = True

    def head_blocks(self) -> dict[str, Block]:
        return (
            layer("hidden", HEAD_FUNCTIONS * self.width, self.width, self.sd)
            | layer("outcome", HEAD_FUNCTIONS, self.width, self.sd)
            | {"hidden dose": Block(self.width, HEAD_FUNCTIONS, 1), "outcome dose": Block(1, HEAD_FUNCTIONS, 1)}
        )

    def head_basis(self, dose: Array) -> Array:
        return np.minimum(np.floor(dose * HEAD_FUNCTIONS), HEAD_FUNCTIONS - 1) == np.arange(HEAD_FUNCTIONS)[:, None]

    def head(self, p: Parameters, representation: Tensor, dose: Tensor) -> Tensor:
        def with_dose(name: str, inputs: Tensor) -> Tensor:
            return varying(p, name, inputs, dose[HEAD]) + p[f"{name} dose"] @ (dose[HEAD] * dose[0])

        return with_dose("outcome", torch.relu(with_dose("hidden", representation))).squeeze(1)
