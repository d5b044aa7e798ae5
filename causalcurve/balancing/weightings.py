"""Solved balancing programmes: their weights, how those depend on the sample, and their bootstrap refits."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from causalcurve.balancing import newton, proximal
from causalcurve.balancing.constraints import Constraints
from causalcurve.balancing.programme import ACCURACY, DIAGNOSIS_ROWS, Programme
from causalcurve.core.arrays import Array, row_products, scale_rows, weighted_gram
from causalcurve.core.rows import Rows
from causalcurve.core.sample import Sample
from causalcurve.errors import BalanceError
from causalcurve.inference.influence import Linearised, Weighting
from causalcurve.inference.resampling import reweigh_each

AT_BOUND = 1e-5
MOST_TIGHTENINGS = 10


def balance(sample: Sample, programme: Programme, *, on_dual: bool) -> Weighting:
    """Steps on the dual are far faster. Where they do not settle, the primal programme is tried, if it is small."""
    if on_dual and not programme.tolerance:
        solution = newton.solve(sample, programme)
        if solution.converged[0]:
            return _Exact(programme, solution)
        programme.refuse_if_infeasible(sample)
        on_dual = False
    constraints = programme.constraints
    bounds = np.full(len(constraints.names), float(programme.tolerance))
    for _ in range(MOST_TIGHTENINGS):
        weights = _solve_within(programme, bounds, on_dual, sample)
        if weights is None:
            break
        means, squares = _moments(constraints, sample, weights)
        # Weights change standard deviations too. Where that lifts a correlation over the tolerance, its bound is cut.
        allowed = programme.tolerance * np.sqrt(squares[1] * (squares[constraints.crossed] - constraints.means**2))
        achieved = means[constraints.correlations]
        if (np.abs(achieved) <= allowed + ACCURACY * (bounds == 0)).all():
            return _Approximate(programme, weights, bounds, achieved, on_dual)
        bounds = np.minimum(bounds, 0.998 * allowed)
    programme.refuse_if_infeasible(sample, bounds.min(initial=0))
    raise BalanceError(
        "Balance cannot be reached: the solver did not converge, which happens when only a handful of rows could "
        f"carry the weight. {programme.remedy('a larger tolerance')}"
    )


def _solve_within(programme: Programme, bounds: Array, on_dual: bool, sample: Sample) -> Array | None:
    if on_dual and (multipliers := proximal.solve(sample, programme, bounds)) is not None:
        return sample.chunks.stack(partial(_weights, programme, multipliers))
    return None if on_dual and len(sample) > DIAGNOSIS_ROWS else programme.solve_primal(sample, bounds)


def _moments(constraints: Constraints, sample: Sample, weights: Array) -> Array:
    def sums(rows: Rows) -> Array:
        columns, mass = constraints(rows), rows.weight * weights[rows.position]
        return np.array([mass @ columns, mass @ columns**2])

    return sample.chunks.total(sums) / len(sample)


def _weights(programme: Programme, multipliers: Array, rows: Rows) -> Array:
    return programme.divergence.weight(multipliers @ programme.constraints(rows).T)


def _linearised(programme: Programme, rows: Rows, binding: Array, achieved: Array | None = None) -> Linearised:
    """To first order, bounds that bind act as equalities, and weights at a limit do not move."""
    constraints, columns = programme.constraints, programme.constraints(rows)
    response = programme.divergence.response(rows.balancing)

    def equations(loadings: Array) -> Array:
        values = constraints.imbalance(columns, rows, loadings)
        if achieved is not None:
            values -= np.outer(rows.weight, achieved @ loadings[constraints.correlations])
        return values

    return Linearised(
        equations,
        lambda values: columns.T @ scale_rows(values, response),
        lambda: weighted_gram(columns, rows.mass * response) * np.outer(binding, binding),
        lambda inverse: rows.mass * response * row_products(columns, columns @ inverse),
    )


@dataclass(frozen=True, eq=False)
class _Exact:
    programme: Programme
    solution: newton.Solution
    batched = True

    def weights(self, rows: Rows) -> Array:
        return _weights(self.programme, self.solution.multipliers[0], rows)

    def linearise(self, rows: Rows) -> Linearised:
        return _linearised(self.programme, rows, self.solution.independent)

    def refit(self, replicates: Sample) -> Sample:
        solution = newton.solve(replicates, self.programme, self.solution)
        weights = partial(_weights, self.programme, solution.multipliers[solution.converged])
        return replicates.replicate(solution.converged).assign(balancing=weights)


@dataclass(frozen=True, eq=False)
class _Approximate:
    programme: Programme
    values: Array
    bounds: Array
    achieved: Array  # the standardised covariances
    on_dual: bool
    batched = False

    def weights(self, rows: Rows) -> Array:
        return self.values[rows.position]

    def linearise(self, rows: Rows) -> Linearised:
        binding = np.ones(self.programme.constraints.size, dtype=bool)
        binding[self.programme.constraints.correlations] = np.abs(self.achieved) >= self.bounds - AT_BOUND
        return _linearised(self.programme, rows, binding, self.achieved)

    def refit(self, replicates: Sample) -> Sample:
        return reweigh_each(replicates, partial(_solve_within, self.programme, self.bounds, self.on_dual))
