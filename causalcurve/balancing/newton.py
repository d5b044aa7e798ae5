"""Exact balance by Newton steps on the dual, for one set of sampling weights or many at once."""

from dataclasses import dataclass, replace

import numpy as np

from causalcurve.balancing.dual import Dual
from causalcurve.balancing.programme import Programme
from causalcurve.core.arrays import Array, independent_columns, matvec
from causalcurve.data.rows import SUBSAMPLE_ROWS
from causalcurve.data.sample import Sample

MOST_STEPS = 200  # far more than a feasible problem takes
FIT_TOLERANCE = 1e-12  # near rounding error, since balance is promised to be exact
LARGE_FIT_TOLERANCE = 1e-9  # where each further step is a long pass
REPLICATE_TOLERANCE = 1e-6  # far below a refit's own noise
REDUNDANT_TOLERANCE = 1e-5  # for constraints that the others only nearly imply


@dataclass(frozen=True, eq=False)
class Solution:
    multipliers: Array  # replicate, constraint
    converged: Array
    unbounded: Array  # which proves that no weights meet the constraints
    independent: Array  # the constraints that the others do not imply
    inverse: Array  # the last estimate of the first replicate's inverse Hessian


def solve(sample: Sample, programme: Programme, fitted: Solution | None = None) -> Solution:
    """Bootstrap replicates start from the `fitted` solution and its Hessian."""
    dual = Dual(sample, programme)
    if fitted is not None:
        return _descend(dual, fitted.multipliers[0], fitted.inverse, fitted.independent, REPLICATE_TOLERANCE)
    if len(sample) > 2 * SUBSAMPLE_ROWS:
        # A subsample's solution saves most of the passes. It fails if the subsample misses a rare category.
        subsample = solve(some := replace(sample, rows=sample.collect(SUBSAMPLE_ROWS)), programme)
        if subsample.converged[0]:
            inverse = _invert(Dual(some, programme).hessian(0, subsample.multipliers[0]), subsample.independent)
            solution = _descend(dual, subsample.multipliers[0], inverse, subsample.independent, LARGE_FIT_TOLERANCE)
            if solution.converged[0]:
                return solution
    start = np.zeros(programme.constraints.size)
    hessian = dual.hessian(0, start)
    independent = independent_columns(hessian)
    return _descend(dual, start, _invert(hessian, independent), independent, FIT_TOLERANCE)


@np.errstate(over="ignore", invalid="ignore")  # a step that overflows is rejected like any other that is too long
def _descend(dual: Dual, start: Array, inverse: Array, independent: Array, tolerance: float) -> Solution:
    """A Hessian costs many gradients, so BFGS updates stand in for it for as long as they halve the imbalance."""
    count = len(dual.targets)
    multipliers, inverses = np.tile(start, (count, 1)), np.tile(inverse, (count, 1, 1))
    value, gradient = dual.evaluate(np.arange(count), multipliers)
    length = np.ones(count)

    def imbalance(gradients: Array) -> Array:
        return np.abs(gradients[:, independent]).max(axis=1)

    for _ in range(MOST_STEPS):
        active = np.flatnonzero((imbalance(gradient) > tolerance) & (value > dual.unbounded) & (length > 1e-18))
        if not len(active):
            break
        step = -length[active, None] * matvec(inverses, gradient)[active]
        new_value, new_gradient = dual.evaluate(active, multipliers[active] + step)
        rounding = 1e-14 * (1 + np.abs(multipliers[active]).sum(axis=1))
        better = new_value <= value[active] + 1e-4 * np.vecdot(gradient[active], step) + rounding
        length[active] = np.where(better, 1, length[active] / 4)

        moved, step, new_gradient = active[better], step[better], new_gradient[better]
        slow = moved[imbalance(new_gradient) > 0.5 * imbalance(gradient[moved])]
        for replicate, taken, change in zip(moved, step, new_gradient - gradient[moved], strict=True):
            _bfgs(inverses[replicate], taken, change)
        multipliers[moved] += step
        value[moved], gradient[moved] = new_value[better], new_gradient
        for replicate in slow[value[slow] > dual.unbounded]:
            inverses[replicate] = _invert(dual.hessian(replicate, multipliers[replicate]), independent)

    converged = (imbalance(gradient) <= max(tolerance, 1e-9)) & (np.abs(gradient).max(axis=1) <= REDUNDANT_TOLERANCE)
    return Solution(multipliers, converged, value <= dual.unbounded, independent, inverses[0])


def _invert(hessian: Array, independent: Array) -> Array:
    block = np.ix_(independent, independent)
    inverse = np.zeros_like(hessian)
    inverse[block] = np.linalg.inv(hessian[block] + np.diag(1e-13 * np.diag(hessian)[independent] + 1e-14))
    return inverse


def _bfgs(inverse: Array, step: Array, change: Array) -> None:
    if (curvature := step @ change) > 0:
        image = inverse @ change
        pair = np.array([step / curvature, (1 + change @ image / curvature) / 2 * step - image])
        inverse += pair.T @ pair[::-1]
