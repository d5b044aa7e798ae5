"""Solved balancing programmes: their weights, how those depend on the sample, and their bootstrap refits."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from causalcurve.balancing import newton
from causalcurve.balancing.constraints import Constraints
from causalcurve.balancing.programme import Programme
from causalcurve.core.arrays import Array, independent_columns, weighted_gram
from causalcurve.core.rows import Rows
from causalcurve.core.sample import Sample
from causalcurve.inference.influence import Linearised, Weighting
from causalcurve.inference.resampling import reweigh_each

AT_BOUND = 1e-5


def balance(sample: Sample, programme: Programme, *, fast: bool) -> Weighting:
    """`fast` allows Newton steps, which only exact entropy balancing can take."""
    if fast:
        solution = newton.solve(sample, programme.constraints)
        if solution.converged[0]:
            return _Exact(programme.constraints, solution)
        programme.refuse_if_infeasible(sample)
    weights, bounds = programme.solve(sample)
    return _Approximate.of(sample, programme, weights, bounds)


def _tilt(constraints: Constraints, multipliers: Array, rows: Rows) -> Array:
    return np.exp(multipliers @ constraints(rows).T)


def _equations(constraints: Constraints, columns: Array, rows: Rows) -> Array:
    """Each row's part in the imbalance. Means are matched to the sample's own, so their targets vary with it."""
    equations = columns * (rows.weight * (rows.balancing - 1))[:, None]
    np.multiply(columns[:, constraints.correlations], rows.mass[:, None], out=equations[:, constraints.correlations])
    return equations


@dataclass(frozen=True, eq=False)
class _Exact:
    constraints: Constraints
    solution: newton.Solution
    batched = True

    def weights(self, rows: Rows) -> Array:
        return _tilt(self.constraints, self.solution.multipliers[0], rows)

    def linearise(self, rows: Rows) -> Linearised:
        columns = self.constraints(rows)
        equations, kept = _equations(self.constraints, columns, rows), self.solution.independent
        if not kept.all():
            columns, equations = columns[:, kept], equations[:, kept]
        return Linearised(equations, columns, lambda: weighted_gram(columns, rows.mass))

    def refit(self, replicates: Sample) -> Sample:
        solution = newton.solve(replicates, self.constraints, self.solution)
        tilt = partial(_tilt, self.constraints, solution.multipliers[solution.converged])
        return replicates.replicate(solution.converged).assign(balancing=tilt)


@dataclass(frozen=True, eq=False)
class _Approximate:
    """To first order, bounds that bind act as equalities, and weights at a limit do not move."""

    programme: Programme
    values: Array
    bounds: Array
    binding: Array
    achieved: Array  # the standardised covariances
    response: Array  # d log weight / d (multipliers' constraints), for each row
    batched = False

    @classmethod
    def of(cls, sample: Sample, programme: Programme, weights: Array, bounds: Array) -> "_Approximate":
        constraints = programme.constraints
        columns, mass = constraints(sample.rows), sample.rows.weight * weights
        response = 1.0 * (weights < (programme.max_weight or np.inf) - AT_BOUND)
        if programme.divergence == "variance":
            response *= (weights > AT_BOUND) / np.maximum(weights, AT_BOUND)
        achieved = mass @ columns[:, constraints.correlations] / len(sample)
        binding = np.ones(constraints.size, dtype=bool)
        binding[constraints.correlations] = np.abs(achieved) >= bounds - AT_BOUND
        binding &= independent_columns(weighted_gram(columns * binding, mass * response))
        return cls(programme, weights, bounds, binding, achieved, response)

    def weights(self, rows: Rows) -> Array:
        return self.values[rows.position]

    def linearise(self, rows: Rows) -> Linearised:
        constraints = self.programme.constraints
        columns, response = constraints(rows), self.response[rows.position]
        equations = _equations(constraints, columns, rows)
        equations[:, constraints.correlations] -= np.outer(rows.weight, self.achieved)
        columns = columns[:, self.binding]
        return Linearised(
            equations[:, self.binding],
            columns * response[:, None],
            lambda: weighted_gram(columns, rows.mass * response),
        )

    def refit(self, replicates: Sample) -> Sample:
        return reweigh_each(replicates, lambda sample: self.programme.solve_within(sample, self.bounds))
