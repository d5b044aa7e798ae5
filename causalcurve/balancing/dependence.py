"""Tests of the dependence that weights leave between the dose and the covariates."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from causalcurve.balancing.candidates import Candidates
from causalcurve.balancing.features import DOSE, Additions, Features, Shape, Term, is_plain
from causalcurve.balancing.weightings import Balanced
from causalcurve.core.arrays import Array
from causalcurve.data.rows import CHUNK_CELLS, FEWEST_CHUNK_ROWS, Rows
from causalcurve.inference.influence import Sandwich

LEVEL = 0.02  # shared among the columns, for each pair of plain shapes
FOLLOW_UP_LEVEL = 0.1  # once first moments are known to fall short, a missed term costs more than an idle one
SHORTLIST = 12  # plain terms, and as many others, that get the exact test in one round
# The variance that a correlation is granted beyond its own, as a share of 1 / rows. Without it, a term that the
# constraints all but imply would be significant at a correlation too small to bias anything.
NEGLIGIBLE_VARIANCE = 0.05


@dataclass(frozen=True, eq=False)
class Dependence:
    """The weighted correlations of the most suspect terms."""

    terms: list[Term]
    shares: Array  # of the test's level
    correlations: Array
    covariance: Array
    negligible: float

    @classmethod
    def measure(
        cls, candidates: Candidates, added: Additions, weighting: Balanced, barred: Collection[Term] = ()
    ) -> "Dependence":
        """The covariance allows for the constraints, which remove part of each correlation's chance."""
        weighted = candidates.sample.assign(balancing=weighting.weights)
        rows = weighted.rows
        terms, shares = _shortlist(candidates, added, rows, {*barred, *added.terms})
        features, mass = Features(added, rows), rows.mass / len(rows)
        products = _standardised(features([term.of_dose for term in terms]), mass)
        products *= _standardised(features([term.of_covariates for term in terms]), mass)
        correlations = mass @ products

        products -= correlations
        root = Sandwich(weighted, weighting).root(lambda part: mass[part.position, None] * products[part.position])
        correlations *= np.abs(correlations) > weighting.programme.tolerance
        return cls(terms, shares, correlations, root.T @ root, NEGLIGIBLE_VARIANCE / len(rows))

    def beyond_chance(self, level: float) -> list[Term]:
        """Strongest first, each given those before it. Plain terms go first, as the others can stand in for them."""
        critical, plain = _critical(level * self.shares), np.array([term.is_plain for term in self.terms])
        left, allowed = np.eye(len(self.terms)), self.correlations != 0  # each term, less its part in those found
        found: list[Term] = []
        while allowed.any():
            variances = np.maximum(np.diag(left.T @ self.covariance @ left), 0) + self.negligible
            excess = np.abs(self.correlations @ left) / np.sqrt(variances) / critical * allowed
            if (excess[plain] > 1).any():
                allowed &= plain
            if excess[best := (excess * allowed).argmax()] <= 1:
                break
            found.append(self.terms[best])
            overlap = left[:, best] @ self.covariance @ left
            left = left - np.outer(left[:, best], overlap / (max(overlap[best], 0) + self.negligible))
            allowed[best] = False
        return found


def _shortlist(candidates: Candidates, added: Additions, rows: Rows, known: set[Term]) -> tuple[list[Term], Array]:
    """By z statistics that take the weights as given, which a few matrix products give for all terms."""
    of_dose, dose_shares = zip(*candidates.shapes(DOSE, added).items(), strict=True)
    of_covariates, own_shares = zip(*candidates.of_covariates(added).items(), strict=True)
    ranks = [(Shape(column, "rank"),) for column in candidates.columns]
    doses = rows.mass[:, None] * _standardised(Features(added, rows)(of_dose), rows.mass / len(rows))
    dose_rank = (Shape(DOSE, "rank"),)

    def sums(part: Rows) -> tuple[Array, ...]:
        features, dose = Features(added, part), doses[part.position]
        columns, own = features(of_covariates), features(ranks)
        linear = np.column_stack([part.mass, dose, dose**2]).T @ columns
        tilted = own * dose[:, [of_dose.index(dose_rank)]]
        return linear, dose.T**2 @ np.square(columns, out=columns), tilted.T @ own, tilted.T**2 @ own**2

    linear, squares, pairs, pair_squares = rows.chunks(CHUNK_CELLS // len(own_shares) + FEWEST_CHUNK_ROWS // 2).total(
        sums
    )
    mean, (totals, cross) = linear[0] / len(rows), np.split(linear[1:], 2)
    squares += mean**2 * (doses**2).sum(axis=0)[:, None] - 2 * mean * cross
    first, second = np.triu_indices(len(ranks), 1)
    z = np.abs(np.r_[totals.ravel(), pairs[first, second]])
    z /= np.sqrt(np.maximum(np.r_[squares.ravel(), pair_squares[first, second]], 0) + NEGLIGIBLE_VARIANCE * len(rows))
    shares = np.r_[np.outer(dose_shares, own_shares).ravel(), np.full(len(first), candidates.product_share)]

    def term(number: int) -> Term:
        if (pair := number - totals.size) >= 0:
            return Term(dose_rank, ranks[first[pair]] + ranks[second[pair]])
        return Term(of_dose[number // len(mean)], of_covariates[number % len(mean)])

    order, kept = np.argsort(-z / _critical(LEVEL * shares)), list[int]()
    plain = np.outer(list(map(is_plain, of_dose)), list(map(is_plain, of_covariates)))
    in_order = np.pad(plain.ravel(), (0, len(first)))[order]
    for numbers in (order[in_order], order[~in_order]):
        kept += itertools.islice((number for number in numbers if term(number) not in known), SHORTLIST)
    return [term(number) for number in kept], shares[kept]


def _critical(level: Array) -> Array:
    return -ndtri(level / 2)


def _standardised(columns: Array, shares: Array) -> Array:
    centred = columns - shares @ columns
    return centred / np.sqrt(shares @ centred**2 + 1e-300)
