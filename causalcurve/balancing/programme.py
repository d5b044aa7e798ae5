"""The balancing programme as cvxpy states it: with tolerances, a cap on the weights, and a diagnosis when it fails."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from causalcurve.balancing.constraints import Constraints
from causalcurve.balancing.divergences import Divergence, Variance
from causalcurve.core.arrays import Array, Matrix, dense, independent_columns, scale_rows, weighted_gram
from causalcurve.core.process import warnings_filtered
from causalcurve.data.rows import Rows, is_drawn
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError

MOST_CELLS = 2_500_000  # which cvxpy solves in under a minute
DIAGNOSIS_ROWS = 10_000  # so that a refusal is explained in seconds
SMALL_WORK = 2 * 10**8  # rows times constraints squared, which cvxpy takes seconds over
ACCURACY = 1e-6  # that an interior-point solver reliably reaches


@dataclass(frozen=True, eq=False)
class Programme:
    """The weights nearest to 1 that keep the constraints' means, and hold each covariance within its bound."""

    constraints: Constraints
    divergence: Divergence
    tolerance: float = 0

    @property
    def capped(self) -> bool:
        return self.divergence.cap < np.inf

    def solve_primal(self, sample: Sample, bounds: Array) -> Array | None:
        """With a variable for each row."""
        import cvxpy as cp

        if len(sample) * self.constraints.width > MOST_CELLS:
            raise CausalCurveError(
                f"The primal programme is limited to {MOST_CELLS:,} cells, and this one has {len(sample):,} rows by "
                f'{self.constraints.size:,} constraints. Leave solver at "auto", or relax the balance.'
            )
        columns, base = self.constraints(sample.rows), sample.rows.weight
        totals = self.constraints.targets(base @ columns / len(base)) * len(base)
        slack = np.zeros(self.constraints.size)
        slack[self.constraints.correlations] = bounds * len(base)
        loose = slack > 0
        exact = ~loose & independent_columns(weighted_gram(columns, base) * np.outer(~loose, ~loose))

        weights = cp.Variable(len(base))
        sums = scale_rows(columns, base).T
        rules = [sums[exact] @ weights == totals[exact]]
        if loose.any():
            gap = cp.Variable(loose.sum(), bounds=[-slack[loose], slack[loose]])
            rules.append(sums[loose] @ weights - totals[loose] == gap)
        if self.capped:
            rules.append(weights <= self.divergence.cap)
        if isinstance(self.divergence, Variance):
            distance = cp.sum_squares(cp.multiply(np.sqrt(base), weights - 1))
            rules.append(weights >= self.divergence.floor)
        else:
            distance = -base @ cp.entr(weights)

        problem = cp.Problem(cp.Minimize(distance), rules)
        # Interior-point steps sometimes stall on exponential cones; shorter ones get through.
        for step in (0.99, 0.8):
            if run_clarabel(problem, max_step_fraction=step, tol_gap_abs=1e-10, tol_gap_rel=1e-10):
                found = np.clip(weights.value, 0, self.divergence.cap)
                if (np.abs(sums @ found - totals) <= slack + ACCURACY * len(base)).all():
                    return found
            if problem.status == cp.INFEASIBLE:
                break
        return None

    def is_small(self, sample: Sample) -> bool:
        """Whether cvxpy takes only seconds over a programme with a variable for each row, or each of a selection."""
        return min(len(sample), DIAGNOSIS_ROWS) * self.constraints.width * self.constraints.size <= SMALL_WORK

    def prices(self, sample: Sample, bound: float = 0) -> Array | None:
        """Find the least imbalance that any weights reach. If it is over the bound, say what each term adds to it."""
        import cvxpy as cp

        columns, share, means = self._diagnosis_rows(sample)
        mass, worst = cp.Variable(len(share), nonneg=True), cp.Variable(nonneg=True)
        kept = slice(self.constraints.correlations.start)
        gap = columns[:, self.constraints.correlations].T @ mass
        above, below = gap <= worst, -gap <= worst
        rules = [above, below, columns[:, kept].T @ mass == means[kept]]
        if self.capped:
            rules.append(mass <= self.divergence.cap * share)
        if not run_clarabel(cp.Problem(cp.Minimize(worst), rules)) or worst.value <= bound + ACCURACY:
            return None
        return np.abs(above.dual_value - below.dual_value)

    def _diagnosis_rows(self, sample: Sample) -> tuple[Matrix, Array, Array]:
        """All rows, or of many rows: a random selection, each column's extremes, and their mean as one more row."""
        size = len(sample)
        means = sample.chunks.total(lambda rows: rows.weight @ self.constraints(rows)) / size
        if size <= DIAGNOSIS_ROWS:
            rows = sample.collect()
            return self.constraints(rows), rows.weight / size, means

        def telling(rows: Rows) -> Rows:
            columns = dense(self.constraints(rows))
            extremes = rows[np.union1d(columns.argmin(axis=0), columns.argmax(axis=0))]
            return Rows.join([extremes, rows.subsample(DIAGNOSIS_ROWS // 2, size)])

        rows = Rows.join(sample.chunks.collect(telling))
        columns = dense(self.constraints(rows))
        kept = np.union1d(
            np.flatnonzero(is_drawn(rows.position, DIAGNOSIS_ROWS / 2 / size)),
            [columns.argmin(axis=0), columns.argmax(axis=0)],
        )
        return (
            sparse.csr_array(np.vstack([columns[kept], means])),
            np.r_[rows.weight[kept] / rows.weight[kept].sum(), 1],
            means,
        )


def run_clarabel(problem: Any, **settings: float) -> bool:
    """Whether Clarabel gave an answer. Callers check the answer, so its own doubts about accuracy are silenced."""
    import cvxpy as cp

    with warnings_filtered("ignore", message="Solution may be inaccurate"):
        try:
            problem.solve(solver=cp.CLARABEL, **settings)
        except cp.SolverError:
            return False
    return problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
