"""Colangelo and Lee's doubly robust score, averaged over the rows at any doses."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.data.transform import Transform
from causalcurve.errors import CausalCurveError
from causalcurve.inference.clusters import cluster_sums
from causalcurve.inference.fitted import MOST_PREDICTED, MOST_READ, CurveFunction, Differenced
from causalcurve.inference.influence import influence_root
from causalcurve.inference.leverage import beyond_even_share, hc3
from causalcurve.nuisance.crossfit import CrossFit
from causalcurve.nuisance.dose_model import DoseModel
from causalcurve.nuisance.kernel_density import Density

FEWEST_NEIGHBOURS = 10  # on each side, so that a window has a standard error
HIGHEST_FLOOR = 0.25  # of the dose's own density, so that a small window is still adjusted


@dataclass(frozen=True, eq=False)
class KernelScore:
    sample: Sample
    outcome: CrossFit
    own: Array | None  # predictions at the rows' own doses, if residuals are taken there
    transform: Transform
    density: Density  # of the transformed dose, as is the bandwidth
    bandwidth: float
    guard: bool
    dose_model: DoseModel | None
    _means: dict[bytes, Array] = field(default_factory=dict)

    @property
    def mass_points(self) -> Array:
        """Each is a window of its own."""
        return self.sample.treatment.mass_points if self.guard else np.empty(0)

    def differenced(self, values: Callable[[Array], Array]) -> CurveFunction:
        """The paper's partial effect, a difference over h n^(-1/6)."""
        step = self.bandwidth * len(self.sample) ** (-1 / 6) / 2
        most = MOST_READ if self.outcome.smooth else MOST_PREDICTED
        return Differenced(
            values, self.transform, step, self.sample.doses.without(self.mass_points), most, self.mass_points
        )

    def values(self, at: Array) -> Array:
        plug_in, correction, _ = self._averages(at)
        return plug_in + correction

    def influence(self, at: Array) -> Array:
        (plug_in, correction, total), weigh = self._averages(at), self._weigher(at)
        sample, chunks = self.sample, self.sample.chunks_for(len(at), cached=False)

        def shares(rows: Rows) -> Array:
            return weigh(rows)[0] / total * (rows.weight / len(sample))[:, None]

        of_clusters = None
        if self.guard and sample.clustered:
            of_clusters = beyond_even_share(cluster_sums(chunks, lambda rows: (rows.unit, shares(rows))), sample)

        def influence(rows: Rows) -> tuple[Array, Array]:
            curves, share = self.outcome.curves(rows, at), shares(rows)
            residuals = self._residuals(rows, curves)
            if self.guard:  # a few rows can carry most of a window's weight
                leverage = share if of_clusters is None else np.maximum(share, of_clusters[rows.unit])
                residuals = hc3(residuals - correction, leverage)
            own = curves - plug_in - (0 if self.guard else correction)
            return rows.unit, own * (rows.weight / len(sample))[:, None] + share * residuals

        return influence_root(sample, chunks, influence)

    def floored_share(self) -> float:
        weigh = self._weigher(self.sample.treatment.grid)
        near, floored = self.sample.chunks.total(lambda rows: np.count_nonzero(weigh(rows), axis=(1, 2)))
        return floored / near

    def _residuals(self, rows: Rows, curves: Array) -> Array:
        return rows.outcome[:, None] - (curves if self.own is None else self.own[rows.position, None])

    def _averages(self, at: Array) -> Array:
        """The outcome model's mean, the correction, and what the weights were divided by."""
        if at.tobytes() not in self._means:
            weigh = self._weigher(at)

            def sums(rows: Rows) -> Array:
                curves, weights = self.outcome.curves(rows, at), weigh(rows)[0]
                return rows.weight @ np.array([curves, weights * self._residuals(rows, curves), weights])

            plug_in, correction, total = self.sample.chunks_for(len(at), cached=False).total(sums) / len(self.sample)
            if not total.all():
                raise CausalCurveError(
                    f"No row lies within the bandwidth of the dose {at[total == 0][0]:g}. Widen the bandwidth."
                )
            total = total if self.guard else np.ones(len(at))
            self._means.clear()
            self._means[at.tobytes()] = np.array([plug_in, correction / total, total])
        return self._means[at.tobytes()]

    def _weigher(self, doses: Array) -> Callable[[Rows], Array]:
        """A function that gives rows' kernel over density at each dose, and where the floor acted."""
        at, mass_points = self.transform(doses), self.mass_points
        width, floor = self._guarded(at) if self.guard else (self.bandwidth, -np.inf)

        def weigh(rows: Rows) -> Array:
            kernel = np.maximum(1 - ((self.transform(rows.dose)[:, None] - at) / width) ** 2, 0) * (0.75 / width)
            for mass_point in mass_points:
                kernel *= (rows.dose == mass_point)[:, None] == (doses == mass_point)
            density = self.density(rows, doses)
            weights = np.divide(kernel, np.maximum(density, floor), out=np.zeros_like(kernel), where=kernel > 0)
            return np.array([weights, (kernel > 0) & (density < floor)])

        return weigh

    def _guarded(self, at: Array) -> tuple[Array, Array]:
        """At each transformed dose, a width that holds some rows on each side, and the least density."""
        doses = self.sample.doses.without(self.mass_points)
        values, below, size = self.transform(doses.values), np.r_[0, doses.cumulative], doses.mass.sum()
        share = (below[values.searchsorted(at)] + below[values.searchsorted(at, "right")]) / 2
        neighbours = self.transform(doses.quantile(share + FEWEST_NEIGHBOURS / size * np.array([[-1], [1]])))
        width = np.maximum(self.bandwidth, 1.2 * np.abs(neighbours - at).max(axis=0))
        inside = size * (below[values.searchsorted(at + width)] - below[values.searchsorted(at - width)])
        # No row's weight may exceed the average's by more than the root of the number of rows in the window.
        return width, inside / len(self.sample) / (2 * width) * np.minimum(inside**-0.5, HIGHEST_FLOOR)
