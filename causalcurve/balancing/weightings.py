"""Solved balancing programmes: their weights, how those depend on the sample, and their bootstrap refits."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from causalcurve.balancing import newton
from causalcurve.balancing.programme import Programme
from causalcurve.core.arrays import Array, scale_rows, weighted_gram
from causalcurve.core.rows import Rows
from causalcurve.core.sample import Sample
from causalcurve.inference.influence import Linearised, Weighting
from causalcurve.inference.resampling import reweigh_each

AT_BOUND = 1e-5


def balance(sample: Sample, programme: Programme, *, fast: bool) -> Weighting:
    """`fast` allows Newton steps, which only exact balance can take."""
    if fast:
        solution = newton.solve(sample, programme)
        if solution.converged[0]:
            return _Exact(programme, solution)
        programme.refuse_if_infeasible(sample)
    weights, bounds = programme.solve(sample)
    constraints = programme.constraints
    achieved = sample.rows.weight * weights @ constraints(sample.rows)[:, constraints.correlations] / len(sample)
    return _Approximate(programme, weights, bounds, achieved)


def _weights(programme: Programme, multipliers: Array, rows: Rows) -> Array:
    return programme.divergence.weight(multipliers @ programme.constraints(rows).T)


def _linearised(programme: Programme, rows: Rows, binding: Array, achieved: Array | None = None) -> Linearised:
    """To first order, bounds that bind act as equalities, and weights at a limit do not move."""
    constraints, columns = programme.constraints, programme.constraints(rows)
    response = programme.divergence.response(rows.balancing)
    response *= rows.balancing < (programme.max_weight or np.inf) - AT_BOUND

    def equations(loadings: Array) -> Array:
        values = constraints.imbalance(columns, rows, loadings)
        return (
            values
            if achieved is None
            else values - np.outer(rows.weight, achieved @ loadings[constraints.correlations])
        )

    return Linearised(
        equations,
        lambda values: columns.T @ scale_rows(values, response),
        lambda: weighted_gram(columns, rows.mass * response) * np.outer(binding, binding),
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
    batched = False

    def weights(self, rows: Rows) -> Array:
        return self.values[rows.position]

    def linearise(self, rows: Rows) -> Linearised:
        binding = np.ones(self.programme.constraints.size, dtype=bool)
        binding[self.programme.constraints.correlations] = np.abs(self.achieved) >= self.bounds - AT_BOUND
        return _linearised(self.programme, rows, binding, self.achieved)

    def refit(self, replicates: Sample) -> Sample:
        return reweigh_each(replicates, lambda sample: self.programme.solve_within(sample, self.bounds))
