"""Weights that are a ratio of normal densities: the dose's own, over the dose's given the covariates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalcurve.core.arrays import Array, dense, row_products, scale_rows, side_by_side, weighted_gram
from causalcurve.core.tally import Tally
from causalcurve.data.linear import LinearDesign
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.data.transform import Transform
from causalcurve.errors import BalanceError
from causalcurve.inference.influence import EstimatingEquations
from causalcurve.nuisance.dose_model import Normal, refuse_stated_mass_points

MIXTURE_BINS = 2**14  # of expected doses over the range of the doses, so that the cost does not grow with the rows
MIXTURE_NODES = 50  # as in WeightIt
MOST_EVALUATIONS = 150  # so that a problem with no root is refused soon


@dataclass(frozen=True, eq=False)
class NormalRatio:
    """Parameters, for the transformed dose: its regression, the log of the residual sd, its mean, its log sd."""

    dose_model: Normal  # by least squares
    parameters: Array
    solve: Callable[[Sample, LinearDesign, Transform], "NormalRatio"]
    balancing: bool = False  # the regression is chosen to balance, rather than by least squares
    log_numerator: Callable[[Array], Array] | None = None
    batched = False

    def distances(self, rows: Rows) -> tuple[Array, Array]:
        """The dose's, standardised: from its regression, and from its mean."""
        dose, (log_sd, mean, log_marginal_sd) = self.dose_model.transform(rows.dose), self.parameters[-3:]
        expected = self.dose_model.design.predict(rows.covariates, self.parameters[:-3])
        return (dose - expected) / np.exp(log_sd), (dose - mean) / np.exp(log_marginal_sd)

    def weights(self, rows: Rows) -> Array:
        residual, centred = self.distances(rows)
        numerator = -(centred**2) / 2 - self.parameters[-1]
        if self.log_numerator:
            numerator = self.log_numerator(self.dose_model.transform(rows.dose))
        return np.exp(np.minimum(numerator + residual**2 / 2 + self.parameters[-3], 100))

    def estimating_equations(self, rows: Rows) -> EstimatingEquations:
        design, (residual, centred) = self.dose_model.design(rows.covariates), self.distances(rows)
        weight, (sd, _, marginal_sd) = rows.weight, np.exp(self.parameters[-3:])
        log_gradient = side_by_side(
            scale_rows(design, -residual / sd), 1 - residual**2, centred / marginal_sd, centred**2 - 1
        )
        first = rows.mass * centred if self.balancing else weight * residual
        equations = side_by_side(scale_rows(design, first), *(weight * [residual**2 - 1, centred, centred**2 - 1]))

        def jacobian() -> Array:
            slopes = np.zeros((len(self.parameters),) * 2)
            if self.balancing:
                slopes[:-3] = dense(equations[:, :-3].T @ log_gradient)
                slopes[:-3, -2] -= rows.mass @ design / marginal_sd
                slopes[:-3, -1] -= first @ design
            else:
                slopes[:-3, :-3] = -weighted_gram(design, weight) / sd
            slopes[-3, :-2] = np.r_[-2 / sd * (weight * residual) @ design, -2 * weight @ residual**2]
            slopes[-2:, -2:] = -np.array(
                [
                    [weight.sum() / marginal_sd, weight @ centred],
                    [2 * weight @ centred / marginal_sd, 2 * weight @ centred**2],
                ]
            )
            return slopes

        def leverage(inverse: Array) -> Array:
            return row_products(log_gradient, equations[:, :-3] @ inverse[:-3])

        return replace(
            EstimatingEquations.from_matrices(equations, log_gradient, jacobian),
            leverage=leverage if self.balancing else None,
        )

    def refit(self, replicates: Sample) -> Sample:
        found = list[NormalRatio | None]()
        for number in range(replicates.rows.replicates):
            try:
                found.append(
                    self.solve(replicates.replicate(number), self.dose_model.design, self.dose_model.transform)
                )
            except BalanceError:
                found.append(None)
        return replicates.replicate(np.array([ratio is not None for ratio in found])).assign(
            balancing=lambda rows: np.reshape([ratio.weights(rows) for ratio in found if ratio], (-1, len(rows)))
        )


def _least_squares(sample: Sample, design: LinearDesign, transform: Transform) -> NormalRatio:
    refuse_stated_mass_points(sample)
    model = Normal.fit(sample, design, transform)
    mean, variance, left = model.moments
    return NormalRatio(model, np.r_[model.coefficients, np.log(left) / 2, mean, np.log(variance) / 2], _least_squares)


def textbook_ratio(sample: Sample, design: LinearDesign, transform: Transform) -> NormalRatio:
    """Both variances are the unbiased ones."""
    ratio, rows = _least_squares(sample, design, transform), sample.repeats
    ratio.parameters[[-3, -1]] += np.log(rows / (rows - np.array([design.size, 1]))) / 2
    return replace(ratio, solve=textbook_ratio)


def mixture_ratio(sample: Sample, design: LinearDesign, transform: Transform) -> NormalRatio:
    """The numerator is the average of all rows' densities, which is the dose's own density under the model."""
    from scipy.special import logsumexp

    ratio = _least_squares(sample, design, transform)
    low, high = transform(sample.doses.values[[0, -1]])

    def binned(rows: Rows) -> Tally:
        expected = ratio.dose_model.location(rows)
        bins = np.floor((expected - low) * (MIXTURE_BINS / (high - low)))
        return Tally.from_rows(bins, np.column_stack([rows.weight, rows.weight * expected]))

    mass, sums = sample.chunks.total(binned).merged()[1].T
    nodes, log_sd = np.linspace(low, high, MIXTURE_NODES), ratio.parameters[-3]
    exponents = -(((nodes[:, None] - sums / mass) / np.exp(log_sd)) ** 2) / 2
    log_density = logsumexp(exponents, axis=1, b=mass / len(sample)) - log_sd
    return replace(ratio, solve=mixture_ratio, log_numerator=partial(_interpolate_density, nodes, log_density))


def _interpolate_density(nodes: Array, log_density: Array, dose: Array) -> Array:
    """A cubic spline, as in WeightIt, but kept positive in the far tails."""
    from scipy.interpolate import CubicSpline

    cubic = np.log(np.maximum(CubicSpline(nodes, np.exp(log_density))(dose), 1e-300))
    rough = np.interp(dose, nodes, log_density)
    return np.clip(cubic, rough - 1, rough + 1)


def balancing_ratio(sample: Sample, design: LinearDesign, transform: Transform) -> NormalRatio:
    """The regression under whose weights the dose is uncorrelated with every covariate."""
    from scipy.optimize import root

    start = replace(_least_squares(sample, design, transform), solve=balancing_ratio, balancing=True)

    def ratio_at(free: Array) -> NormalRatio:
        return replace(start, parameters=np.r_[free, start.parameters[-2:]])

    def imbalance(free: Array, *, jacobian: bool = False) -> Array:
        """The balance equations are taken relative to the weights' total, which shrinking every weight cannot lower."""
        ratio = ratio_at(free)

        def sums(rows: Rows) -> tuple[Array, ...]:
            rows = replace(rows, balancing=ratio.weights(rows))
            columns, (residual, centred) = design(rows.covariates), ratio.distances(rows)
            own = np.r_[rows.mass * centred @ columns, rows.weight @ (residual**2 - 1)], rows.mass.sum()
            if not jacobian:
                return own
            linear = ratio.estimating_equations(rows)
            return *own, linear.jacobian(), linear.response(rows.mass)

        equations, total, *derivatives = sample.chunks.total(sums)
        totals = np.r_[np.full(design.size, total), len(sample)]
        if not jacobian:
            return equations / totals
        slopes, growth = derivatives
        slopes[:-3] -= np.outer(equations[:-1], growth / total)
        return slopes[:-2, :-2] / totals[:, None]

    with np.errstate(all="ignore"):
        for solver, limit in (("hybr", "maxfev"), ("lm", "maxiter")):
            jacobian, options = partial(imbalance, jacobian=True), {limit: MOST_EVALUATIONS}
            found = root(imbalance, start.parameters[:-2], jac=jacobian, method=solver, tol=1e-12, options=options)
            if np.abs(found.fun).max() < 1e-8:
                return ratio_at(found.x)
    worst = [sample.meta.dose, *np.array(sample.terms)[design.kept]][np.abs(found.fun[:-1]).argmax()]
    raise BalanceError(
        f"Balance cannot be reached: no normal model of the dose gives weights that balance {worst}. "
        'Transform a skewed dose, or use "ebal" or the default method, which assume no normal density.'
    )
