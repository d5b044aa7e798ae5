"""Give a search what its splines cannot see: breaks in the dose, cycles, and patterns that only a kernel can follow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.basis import SplineBasis
from causalcurve.core.distribution import Distribution
from causalcurve.learners.base import Training
from causalcurve.learners.stack.ridge import working
from causalcurve.learners.stack.search import Search, dose_terms
from causalcurve.learners.stack.terms import COVARIATE_KNOTS, DOSE, Term
from causalcurve.regression.breaks import find_breaks
from causalcurve.regression.cycles import Periodogram
from causalcurve.regression.kernel import FITTING_ROWS, Coordinates, KernelBasis, learn_metric
from causalcurve.regression.neighbours import EXAMINED, Grids, Pattern, covariance, nearest

JOINT_ROWS = 20_000
JOINT = 8  # covariates in the kernel of all of them; in more, every row is as far from every other
CYCLE_SIZE = 6  # three harmonics, to start with
CLEAR = 2  # a log Bayes factor
GRID_Z, JOINT_Z = 5.5, 2.5  # seldom reached by chance, though each pair of rows counts twice in them
CENTRES_A_CELL = 3  # of the grid on which a pattern showed best
BY_DOSE = 4, 40  # functions of the dose and of a kernel, to start with


@dataclass(frozen=True, eq=False)
class Index:
    """A spline of a weighted sum of columns."""

    columns: Sequence[int]
    centre: Array
    slopes: Array
    basis: SplineBasis

    @property
    def roughness(self) -> Array:
        return self.basis.roughness

    def __call__(self, covariates: Array, coefficients: Array | None = None) -> Array:
        values = self.basis((covariates[:, self.columns] - self.centre) @ self.slopes)
        return values if coefficients is None else values[:, : len(coefficients)] @ coefficients


class Structure:
    def __init__(self, search: Search) -> None:
        self._search, self._training, self._bases = search, search.training, search.columns.bases
        self._periodograms: dict[int, Periodogram] = {}

    def add_dose_index(self) -> None:
        """Offer curves of the dose's linear predictor, which would otherwise pass for curves of the dose."""
        training, columns = self._training, self._search.columns
        if training.dose is None or self._bases.width < 2:
            return
        dose, share = columns.factor(DOSE, 0, 1, crossed=True)[:, 0], training.weight / len(training)
        moments = share * dose @ columns.lines
        chosen = np.sort(np.argsort(-np.abs(moments))[: min(EXAMINED, len(training) // 10)])
        gram = weighted_gram(columns.lines[:, chosen], share) + np.eye(len(chosen)) * len(chosen) / len(training)
        slopes = np.linalg.solve(gram, moments[chosen]) / self._bases.scale.sd[chosen]
        centre = self._bases.scale.centre[chosen]
        values = Distribution.from_values(
            ((training.covariates[:, chosen] - centre) @ slopes).round(9), training.weight
        )
        if len(values.values) > 2:
            self._bases.expand(Index(chosen.tolist(), centre, slopes, SplineBasis(values, COVARIATE_KNOTS)))

    def add_breaks(self) -> bool:
        search, basis, dose = self._search, self._bases.of_dose, self._training.dose
        if basis is None or dose is None:
            return False
        weight, response = search.partial_residuals(lambda term: term.of_dose_alone and term.kind != "heap")
        if breaks := find_breaks(basis, dose, response, weight, search.ridge.noise):
            search.columns.add_breaks(breaks)
            search.terms = list(dict.fromkeys([*dose_terms(search.columns), *search.terms]))
            # The spline bent to follow them, and must now earn that afresh.
            search.variances = {term: prior for term, prior in search.variances.items() if term.kind != "dose"}
        return bool(breaks)

    def add_cycles(self) -> bool:
        search, screen = self._search, self._search.screen()
        columns, added = self._ranked()[:EXAMINED], False
        for column in columns:
            if column not in self._periodograms:
                self._periodograms[column] = Periodogram(self._training.covariates, column)
            periodogram, scores = self._periodograms[column], screen.scores
            if periodogram.peak(scores, screen.variances.sum())[0] > CLEAR + np.log(len(columns)):
                # A spline that followed part of the cycle would shift the peak.
                wiggly = {term for term in search.kept if term.variables == (column,) and term.size > CYCLE_SIZE}
                weight, response = search.partial_residuals(wiggly.__contains__)
                scores = weight * (
                    response - np.polynomial.Polynomial.fit(x := self._training.covariates[:, column], response, 3)(x)
                )
                cycle = periodogram.cycle(scores, periodogram.peak(scores, 1)[1])
                search.terms.append(Term("cycle", ((self._bases.expand(cycle), 0, CYCLE_SIZE),)))
                added = True
        return added

    def add_kernel(self, pattern: Pattern) -> None:
        training, count = self._training, most_centres(len(self._training))
        if (dimensions := len(pattern.columns)) <= 2:
            count = min(count, CENTRES_A_CELL * (2 * pattern.cells) ** dimensions or count)
            coordinates = Coordinates.ranks(training.covariates, pattern.columns, 1.2 / count ** (1 / dimensions))
        else:
            coordinates = self._learned(pattern.columns)
        kernel = KernelBasis.fit(coordinates, training.covariates, count, training.seed)
        variable, size = self._bases.expand(kernel), len(kernel.roughness)
        self._search.terms.append(Term("kernel", ((variable, 0, size),)))
        if training.dose is not None and dimensions > 2:
            factors = (DOSE, 0, min(BY_DOSE[0], self._bases.size(DOSE))), (variable, 0, min(BY_DOSE[1], size))
            self._search.terms.append(Term("kernel by dose", factors))

    def _learned(self, columns: Sequence[int]) -> Coordinates:
        """From all that the covariates do together, and all that is not yet fitted."""
        training = self._training
        rows = np.random.default_rng(training.seed).permutation(len(training))[:FITTING_ROWS]
        dose = np.empty((len(rows), 0)) if training.dose is None else standard_dose(training.dose[rows])
        weight, response = self._search.partial_residuals(lambda term: len(term.variables) > 1 or term.kind == "kernel")
        covariates = training.covariates[rows]
        return learn_metric(Coordinates.standard(covariates, columns), covariates, dose, response[rows], weight[rows])

    def _ranked(self) -> Sequence[int]:
        return self._search.screen().ranked(self._search.strength())


def most_centres(rows: int) -> int:
    """Resolution grows with the rows, and so slowly that a fit's cost is nearly linear in them."""
    return max(min(rows // 4, round(60 * rows**0.25)), 2)


def standard_dose(dose: Array) -> Array:
    return Coordinates.standard(dose[:, None], [0])(dose[:, None])


def missed_patterns(training: Training, held_out_eta: Array, ranked: Sequence[int], *, crowded: bool) -> list[Pattern]:
    """Where the held-out residuals of neighbours are alike: on the best grid, and in the leading columns together."""
    weight, response = working(training, held_out_eta)
    residual, found = response - held_out_eta, []
    scanned = Grids(training.covariates, ranked, training.fold, weight).scan(residual)[0]
    if scanned and (best := max(scanned)).z > GRID_Z:
        # A pair shows whatever one of its columns does.
        alone = [one for one in scanned if len(one.columns) == 1 and one.columns[0] in best.columns]
        found.append(max([one for one in alone if one.z > 0.8 * best.z], default=best))
    rows = slice(JOINT_ROWS)
    columns = tuple(sorted(ranked[:JOINT]))
    points = Coordinates.standard(training.covariates[rows], columns).scores(training.covariates[rows])
    if training.dose is not None:
        points = np.column_stack([points, standard_dose(training.dose[rows])])
    smoother = nearest(points, training.fold[rows], weight[rows])
    z = covariance(smoother, residual[rows], residual[rows], weight[rows], training.unit[rows])[1]
    return [*found, Pattern(z, columns)] if z > JOINT_Z or crowded else found
