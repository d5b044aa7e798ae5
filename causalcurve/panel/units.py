"""A panel, with a column for each unit."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from causalcurve.core.arrays import Array
from causalcurve.data.covariates import Covariates
from causalcurve.data.sample import Metadata
from causalcurve.panel.calendar import Calendar


@dataclass(frozen=True, eq=False)
class PanelMetadata(Metadata):
    """`given` and `used` count the rows of the long frame, though a sample then has a row for each treated unit."""

    facts: dict[str, str] = field(default_factory=dict)  # lines for every summary


@dataclass(frozen=True, eq=False)
class Panel:
    """Units are in order of cohort, with the never treated last."""

    calendar: Calendar
    outcome: Array  # by period and unit, with NaN where it is missing
    cohort: Array  # the number of the first treated period; for the never treated, the number of periods
    dose: Array  # NaN where it is unknown
    dated: Array  # whether the unit is treated, and known to be of its cohort
    weight: Array
    cluster: Array  # numbered from 0
    covariates: Covariates
    meta: PanelMetadata

    def __len__(self) -> int:
        return len(self.cohort)

    @property
    def never(self) -> int:
        return len(self.calendar)

    @cached_property
    def clusters(self) -> int:
        return int(self.cluster.max()) + 1

    @cached_property
    def starts(self) -> list[int]:
        return self.cohort.searchsorted(np.arange(self.never + 2)).tolist()

    @cached_property
    def dosed(self) -> Array:
        """The treated units whose cohort and dose are both known."""
        return self.dated & ~np.isnan(self.dose)

    def members(self, cohort: int) -> slice:
        return slice(self.starts[cohort], self.starts[cohort + 1])

    def by_cluster(self, values: Array, units: slice | Array = slice(None)) -> Array:
        """Sums of some units' rows: one for each cluster or, where each unit is its own, the rows themselves."""
        if self.clusters == len(self):
            return values
        cluster = self.cluster[units]
        if values.ndim == 1:
            return np.bincount(cluster, values, self.clusters)
        parts = np.ones(len(cluster)), cluster, np.arange(len(cluster) + 1)
        return sparse.csc_array(parts, shape=(self.clusters, len(cluster))) @ values

    def count_clusters(self, chosen: Array, units: slice | Array = slice(None)) -> int:
        return int(np.count_nonzero(self.by_cluster(chosen, units)))

    def df_resid(self, loading: Array, units: slice | Array = slice(None)) -> float:
        """Satterthwaite's degrees of freedom, for a sum of some units' outcomes times `loading`."""
        variance = self.by_cluster(loading**2, units)
        return max(float(variance.sum() ** 2 / (variance @ variance) * (1 - 1 / np.count_nonzero(variance))), 1)
