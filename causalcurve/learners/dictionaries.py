"""The lasso on a dictionary: polynomials, or Zhang and Simon's (2022) tensor-product sieve."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalcurve.core.arrays import Array, at_most_two_values, matvec, weighted_gram
from causalcurve.core.scale import Scale
from causalcurve.errors import CausalCurveError
from causalcurve.learners.base import Learner, Model, Training
from causalcurve.learners.lasso import tuned_lasso
from causalcurve.learners.products import ProductModel, features, multiply_rows
from causalcurve.options import check_between, check_whole

MOST_TERMS = 4_000  # each fold holds their Gram matrix, of 128 MB
MOST_WORK = 2 * 10**11  # rows times terms squared

Product = tuple[tuple[int, int], ...]  # variables, with the dose as -1, and the degree of each


@dataclass(frozen=True, eq=False)
class _Tensor:
    """Products of functions of single variables."""

    function: Callable[[Array, Array, int], Array]  # scaled values, degrees and a derivative order
    dose_scale: Scale | None
    scale: Scale
    products: Sequence[Product]

    def of_dose(self, dose: Array, deriv: int) -> Array:
        assert self.dose_scale
        degrees, index = np.unique([dict(product).get(-1, 0) for product in self.products], return_inverse=True)
        return self.function(self.dose_scale(dose), degrees[:, None], deriv)[index] / self.dose_scale.sd**deriv

    def of_covariates(self, covariates: Array) -> Array:
        lists = [[factor for factor in product if factor[0] >= 0] for product in self.products]
        number = {factor: row for row, factor in enumerate({(0, 0), *itertools.chain(*lists)})}
        depth = max([1, *map(len, lists)])
        factors = [[number[factor] for factor in listed] + [number[0, 0]] * (depth - len(listed)) for listed in lists]
        variables, degrees = np.array(list(number)).T
        table = self.function(self.scale(covariates).T[variables], degrees[:, None], 0)
        return multiply_rows(table, np.array(factors, dtype=int).reshape(-1, depth))


def _power(values: Array, degrees: Array, deriv: int) -> Array:
    powers = np.ones(np.broadcast_shapes(values.shape, degrees.shape))
    for step in range(deriv, int(degrees.max(initial=0))):
        np.multiply(powers, values, out=powers, where=degrees > step)
    return powers * degrees if deriv else powers


def _cosine(values: Array, degrees: Array, deriv: int) -> Array:
    angle = np.pi * degrees * np.clip(values, 0, 1)
    return -np.pi * degrees * np.sin(angle) if deriv else np.cos(angle)


@dataclass(frozen=True, kw_only=True)
class _DictionaryLasso(Learner):
    many_targets = True
    _standardised = True

    penalty: float | None = None

    def __post_init__(self) -> None:
        if self.penalty is not None:
            check_between("penalty", self.penalty, 0)

    @abstractmethod
    def _dictionary(self, training: Training, curved: Sequence[bool]) -> _Tensor: ...

    def fit(self, training: Training) -> Model:
        return self._models(training)[-1]

    def cross_fit(self, training: Training, tick: Callable[[], object]) -> Sequence[Model]:
        """The penalty is the one whose fits without each fold predict it best."""
        return self._models(training)[:-1]

    def _models(self, training: Training) -> list[Model]:
        """Without each fold in turn, then with all rows."""
        dictionary = self._dictionary(training, ~at_most_two_values(training.covariates))
        size = len(dictionary.products)
        if size > MOST_TERMS:
            raise CausalCurveError(f'The dictionary has {size:,} terms, over the limit of {MOST_TERMS:,}. Use "stack".')
        training = training.at_most(MOST_WORK // size**2)
        target_scale = training.scale(training.target)
        if training.target.ndim > 1:  # several targets are already free of units, and share one penalty
            target_scale = replace(target_scale, sd=np.ones(1))
        grams = np.array([_gram(training, fold, dictionary, target_scale) for fold in range(training.folds)])
        grams = np.concatenate([grams.sum(axis=0) - grams, grams.sum(axis=0, keepdims=True)])
        means = grams[:, 0, 1:] / grams[:, :1, 0]
        covariances = grams[:, 1:, 1:] / grams[:, :1, :1] - means[:, :, None] * means[:, None]
        sd = np.sqrt(np.maximum(np.diagonal(covariances, axis1=1, axis2=2), 0))
        sd = np.where(sd > 1e-6, sd if self._standardised else 1, np.inf)
        sd[:, size:] = 1
        covariances /= sd[:, :, None] * sd[:, None]

        def held_out_error(column: int, slopes: Array) -> float:
            used = np.flatnonzero(slopes.any(axis=0))
            residual = np.column_stack([-slopes[:, used] / sd[:, used], np.ones(len(slopes))])[:-1]
            index = np.r_[used, column]
            residual = np.column_stack([-np.vecdot(residual, means[:-1, index]), residual])
            blocks = grams[:, np.r_[0, index + 1][:, None], np.r_[0, index + 1]]
            return float(np.vdot(residual, matvec(blocks[-1] - blocks[:-1], residual)))

        inner = np.ascontiguousarray(covariances[:, :size, :size])
        slopes = [
            tuned_lasso(inner, covariances[:, :size, column], self.penalty, partial(held_out_error, column))
            for column in range(size, sd.shape[1])
        ]
        models: list[Model] = []
        for fitted, mean in zip(np.stack(slopes, axis=-1) / sd[:, :size, None], means, strict=True):
            used = np.flatnonzero(fitted.any(axis=1))
            intercept = target_scale.undo((mean[size:] - mean[:size] @ fitted).reshape(training.target.shape[1:]))
            coefficients = fitted[used].reshape(len(used), *training.target.shape[1:]) * target_scale.unit
            models.append(
                ProductModel(
                    replace(dictionary, products=[dictionary.products[j] for j in used.tolist()]),
                    coefficients,
                    intercept,
                )
            )
        return models


def _gram(training: Training, fold: int, dictionary: _Tensor, target_scale: Scale) -> Array:
    """One fold's cross-product of a constant, the dictionary and the targets."""
    members, gram = np.flatnonzero(training.fold == fold), np.zeros(())
    for rows in np.array_split(members, 1 + len(members) // 4096):
        dose = None if training.dose is None else training.dose[rows]
        columns = [
            np.ones(len(rows)),
            features(dictionary, dose, training.covariates[rows]),
            target_scale(training.target[rows]),
        ]
        gram = gram + weighted_gram(np.column_stack(columns), training.weight[rows])
    return gram


@dataclass(frozen=True, kw_only=True)
class Lasso(_DictionaryLasso):
    """The lasso on Colangelo and Lee's dictionary: powers 1 to 3 of each variable, and the dose times each covariate.

    Parameters
    ----------
    penalty : float, optional
        scikit-learn's ``alpha``, for standardised terms and a standardised outcome, or the density of a standardised
        dose. By default it is cross-validated.

    Notes
    -----
    It suits an outcome that few of those terms describe. The penalty is chosen once, over all folds.

    References
    ----------
    Colangelo and Lee. Double debiased machine learning nonparametric inference with continuous treatments.
    arXiv:2004.03036.

    Examples
    --------
    >>> Lasso(penalty=0.04)
    Lasso(penalty=0.04)
    """

    def _dictionary(self, training: Training, curved: Sequence[bool]) -> _Tensor:
        products: list[Product] = [
            ((j, degree),) for j, hinges in enumerate(curved) for degree in range(1, 2 + 2 * hinges)
        ]
        if training.dose is None:
            return _Tensor(_power, None, training.scale(training.covariates), products)
        products += [((-1, degree),) for degree in (1, 2, 3)] + [((-1, 1), (j, 1)) for j in range(len(curved))]
        return _Tensor(_power, training.scale(training.dose), training.scale(training.covariates), products)


@dataclass(frozen=True, kw_only=True)
class Sieve(_DictionaryLasso):
    """The lasso on products of cosines of up to three variables, lowest frequencies first.

    Parameters
    ----------
    size : int, optional
        The number of products. By default, 50 for each variable, and at most 2,000.
    penalty : float, optional
        For a standardised target, as scikit-learn's ``alpha``. By default it is cross-validated.

    Notes
    -----
    It suits a smooth outcome in which few variables interact at once.

    References
    ----------
    Zhang and Simon (2022). Regression in tensor product spaces by the method of sieves.

    Examples
    --------
    >>> Sieve(size=200)
    Sieve(penalty=None, size=200)
    """

    _standardised = False

    size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size is not None:
            check_whole("size", self.size, 1, MOST_TERMS)

    def _dictionary(self, training: Training, curved: Sequence[bool]) -> _Tensor:
        hinges = ({} if training.dose is None else {-1: True}) | dict(enumerate(curved))
        size = self.size or min(50 * len(hinges), 2000)
        products = (
            tuple(zip(variables, degrees, strict=True))
            for total in range(2, size + 2)
            for degrees in _degrees(total)
            for variables in itertools.combinations(hinges, len(degrees))
            if all(degree == 1 or hinges[variable] for variable, degree in zip(variables, degrees, strict=True))
        )
        dose_scale = None if training.dose is None else _unit_scale(training.dose)
        return _Tensor(_cosine, dose_scale, _unit_scale(training.covariates), list(itertools.islice(products, size)))


def _degrees(total: int) -> list[tuple[int, ...]]:
    """Up to three degrees d, for which the product of the d + 1 is `total`."""
    divisors = [divisor for divisor in range(2, total + 1) if not total % divisor]
    choices = (choice for count in (1, 2, 3) for choice in itertools.product(divisors, repeat=count))
    return [tuple(factor - 1 for factor in choice) for choice in choices if math.prod(choice) == total]


def _unit_scale(values: Array) -> Scale:
    """The 1% and 99% quantiles go to 0 and 1; for a rare indicator, its extremes do."""
    least, low, high, most = np.quantile(values[:: 1 + len(values) // 100_000], [0, 0.01, 0.99, 1], axis=0)
    width = np.where(high > low, high - low, most - least)
    return Scale(np.asarray(np.where(high > low, low, least)), np.where(width > 0, width, np.inf))
