"""Fixed effects, absorbed for the methods that learn.

A learner shrinks the effect of a rare level, and cannot learn one whose rows are all in the fold that it holds out.
Either leaves confounding behind. So least squares estimates such effects, on the outcome and on the dose, and each
row's two effects stand in for the levels' columns. They include the row itself, as Mundlak's group means do: only
then is a row's dose, given them, unrelated to its level.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from causalcurve.core.arrays import Array, side_by_side, weighted_gram
from causalcurve.core.scale import Scale, SparseScale
from causalcurve.core.splines import NaturalSpline
from causalcurve.data.covariates import Covariates
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample

RARE_SHARE = 0.02  # of the rows
RARE_UNITS = 30  # in fewer, a learner shrinks most of a level's effect away
FEWEST_LEVELS = 8  # fewer rare ones leave little confounding
MOST_LEVELS_A_ROW = 5  # more would be word counts or the like, which are better shrunk
MOST_SHARE_OF_ROWS = 0.6  # more would leave too few residuals
MOST_COLUMNS = 6_000  # their Gram matrix takes 300 MB
KNOTS = 8  # enough that the curve is not mistaken for effects
SCORES = np.array(["fixed effect on the outcome", "fixed effect on the dose"])


@dataclass(frozen=True, eq=False)
class Effects:
    absorbed: Array  # which columns
    scale: Scale
    table: Array  # from the standardised columns to the scores
    names: list[str]  # of the scores

    @classmethod
    def fit(cls, sample: Sample) -> "Effects | None":
        absorbed = _rare_levels(sample)
        if absorbed is None:
            return None
        scale, mass_points = sample.linear_scale, sample.treatment.mass_points
        spline = NaturalSpline(sample.doses.without(mass_points).knots(KNOTS), mass_points)

        def products(rows: Rows) -> Array:
            targets = sample.outcome_scale(rows.outcome), sample.dose_scale(rows.dose)
            return weighted_gram(side_by_side(rows.covariates.scaled(scale), spline(rows.dose), *targets), rows.weight)

        gram, count = sample.chunks.total(products) / len(sample), len(absorbed)
        # The other covariates are shrunk a little, since there may be more of them than rows.
        ridge = np.r_[np.where(absorbed, 1e-8, 0.1 * np.sum(~absorbed) / len(sample)), np.full(spline.size, 1e-10)]
        inner = gram[:-2, :-2] + np.diag(ridge)
        means = gram[count:-2].sum(axis=0)  # the spline's basis sums to 1
        covariance = inner[:count, :count] - np.outer(means[:count], means[:count])
        on_outcome = np.linalg.solve(inner, gram[:-2, -2])[:count]
        on_dose = np.linalg.solve(covariance, gram[:count, -1])
        table = np.column_stack([on_outcome, on_dose]) * absorbed[:, None]
        varies = np.vecdot(table.T, table.T @ covariance) > 1e-14
        return cls(absorbed, scale, table[:, varies], SCORES[varies].tolist())

    def __call__(self, covariates: Covariates) -> Covariates:
        # Rounded, so that rows of one level get one value however the sums were ordered.
        return covariates.select(~self.absorbed).with_numbers((covariates.scaled(self.scale) @ self.table).round(9))


def _rare_levels(sample: Sample) -> Array | None:
    """The columns to absorb, if there are enough to matter."""
    share = sample.sparsity.share
    if len(share) > MOST_COLUMNS or not len(share):
        return None
    units = _clusters_touched(sample) if sample.clustered else share * len(sample)
    nested = sample.clustered & (units == 1)
    rare = nested | (share < RARE_SHARE) | (units < min(RARE_UNITS, sample.units / FEWEST_LEVELS))
    levels = rare.sum()
    if levels > MOST_SHARE_OF_ROWS * len(sample) or share[rare].sum() > MOST_LEVELS_A_ROW:
        return None
    return rare if levels >= FEWEST_LEVELS or nested.any() else None


def _clusters_touched(sample: Sample) -> Array:
    """For each column, the clusters in which it leaves its usual value."""
    columns = np.flatnonzero(sample.sparsity.share < 1 - 1e-9)
    departures = SparseScale(sample.sparsity.usual[columns], np.ones(len(columns)))

    def touched(rows: Rows) -> sparse.csr_array:
        row, column = rows.covariates.select(columns).scaled(departures).nonzero()
        return sparse.csr_array((np.ones(len(row)), (column, rows.unit[row])), shape=(len(columns), sample.units))

    counts = np.full(len(sample.terms), sample.units)
    counts[columns] = np.diff(sample.chunks.total(touched).indptr)
    return counts
