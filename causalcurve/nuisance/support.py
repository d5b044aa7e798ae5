"""How much the data say about each dose."""

from dataclasses import dataclass, replace

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.data.linear import LinearDesign
from causalcurve.data.rows import Rows, is_drawn
from causalcurve.data.sample import Sample
from causalcurve.nuisance.dose_model import DoseModel, Normal

NODES = 201  # many to a window
WINDOW = 0.1  # the reach on each side of a dose, as a share of the range in which 90% of doses lie
THIN_SIZE = 10  # effective rows, below which a standard error is itself a guess
THIN_SHARE = 0.5  # below which most of the population is extrapolated to
SCORE_CELLS = 2**21  # so that a wide sample takes no longer
SCORE_ROWS = 20_000  # enough for the scores' distribution
SCORE_COLUMNS = 50  # so that a pass stays cheap


@dataclass(frozen=True, eq=False)
class Support:
    """Counts in a window round each of many doses."""

    edges: Array  # between the doses that the windows are centred on
    rows: Array
    ess: Array
    common: Array  # the share of the population whose expected dose is within the range of the window's rows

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
        window = (np.abs(nodes[:, None] - nodes) <= reach) & ~(alone[:, None] | alone) | np.eye(len(nodes), dtype=bool)

        subsample = sample.collect(min(SCORE_ROWS, SCORE_CELLS // (len(sample.terms) + 1)))
        score = (dose_model or _screened(replace(sample, rows=subsample))).location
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
        some, extremes = Rows.join(drawn) if len(drawn) > 1 else drawn[0], np.full((2, len(nodes)), -np.inf)
        node, scores = np.searchsorted(edges, some.dose), score(some)
        np.maximum.at(extremes[0], node, -scores)
        np.maximum.at(extremes[1], node, scores)
        below, above = np.where(window, extremes[:, None], -np.inf).max(axis=-1)
        scores = scores if len(subsample) == len(sample) else score(subsample)
        order = np.argsort(scores)
        scores, cumulative = scores[order], np.r_[0, np.cumsum(subsample.weight[order])] / subsample.weight.sum()
        slack = 1e-9 * np.ptp(scores)
        common = cumulative[np.searchsorted(scores, above + slack, "right")]
        common = np.maximum(common - cumulative[np.searchsorted(scores, -below - slack)], 0)
        return cls(edges, rows.round().astype(int), mass**2 / np.maximum(squares, 1e-300), common)

    def at(self, doses: Array) -> dict[str, Array]:
        node = np.searchsorted(self.edges, doses)
        ess, common = self.ess[node], self.common[node]
        thin = (ess < THIN_SIZE * (1 - 1e-9)) | (common < THIN_SHARE)
        return {"rows": self.rows[node], "ess": ess, "common_support": common, "thin": thin}


def _screened(sample: Sample) -> DoseModel:
    """For a method with no dose model: one of the covariates that clearly predict it, as the others only add noise."""
    rows = sample.rows
    weight, dose = rows.weight / rows.weight.sum(), sample.dose_scale(rows.dose)
    correlation = np.abs((weight * (dose - weight @ dose)) @ rows.covariates.scaled(sample.linear_scale))
    clear = correlation**2 > 2 * np.log(len(correlation) + 1) * (weight @ weight)
    clear[np.argsort(-correlation)[SCORE_COLUMNS:]] = False
    return Normal.fit(sample, LinearDesign.from_sample(sample, clear))
