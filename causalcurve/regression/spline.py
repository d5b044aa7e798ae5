"""Weighted regression on a natural spline, with or without a penalty, by iteratively reweighted least squares."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, matrix_root, matvec
from causalcurve.core.chunks import Chunks
from causalcurve.core.family import Family
from causalcurve.core.splines import NaturalSpline
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.inference.fitted import CurveFunction
from causalcurve.inference.influence import cross_product
from causalcurve.inference.leverage import Fitted, cluster_shifts
from causalcurve.regression.smoothness import Prior, Shrunk

MOST_STEPS = 100
LONGEST_STEP = 2  # on the scale of a link
SETTLED = 1e-6  # the squared length of a step, in standard errors

Block = tuple[Rows, Any]  # rows, and their powers of the dose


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

    def predictor(self, powers: Any) -> Array:
        return self.offset + (powers @ (self.basis.loadings @ self.coefficients.T)).T


@dataclass(frozen=True, eq=False)
class Propagated:
    """A root of the coefficients' covariance, carried to the curve by the delta method."""

    curve: SplineCurve
    root: Array

    def __call__(self, at: Array, deriv: int) -> Array:
        return self.root @ self.curve.gradient(at, deriv)


@dataclass(frozen=True, eq=False)
class Regression:
    curve: SplineCurve
    prior: Prior | None
    noise: float  # the variance of the moments, relative to the Gram matrix
    operator: Array
    bias_root: Array
    df_resid: float  # effective number of parameters
    hc3: bool = False  # its residuals, by their leverage
    shifts: Array | None = None  # of the clusters

    @classmethod
    def fit(cls, sample: Sample, basis: NaturalSpline, family: Family, prior: Prior | None) -> "Regression":
        blocks = _blocks(sample, basis)
        curve = SplineCurve(basis, family, float(family.link(sample.outcome_scale.centre)), np.zeros(basis.size))
        penalised, least_noise = np.eye(basis.size), 0.0
        for _ in range(MOST_STEPS):
            gram, moments = _normal_equations(blocks, curve)
            # Measured on the sandwich, so that unequal weights and clusters count as the noise that they are.
            noise = float(np.vdot(penalised, _meat(sample, blocks, curve)) / np.vdot(penalised, gram))
            least_noise = least_noise or noise * (1e-14 if family.linear else 1e-2)
            noise = max(noise, least_noise, 1e-28 * float(sample.outcome_scale.sd) ** 2)
            shrunk = _solve(prior, gram, moments, noise, with_bias=True)
            penalised = shrunk.penalised
            curve, settled = _step(curve, shrunk.operator @ moments, gram, noise)
            if settled or (prior is None and family.linear):
                break
        else:
            if prior is None:
                raise CausalCurveError(
                    f"The {family.name} spline did not converge: between some knots the outcome never varies. "
                    'Use fewer knots, or smoother="spline".'
                )
        return cls(curve, prior, noise, shrunk.operator, matrix_root(shrunk.bias), (shrunk.operator * gram).sum())

    def refit(self, replicates: Sample) -> CurveFunction:
        blocks = _blocks(replicates, self.curve.basis)
        curve = self.curve
        for _ in range(MOST_STEPS):
            gram, moments = _normal_equations(blocks, curve)
            # A replicate carries the sample's noise and its own, and would otherwise take the sample's for signal.
            operator = _solve(self.prior, gram, moments, 2 * self.noise).operator
            curve, settled = _step(curve, matvec(operator, moments), gram, 1e3 * self.noise)
            if curve.family.linear or settled.all():
                return curve
        return replace(curve, coefficients=curve.coefficients[settled])

    def leverage_corrected(self, sample: Sample) -> "Regression":
        def fitted(block: Block) -> Fitted:
            return self._fitted(*block)._replace(columns=block[1] @ self.curve.basis.loadings)

        shifts = cluster_shifts(
            sample, sample.drop_covariates().chunks.map(partial(_block, self.curve.basis)), fitted, self.operator
        )
        return replace(self, hc3=True, shifts=shifts)

    def residuals(self, rows: Rows, powers: Any) -> Array:
        fitted = self._fitted(rows, powers)
        return fitted.left_out(self.shifts) if self.hc3 else fitted.residuals

    def _fitted(self, rows: Rows, powers: Any) -> Fitted:
        family, eta = self.curve.family, self.curve.predictor(powers)
        gradient = family.gradient(eta)
        leverage = rows.mass * gradient * (powers @ self.curve.basis.quadratic_form(self.operator))
        return Fitted(rows.unit, rows.mass, gradient, powers, rows.outcome - family.mean(eta), leverage)

    def influence(self, rows: Rows) -> Array:
        powers = self.curve.basis.powers(rows.dose)
        scores = powers @ (self.curve.basis.loadings @ self.operator)
        scores *= (rows.mass * self.residuals(rows, powers))[:, None]
        return scores


def _block(basis: NaturalSpline, rows: Rows) -> Block:
    return rows, basis.powers(rows.dose)


def _blocks(sample: Sample, basis: NaturalSpline) -> Chunks[Block]:
    return sample.drop_covariates().chunks.map(partial(_block, basis), cells=len(sample) * 11)


def _normal_equations(blocks: Chunks[Block], curve: SplineCurve) -> tuple[Array, Array]:
    def sums(block: Block) -> tuple[Array, Array]:
        rows, powers = block
        eta, mass = curve.predictor(powers), rows.mass
        working = mass if curve.family.linear else mass * curve.family.gradient(eta)
        return working @ powers, (mass * (rows.outcome - curve.family.mean(eta))) @ powers

    power_sums, scores = blocks.total(sums)
    gram = curve.basis.gram(power_sums)
    return gram, scores @ curve.basis.loadings + matvec(gram, curve.coefficients)


def _meat(sample: Sample, blocks: Chunks[Block], curve: SplineCurve) -> Array:
    def weighted_residuals(block: Block) -> Array:
        return block[0].mass * (block[0].outcome - curve.family.mean(curve.predictor(block[1])))

    def scores(block: Block) -> tuple[Array, Array]:
        return block[0].unit, block[1] @ curve.basis.loadings * weighted_residuals(block)[:, None]

    if sample.clustered:
        return cross_product(sample, blocks, scores)
    return curve.basis.gram(blocks.total(lambda block: weighted_residuals(block) ** 2 @ block[1]))


def _solve(prior: Prior | None, gram: Array, moments: Array, noise: float, *, with_bias: bool = False) -> Shrunk:
    if prior is not None:
        return prior.shrink(gram, moments, noise, with_bias=with_bias)
    inverse = np.linalg.pinv(gram, rcond=1e-14, hermitian=True)
    return Shrunk(inverse, inverse, np.zeros_like(gram))


def _step(curve: SplineCurve, target: Array, gram: Array, noise: float) -> tuple[SplineCurve, Array]:
    step = target - curve.coefficients
    settled = np.vecdot(step, matvec(gram, step)) < SETTLED * noise
    if not curve.family.linear:
        step /= np.maximum(np.abs(step).max(axis=-1, keepdims=True) / LONGEST_STEP, 1)
    return replace(curve, coefficients=curve.coefficients + step), settled
