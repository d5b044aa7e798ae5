"""The columns whose weighted means a balancing programme fixes."""

import itertools
import math

import numpy as np

from causalcurve.balancing.columns import Columns
from causalcurve.balancing.features import Additions, Features, feature_name
from causalcurve.core.arrays import Array, Matrix, scale_rows, side_by_side
from causalcurve.core.scale import Scale, SparseScale
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError

MOST_CONSTRAINTS = 5_000  # their Hessian takes 200 MB


class Constraints:
    """The columns 1, powers of the dose, features of the covariates, and the dose times the `crossed` features.

    All but the last kind keep their means. The last kind get mean zero: they are the correlations to remove.
    The indicator of each stated mass point is treated as the dose is, since who sits there is a question of its own.
    The features that a search `added` come after the others, and so do its correlations.
    """

    def __init__(
        self,
        sample: Sample,
        moments: int = 1,
        dose_moments: int = 1,
        interactions: bool = False,
        added: Additions | None = None,
    ) -> None:
        count, self.added = len(sample.terms), added or Additions({})
        features, terms = self.added.features, self.added.terms
        curved = np.flatnonzero(~sample.two_valued).tolist()
        powers = [(column,) * power for power in range(2, max(moments, dose_moments) + 1) for column in curved]
        crossed_powers = (moments - 1) * len(curved)
        crossed = count + crossed_powers + interactions * count * (count - 1) // 2
        self._mass_points = sample.treatment.stated_mass_points
        first = 1 + dose_moments + len(self._mass_points)
        self.of_dose = np.r_[1, 1 + dose_moments : first]  # the columns that are crossed with the features
        self.size = first + (1 + len(self.of_dose)) * crossed + len(powers) - crossed_powers
        self.size += len(features) + len(terms)
        if self.size > MOST_CONSTRAINTS:
            raise CausalCurveError(
                f"Balancing needs {self.size:,} constraints here, and the limit is {MOST_CONSTRAINTS:,}. "
                "Use fewer covariates, moments or interactions."
            )
        pairs = list(itertools.combinations(range(count), 2)) if interactions else []
        self._products = [*powers[:crossed_powers], *pairs, *powers[crossed_powers:]]
        self._dose_scale, self._covariate_scale = sample.dose_scale, sample.covariate_scale
        self._linear_scale = sample.covariate_scale if interactions else sample.linear_scale
        # The crossed features' means, which are 0 unless they were left uncentred to stay sparse.
        self.means = np.pad(
            (sample.covariate_scale.centre - self._linear_scale.centre) / sample.covariate_scale.sd,
            (0, crossed - count),
        )
        self.crossed = slice(first, first + crossed)
        self.correlations = slice(self.size - len(self.of_dose) * crossed - len(terms), self.size)
        self._added_pairs = np.array([[features.index(side) for side in term] for term in terms], int).reshape(-1, 2).T
        # For each correlation, the two columns whose product it is.
        self.pairs = np.hstack(
            [
                [self.of_dose.repeat(crossed), np.tile(np.r_[self.crossed], len(self.of_dose))],
                self._added_pairs + self.correlations.start - len(features),
            ]
        )
        self._added_pairs += len(self._products)
        # About how many numbers a row takes.
        self.width = self.size if interactions else self.size - (1 + len(self.of_dose)) * (count - sample.linear_width)
        self.names = [*sample.terms, *(_name(product, sample.terms) for product in self._products)][:crossed]
        self.names += [f"{name} at a mass point" for _ in self._mass_points for name in self.names]
        self.names += [feature_name(term.of_covariates, sample) for term in terms]
        shares = sample.doses.mass[sample.doses.values.searchsorted(self._mass_points)] / sample.doses.mass.sum()
        self._indicator_scale = Scale(shares, np.sqrt(shares * (1 - shares)))
        if len(shares):  # the dose then counts only among the other rows, so that a tolerance binds there too
            rest = sample.doses.without(self._mass_points)
            _, centre, squares = Scale.moments(rest.values, rest.mass)
            self._dose_scale = Scale(centre, np.sqrt(squares / sample.doses.mass.sum()))
        self._derives = bool(self._products or features)
        if self._derives:
            scale = Scale.from_chunks(sample.chunks.map(lambda rows: (self._multiply(rows), rows.weight)))
            self._product_scale = Scale(scale.centre, np.where(scale.sd > 1e-10, scale.sd, np.inf))

    def __call__(self, rows: Rows) -> Matrix:
        return self.columns(rows).matrix()

    def columns(self, rows: Rows) -> Columns:
        first = self.crossed.start
        at_mass_point = rows.dose[:, None] == self._mass_points
        powers = np.polynomial.polynomial.polyvander(
            self._dose_scale(rows.dose) * ~at_mass_point.any(axis=1), first - 1
        )
        powers[:, self.of_dose[1:]] = self._indicator_scale(at_mass_point)
        products = self._product_scale(self._multiply(rows)) if self._derives else np.empty((len(rows), 0))
        added = products[:, self._added_pairs[0]] * products[:, self._added_pairs[1]]
        count, factors = rows.covariates.width, np.ones(rows.covariates.width + products.shape[1])
        if isinstance(self._linear_scale, SparseScale):
            features = side_by_side(rows.covariates.scaled(self._linear_scale), products)
        else:  # written once, since every pass over large data starts here
            features, factors[:count] = np.empty((len(rows), len(factors)), order="F"), 1 / self._covariate_scale.sd
            rows.covariates.centred(self._covariate_scale.centre, out=features[:, :count])
            features[:, count:] = products
        return Columns(powers, features, factors, np.ascontiguousarray(powers.T[self.of_dose]), len(self.means), added)

    def targets(self, means: Array) -> Array:
        """What the weighted means must be, given the columns' means under the sampling weights."""
        targets = means.copy()
        targets[..., self.correlations] = means[..., self.pairs[0]] * means[..., self.pairs[1]]
        return targets

    def imbalance(self, columns: Matrix, rows: Rows, loadings: Array) -> Array:
        """Each row's part in the imbalance, times `loadings`. Targets are sample means, so it has a part in them."""
        start = self.correlations.start
        kept, crossed = columns[:, :start] @ loadings[:start], columns[:, start:] @ loadings[start:]
        kept *= (rows.mass - rows.weight)[:, None]
        crossed *= rows.mass[:, None]
        kept += crossed
        if self.means.any():
            of_crossed = np.split(loadings[self.correlations][: len(self.of_dose) * len(self.means)], len(self.of_dose))
            kept -= scale_rows(columns[:, self.of_dose], rows.weight) @ (self.means @ np.array(of_crossed))
        return kept

    def _multiply(self, rows: Rows) -> Array:
        added = Features(self.added, rows)(self.added.features)
        if not self._products:
            return added
        values = rows.covariates.dense()
        standard = {j: self._covariate_scale[j](values[:, j]) for j in set().union(*self._products)}
        return np.array([*(math.prod(standard[j] for j in product) for product in self._products), *added.T]).T


def _name(product: tuple[int, ...], terms: tuple[str, ...]) -> str:
    first, second = terms[product[0]], terms[product[1]]
    return f"{first}^{len(product)}" if first == second else f"{first}:{second}"
