"""How the rows that were used differ from the frame as it was given."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.scale import Scale
from causalcurve.data.sample import Metadata
from causalcurve.errors import listing, warn
from causalcurve.formula.summary import Summary

LARGE_LOSS = 0.4  # of the rows
LARGE_SHIFT = 0.1  # in standard deviations, the usual threshold of imbalance
BEYOND_CHANCE = 4  # a z statistic


class Moments(NamedTuple):
    """Of each covariate column and then the outcome, over the rows that have it."""

    total: Array
    centre: Array
    variance: Array

    @classmethod
    def from_values(cls, values: Array, weight: Array) -> "Moments":
        known = np.isfinite(values)
        total = weight @ known
        centre = weight @ np.where(known, values, 0) / np.where(total > 0, total, 1)
        return cls(total, centre, weight @ np.where(known, values - centre, 0) ** 2 / np.where(total > 0, total, 1))

    @classmethod
    def summarised(cls, summary: Summary) -> "Moments":
        centre = np.r_[summary.covariates.centre, summary.outcome.centre]
        sd = np.r_[summary.covariates.sd, summary.outcome.sd]
        return cls(np.full(len(centre), summary.total_weight), centre, sd**2)

    @classmethod
    def pooled(cls, parts: Sequence["Moments"]) -> "Moments":
        totals, centres, variances = map(np.array, zip(*parts, strict=True))
        shares = totals / np.where(totals.any(axis=0), totals.sum(axis=0), 1)
        centre = np.sum(shares * centres, axis=0)
        return cls(totals.sum(axis=0), centre, np.sum(shares * (variances + (centres - centre) ** 2), axis=0))

    @property
    def covariates(self) -> Scale:
        return Scale(self.centre[:-1], np.sqrt(self.variance[:-1]))


def warn_of_attrition(meta: Metadata, rows: int, names: Sequence[str], complete: Moments, given: Moments) -> None:
    """`rows` counts the complete ones."""
    sd = np.sqrt(given.variance)
    shift = (complete.centre - given.centre) / np.where(sd > 1e-14 * np.abs(given.centre), sd, np.inf)
    # Were rows lost at random, the shift would have this variance.
    by_chance = (1 - complete.total / given.total) / rows
    shift *= (np.abs(shift) >= LARGE_SHIFT) & (shift**2 > BEYOND_CHANCE**2 * by_chance)
    present = meta.given - meta.dropped_rows.get("weight 0", 0)
    lost = present - rows
    if lost < LARGE_LOSS * present and not shift.any():
        return
    worst = np.abs(shift).argmax()
    moved = f" That moves the mean of {[*names, meta.outcome][worst]} by {shift[worst]:+.2f} SD." if shift.any() else ""
    causes = sorted(((count, cause) for cause, count in meta.dropped_rows.items() if "missing" in cause), reverse=True)
    warn(
        f"Missing values remove {lost:,} of {present:,} rows, or {lost / present:.0%} "
        f"({listing([f'{cause}: {count:,}' for count, cause in causes], 3)}).{moved} The curve is for the rows that "
        "remain: see population(). To keep those that lack only covariates, pass missing='impute'."
    )
