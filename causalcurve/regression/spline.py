"""Weighted regression of the outcome on a natural spline of the dose, with or without a penalty."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalcurve.core.arrays import Array, matrix_root
from causalcurve.core.chunks import Chunks
from causalcurve.core.family import Family
from causalcurve.core.splines import NaturalSpline
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.inference.fitted import CurveFunction
from causalcurve.regression.glm import Block, PenalisedGLM, SplineFeatures, meat
from causalcurve.regression.smoothness import Prior, Shrunk

MOST_STEPS = 100  # far more than a fit that converges takes
SETTLED = 1e-6  # the squared length of a step, in standard errors


@dataclass(frozen=True, eq=False)
class SplineCurve:
    """One curve, or one for each row of `coefficients`."""

    basis: NaturalSpline
    family: Family
    offset: float
    coefficients: Array

    def __call__(self, at: Array, deriv: int) -> Array:
        eta, slope = self._link_scale(at, deriv)
        return self.family.gradient(eta) * slope if deriv else self.family.mean(eta)

    def gradient(self, at: Array, deriv: int) -> Array:
        """d (the curve or its slope) / d coefficients, one column a dose."""
        eta, slope = self._link_scale(at, deriv)
        gradient = self.family.gradient(eta) * self.basis(at, deriv).T
        if deriv:
            gradient += self.family.curvature(eta) * slope * self.basis(at, continuous=True).T
        return gradient

    def _link_scale(self, at: Array, deriv: int) -> tuple[Array, Array]:
        eta = self.offset + self.coefficients @ self.basis(at, continuous=bool(deriv)).T
        return eta, self.coefficients @ self.basis(at, 1).T if deriv else eta


@dataclass(frozen=True, eq=False)
class Propagated:
    """A root of the coefficients' covariance, carried to the curve by the delta method."""

    curve: SplineCurve
    root: Array

    def __call__(self, at: Array, deriv: int) -> Array:
        return self.root @ self.curve.gradient(at, deriv)


@dataclass(frozen=True, eq=False)
class SplineRegression:
    curve: SplineCurve
    glm: PenalisedGLM
    prior: Prior | None
    noise: float  # the variance of the moments, relative to the Gram matrix
    bias_root: Array

    @classmethod
    def fit(cls, sample: Sample, basis: NaturalSpline, family: Family, prior: Prior | None) -> "SplineRegression":
        curve = SplineCurve(basis, family, float(family.link(sample.outcome_scale.centre)), np.zeros(basis.size))
        blocks = _blocks(sample, curve)
        glm, penalised, least_noise = PenalisedGLM.start(blocks, family), np.eye(basis.size), 0.0
        for _ in range(MOST_STEPS):
            middle = meat(sample, blocks, lambda block: block.target - family.mean(block.eta))
            noise = float(np.vdot(penalised, middle) / np.vdot(penalised, glm.gram))
            least_noise = least_noise or noise * (1e-14 if family.linear else 1e-2)
            noise = max(noise, least_noise, 1e-28 * float(sample.outcome_scale.sd) ** 2)
            shrunk = _solve(prior, glm, noise, with_bias=True)
            last, glm, penalised = glm.coefficients, glm.solved(shrunk.operator), shrunk.penalised
            if glm.distance(last) < SETTLED * noise or (prior is None and family.linear):
                break
            glm, blocks = glm.stepped(blocks)
        else:
            if prior is None:
                raise CausalCurveError(
                    f"The {family.name} spline did not converge: between some knots the outcome never varies. "
                    'Use fewer knots, or smoother="spline".'
                )
        return cls(replace(curve, coefficients=glm.coefficients), glm, prior, noise, matrix_root(shrunk.bias))

    def refit(self, replicates: Sample) -> CurveFunction:
        blocks = _blocks(replicates, self.curve)
        glm, last = PenalisedGLM.start(blocks, self.curve.family), self.curve.coefficients
        for _ in range(MOST_STEPS):
            # A replicate carries the sample's noise and its own, and would otherwise take the sample's for signal.
            glm = glm.solved(_solve(self.prior, glm, 2 * self.noise).operator)
            settled = glm.family.linear | (glm.distance(last) < 1e3 * SETTLED * self.noise)
            if settled.all():
                break
            (glm, blocks), last = glm.stepped(blocks), glm.coefficients
        return replace(self.curve, coefficients=glm.coefficients[settled])

    def leverage_corrected(self, sample: Sample) -> "SplineRegression":
        blocks = sample.drop_covariates().chunks.map(partial(_block, self.curve))
        return replace(self, glm=self.glm.leverage_corrected(sample, blocks))

    def residuals(self, rows: Rows) -> Array:
        return self.glm.residuals(_block(self.curve, rows))

    def influence(self, rows: Rows) -> Array:
        block = _block(self.curve, rows)
        scores = block.features.times(self.glm.operator)
        scores *= (block.weight * self.glm.residuals(block))[:, None]
        return scores


def _block(curve: SplineCurve, rows: Rows) -> Block:
    features = SplineFeatures(curve.basis.powers(rows.dose), curve.basis)
    eta = curve.offset + features.times(curve.coefficients)
    return Block(features, rows.outcome, rows.mass, rows.unit, eta, curve.offset)


def _blocks(sample: Sample, curve: SplineCurve) -> Chunks[Block]:
    return sample.drop_covariates().chunks.map(partial(_block, curve), cells=len(sample) * 12)


def _solve(prior: Prior | None, glm: PenalisedGLM, noise: float, *, with_bias: bool = False) -> Shrunk:
    if prior is not None:
        return prior.shrink(glm.gram, glm.moments, noise, with_bias=with_bias)
    inverse = np.linalg.pinv(glm.gram, rcond=1e-14, hermitian=True)
    return Shrunk(inverse, inverse, np.zeros_like(inverse))
