"""Approximate balance by proximal Newton steps on the dual. cvxpy solves each step, which does not grow with the rows.

A bound b on a constraint adds b |m| to the dual, for that constraint's multiplier m.
"""

import numpy as np

from causalcurve.balancing.dual import Dual
from causalcurve.balancing.programme import Programme, run_clarabel
from causalcurve.core.arrays import Array
from causalcurve.data.sample import Sample

MOST_STEPS = 40  # after which the primal programme is the better bet
TOLERANCE = 1e-7  # a tenth of the accuracy that is checked
DAMPING = 1e-7  # which leaves the solution where it is


class Infeasible(Exception):
    """The dual has no floor, so no other solver need be tried."""


@np.errstate(over="ignore", invalid="ignore")  # a step that overflows is rejected like any other that is too long
def solve(sample: Sample, programme: Programme, bounds: Array) -> Array | None:
    """The multipliers, unless the steps do not settle."""
    dual, only, size = Dual(sample, programme), np.arange(1), programme.constraints.size
    slack = np.pad(bounds, (size - len(bounds), 0))

    def evaluate(multipliers: Array) -> tuple[float, Array]:
        value, gradient = dual.evaluate(only, multipliers[None])
        return value[0] + slack @ np.abs(multipliers), gradient[0]

    multipliers = np.zeros(size)
    value, gradient = evaluate(multipliers)
    for _ in range(MOST_STEPS):
        if np.abs(gradient + np.clip(multipliers - gradient, -slack, slack)).max() < TOLERANCE:
            return multipliers
        if value < dual.unbounded:
            raise Infeasible
        step = _step(dual.hessian(0, multipliers), gradient, multipliers, slack)
        if step is None:
            break
        for length in 0.25 ** np.arange(20):
            new_value, new_gradient = evaluate(multipliers + length * step)
            if new_value <= value + 1e-13 * (1 + abs(value)):
                break
        multipliers, value, gradient = multipliers + length * step, new_value, new_gradient
    return None


def _step(hessian: Array, gradient: Array, multipliers: Array, slack: Array) -> Array | None:
    """To the minimum of the dual's quadratic model."""
    import cvxpy as cp

    step, loose = cp.Variable(len(gradient)), slack > 0
    model = cp.quad_form(step, cp.psd_wrap(hessian + DAMPING * np.eye(len(hessian)))) / 2 + gradient @ step
    model += slack[loose] @ cp.abs(multipliers[loose] + step[loose])
    solved = run_clarabel(cp.Problem(cp.Minimize(model)), tol_gap_abs=1e-15, tol_gap_rel=1e-15, tol_feas=1e-12)
    return step.value if solved else None
