"""How much the data say about each dose."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.data.linear import LinearDesign
from causalcurve.data.rows import Rows, is_drawn
from causalcurve.data.sample import Sample
from causalcurve.nuisance.dose_model import DoseModel, Normal

NODES = 201  # many to a window
WINDOW = 0.1  # the reach on each side of a dose, as a share of the range in which 90% of doses lie
THIN_SIZE = 10  # effective rows, below which a standard error is itself a guess
THIN_SHARE = 0.5  # below which most of the population is extrapolated to
FLANKING_ROWS = 2  # on each side of a unit's expected dose, as one may be an outlier
KINDS = 200  # of unit, by expected dose; each is half a percent of the population
SCORE_CELLS = 2**21  # so that a wide sample takes no longer
SCORE_ROWS = 20_000  # enough for the scores' distribution
SCORE_COLUMNS = 50  # so that a pass stays cheap


@dataclass(frozen=True, eq=False)
class Support:
    """Counts in a window round each of many doses."""

    edges: Array  # between the doses that the windows are centred on
    rows: Array
    ess: Array
    common: Array  # the share of the population whose expected dose is flanked by those of nearby rows

    @classmethod
    def from_sample(cls, sample: Sample, mass_points: Array, dose_model: DoseModel | None) -> "Support":
        doses = sample.doses.without(mass_points)
        nodes = doses.distinct_quantiles(np.linspace(0, 1, NODES))
        if not doses.few:
            nodes = np.union1d(nodes, np.linspace(doses.low, doses.high, NODES))
        nodes = np.union1d(nodes, mass_points)
        alone = np.isin(nodes, mass_points)
        edges = (nodes[:-1] + nodes[1:]) / 2
        # A mass point with a level of its own neither lends support to the doses beside it nor borrows any.
        edges = np.where(alone[:-1], nodes[:-1], np.where(alone[1:], np.nextafter(nodes[1:], -np.inf), edges))
        reach = WINDOW * (np.ptp(doses.quantile([0.05, 0.95])) or doses.high - doses.low) * (1 + 1e-9)
        distance = np.where(alone[:, None] | alone, np.inf, np.abs(nodes[:, None] - nodes) / reach)
        np.fill_diagonal(distance, 0)
        # The same area, without the edge at which a heap of rounded doses enters all at once.
        window, tapered = distance <= 1, np.maximum(1 - distance / 2, 0)

        subsample = sample.collect(min(SCORE_ROWS, SCORE_CELLS // (len(sample.terms) + 1)))
        score = (dose_model or screened_dose_model(replace(sample, rows=subsample))).location
        # Where rows crowd, some of them show the range of the scores. Elsewhere all are scored.
        crowd = np.bincount(np.searchsorted(edges, sample.doses.values), sample.doses.mass, len(nodes))
        scored = SCORE_ROWS / np.clip(crowd * len(nodes) / 2, 1, len(sample))

        def sums(rows: Rows) -> tuple[Array, Rows]:
            node = np.searchsorted(edges, rows.dose)
            drawn = is_drawn(rows.position, scored[node])
            counts = np.array([np.bincount(node, weight, len(nodes)) for weight in (None, rows.mass, rows.mass**2)])
            return counts, rows if drawn.all() else rows[drawn]

        counts, drawn = zip(*sample.chunks.collect(sums), strict=True)
        rows, mass, squares = np.sum(counts, axis=0) @ window
        some = Rows.join(drawn) if len(drawn) > 1 else drawn[0]
        scores = score(some)
        population = Distribution.from_values(
            scores if len(subsample) == len(sample) else score(subsample), subsample.weight
        )
        common = _common_support(population, scores, np.searchsorted(edges, some.dose), tapered)
        return cls(edges, rows.round().astype(int), mass**2 / np.maximum(squares, 1e-300), common)

    def at(self, doses: Array) -> dict[str, Array]:
        node = np.searchsorted(self.edges, doses)
        ess, common = self.ess[node], self.common[node]
        thin = (ess < THIN_SIZE * (1 - 1e-9)) | (common < THIN_SHARE)
        return {"rows": self.rows[node], "ess": ess, "common_support": common, "thin": thin}


def _common_support(population: Distribution, scores: Array, node: Array, window: Array) -> Array:
    """At each node, the mean over the population of the chance that the window has rows on both sides of its score.

    The count on each side is taken as Poisson about the one seen, so no single row decides it.
    """
    kinds, slack = population.quantile((np.arange(KINDS) + 0.5) / KINDS), 1e-9 * np.ptp(scores)

    def chance(kinds: Array, scores: Array) -> Array:
        counts = np.zeros((len(window), KINDS + 1))
        np.add.at(counts, (node, np.searchsorted(kinds, scores - slack)), 1)
        return special.gammainc(FLANKING_ROWS, window @ np.cumsum(counts, axis=1)[:, :-1])

    return np.mean(chance(kinds, scores) * chance(-kinds[::-1], -scores)[:, ::-1], axis=1)


def screened_dose_model(sample: Sample) -> DoseModel:
    """For a method with no dose model: one of the covariates that clearly predict it, as the others only add noise."""
    rows = sample.rows
    weight, dose = rows.weight / rows.weight.sum(), sample.dose_scale(rows.dose)
    correlation = np.abs((weight * (dose - weight @ dose)) @ rows.covariates.scaled(sample.linear_scale))
    clear = correlation**2 > 2 * np.log(len(correlation) + 1) * (weight @ weight)
    clear[np.argsort(-correlation)[SCORE_COLUMNS:]] = False
    return Normal.fit(sample, LinearDesign.from_sample(sample, clear))
