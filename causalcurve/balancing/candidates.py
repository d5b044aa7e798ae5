"""The features that a search may try, each with its share of the chance of a false alarm."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causalcurve.balancing.features import DOSE, EXPECTED_DOSE, SCORES, Additions, Feature, Features, Ranks, Shape, Term
from causalcurve.core.arrays import Array, side_by_side, weighted_gram
from causalcurve.core.distribution import Distribution
from causalcurve.core.scale import FEWEST_SPARSE_COLUMNS, SPARSE_SHARE, Scale
from causalcurve.data.sample import Sample
from causalcurve.data.treatment import MASS_POINT_SHARE, OVER_NEIGHBOURS
from causalcurve.inference.influence import first_stage_loadings

# Beside 1 for a value, a rank or a mass point. These cost more of the effective sample, so they need more evidence.
SQUARE_SHARE, BEND_SHARE, EXPECTED_DOSE_SHARE = 0.1, 0.05, 0.2
MORE_BENDS = 4  # at the least, than a variable has been given so far
SPARE_FEATURES = 100  # so cheap to screen that a few columns can have this many bends, and products of three
TIED_ROWS, TIED_SHARE = 5, 0.01  # the least that a mass point holds


class Candidates:
    """For rows in memory. Where rare levels are many, they count only through the expected dose."""

    def __init__(self, sample: Sample) -> None:
        rare = sample.two_valued & (sample.sparsity.share < SPARSE_SHARE)
        rare &= rare.sum() >= FEWEST_SPARSE_COLUMNS
        self.sample, self.columns = sample, np.flatnonzero(~rare).tolist()
        self.product_share = 1 / max(len(self.columns), 2) ** 2
        self._ranks: dict[int, Ranks] = {}
        self._mass_points, self._distinct = {EXPECTED_DOSE: np.empty(0)}, {EXPECTED_DOSE: len(sample)}
        for variable in [DOSE, *self.columns]:
            values = Features(Additions({}), sample.rows)[Shape(variable, "value")]
            observed = Distribution.from_values(values, sample.rows.weight)
            self._ranks[variable], self._distinct[variable] = Ranks.from_distribution(observed), len(observed.values)
            self._mass_points[variable] = _mass_points(values) if len(observed.values) < len(values) else np.empty(0)
        self._mass_points[DOSE] = np.union1d(self._mass_points[DOSE], sample.treatment.mass_points)

    def shapes(self, variable: int, added: Additions) -> dict[Feature, float]:
        if self._distinct[variable] <= 2:
            return {(Shape(variable, "rank"),): 1}
        given = (shape for feature in added.features for shape in feature if shape[:2] == (variable, "bend"))
        more = max(MORE_BENDS, SPARE_FEATURES // len(self.columns) if variable >= 0 else 0)
        bends = min(max((int(shape.which) for shape in given), default=0) + more, self._distinct[variable] - 1)
        shares = {Shape(variable, "value"): 1, Shape(variable, "rank"): 1, Shape(variable, "square"): SQUARE_SHARE}
        shares |= {Shape(variable, "bend", waves): BEND_SHARE / waves for waves in range(1, bends + 1)}
        shares |= {Shape(variable, "at", point): 1 for point in self._mass_points[variable]}
        return {(shape,): share for shape, share in shares.items()}

    def of_covariates(self, added: Additions) -> dict[Feature, float]:
        """Columns that already have a term are few, and so split their level among fewer."""
        suspects = {shape.variable for term in added.terms for shape in term.of_covariates}
        among = {column: 1 / len(suspects if column in suspects else self.columns) for column in self.columns}
        among[EXPECTED_DOSE] = EXPECTED_DOSE_SHARE
        shares = {
            feature: own * share
            for variable, share in among.items()
            for feature, own in self.shapes(variable, added).items()
        }
        if 0 < (triples := math.comb(len(self.columns), 3)) <= SPARE_FEATURES:
            ranks = [Shape(column, "rank") for column in self.columns]
            shares |= dict.fromkeys(itertools.combinations(ranks, 3), BEND_SHARE / triples)
        return shares

    def additions(self, terms: Sequence[Term]) -> Additions:
        """With the expected dose: least squares of the dose's rank on the covariates and the terms' features."""
        sample, rows, added = self.sample, self.sample.rows, Additions(self._ranks, tuple(terms))
        own = [feature for feature in added.features if feature[0].variable >= 0]
        features = Features(added, rows)
        scale = Scale.pooled([Scale.moments(columns := features(own), rows.weight)])
        design = side_by_side(np.ones(len(rows)), rows.covariates.scaled(sample.linear_scale), scale(columns))
        moments = design.T @ (rows.weight * features[Shape(DOSE, "rank")])
        slopes = first_stage_loadings(moments, weighted_gram(design, rows.weight))[1:]
        linear, others = np.split(slopes / np.r_[sample.linear_scale.sd, scale.sd], [len(sample.terms)])
        expected = Scale.pooled([Scale.moments(rows.covariates.times(linear) + columns @ others, rows.weight)])
        # Rounding would break its ties, so its standard score stands for its rank.
        ranks = self._ranks | {EXPECTED_DOSE: Ranks(expected.undo(SCORES), SCORES)}
        return replace(added, ranks=ranks, slopes=linear, feature_slopes=dict(zip(own, others, strict=True)))


def _mass_points(values: Array) -> Array:
    """At an end or the mode, as a zero or a missing-value code is. Other heaps come of rounding, and say little."""
    distinct, counts = np.unique(values + 0.0, return_counts=True)
    beside = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
    heaped = (counts > OVER_NEIGHBOURS * beside) & (counts >= max(TIED_ROWS, TIED_SHARE * len(values)))
    mode = counts >= max(counts.max(), MASS_POINT_SHARE * len(values))
    return distinct[heaped & (mode | np.isin(distinct, distinct[[0, -1]]))]
