"""Penalised regression on a spline of the dose, some controls and fixed effects, with the identity or the log link.

    link(E Y) = b(T)'beta + Z'gamma + effects

The effects are removed from every column by weighted least squares, which under the log link is repeated with Poisson
weights. The curve is link^-1(b(t)'beta + c), where c makes it the mean of the rows' fitted values at the dose t.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg

from causalcurve.core.arrays import Array, matrix_root
from causalcurve.core.chunks import Chunks
from causalcurve.core.family import Family
from causalcurve.core.scale import Scale
from causalcurve.core.splines import NaturalSpline
from causalcurve.data.demeaning import ABSORBED, Columns, Demeaned, indicators, long_chunks
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.inference.absorbed import Leverage
from causalcurve.inference.critical import pointwise
from causalcurve.inference.influence import cross_product, influence_root
from causalcurve.regression.glm import LINK_VARIANCE
from causalcurve.regression.smoothness import Prior, Shrunk
from causalcurve.regression.spline import Propagated, SplineCurve

MOST_STEPS = 60  # far more than a fit that converges takes
SETTLED = 1e-4  # the squared length of a step, in standard errors
CHANCE = 0.999  # that slopes which are the same at every level are taken to be so
LEAST_DISTINCT = 0.02  # of the probe; with less, as in two periods, it cannot be told from a bend
# The last columns: one fitted only on clear evidence, the working outcome, and 1 over the dose's multiple of a rate.
PROBE, TARGET, RATE = -3, -2, -1


@dataclass(frozen=True, eq=False)
class Regressors:
    """The columns are the spline, then `controls`, of which the first is a row's departure from the mean curve."""

    basis: NaturalSpline
    link: Family
    controls: Callable[[Rows], Array]
    count: int  # of the controls
    dose_scale: Scale
    moderator: Callable[[Array], Array] | None = None  # of the levels, with mean 0. Times the dose, it is the probe

    @property
    def width(self) -> int:
        return self.basis.size + self.count + 1

    def __call__(self, rows: Rows) -> Array:
        """With room for TARGET and RATE."""
        values = np.zeros((len(rows), self.width + 2))
        values[:, : self.basis.size], values[:, self.basis.size : PROBE] = self.basis(rows.dose), self.controls(rows)
        values[:, PROBE] = self.moderator(rows.roles["effects"]) * self.dose_scale(rows.dose) if self.moderator else 0
        return values

    def dosed(self, values: Array) -> Array:
        """The columns that change with the dose, and 0 for the others."""
        columns = np.arange(self.width + 2)
        return values * ((columns <= self.basis.size) | (columns == columns[PROBE]))


@dataclass(frozen=True, eq=False)
class Predictor:
    """The linear predictor, less the link of the mean outcome."""

    counts: list[int]
    coefficients: Array
    effects: Array  # under the log link, minus infinity where a level has no events

    def __call__(self, levels: Array, values: Array) -> Array:
        return values @ self.coefficients + indicators(levels, self.counts) @ self.effects


@dataclass(frozen=True, eq=False)
class WithinRegression:
    regressors: Regressors
    offset: float
    predictor: Predictor
    within: Demeaned
    residualised: Chunks[Columns]
    partialling: Array  # from all the columns to the spline, less its regression on the controls
    kept: Array  # the controls that add something
    shrunk: Shrunk
    noise: float  # the variance of the moments, relative to the Gram matrix
    leverage: Leverage
    operator: Array  # from the moments of all the columns to their coefficients
    omitted: Array  # the bias in those that the probe leaves
    share: float = 0  # of the probe's coefficient

    @classmethod
    def fit(
        cls, sample: Sample, regressors: Regressors, *, penalised: bool = True, start: "Start | None" = None
    ) -> "WithinRegression":
        """From a `start`, its noise is kept, as a bootstrap needs."""
        basis, link, width = regressors.basis, regressors.link, regressors.width
        scale, offset = regressors.dose_scale, float(link.link(sample.outcome_scale.centre))
        prior = Prior(basis, float(scale.centre), float(scale.sd), np.inf if link.linear else LINK_VARIANCE)
        empty = np.zeros(sum(sample.meta.effects.values())) if link.linear else _without_events(sample)
        predictor = Predictor(list(sample.meta.effects.values()), np.zeros(width + 2), empty)
        predictor, target = start.predictor if start else predictor, np.eye(width + 2)[TARGET]
        weighting, least = np.eye(basis.size), 0.0
        for step in range(MOST_STEPS):
            if not (step and link.linear):
                working = partial(_working, regressors, offset, predictor, not (step or start))
                within, chunks = Demeaned.fit(sample, long_chunks(sample).map(working), width + 2)
                kept = within.independent(np.arange(basis.size, width - 1))
                partialling = within.partialling(np.arange(basis.size), kept)
                gram, moments = partialling.T @ within.gram @ partialling, partialling.T @ within.gram[TARGET]
                line = partialling @ np.r_[basis.knots, basis.mass_points]
                leverage = start.leverage if start else Leverage.measure(sample, within, chunks, line)
            if start:
                noise = start.noise
            else:
                scores = partial(_scores, leverage, partialling, target - predictor.coefficients)
                noise = float(np.vdot(weighting, cross_product(sample, chunks, scores)) / np.vdot(weighting, gram))
                noise = max(noise, least := least or 1e-14 * noise + 1e-300)
            # The effects hold any constant. Pinning the curve's mean leaves every contrast as it was.
            pinned = gram + np.outer(squares := within.squares[: basis.size], squares) / squares.sum()
            shrunk = prior.shrink(pinned, moments, noise, with_bias=True) if penalised else _unpenalised(pinned)
            weighting = shrunk.penalised if np.vdot(shrunk.penalised, gram) > 1e-6 else weighting
            operator = partialling @ shrunk.operator @ partialling.T
            operator[np.ix_(kept, kept)] += np.linalg.inv(within.gram[np.ix_(kept, kept)])
            coefficients = operator @ within.gram[TARGET]
            change, effects = coefficients - predictor.coefficients, within.effects @ (target - coefficients) + empty
            distance = change @ within.gram @ change
            if not link.linear:
                moved = np.nan_to_num(effects) - np.nan_to_num(predictor.effects) + within.effects @ change
                distance += within.totals @ moved**2
            predictor = replace(predictor, coefficients=coefficients, effects=effects)
            if distance < SETTLED * noise or (link.linear and (start or not penalised)):
                break
        else:
            if not link.linear:
                raise CausalCurveError(
                    f"The Poisson fit did not converge: some covariate or dose marks rows where {sample.meta.outcome} "
                    'is always 0. Remove those rows, or pass family="gaussian".'
                )
        fit = cls(
            regressors,
            offset,
            predictor,
            within,
            chunks,
            partialling,
            kept,
            shrunk,
            noise,
            leverage,
            operator,
            0 * target,
        )
        return fit.probed(sample, start.share if start else None)

    @property
    def edf(self) -> float:
        """Of the spline, with the constant."""
        return 1 + float(np.vdot(self.shrunk.operator, self.partialling.T @ self.within.gram @ self.partialling))

    def df_resid(self, sample: Sample) -> float:
        return max(self.leverage.df_resid - (0 if sample.clustered else self.edf + len(self.kept)), 1)

    def fitted(self, rows: Rows) -> Array:
        return self.regressors.link.mean(self.offset + self.predictor(rows.roles["effects"], self.regressors(rows)))

    def inflation(self) -> float:
        """The typical ratio of an error to its residual, among the rows that inform the curve."""

        def sums(chunk: Columns) -> Array:
            information = chunk.weight * np.sum(chunk.values[:, : self.regressors.basis.size] ** 2, axis=1)
            return np.array([information @ self.leverage.inflation(chunk) ** 2, information.sum()])

        return float(np.sqrt(np.divide(*self.residualised.total(sums))))

    def curve(self, sample: Sample) -> tuple[SplineCurve, Array]:
        """With the derivative of its constant c by the coefficients."""
        regressors, link = self.regressors, self.regressors.link

        def sums(rows: Rows) -> tuple[Array, Array]:
            values = regressors(rows)
            level = self._levels(rows, values)[1]
            return rows.weight @ level, (rows.weight * link.variance(level)) @ values

        level, columns = (total / len(sample) for total in long_chunks(sample).total(sums))
        gradient = (self.within.gram[RATE] / len(sample) - regressors.dosed(columns)) / link.variance(level)
        beta = self.predictor.coefficients[: regressors.basis.size]
        return SplineCurve(regressors.basis, link, float(link.link(level)), beta), gradient

    def probed(self, sample: Sample, share: float | None = None) -> "WithinRegression":
        """With a `share` of the probe's coefficient, which grows from 0 as the evidence passes what chance gives."""
        within, probe = self.within, self.regressors.width - 1
        left = within.partialling(np.array([probe]), within.independent(np.r_[: self.regressors.basis.size, self.kept]))
        information = (left.T @ within.gram @ left).item()
        if information <= LEAST_DISTINCT * within.gram[probe, probe] + ABSORBED * within.squares[probe]:
            return self
        to_residuals = np.eye(len(left))[TARGET] - self.predictor.coefficients
        score = (to_residuals @ within.gram @ left).item()
        if share is None:

            def scores(chunk: Columns) -> tuple[Array, Array]:
                return chunk.rows.cell, _scores(self.leverage, left, to_residuals, chunk)[1]

            error = np.linalg.norm(influence_root(sample, self.residualised, scores))
            error = max(error, np.sqrt(ABSORBED * information * within.gram[TARGET, TARGET]))
            chance = pointwise(CHANCE, self.df_resid(sample)) * error
            share = float(1 - (chance / max(abs(score), chance)) ** 4)
        direction = np.eye(len(left))[PROBE] - self.operator @ within.gram[PROBE]
        whole = direction * score / information
        if not self.regressors.link.linear:  # where it would not average to zero, so that intervals must allow for it
            return replace(self, share=share, omitted=np.sqrt(share) * whole)
        predictor = replace(
            self.predictor,
            coefficients=self.predictor.coefficients + share * whole,
            effects=self.predictor.effects - within.effects @ whole * share,
        )
        operator = self.operator + np.outer(direction, left) * share / information
        omitted = np.sqrt(share) * (1 - share) * whole
        return replace(self, predictor=predictor, operator=operator, share=share, omitted=omitted)

    def inference(
        self, sample: Sample, departures: Callable[[Rows], Array]
    ) -> tuple[SplineCurve, Propagated, Propagated]:
        """The curve, its influence and its bias. `departures` are the rows' own curves, less the mean one."""
        (curve, gradient), size, link = self.curve(sample), self.regressors.basis.size, self.regressors.link
        operator, mean = self.operator, link.mean(np.array(curve.offset))
        # The basis sums to 1, so a change in c is the same change in every coefficient.
        to_curve = np.eye(len(operator))[:, :size] + gradient[:, None]
        loadings, coefficients = operator.T @ to_curve, self.predictor.coefficients
        basis, moderator = self.regressors.basis, self.regressors.moderator
        line = self.regressors.dose_scale(np.r_[basis.knots, basis.mass_points])

        def influence(chunk: Columns) -> tuple[Array, Array]:
            rows, residuals = chunk.rows, chunk.values[:, TARGET] - chunk.values @ coefficients
            own = chunk.weight * np.vecdot(chunk.values @ operator, chunk.values)
            values = chunk.values @ loadings
            values *= (chunk.weight * residuals * self.leverage.inflation(chunk, own))[:, None]
            rate, level = self._levels(rows, self.regressors(rows))
            through_effects = chunk.weight * residuals * (rate - chunk.values[:, RATE])
            values += ((through_effects + rows.weight * (level - mean)) / (len(sample) * link.variance(mean)))[:, None]
            values += departures(rows) * (rows.weight * coefficients[size] / len(sample))[:, None]
            if coefficients[PROBE] and moderator:
                values += np.outer(
                    rows.weight * moderator(rows.roles["effects"]) * coefficients[PROBE] / len(sample), line
                )
            return rows.cell, values

        bias = np.vstack([matrix_root(self.shrunk.bias) @ self.partialling.T, self.omitted]) @ to_curve
        return curve, Propagated(curve, influence_root(sample, self.residualised, influence)), Propagated(curve, bias)

    def _levels(self, rows: Rows, values: Array) -> tuple[Array, Array]:
        """Each row's RATE, and its fitted mean without the dose's part."""
        link, of_dose = self.regressors.link, values @ self.regressors.dosed(self.predictor.coefficients)
        eta = self.offset + self.predictor(rows.roles["effects"], values)
        return link.gradient(-of_dose), link.mean(eta - of_dose)


@dataclass(frozen=True, eq=False)
class Start:
    """What a refit keeps of the fit."""

    predictor: Predictor
    noise: float
    leverage: Leverage
    share: float


def _working(regressors: Regressors, offset: float, predictor: Predictor, first: bool, rows: Rows) -> Columns:
    values, link = regressors(rows), regressors.link
    if link.linear:
        values[:, TARGET] = rows.outcome - offset
        return Columns(rows, rows.weight, values)
    eta = offset + predictor(rows.roles["effects"], values)
    live = np.isfinite(eta)
    eta = np.where(live, np.log((rows.outcome + np.exp(offset)) / 2) if first else eta, offset)
    mean = link.mean(eta)
    values[:, RATE] = link.mean(-values @ regressors.dosed(predictor.coefficients))
    values[:, TARGET] = eta - offset + rows.outcome / mean - 1
    return Columns(rows, rows.weight * mean * live, values)


def _without_events(sample: Sample) -> Array:
    counts = list(sample.meta.effects.values())
    events = long_chunks(sample).total(lambda rows: rows.outcome @ indicators(rows.roles["effects"], counts))
    return np.where(events > 0, 0, -np.inf)


def _scores(leverage: Leverage, partialling: Array, to_residuals: Array, chunk: Columns) -> tuple[Array, Array]:
    values = chunk.values @ partialling
    values *= (chunk.weight * (chunk.values @ to_residuals) * leverage.inflation(chunk))[:, None]
    return chunk.rows.unit, values


def _unpenalised(gram: Array) -> Shrunk:
    inverse = linalg.pinvh(gram, rtol=1e-10)
    return Shrunk(inverse, inverse, np.zeros_like(inverse))
