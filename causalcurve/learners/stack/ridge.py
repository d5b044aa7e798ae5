"""The stack's penalty: a prior for each term, by marginal likelihood, under a noise that is quick to measure."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from causalcurve.core.arrays import Array, runs, weighted_gram
from causalcurve.core.chunks import Chunks
from causalcurve.core.family import Binomial, Family
from causalcurve.core.tally import unit_sums
from causalcurve.core.threads import one_thread
from causalcurve.learners.base import Training
from causalcurve.regression import marginal_likelihood
from causalcurve.regression.glm import LINK_VARIANCE, Block, Features, PenalisedGLM


@dataclass(frozen=True, eq=False)
class Ridge:
    coefficients: Array
    variance: Array  # the prior's, in units of noise / total working weight
    kept: Array  # for each coefficient, the share that survives shrinkage
    noise: float  # the variance of the scores, relative to their Gram matrix
    absorbed: float  # the share of a cluster's common shock that the fit takes up
    span: tuple[float, float]  # of the linear predictor on the rows searched; beyond it, a model only extrapolates

    @classmethod
    def fit(
        cls,
        training: Training,
        features: Array,
        layout: marginal_likelihood.Layout,
        variance: Array,
        eta: Array,
        steps: int,
        offset: Array | float = 0,
    ) -> tuple["Ridge", Array]:
        """Starts from the linear predictor `eta`, and the prior `variance`. With the new `eta`."""
        family, clusters = training.family, training.clusters
        noise = Scatter.measure(training, eta, clusters).noise(0, 0)
        block = Block(Features(features), training.target, training.weight, training.unit, eta, offset)
        blocks: Chunks[Block] = Chunks([block])
        glm = PenalisedGLM.start(blocks, family)
        between = _between_clusters(training, eta, features) if clusters else 0
        for step in range(steps):
            if not step or (not family.linear and step % 2 == 0):
                excess = excess_noise(squared_scores(training, eta, features), glm.gram)
            variance, covariance, kept = shrink(family, glm.gram, variance, noise)
            # A Gram matrix costs far more than a step, so each serves for two.
            total = glm.gram[0, 0]
            glm, blocks = glm.solved(covariance / total).stepped(blocks, reweight=step % 2 == 1 and step < steps - 1)
            eta, absorbed = blocks.parts[0].eta, float(np.sum(covariance * between))
            noise = Scatter.measure(training, eta, clusters).noise(kept.sum(), absorbed)
            if step < steps - 1:
                mean = glm.coefficients * np.sqrt(total / noise / excess)
                variance = marginal_likelihood.update_variances(layout, variance, covariance, mean)
        return cls(glm.coefficients, variance, kept, noise, absorbed, (eta.min(), eta.max())), eta

    def leaving_out_folds(self, grams: Array, moments: Array) -> Array:
        """Coefficients without each fold in turn, then with all rows. The prior is that of the whole fit."""
        gram, total = grams.sum(axis=0), moments.sum(axis=0)
        precision = gram + np.diag(gram[0, 0] / self.variance + 1e-12 * np.diag(gram))
        with one_thread("blas"):
            solved = [
                linalg.cho_solve(
                    linalg.cho_factor(precision - own, check_finite=False), total - part, check_finite=False
                )
                for own, part in zip(grams, moments, strict=True)
            ]
        return np.array([*solved, self.coefficients])


class Scatter(NamedTuple):
    """Sums of the scores, which add up over chunks."""

    squares: float
    by_cluster: Array
    information: float
    rows: int
    soft: int  # rows whose outcome is not one that a model could separate

    @classmethod
    def measure(cls, training: Training, eta: Array, clusters: int) -> "Scatter":
        family, target, weight = training.family, training.target, training.weight
        scores = weight * (target - family.mean(eta))
        by_cluster = np.bincount(training.unit, scores, clusters) if clusters else np.empty(0)
        soft = np.count_nonzero((target > 0) & (target < 1)) if isinstance(family, Binomial) else len(target)
        return cls(scores @ scores, by_cluster, float(weight @ family.gradient(eta)), len(target), int(soft))

    def noise(self, parameters: float, absorbed: float) -> float:
        """Unequal weights and shared shocks in clusters add to the noise, and so to the smoothing.

        The fit has `absorbed` some share of those shocks, which is large where all of a cluster has one dose.
        """
        effect = max(float(self.by_cluster @ self.by_cluster / (self.squares + 1e-300)) / max(1 - absorbed, 0.1), 1)
        noise = self.squares * effect / self.information / max(1 - parameters * effect / self.rows, 0.1)
        # Outcomes that the model separates would otherwise seem free of noise, and lose all shrinkage.
        return max(noise, 1e-10 if self.soft else 0.05)


def shrink(family: Family, gram: Array, variance: Array, noise: float) -> tuple[Array, Array, Array]:
    """The prior, within what a link allows; the posterior covariance, in its units; and the shares kept."""
    total = gram[0, 0]  # the first feature is the constant
    if not family.linear:
        variance = np.minimum(variance, LINK_VARIANCE * total / noise)
    covariance = marginal_likelihood.posterior(gram / total, variance)
    return variance, covariance, 1 - np.diag(covariance) / variance


def fold_sums(
    training: Training, features: Array, eta: Array, offset: Array | float, folds: int
) -> tuple[Array, Array]:
    """Each fold's normal equations, for rows that are sorted by fold."""
    weight, response = working(training, eta)
    grams, moments = np.zeros((folds, *[features.shape[1]] * 2)), np.zeros((folds, features.shape[1]))
    weighted = weight * (response - offset)
    for fold, rows in runs(training.fold):
        grams[fold], moments[fold] = weighted_gram(features[rows], weight[rows]), weighted[rows] @ features[rows]
    return grams, moments


def working(training: Training, eta: Array) -> tuple[Array, Array]:
    """The weights and the response of a step of iteratively reweighted least squares."""
    family = training.family
    if family.linear:
        return training.weight, training.target
    gradient = family.gradient(eta)
    gradient = np.maximum(gradient, 1e-6 * gradient.mean())
    return training.weight * gradient, eta + (training.target - family.mean(eta)) / gradient


def squared_scores(training: Training, eta: Array, features: Array) -> Array:
    scores = training.weight * (training.target - training.family.mean(eta))
    squares = scores**2
    return np.array([(squares * feature) @ feature for feature in features.T])


def excess_noise(squares: Array, gram: Array) -> Array:
    """How much noisier than average each feature's score is, because the rows that it weighs most are noisy."""
    own = squares / (np.diag(gram) + 1e-300)
    return np.maximum(own / (own[0] + 1e-300), 1)  # the first feature is the constant


def _between_clusters(training: Training, eta: Array, features: Array) -> Array:
    """The matrix whose inner product with the posterior covariance is the mean leverage of a row's cluster."""
    weight = working(training, eta)[0]
    sums = unit_sums(training.unit, features, weight / weight.sum())[1]
    return sums.T @ sums
