"""A cell is one cohort's change between two periods. Every figure is an average of cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.panel.units import Panel


class Cell(NamedTuple):
    cohort: int
    period: int
    base: int

    def change(self, panel: Panel, units: slice | Array) -> Array:
        return panel.outcome[self.period, units] - panel.outcome[self.base, units]

    def seen(self, panel: Panel) -> Array:
        """Which of the cohort's units are in it."""
        units = panel.members(self.cohort)
        return panel.dosed[units] & ~np.isnan(self.change(panel, units))


@dataclass(frozen=True, eq=False)
class Averaging:
    """Equal weights on a cohort's cells, and then weights on the cohorts by their size."""

    panel: Panel
    cohorts: Array  # of each cell
    weight: Array  # of each unit in its cohort's size
    shares: Array  # of each cell

    @classmethod
    def over(cls, panel: Panel, cells: Sequence[Cell], among: Array) -> "Averaging":
        """`among` marks the units that are averaged over. A cell with none of them has no weight."""
        cohorts = np.array([cell.cohort for cell in cells])
        present = np.array([(cell.seen(panel) & among[panel.members(cell.cohort)]).any() for cell in cells])
        counts = np.bincount(cohorts, present, panel.never + 1)
        weight = panel.weight * (among & panel.dated & (counts[panel.cohort] > 0))
        weight /= weight.sum()
        sizes = np.bincount(panel.cohort, weight, panel.never + 1)
        return cls(panel, cohorts, weight, present * sizes[cohorts] / np.maximum(counts[cohorts], 1))

    def influence(self, values: Array) -> Array:
        """On the average of the cells' `values`, through the cohorts' sizes, which are estimates too."""
        shares = (np.arange(self.panel.never + 1)[:, None] == self.cohorts) * self.shares
        means = shares @ values / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        influence = (means - self.shares @ values)[self.panel.cohort]
        influence *= self.weight[:, None]
        return influence


def seen_in(panel: Panel, cells: Sequence[Cell]) -> Array:
    """The treated units that are in any of some cells."""
    seen = np.zeros(len(panel), dtype=bool)
    for cell in cells:
        seen[panel.members(cell.cohort)] |= cell.seen(panel)
    return seen
