"""Colangelo and Lee's doubly robust score, averaged over the rows at any doses."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.family import Family
from causalcurve.core.scale import Scale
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
from causalcurve.nuisance.kernel_variance import PooledNoise
from causalcurve.nuisance.support import screened_dose_model

FEWEST_NEIGHBOURS = 10  # on each side, so that a window has a standard error
REMEMBERED, REMEMBERED_CELLS = 16, 2**18  # readings, and the size of one that displaces all the others
BENDS = 3  # beyond a line; the kernel itself follows finer ones
HIGHEST_FLOOR = 0.25  # of the dose's own density, so that a small window is still adjusted


@dataclass(frozen=True, eq=False)
class KernelScore:
    sample: Sample
    outcome: CrossFit
    own: Callable[[Rows], Array] | None  # predictions at the rows' own doses, if residuals are taken there
    transform: Transform
    density: Density  # of the transformed dose, as is the bandwidth
    bandwidth: float
    guard: bool
    dose_model: DoseModel | None
    _read: dict[tuple[str, bytes], Array] = field(default_factory=dict)

    @property
    def mass_points(self) -> Array:
        """Each is a window of its own."""
        return self.sample.treatment.mass_points if self.guard else np.empty(0)

    @property
    def family(self) -> Family:
        return self.outcome.models[0].family(self.sample.family)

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
        return self._remembered(self._influence, at)

    def _remembered(self, read: Callable[[Array], Array], at: Array) -> Array:
        """Each reading is a pass or two, and a summary, a plot and a sensitivity analysis ask for the same doses."""
        found = self._read.get(key := (read.__name__, at.tobytes()))
        if found is None:
            found = read(at)
            if found.size > REMEMBERED_CELLS or len(self._read) >= REMEMBERED:
                self._read.clear()
            self._read[key] = found
        return found

    def _influence(self, at: Array) -> Array:
        (plug_in, correction, _), sample = self._averages(at), self.sample
        chunks, shares = sample.chunks_for(len(at), cached=False), self._sharer(at)
        through_model = self._through_outcome_model(at) if self.guard else None

        of_clusters = None
        if self.guard and sample.clustered:
            sums = cluster_sums(chunks, lambda rows: (rows.unit, np.c_[rows.weight / len(sample), shares(rows)]))
            of_clusters = beyond_even_share(sums, sample)

        def influence(rows: Rows) -> tuple[Array, Array]:
            curves, share = self.outcome.curves(rows, at), shares(rows)
            residuals, even = self._residuals(rows, curves), (rows.weight / len(sample))[:, None]
            if through_model is None:
                return rows.unit, even * (curves - plug_in - correction) + share * residuals
            # A few rows can carry most of a window's weight, and a few clusters most of the sample's.
            own, leverage = curves - plug_in, share
            if of_clusters is not None:
                own, leverage = hc3(own, of_clusters[rows.unit, :1]), np.maximum(share, of_clusters[rows.unit, 1:])
            return rows.unit, even * own + share * hc3(residuals - correction, leverage) + through_model(rows)

        return influence_root(sample, chunks, influence)

    def hidden_variance(self, at: Array) -> Array:
        """A root of what `influence` misses in windows with few events or clusters."""
        return self._pooled_noise.shortfall(self._sharer(at), len(at))

    @cached_property
    def _pooled_noise(self) -> PooledNoise:
        return PooledNoise.fit(self.sample, self.family, self._fitted)

    def _through_outcome_model(self, at: Array) -> Callable[[Rows], Array]:
        """A function that gives rows' influence through g, whose error cancels only as far as the weights balance.

        A learner has no equations. It is taken to respond to a row as least squares on the dose and its expected value
        would. Where a unit's doses stay in a narrow range, as in a panel, this is most of a slope's variance.
        """
        sample, shares, location, fitted = self.sample, self._sharer(at), self._location, self._fitted
        basis = sample.treatment.basis

        def features(dose: Array, expected: Array) -> Array:
            return np.column_stack([basis.with_constant(dose)[:, : basis.free + 1 + BENDS], expected])

        def sums(rows: Rows) -> tuple[Array, Array]:
            own = features(rows.dose, location(rows))
            return weighted_gram(own, rows.weight), own.T @ shares(rows)

        gram, weighted = sample.chunks_for(len(at), cached=False).total(sums)
        loadings = np.linalg.lstsq(gram, features(at, np.zeros(len(at))).T - weighted, rcond=1e-10)[0]

        def influence(rows: Rows) -> Array:
            residuals = rows.weight * (rows.outcome - fitted(rows))
            return features(rows.dose, location(rows)) @ loadings * residuals[:, None]

        return influence

    @cached_property
    def _location(self) -> Callable[[Rows], Array]:
        """Rows' standardised expected dose."""
        some = replace(self.sample, rows=self.sample.collect())
        location = self.sample.tabulated((self.dose_model or screened_dose_model(some)).location)
        scale = Scale.from_chunks(some.chunks.map(lambda rows: (location(rows), rows.weight)))
        return partial(_standardised, Scale(scale.centre, np.where(scale.sd > 1e-9, scale.sd, np.inf)), location)

    @cached_property
    def _fitted(self) -> Callable[[Rows], Array]:
        return self.own or self.sample.tabulated(self.outcome.predict)

    def _sharer(self, at: Array) -> Callable[[Rows], Array]:
        """A function that gives rows' shares of the correction at each dose."""
        weigh, total = self._weigher(at), self._averages(at)[2] * len(self.sample)
        return lambda rows: weigh(rows)[0] * (rows.weight[:, None] / total)

    def floored_share(self) -> float:
        weigh = self._weigher(self.sample.treatment.grid)
        near, floored = self.sample.chunks.total(lambda rows: np.array(list(map(np.count_nonzero, weigh(rows)))))
        return floored / near

    def _residuals(self, rows: Rows, curves: Array) -> Array:
        return rows.outcome[:, None] - (curves if self.own is None else self.own(rows)[:, None])

    def _averages(self, at: Array) -> Array:
        """The outcome model's mean, the correction, and what the weights were divided by."""
        return self._remembered(self._average, at)

    def _average(self, at: Array) -> Array:
        weigh = self._weigher(at)

        def sums(rows: Rows) -> Array:
            curves, weights = self.outcome.curves(rows, at), weigh(rows)[0]
            return np.array([rows.weight @ one for one in (curves, weights * self._residuals(rows, curves), weights)])

        plug_in, correction, total = self.sample.chunks_for(len(at), cached=False).total(sums) / len(self.sample)
        if not total.all():
            raise CausalCurveError(
                f"No row lies within the bandwidth of the dose {at[total == 0][0]:g}. Widen the bandwidth."
            )
        total = total if self.guard else np.ones(len(at))
        return np.array([plug_in, correction / total, total])

    def _weigher(self, doses: Array) -> Callable[[Rows], tuple[Array, Array]]:
        """A function that gives rows' kernel over density at each dose, and where the floor acted."""
        at, mass_points = self.transform(doses), self.mass_points
        width, floor = self._guarded(at) if self.guard else (self.bandwidth, -np.inf)

        def weigh(rows: Rows) -> tuple[Array, Array]:
            kernel = np.maximum(1 - ((self.transform(rows.dose)[:, None] - at) / width) ** 2, 0) * (0.75 / width)
            for mass_point in mass_points:
                kernel *= (rows.dose == mass_point)[:, None] == (doses == mass_point)
            density = self.density(rows, doses)
            weights = np.divide(kernel, np.maximum(density, floor), out=np.zeros_like(kernel), where=kernel > 0)
            return weights, (kernel > 0) & (density < floor)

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


def _standardised(scale: Scale, function: Callable[[Rows], Array], rows: Rows) -> Array:
    return scale(function(rows))
