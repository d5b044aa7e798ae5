"""ADMIT's penalty: the mean over dose bins of the largest squared MMD from the re-weighted bin to any other.

All pairs of bins come from one matrix of inner products a batch. The gradient with respect to the weights is written
out, so that autograd keeps no matrix of that size.
"""

import math

import torch
from torch import Tensor

LOG2_E = math.log2(math.e)  # exp2 takes a sixth of the time of exp on a CPU
TINY = 1e-12  # for an empty bin


def dose_bins(dose: Tensor, present: Tensor, count: int, equal: str) -> Tensor:
    """A row of zeros and ones for each bin."""
    numbers = torch.arange(count, device=dose.device)[:, None]
    if equal == "width":
        return ((dose * count).floor().clamp(0, count - 1) == numbers) * present
    rank = (dose + 4 * (1 - present)).argsort(stable=True).argsort()
    rows = present.sum().long()
    edges = torch.arange(count + 1, device=dose.device)[:, None]
    edges = edges * (rows // count) + torch.minimum(edges, rows % count)  # the first bins take the remainder
    return ((edges[:-1] <= rank) & (rank < edges[1:])) * present


def weighted_mmd(gram: Tensor, bins: Tensor, base: Tensor, weights: Tensor) -> Tensor:
    """The theory's penalty, in which `weights` multiply each row's mass. Members share one kernel matrix."""
    half = gram.diagonal() / 2
    kernel = (gram - half - half[:, None]).mul_(LOG2_E).clamp_(min=-60).exp2_()
    plain, tilted = _shares(bins, base), _shares(bins, base * weights)
    with torch.no_grad():
        smooth_plain, smooth_tilted = plain @ kernel, tilted @ kernel
        within = (tilted * smooth_tilted).sum(-1)
        value, farthest = _largest(within, tilted @ smooth_plain.mT, (plain * smooth_plain).sum(-1), plain)
        gradient = 2 * (farthest.sum(-1, keepdim=True) * smooth_tilted - farthest @ smooth_plain)
    return _with_gradient(value, tilted, gradient)


def moved_mmd(gram: Tensor, bins: Tensor, base: Tensor, weights: Tensor) -> Tensor:
    """The authors' penalty, in which `weights` multiply each row's covariates."""
    with torch.no_grad():
        plain, norms, w = _shares(bins, base), gram.diagonal(), weights.detach()
        half, moved_half = norms * (LOG2_E / 2), w.square() * norms * (LOG2_E / 2)
        still = (gram * LOG2_E).sub_(half).sub_(half[:, None]).exp2_()
        # Columns are moved rows. The rows of `one` stay where they are, and those of `both` move too.
        products = gram * (w * LOG2_E)[:, None]
        both = (products * w[..., None]).sub_(moved_half[:, None]).sub_(moved_half[..., None]).exp2_()
        one = products.sub_(moved_half[:, None]).sub_(half[:, None]).exp2_()
        near_both, near_one = plain @ both, plain @ one
        value, farthest = _largest(
            (plain * near_both).sum(-1), plain @ near_one.mT, (plain * (plain @ still)).sum(-1), plain
        )
        pull = (w * norms)[:, None]
        slope_both = (plain * w[:, None]) @ both.mul_(gram) - pull * near_both
        slope_one = plain @ one.mul_(gram) - pull * near_one
        gradient = 2 * (plain * (farthest.sum(-1, keepdim=True) * slope_both - farthest @ slope_one)).sum(1)
    return _with_gradient(value, weights, gradient)


def _shares(bins: Tensor, mass: Tensor) -> Tensor:
    """Each row's share of its bin: member, bin, row."""
    binned = bins * mass[:, None]
    return binned / (binned.sum(-1, keepdim=True) + TINY)


def _largest(weighted: Tensor, crossed: Tensor, unweighted: Tensor, plain: Tensor) -> tuple[Tensor, Tensor]:
    """The penalty, and the coefficient in it of each pair of bins. Empty bins take no part."""
    squared = weighted[..., None] - 2 * crossed + unweighted[:, None]
    filled = plain.sum(-1) > 0.5
    numbers = torch.arange(filled.shape[1], device=filled.device)
    allowed = filled[..., None] & filled[:, None] & (numbers != numbers[:, None])
    chosen = (squared.masked_fill(~allowed, -1).argmax(-1, keepdim=True) == numbers) & allowed
    farthest = chosen.to(squared.dtype) / filled.sum(-1).clamp(min=1)[:, None, None]
    return (farthest * squared).sum((1, 2)), farthest


def _with_gradient(value: Tensor, argument: Tensor, gradient: Tensor) -> Tensor:
    return value + ((argument - argument.detach()) * gradient).flatten(1).sum(1)
