"""The default ADMIT's three networks: small, smooth in the dose, and pruned by a group lasso."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.interpolate import BSpline
from torch import Tensor
from torch.nn.functional import silu

from causalcurve.core.arrays import Array
from causalcurve.neural.admit import FACTUAL, Reweighted
from causalcurve.neural.device import upload
from causalcurve.neural.network import Batch, Block, Loss, Parameters, dense, layer

SPLINES = 14  # more than a smooth curve needs; the penalty sets the fit
WEIGHT_RANK = 2  # for the dose's location and scale
SMOOTH_FREQUENCY = 3  # waves up to about this one are cheap
SATURATION = 0.5  # a group of this norm is penalised half as steeply as one near zero
# The lasso's relative price for each kind of group.
PRICES = {"first": 1.5, "direct": 3.0, "second": 0.3, "factors": 1.0, "loadings": 3.0, "level": 0.3}

# The last function is a straight line, which cosines imitate badly. It is priced like the constant.
_FREQUENCIES = np.r_[np.arange(SPLINES - 1), 0]
_ROUGHNESS = (1 + (_FREQUENCIES / SMOOTH_FREQUENCY) ** 2) ** 0.75


@cache
def _waves() -> BSpline:
    """Cubic B-splines, combined into waves of rising frequency and falling height, so that smooth shapes come first."""
    waves = np.cos(np.pi * np.outer(np.arange(SPLINES) + 0.5, _FREQUENCIES) / SPLINES) / _ROUGHNESS
    waves[:, -1] = np.linspace(-1.5, 1.5, SPLINES)
    return BSpline(np.arange(-3, SPLINES + 1) / (SPLINES - 3), waves, 3)


@dataclass(frozen=True, kw_only=True)
class LowRank(Reweighted):
    """The outcome is a(t) + sum over r of b_r(t) h_r(x) on the link's scale, and the log weight has the same form."""

    rank: int
    mass_points: int = 0
    components: int = 0  # the first inputs are principal components, which no effect has reason to be sparse in
    offset: float = 0  # the link of the mean outcome

    @property
    def affine(self) -> bool:
        return self.family == "gaussian"

    def blocks(self) -> dict[str, dict[str, Block]]:
        size = SPLINES + self.mass_points
        return {
            "all": layer("first", self.width, self.inputs, 1 / max(self.inputs, 4) ** 0.5)
            | layer("second", self.width, self.width)
            | layer("factors", self.rank + WEIGHT_RANK, self.width, 0.1)
            | {
                "direct": Block(self.rank + WEIGHT_RANK, self.inputs),
                "level": Block(1, size),
                "loadings": Block(self.rank, size, 0.1),
                "weight loadings": Block(WEIGHT_RANK, size, 0.1),
            }
        }

    def features(self, dose: Array) -> Array:
        mass_points = dose == -1 - np.arange(self.mass_points)[:, None]
        splines = _waves()(np.maximum(dose, 0)).T
        splines[1:] *= dose >= 0
        return np.vstack([np.maximum(dose, 0), splines, mass_points])

    def represent(self, p: Parameters, covariates: Tensor) -> Tensor:
        hidden = silu(dense(p, "second", silu(dense(p, "first", covariates))))
        return dense(p, "factors", hidden) + p["direct"] @ covariates

    def respond(self, p: Parameters, representation: Tensor, dose: Tensor) -> Tensor:
        varying = (p["loadings"] @ dose[1:] * representation[:, : self.rank]).sum(1)
        return p["level"].squeeze(1) @ dose[1:] + varying + self.offset

    def score(self, p: Parameters, representation: Tensor, dose: Tensor) -> Tensor:
        return (p["weight loadings"] @ dose[1:] * representation[:, self.rank :]).sum(1)

    def loss(self, p: Parameters, batch: Batch) -> Loss:
        """A member's second setting is the lasso's strength. It scales with the noise, and spares large groups."""
        objective, parts = super().loss(p, batch)
        norms = (p["all"].square() @ p["groups"] + 1e-8).sqrt()
        strength = batch.settings[:, 1] * parts[FACTUAL].detach().clamp(min=1e-6).sqrt()
        return objective + strength * SATURATION * (norms / SATURATION).log1p().sum(1), parts

    def constants(self, covariates: Tensor) -> Parameters:
        """For each parameter, the coefficient of its square in each of the lasso's groups."""
        blocks = self.layout["all"]
        ends = np.cumsum([block.outputs * block.inputs for block in blocks.values()])
        place = {
            name: np.arange(end - block.outputs * block.inputs, end).reshape(block.outputs, block.inputs)
            for (name, block), end in zip(blocks.items(), ends, strict=True)
        }
        rough = np.r_[_ROUGHNESS, np.ones(self.mass_points)]
        level = np.r_[0, _ROUGHNESS[1:], np.zeros(self.mass_points)]
        groups = [
            *((column, PRICES["first"]) for column in place["first"].T[self.components :]),
            *((row, PRICES["first"]) for row in place["first"][:, : self.components] if len(row)),
            *((column, PRICES["direct"]) for column in place["direct"][: self.rank].T[self.components :]),
            *((row, PRICES["direct"]) for row in place["direct"][: self.rank, : self.components] if len(row)),
            *((column, PRICES["second"]) for column in place["second"].T),
            *((row, PRICES["factors"]) for row in place["factors"][: self.rank]),
            *((row, PRICES["loadings"] * rough) for row in place["loadings"]),
            (place["level"][0], PRICES["level"] * level),
        ]
        matrix = np.zeros((ends[-1], len(groups)))
        for number, (members, price) in enumerate(groups):
            matrix[members, number] = price**2
        return {"groups": upload(matrix, covariates.device)}
