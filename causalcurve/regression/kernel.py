"""Bases for smooth functions of several columns: the principal components of a Gaussian kernel at some centres."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.data.transform import Transform

SCALE_NODES = 257  # between which a column's scores are interpolated
FITTING_ROWS = 3_000  # for a metric, and for the components; enough for either
METRIC_CENTRES = 200  # a step's cost is their square
METRIC_STEPS = 3  # later ones only fit the noise
CACHED_ROWS = 512  # whose kernel stays in the processor's cache
LEAST_EIGENVALUE = 1e-9  # of the largest


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Some columns, each on a scale of its own, then turned and stretched so that distance means unlikeness."""

    columns: Sequence[int]
    scales: Sequence[tuple[Array, Array]]  # values and their scores
    metric: Array

    @classmethod
    def ranks(cls, covariates: Array, columns: Sequence[int], length: float) -> "Coordinates":
        """In units of `length`, a share of the rows."""
        scales = []
        for values in _distributions(covariates, columns):
            nodes = values.distinct_quantiles(np.linspace(0, 1, SCALE_NODES))
            middles = values.cumulative - values.mass / values.mass.sum() / 2
            scales.append((nodes, middles[values.values.searchsorted(nodes)]))
        return cls(columns, scales, np.eye(len(columns)) / length)

    @classmethod
    def standard(cls, covariates: Array, columns: Sequence[int]) -> "Coordinates":
        """Symmetrised and standardised, with a total variance of 1."""
        scales = []
        for values in _distributions(covariates, columns):
            nodes = values.distinct_quantiles(np.linspace(0, 1, SCALE_NODES))
            transform = (
                Transform.symmetrising(values, np.empty(0)).standardised(values) if len(nodes) > 1 else np.zeros_like
            )
            scales.append((nodes, transform(nodes)))
        return cls(columns, scales, np.eye(len(columns)) / np.sqrt(len(columns)))

    def scores(self, covariates: Array) -> Array:
        return np.array(
            [np.interp(covariates[:, j], *scale) for j, scale in zip(self.columns, self.scales, strict=True)]
        ).T

    def __call__(self, covariates: Array) -> Array:
        return self.scores(covariates) @ self.metric


@dataclass(frozen=True, eq=False)
class KernelBasis:
    """Nyström's approximation, so that the cost is linear in the rows. The functions are orthonormal."""

    coordinates: Coordinates
    centres: Array
    components: Array
    roughness: Array  # the kernel's own prior variance is its power -4

    @classmethod
    def fit(cls, coordinates: Coordinates, covariates: Array, count: int, seed: int) -> "KernelBasis":
        rng = np.random.default_rng(seed)
        points = coordinates(covariates[rng.permutation(len(covariates))[: max(FITTING_ROWS, 6 * count)]])
        centres = _spread_out(points, count) if points.shape[1] <= 2 else _centres(points, count)
        variances, components = _components(gaussian(points, centres), centres)
        return cls(coordinates, centres, components / np.sqrt(variances), (variances / variances[0]) ** -0.25)

    @property
    def columns(self) -> Sequence[int]:
        return self.coordinates.columns

    def __call__(self, covariates: Array, coefficients: Array) -> Array:
        """Sums of the first so many functions, a column each."""
        components = self.components[:, : len(coefficients)] @ coefficients
        points, sums = self.coordinates(covariates), np.empty((len(covariates), components.shape[1]))
        for rows in (slice(start, start + CACHED_ROWS) for start in range(0, len(points), CACHED_ROWS)):
            np.matmul(gaussian(points[rows], self.centres), components, out=sums[rows])
        return sums


def gaussian(points: Array, centres: Array) -> Array:
    left = np.column_stack([points, -np.vecdot(points, points) / 2, np.ones(len(points))])
    right = np.column_stack([centres, np.ones(len(centres)), -np.vecdot(centres, centres) / 2])
    exponent = left @ right.T
    return np.exp(np.maximum(exponent, -40, out=exponent), out=exponent)  # smaller numbers slow the processor


def _gradients(points: Array, response: Array, weight: Array) -> Array:
    """At each point, of a quick Gaussian process regression whose size is chosen by marginal likelihood."""
    root, centres = np.sqrt(weight / weight.mean()), _centres(points, min(METRIC_CENTRES, len(points) // 3 + 1))
    kernel, target = gaussian(points, centres), response * root
    variances, components = _components(kernel * root[:, None], centres)
    scores, information = (target * root) @ kernel @ components, len(points) * variances
    prior = np.geomspace(1, 1e7, 29)[:, None] / information[0]
    gain = prior / (1 + prior * information)
    left = np.maximum(1 - gain @ scores**2 / (target @ target + 1e-300), 1e-12)
    coefficients = components @ (
        gain[np.argmax(np.log(gain / prior).sum(axis=1) - len(points) * np.log(left))] * scores
    )
    toward = kernel @ (coefficients[:, None] * np.column_stack([np.ones(len(centres)), centres]))
    return toward[:, 1:] - toward[:, :1] * points


def learn_metric(
    coordinates: Coordinates, covariates: Array, beside: Array, response: Array, weight: Array
) -> Coordinates:
    """Stretch the directions in which the fit changes most, and refit.

    The columns `beside` take part in the fit, and are left out of the result.
    """
    scores, own = np.column_stack([coordinates.scores(covariates), beside]), len(coordinates.columns)
    metric = np.eye(scores.shape[1]) / np.sqrt(scores.shape[1])
    for _ in range(METRIC_STEPS):
        gradients = _gradients(scores @ metric, response, weight) @ metric.T
        sizes, axes = np.linalg.eigh(gradients.T @ gradients)
        stretch = np.maximum(sizes, 1e-12 * sizes[-1] + 1e-300) ** 0.25
        metric = axes * stretch
        metric /= np.sqrt(np.var(scores @ metric, axis=0).sum() + 1e-300)
    sizes, axes = np.linalg.eigh(metric[:own] @ metric[:own].T)
    metric = axes * np.sqrt(np.maximum(sizes, 0))
    return replace(coordinates, metric=metric / np.sqrt(np.var(scores[:, :own] @ metric, axis=0).sum() + 1e-300))


def _distributions(covariates: Array, columns: Sequence[int]) -> list[Distribution]:
    return [Distribution.from_values(covariates[:, column], np.ones(len(covariates))) for column in columns]


def _centres(points: Array, count: int) -> Array:
    """The first distinct ones."""
    first = np.unique((points @ np.sqrt(np.arange(2, 2 + points.shape[1]))).round(9), return_index=True)[1]
    return points[np.sort(first)[:count]]


def _spread_out(points: Array, count: int) -> Array:
    """Each is the furthest from those before. In many dimensions that would pick only outliers."""
    chosen, distances, across = [0], np.full(len(points), np.inf), np.ascontiguousarray(points.T)
    while len(chosen) < count:
        np.minimum(distances, ((across - across[:, chosen[-1], None]) ** 2).sum(axis=0), out=distances)
        if distances.max() < 1e-12:
            break
        chosen.append(int(distances.argmax()))
    return points[chosen]


def _components(kernel: Array, centres: Array) -> tuple[Array, Array]:
    """Variances over the rows, the largest first, and the coefficients of functions that have a prior variance of 1."""
    variances, components = linalg.eigh(
        kernel.T @ kernel / len(kernel), gaussian(centres, centres) + 1e-6 * np.eye(len(centres)), check_finite=False
    )
    kept = np.flatnonzero(variances > LEAST_EIGENVALUE * variances[-1])[::-1]
    return variances[kept], components[:, kept]
