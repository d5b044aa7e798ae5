"""Solved balancing programmes: their weights, how those depend on the sample, and their bootstrap refits."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalcurve.balancing import newton, proximal
from causalcurve.balancing.constraints import Constraints
from causalcurve.balancing.programme import ACCURACY, DIAGNOSIS_ROWS, Programme
from causalcurve.core.arrays import Array, row_products, scale_rows, weighted_gram
from causalcurve.data.rows import SUBSAMPLE_ROWS, Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import BalanceError, CausalCurveError, listing
from causalcurve.inference.influence import EstimatingEquations
from causalcurve.inference.resampling import reweigh_each

AT_BOUND = 1e-5  # a solver leaves a covariance about this far from a bound that binds
MOST_TIGHTENINGS = 10  # each is a whole solution
TOLERANCES = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 1)  # round ones, to advise
MOST_WORK = 2 * 10**11  # rows times constraints squared, in one Newton step
MOST_WIDTH = 2_000  # and half that under a tolerance, whose steps are far slower


def balance(sample: Sample, programme: Programme, *, on_dual: bool) -> "Balanced":
    """Steps on the dual are far faster. Where they do not settle, the primal programme is tried, if it is small."""
    constraints, small = programme.constraints, programme.is_small(sample)
    _refuse_if_too_large(sample, programme, small=small)
    if on_dual and not programme.tolerance:
        solution = newton.solve(sample, programme)
        if solution.converged[0]:
            return _Exact(programme, solution)
        # A dual that has no floor falls fastest along the constraints that cannot be met.
        prices = programme.prices(sample) if small else None
        if prices is None and solution.unbounded[0]:
            prices = np.abs(solution.multipliers[0, constraints.correlations])
        if prices is not None or not small:
            raise _refusal(sample, programme, prices)
        on_dual = False
    weighting, bound = _approximate(sample, programme, on_dual=on_dual)
    if weighting is None:
        raise _refusal(sample, programme, programme.prices(sample, bound) if small else None)
    return weighting


def attempt(sample: Sample, programme: Programme, *, on_dual: bool) -> "Balanced | None":
    """As `balance`, but with no time spent on why it fails."""
    _refuse_if_too_large(sample, programme, small=True)
    if programme.tolerance or not on_dual:
        return _approximate(sample, programme, on_dual=on_dual)[0]
    solution = newton.solve(sample, programme)
    return _Exact(programme, solution) if solution.converged[0] else None


def _refuse_if_too_large(sample: Sample, programme: Programme, *, small: bool) -> None:
    constraints = programme.constraints
    exact = constraints.correlations.start if programme.tolerance else constraints.size
    if exact > len(sample) and not small:
        raise BalanceError(
            f"Balance cannot be reached: there are {exact:,} constraints, and only {len(sample):,} rows to weight. "
            "Use fewer covariates, moments or interactions, or the default method, which takes many."
        )
    most = min(
        int((MOST_WORK / min(len(sample), SUBSAMPLE_ROWS)) ** 0.5), MOST_WIDTH // (2 if programme.tolerance else 1)
    )
    if constraints.width > most:
        raise CausalCurveError(
            f"Balancing needs {constraints.width:,} constraints here, apart from rare levels, and the limit "
            f"{'with a tolerance' if programme.tolerance else f'for {len(sample):,} rows'} is {most:,}. Use fewer "
            "covariates, moments or interactions, or the default method."
        )


def _approximate(sample: Sample, programme: Programme, *, on_dual: bool) -> tuple["Balanced | None", float]:
    """With the least bound that was tried."""
    constraints = programme.constraints
    bounds = np.full(len(constraints.names), float(programme.tolerance))
    for _ in range(MOST_TIGHTENINGS):
        weights = _solve_within(programme, bounds, on_dual, sample)
        if weights is None:
            break
        means, squares = _moments(constraints, sample, weights)
        # Weights change standard deviations too. Where that lifts a correlation over the tolerance, its bound is cut.
        allowed = programme.tolerance * np.sqrt(np.maximum(squares - means**2, 0)[constraints.pairs].prod(axis=0))
        achieved = (means - constraints.targets(means))[constraints.correlations]
        if (np.abs(achieved) <= allowed + ACCURACY * (bounds == 0)).all():
            return _Approximate(programme, weights, bounds, achieved, on_dual), 0
        bounds = np.minimum(bounds, 0.998 * allowed)
    return None, bounds.min(initial=programme.tolerance)


def _solve_within(programme: Programme, bounds: Array, on_dual: bool, sample: Sample) -> Array | None:
    try:
        if on_dual and (multipliers := proximal.solve(sample, programme, bounds)) is not None:
            return sample.chunks.stack(partial(_weights, programme, multipliers))
    except proximal.Infeasible:
        return None
    too_slow = len(sample) > DIAGNOSIS_ROWS or not programme.is_small(sample)
    return None if on_dual and too_slow else programme.solve_primal(sample, bounds)


def _refusal(sample: Sample, programme: Programme, prices: Array | None) -> BalanceError:
    names, tolerance = programme.constraints.names, programme.tolerance
    capped = f" of at most {programme.divergence.cap:g}" if programme.capped else ""
    aim = f"bring its correlation within {tolerance:g} for" if tolerance else "make it uncorrelated with"
    cause = f"no weights{capped} were found on these {len(sample):,} rows that {aim} all {len(names):,} terms."
    if prices is not None:
        blocking = [names[term] for term in np.argsort(-prices) if prices[term] > 0.05 * prices.max()]
        cause += f" The terms that block it: {listing(blocking)}."
    remedies = ["drop or merge terms", "use the default method"]
    if programme.capped:
        remedies.insert(0, "raise max_weight")
    if working := _working_tolerance(sample, programme):
        remedies.insert(0, f"give the method tolerance={working:g}, which can be met")
    elif sample.rows.in_memory and not programme.is_small(sample):
        remedies.insert(0, f"try a tolerance above {tolerance:g}" if tolerance else "try a tolerance")
    return BalanceError(
        f"Balance cannot be reached for the dose {sample.meta.dose}: {cause} To relax it, {', or '.join(remedies)}."
    )


def _working_tolerance(sample: Sample, programme: Programme) -> float | None:
    """It is tried before it is advised, because weights that lower a covariance can raise the correlation."""
    for tolerance in TOLERANCES if sample.rows.in_memory and programme.is_small(sample) else ():
        if (
            tolerance > programme.tolerance
            and _approximate(sample, replace(programme, tolerance=tolerance), on_dual=True)[0]
        ):
            return tolerance
    return None


def _moments(constraints: Constraints, sample: Sample, weights: Array) -> Array:
    def sums(rows: Rows) -> Array:
        columns, mass = constraints(rows), rows.weight * weights[rows.position]
        return np.array([mass @ columns, mass @ columns**2])

    return sample.chunks.total(sums) / len(sample)


def _weights(programme: Programme, multipliers: Array, rows: Rows) -> Array:
    return programme.divergence.weight(programme.constraints.columns(rows).index(multipliers))


def _estimating_equations(
    programme: Programme, rows: Rows, binding: Array, achieved: Array | None = None
) -> EstimatingEquations:
    """To first order, bounds that bind act as equalities, and weights at a limit do not move."""
    constraints, columns = programme.constraints, programme.constraints(rows)
    response = programme.divergence.response(rows.balancing)

    def equations(loadings: Array) -> Array:
        values = constraints.imbalance(columns, rows, loadings)
        if achieved is not None:
            values -= np.outer(rows.weight, achieved @ loadings[constraints.correlations])
        return values

    return EstimatingEquations(
        equations,
        lambda values: columns.T @ (values if (response == 1).all() else scale_rows(values, response)),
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

    def estimating_equations(self, rows: Rows) -> EstimatingEquations:
        return _estimating_equations(self.programme, rows, self.solution.independent)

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

    def estimating_equations(self, rows: Rows) -> EstimatingEquations:
        binding = np.ones(self.programme.constraints.size, dtype=bool)
        binding[self.programme.constraints.correlations] = np.abs(self.achieved) >= self.bounds - AT_BOUND
        return _estimating_equations(self.programme, rows, binding, self.achieved)

    def refit(self, replicates: Sample) -> Sample:
        return reweigh_each(replicates, partial(_solve_within, self.programme, self.bounds, self.on_dual))


Balanced = _Exact | _Approximate
