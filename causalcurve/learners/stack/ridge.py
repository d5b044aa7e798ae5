"""The stack's penalty: a prior for each term, by marginal likelihood, under a noise that is quick to measure."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from causalcurve.core.arrays import Array, at_most_two_values, weighted_gram
from causalcurve.core.chunks import Chunks
from causalcurve.core.family import Binomial
from causalcurve.core.tally import unit_sums
from causalcurve.learners.base import Training
from causalcurve.regression import marginal_likelihood
from causalcurve.regression.glm import LINK_VARIANCE, Block, Features, PenalisedGLM


@dataclass(frozen=True, eq=False)
class Ridge:
    coefficients: Array
    variance: Array  # the prior's, in units of noise / total working weight
    kept: Array  # for each coefficient, the share that survives shrinkage
    noise: float  # the variance of the scores, relative to their Gram matrix
    eta: Array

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
    ) -> "Ridge":
        """Starts from the linear predictor `eta`, and the prior `variance`."""
        family, noise = training.family, _noise(training, eta, 0, 0)
        block = Block(Features(features), training.target, training.weight, training.unit, eta, offset)
        blocks: Chunks[Block] = Chunks([block])
        glm = PenalisedGLM.start(blocks, family)
        between = _between_clusters(training, eta, features)
        for step in range(steps):
            total = glm.gram[0, 0]  # the first feature is the constant
            if not step or (not family.linear and step % 2 == 0):
                excess = _excess_noise(training, eta, features, np.diag(glm.gram))
            if not family.linear:
                variance = np.minimum(variance, LINK_VARIANCE * total / noise)
            covariance = marginal_likelihood.posterior(glm.gram / total, variance)
            kept = 1 - np.diag(covariance) / variance
            # A Gram matrix costs far more than a step, so each serves for two.
            glm, blocks = glm.solved(covariance / total).stepped(blocks, reweight=step % 2 == 1 and step < steps - 1)
            eta = blocks.parts[0].eta
            noise = _noise(training, eta, kept.sum(), float(np.sum(covariance * between)))
            if step < steps - 1:
                mean = glm.coefficients * np.sqrt(total / noise / excess)
                variance = marginal_likelihood.update_variances(layout, variance, covariance, mean)
        return cls(glm.coefficients, variance, kept, noise, eta)

    def leaving_out_folds(self, training: Training, features: Array, offset: Array | float = 0) -> Array:
        """Coefficients without each fold in turn, then with all rows. The prior is that of the whole fit."""
        weight, response = working(training, self.eta)
        weight = weight / weight.sum()
        members = [training.fold == fold for fold in range(training.folds)]
        grams = [weighted_gram(features[rows], weight[rows]) for rows in members]
        moments = [(weight * (response - offset))[rows] @ features[rows] for rows in members]
        precision, total = sum(grams) + np.diag(1 / self.variance + 1e-12 * np.diag(sum(grams))), sum(moments)
        solved = [
            linalg.cho_solve(linalg.cho_factor(precision - gram, check_finite=False), total - part)
            for gram, part in zip(grams, moments, strict=True)
        ]
        return np.array([*solved, self.coefficients])


def working(training: Training, eta: Array) -> tuple[Array, Array]:
    """The weights and the response of a step of iteratively reweighted least squares."""
    family = training.family
    gradient = family.gradient(eta)
    gradient = np.maximum(gradient, 1e-6 * gradient.mean())
    return training.weight * gradient, eta + (training.target - family.mean(eta)) / gradient


def _excess_noise(training: Training, eta: Array, features: Array, information: Array) -> Array:
    """How much noisier than average each feature's score is, because the rows that it weighs most are noisy."""
    scores = training.weight * (training.target - training.family.mean(eta))
    own = np.einsum("i,ij,ij->j", scores**2, features, features) / (information + 1e-300)
    return np.maximum(own / (own[0] + 1e-300), 1)  # the first feature is the constant


def _between_clusters(training: Training, eta: Array, features: Array) -> Array | float:
    """The matrix whose inner product with the posterior covariance is the mean leverage of a row's cluster."""
    if np.bincount(training.unit).max() == 1:
        return 0
    weight = working(training, eta)[0]
    sums = unit_sums(training.unit, features, weight / weight.sum())[1]
    return sums.T @ sums


def _noise(training: Training, eta: Array, parameters: float, absorbed: float) -> float:
    """Unequal weights and shared shocks in clusters add to the noise, and so to the smoothing.

    The fit has `absorbed` some share of those shocks, which is large where the dose is the same throughout a cluster.
    """
    family, weight = training.family, training.weight
    scores = weight * (training.target - family.mean(eta))
    by_unit = np.bincount(training.unit, scores)
    independent, total = scores @ scores, weight @ family.gradient(eta)
    effect = max(float(by_unit @ by_unit / (independent + 1e-300)) / max(1 - absorbed, 0.1), 1)
    noise = independent * effect / total / max(1 - parameters * effect / len(training), 0.1)
    # Outcomes that the model separates would otherwise seem free of noise, and lose all shrinkage.
    return max(noise, 0.05 if isinstance(family, Binomial) and at_most_two_values(training.target) else 1e-10)
