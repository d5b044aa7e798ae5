"""How much to smooth a spline: an average over penalties, weighted by their marginal likelihood.

The prior is that the slope changes at each knot by an independent normal amount. Its size is unknown, and so is
whether changes are as likely in each stretch of doses or in each share of the rows, which suits a skewed dose.
Averaging, rather than choosing, keeps a nearly straight fit from being reported as certainly straight.
"""

from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array, matvec
from causalcurve.core.splines import NaturalSpline

CROWDING_POWERS = np.array([0, 1.5, 3])  # alike in each stretch of doses, in between, and in each share of rows
PENALTIES = 40  # so close that their average is smooth in the data


@dataclass(frozen=True, eq=False)
class Shrunk:
    """Coefficients are `operator @ moments`. Any leading axis counts bootstrap replicates."""

    operator: Array
    penalised: Array  # the part of the operator that bends the curve
    bias: Array  # the expected cross-product of the coefficients' bias


class Prior:
    def __init__(self, basis: NaturalSpline, centre: float, sd: float, free_variance: float) -> None:
        """The level, the slope and each mass point's jump have `free_variance`, which may be infinite."""
        knots, count = (basis.knots - centre) / sd, len(basis.knots)
        self._free_precision = 1 / free_variance
        line = np.pad(knots, (0, len(basis.mass_points)))
        self._free = np.column_stack([np.ones(basis.size), line, np.eye(basis.size)[:, count:]])
        self._hinges = np.array([basis.hinges(power) for power in CROWDING_POWERS])

    def shrink(self, gram: Array, moments: Array, noise: float, *, with_bias: bool = False) -> Shrunk:
        """For the normal equations `gram @ coefficients = moments`, whose moments have covariance `noise * gram`."""
        free, ridge = self._free, noise * self._free_precision * np.eye(self._free.shape[1])
        line = free @ np.linalg.inv(free.T @ gram @ free + ridge) @ free.T
        hinges = self._hinges - (line @ gram)[..., None, :, :] @ self._hinges
        information, rotation = np.linalg.eigh(self._hinges.mT @ gram[..., None, :, :] @ hinges)
        hinges = hinges @ rotation
        information = np.maximum(information, 1e-13 * information[..., -1:] + 1e-300)
        scores = matvec(hinges.mT, moments[..., None, :])

        # Axes from here: replicate, crowding power, penalty, direction.
        least, most = np.log(0.02 / information[..., -1:]), np.log(100 / information[..., :1])
        variance = np.exp(least + (most - least) * np.linspace(0, 1, PENALTIES))[..., None]
        shrunk_away = 1 / (1 + variance * information[..., None, :])
        gain = variance * shrunk_away
        likelihood = (np.log(shrunk_away) + gain * scores[..., None, :] ** 2 / noise).sum(axis=-1) / 2
        # The prior is even in the log of the effective number of bends, plus a little.
        kept = 1 - shrunk_away
        prior = (kept * shrunk_away).sum(axis=-1) * (most - least) / (kept.sum(axis=-1) + 0.1)
        chance = prior * np.exp(likelihood - likelihood.max(axis=(-2, -1), keepdims=True))
        chance = (chance / chance.sum(axis=(-2, -1), keepdims=True))[..., None]

        def averaged(diagonal: Array) -> Array:
            return ((hinges * (chance * diagonal).sum(axis=-2)[..., None, :]) @ hinges.mT).sum(axis=-3)

        penalised = averaged(gain)
        if not with_bias:
            return Shrunk(line + penalised, penalised, np.empty(0))
        rivals = (gain * scores[:, None, :]) @ hinges.mT - penalised @ moments
        disagreement = ((chance * rivals).mT @ rivals).sum(axis=0)
        # A prior on the line and the jumps is itself a source of bias.
        pull = line @ np.linalg.pinv(free).T
        return Shrunk(
            line + penalised, penalised, noise * (averaged(gain * shrunk_away) + pull @ ridge @ pull.T) + disagreement
        )
