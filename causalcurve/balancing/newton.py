"""Exact entropy balancing by Newton steps on the dual, for one set of sampling weights or many at once.

The weights are exp(c'm), where c holds a row's constraints and m minimises mean(s exp(c'm)) - targets'm.
"""

from dataclasses import dataclass, replace

import numpy as np

from causalcurve.balancing.constraints import Constraints
from causalcurve.core.arrays import Array, independent_columns, matvec, weighted_gram
from causalcurve.core.rows import PILOT_ROWS
from causalcurve.core.sample import Sample

MOST_STEPS = 200
FIT_TOLERANCE = 1e-12
LARGE_FIT_TOLERANCE = 1e-9
REPLICATE_TOLERANCE = 1e-6
REDUNDANT_TOLERANCE = 1e-5
# At a solution the objective is 1 less the weights' entropy, which is at most the log of the largest weight.
UNBOUNDED = -60


@dataclass(frozen=True, eq=False)
class Solution:
    multipliers: Array  # replicate, constraint
    converged: Array
    independent: Array  # the constraints that the others do not imply
    inverse: Array  # the last estimate of the first replicate's inverse Hessian


class _Dual:
    def __init__(self, sample: Sample, constraints: Constraints) -> None:
        self._rows = len(sample)
        self._blocks = sample.chunks.map(
            lambda rows: (constraints(rows), np.atleast_2d(rows.weight)), cells=len(sample) * constraints.size
        )
        self.targets = constraints.targets(self._blocks.total(lambda block: block[1] @ block[0]) / self._rows)

    def evaluate(self, replicates: Array, multipliers: Array) -> tuple[Array, Array]:
        """The objective and its gradient, which is the imbalance."""

        def sums(block: tuple[Array, Array]) -> Array:
            columns, weight = block
            mass = multipliers @ columns.T
            np.exp(mass, out=mass)
            mass *= weight if len(replicates) == len(weight) else weight[replicates]
            return mass @ columns

        means, targets = self._blocks.total(sums) / self._rows, self.targets[replicates]
        return means[:, 0] - np.vecdot(targets, multipliers), means - targets

    def hessian(self, replicate: int, multipliers: Array) -> Array:
        def sums(block: tuple[Array, Array]) -> Array:
            columns, weight = block
            return weighted_gram(columns, weight[replicate] * np.exp(columns @ multipliers))

        return self._blocks.total(sums) / self._rows


def solve(sample: Sample, constraints: Constraints, fitted: Solution | None = None) -> Solution:
    """Bootstrap replicates start from the `fitted` solution and its Hessian."""
    dual = _Dual(sample, constraints)
    if fitted is not None:
        return _descend(dual, fitted.multipliers[0], fitted.inverse, fitted.independent, REPLICATE_TOLERANCE)
    if len(sample) > 2 * PILOT_ROWS:
        # A subsample's solution saves most of the passes. It fails if the subsample misses a rare category.
        pilot = solve(replace(sample, rows=sample.local(PILOT_ROWS)), constraints)
        if pilot.converged[0]:
            inverse = _invert(dual.hessian(0, pilot.multipliers[0]), pilot.independent)
            solution = _descend(dual, pilot.multipliers[0], inverse, pilot.independent, LARGE_FIT_TOLERANCE)
            if solution.converged[0]:
                return solution
    start = np.zeros(constraints.size)
    hessian = dual.hessian(0, start)
    independent = independent_columns(hessian)
    return _descend(dual, start, _invert(hessian, independent), independent, FIT_TOLERANCE)


@np.errstate(over="ignore", invalid="ignore")  # a step that overflows is rejected like any other that is too long
def _descend(dual: _Dual, start: Array, inverse: Array, independent: Array, tolerance: float) -> Solution:
    """A Hessian costs many gradients, so BFGS updates stand in for it for as long as they halve the imbalance."""
    count = len(dual.targets)
    multipliers, inverses = np.tile(start, (count, 1)), np.tile(inverse, (count, 1, 1))
    value, gradient = dual.evaluate(np.arange(count), multipliers)
    length = np.ones(count)

    def imbalance(gradients: Array) -> Array:
        return np.abs(gradients[:, independent]).max(axis=1)

    for _ in range(MOST_STEPS):
        active = np.flatnonzero((imbalance(gradient) > tolerance) & (value > UNBOUNDED) & (length > 1e-18))
        if not len(active):
            break
        step = -length[active, None] * matvec(inverses[active], gradient[active])
        new_value, new_gradient = dual.evaluate(active, multipliers[active] + step)
        rounding = 1e-14 * (1 + np.abs(multipliers[active]).sum(axis=1))
        better = new_value <= value[active] + 1e-4 * np.vecdot(gradient[active], step) + rounding
        length[active] = np.where(better, 1, length[active] / 4)

        moved, step, new_gradient = active[better], step[better], new_gradient[better]
        slow = moved[imbalance(new_gradient) > 0.5 * imbalance(gradient[moved])]
        inverses[moved] = _bfgs(inverses[moved], step, new_gradient - gradient[moved])
        multipliers[moved] += step
        value[moved], gradient[moved] = new_value[better], new_gradient
        for replicate in slow:
            inverses[replicate] = _invert(dual.hessian(replicate, multipliers[replicate]), independent)

    converged = (imbalance(gradient) <= max(tolerance, 1e-9)) & (np.abs(gradient).max(axis=1) <= REDUNDANT_TOLERANCE)
    return Solution(multipliers, converged, independent, inverses[0])


def _invert(hessian: Array, independent: Array) -> Array:
    block = np.ix_(independent, independent)
    inverse = np.zeros_like(hessian)
    inverse[block] = np.linalg.inv(hessian[block] + np.diag(1e-13 * np.diag(hessian)[independent] + 1e-100))
    return inverse


def _bfgs(inverses: Array, step: Array, change: Array) -> Array:
    curvature = np.vecdot(step, change)
    scaled = step / np.where(curvature > 0, curvature, np.inf)[:, None]
    image = matvec(inverses, change)
    half = scaled[:, :, None] * ((curvature + np.vecdot(change, image))[:, None] / 2 * scaled - image)[:, None, :]
    return inverses + half + half.swapaxes(1, 2)
