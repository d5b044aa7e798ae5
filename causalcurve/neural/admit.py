"""ADMIT's objective, and its networks as the authors built them."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from causalcurve.core.arrays import Array
from causalcurve.neural.discrepancy import TINY, dose_bins, moved_mmd, weighted_mmd
from causalcurve.neural.network import Batch, Block, Loss, Network, Parameters, dense, layer, truncated_powers, varying

FACTUAL = "Weighted outcome loss"
BINS = 5  # this and the next five are the authors' layers
KNOTS = np.array([0.33, 0.66])
POWERS = slice(1, 6)
WAVES = slice(6, 8)
LEARNED_FUNCTIONS = 10
INITIAL_SD = 0.01
WIDE = 500  # inputs, from which a stored kernel is faster than computing it
MOST_ROWS_CACHED = 12_000  # that kernel then takes 600 MB


@dataclass(frozen=True, kw_only=True)
class Reweighted(Network):
    """A representation, an outcome head and a weight head. A member's first setting bounds its log weights."""

    bins: str
    mmd: str
    outcome_gradient: bool
    kernel_rows: int | None = None  # the rows of a batch that the MMD compares
    kernel_variance: float = 1

    @abstractmethod
    def score(self, p: Parameters, representation: Tensor, dose: Tensor) -> Tensor:
        """The weight head's output."""

    def log_weights(self, p: Parameters, representation: Tensor, dose: Tensor, settings: Tensor) -> Tensor:
        return settings[:, :1] * self.score(p, representation, dose).sigmoid()

    def loss(self, p: Parameters, batch: Batch) -> Loss:
        representation = self.represent(p, batch.covariates)
        weights = self.log_weights(p, representation, batch.dose, batch.settings).exp()
        weights = weights * (batch.weight.sum(-1) / (weights * batch.weight).sum(-1).clamp(min=TINY))[:, None]
        deviance = self.deviance(self.respond(p, representation, batch.dose), batch.outcome)
        factual = batch.mean(deviance * (weights if self.outcome_gradient else weights.detach()))

        rows = slice(self.kernel_rows)
        covariates, numbers = batch.covariates[:, rows], batch.rows[rows]
        gram = p["products"][numbers[:, None], numbers] if "products" in p else covariates.T @ covariates
        gram.div_(self.kernel_variance)
        bins = dose_bins(batch.dose[0, rows], batch.present[rows], BINS, self.bins)
        mmd = weighted_mmd if self.mmd == "weighted" else moved_mmd
        imbalance = mmd(gram, bins, batch.weight[:, rows], weights[:, rows])
        return factual + imbalance, {FACTUAL: factual, "Largest MMD²": imbalance}


@dataclass(frozen=True, kw_only=True)
class Published(Reweighted):
    def constants(self, covariates: Tensor) -> Parameters:
        """With very many columns, looking up the rows' inner products is far quicker than computing them each step."""
        worthwhile = self.inputs >= WIDE and len(covariates) <= MOST_ROWS_CACHED
        return {"products": covariates @ covariates.T} if worthwhile else {}

    def blocks(self) -> dict[str, dict[str, Block]]:
        width, powers, learned = self.width, len(KNOTS) + 3, LEARNED_FUNCTIONS
        sizes = {
            "first": (width, self.inputs),
            "second": (width, width),
            "hidden": (powers * width, width),
            "outcome": (powers, width),
            "weight hidden": (learned * width, width),
            "weight": (learned, width),
        }
        for name in ("weight hidden", "weight"):
            sizes |= {f"{name} waves": (learned, 2), f"{name} basis": (learned, learned)}
        layers = [layer(name, *size, INITIAL_SD) for name, size in sizes.items()]
        return {"all": {name: block for blocks in layers for name, block in blocks.items()}}

    def features(self, dose: Array) -> Array:
        return np.vstack([dose, truncated_powers(dose, KNOTS), np.cos(np.pi * dose), np.sin(np.pi * dose)])

    def represent(self, p: Parameters, covariates: Tensor) -> Tensor:
        return dense(p, "second", dense(p, "first", covariates).relu()).relu()

    def respond(self, p: Parameters, representation: Tensor, dose: Tensor) -> Tensor:
        hidden = varying(p, "hidden", representation, dose[POWERS]).relu()
        return varying(p, "outcome", hidden, dose[POWERS]).squeeze(1)

    def score(self, p: Parameters, representation: Tensor, dose: Tensor) -> Tensor:
        def learned(name: str, inputs: Tensor) -> Tensor:
            return varying(p, name, inputs, dense(p, f"{name} basis", dense(p, f"{name} waves", dose[WAVES]).relu()))

        return learned("weight", learned("weight hidden", representation).relu()).squeeze(1)
