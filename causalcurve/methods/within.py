"""The default where there are fixed effects: the within estimator, with a spline of the dose and learned controls."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalcurve.balancing.diagnostics import correlations
from causalcurve.core.arrays import Array
from causalcurve.core.family import Family, Poisson
from causalcurve.core.scale import Scale
from causalcurve.core.splines import NaturalSpline
from causalcurve.data.demeaning import ABSORBED, Columns, Demeaned, indicators, long_chunks
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError, listing, warn
from causalcurve.formula.effects import SCORES
from causalcurve.inference.fitted import CurveFunction, FittedCurve, Stacked
from causalcurve.inference.resampling import refit_each
from causalcurve.learners import Stack, as_learner
from causalcurve.methods.base import Method, Run
from causalcurve.methods.within_regression import PROBE, Predictor, Regressors, Start, WithinRegression
from causalcurve.nuisance.controls import KNOTS, Controls
from causalcurve.nuisance.crossfit import CrossFitting
from causalcurve.nuisance.growth import audited
from causalcurve.nuisance.learned_dose import ExpectedDose

CLEAR = 2  # standard errors
LEARNED_ROWS = 50_000  # the learners supply only the controls' shapes, whose sizes all the rows then set


@dataclass(frozen=True, kw_only=True)
class Within(Method):
    title = "Fixed effects"
    scales_out = True

    learner: Any = "stack"
    folds: int = 10

    def absorbs_effects(self, sample: Sample) -> bool:
        return True

    def fit(self, sample: Sample, run: Run) -> FittedCurve:
        crossfitting = CrossFitting.deal(sample, self.folds, run.seed)
        part = replace(sample, rows=sample.collect(LEARNED_ROWS))
        outcome = crossfitting.fit_outcome(part, as_learner(self.learner), run.progress)
        outcome, dose, audit = audited(part, crossfitting.folds, outcome, ExpectedDose.fit(part, Stack(), crossfitting))
        link, given = _link(sample), _given(sample)
        controls, learned = Controls.fit(sample, given, outcome, dose.regression, link).tabulated(sample)
        columns = ControlColumns(
            controls, learned, sample.covariate_scale[:given], float(sample.outcome_scale.sd) if link.linear else 1
        )

        mass_points = sample.treatment.mass_points
        basis = NaturalSpline(sample.treatment.knots(mass_points), mass_points)
        regressors = Regressors(basis, link, columns, given + 3, sample.dose_scale, UsualDose.fit(sample))
        fit = WithinRegression.fit(sample, regressors)
        curve, influence, bias = fit.inference(sample, partial(columns.departures, basis))
        if fit.share and not link.linear:
            warn(
                f"The effect of {sample.meta.dose} differs between the levels of {listing(list(sample.meta.effects))} "
                "that usually have low doses and those that have high ones. The curve joins their slopes, so its shape "
                "may be biased. The intervals are wider for it. To see each kind's own curve, use by=."
            )
        # A replicate carries the sample's noise and its own, and would otherwise take the sample's for signal.
        start = Start(fit.predictor, 2 * fit.noise, fit.leverage, fit.share)
        audit.warn_if_failed()
        return FittedCurve(
            curve=curve,
            influence=influence,
            bias=Stacked([bias, audit]),
            unpenalised=partial(_unpenalised, sample, regressors, columns),
            refit=partial(refit_each, partial(_refit, regressors, start, fit.inflation())),
            df_resid=fit.df_resid(sample),
            link=link,
            mass_points=mass_points,
            audit=audit,
            weighted=sample,
            balance=partial(_balance, sample),
            predict=partial(_predict, regressors, columns, fit.predictor, fit.offset),
            outcome_model=outcome,
            dose_model=dose,
            facts=_facts(sample, fit, outcome.describe(self.learner)),
        )


@dataclass(frozen=True, eq=False)
class ControlColumns:
    """A row's departure from the mean curve, its covariates, its expected dose and its mean outcome."""

    controls: Controls
    learned: Callable[[Rows], Array]
    scale: Scale
    size: float  # of the outcome, on the scale of the link

    def __call__(self, rows: Rows) -> Array:
        learned = self.learned(rows)
        departure = np.vecdot(learned, self.controls.departures(rows.dose))
        return self.stacked(departure, rows.covariates.dense(), learned)

    def stacked(self, departure: Array, covariates: Array, learned: Array) -> Array:
        learned = np.c_[departure / self.size, learned[:, 0], learned[:, 1] / self.size].round(9)
        return np.c_[learned[:, 0], self.scale(covariates[:, : len(self.scale.sd)]), learned[:, 1:]]

    def departures(self, basis: NaturalSpline, rows: Rows) -> Array:
        return self.learned(rows) @ self.controls.departures(np.r_[basis.knots, basis.mass_points]).T / self.size


def _given(sample: Sample) -> int:
    """The number of the user's covariates. The columns after them stand for the fixed effects in a learner."""
    return sum(term not in SCORES for term in sample.terms)


@dataclass(frozen=True, eq=False)
class UsualDose:
    """The mean dose of a row's unit, standardised. Slopes that differ with it would pass for a bend."""

    column: int  # of the effects
    means: Array

    @classmethod
    def fit(cls, sample: Sample) -> "UsualDose":
        effects, cluster = sample.meta.effects, sample.meta.cluster or ""
        name = cluster if cluster in effects else max(sorted(effects), key=effects.__getitem__)
        column = list(effects).index(name)

        def sums(rows: Rows) -> Array:
            values = rows.weight, rows.weight * sample.dose_scale(rows.dose)
            return np.array([np.bincount(rows.roles["effects"][:, column], own, effects[name]) for own in values])

        weight, dose = long_chunks(sample).total(sums)
        return cls(column, (dose / np.where(weight > 0, weight, 1)).round(9))

    def __call__(self, levels: Array) -> Array:
        return self.means[levels[:, self.column]]


def _link(sample: Sample) -> Family:
    """A logit with an effect for each unit is biased in short panels, so a binary outcome takes the identity.

    An outcome that is never negative takes the log link, which is not, if that clearly has the smaller squared errors.
    """
    family, mass_points = sample.family, sample.treatment.mass_points
    if not family.linear or family.stated or sample.chunks.total(lambda rows: np.sum(rows.outcome < 0)):
        return family if family.name == "poisson" else Family()

    def covariates(rows: Rows) -> Array:
        return np.c_[np.zeros(len(rows)), rows.covariates.scaled(sample.covariate_scale)[:, : _given(sample)]]

    def fitted(link: Family) -> Callable[[Rows], Array]:
        basis = NaturalSpline(sample.doses.without(mass_points).knots(KNOTS), mass_points)
        regressors = Regressors(basis, link, covariates, _given(sample) + 1, sample.dose_scale)
        return WithinRegression.fit(sample, regressors).fitted

    def sums(rows: Rows) -> Array:
        gain = rows.weight * ((rows.outcome - additive(rows)) ** 2 - (rows.outcome - multiplicative(rows)) ** 2)
        return np.array([gain.sum(), gain @ gain])

    additive = fitted(Family())
    try:
        multiplicative = fitted(Poisson())
    except CausalCurveError:
        return Family()
    gain, squares = long_chunks(sample).total(sums)
    return Poisson() if gain > CLEAR * np.sqrt(squares) else Family()


def _unpenalised(sample: Sample, regressors: Regressors, columns: ControlColumns) -> FittedCurve:
    """On half as many knots. The outcome has no say in its smoothing, so tests on it keep their size."""
    mass_points = regressors.basis.mass_points
    regressors = replace(regressors, basis=NaturalSpline(sample.treatment.knots(mass_points, 0.5), mass_points))
    fit = WithinRegression.fit(sample, regressors, penalised=False)
    curve, influence, _ = fit.inference(sample, partial(columns.departures, regressors.basis))
    return FittedCurve(curve=curve, influence=influence, df_resid=fit.df_resid(sample))


def _refit(regressors: Regressors, start: Start, inflation: float, replicate: Sample) -> CurveFunction:
    """Refits vary as the residuals do, which are smaller than the errors."""
    curve = WithinRegression.fit(replicate, regressors, start=start).curve(replicate)[0]
    fitted = start.predictor.coefficients[: regressors.basis.size]
    return replace(curve, coefficients=fitted + inflation * (curve.coefficients - fitted))


def _predict(
    regressors: Regressors,
    columns: ControlColumns,
    predictor: Predictor,
    offset: float,
    rows: Array,
    at: Array,
) -> Array:
    covariates, levels = np.hsplit(rows, [-len(predictor.counts)])
    learned, size = columns.controls.of_new_rows(covariates), regressors.basis.size
    values = np.pad(columns.stacked(np.zeros(len(rows)), covariates, learned), ((0, 0), (size, 3)))
    departures = learned @ columns.controls.departures(at).T * (predictor.coefficients[size] / columns.size)
    assert regressors.moderator
    departures += np.outer(
        regressors.moderator(levels.astype(int)), regressors.dose_scale(at) * predictor.coefficients[PROBE]
    )
    eta = offset + predictor(levels.astype(int), values)[:, None] + departures
    return regressors.link.mean(eta + regressors.basis(at) @ predictor.coefficients[:size])


def _balance(sample: Sample) -> pd.DataFrame:
    """Each covariate's correlation with the dose, before the fixed effects are removed and after."""

    def columns(rows: Rows) -> Columns:
        values = rows.covariates.scaled(sample.covariate_scale), sample.dose_scale(rows.dose)
        return Columns(rows, rows.weight, np.column_stack(values))

    gram = Demeaned.fit(sample, long_chunks(sample).map(columns), len(sample.terms) + 1)[0].gram / len(sample)
    left = np.diag(gram)
    after = gram[-1] / np.sqrt(np.where(left > ABSORBED, left, np.inf) * left[-1])
    return pd.DataFrame({"term": sample.terms, "before": correlations(sample)[0], "after": after[:-1]})


def _facts(sample: Sample, fit: WithinRegression, learner: str) -> dict[str, str]:
    counts, size = fit.within.counts, fit.regressors.basis.size

    def sizes(rows: Rows) -> Array:
        return indicators(rows.roles["effects"], counts).sum(axis=0)

    effects = []
    for name, rows in zip(
        sample.meta.effects, np.split(long_chunks(sample).total(sizes), np.cumsum(counts)), strict=False
    ):
        alone = np.count_nonzero(rows == 1)
        effects.append(f"{name} ({np.count_nonzero(rows):,}{f', of which {alone:,} have one row' if alone else ''})")
    form = "linear probability" if sample.family.name == "binomial" else "additive"
    form = form if fit.regressors.link.linear else "multiplicative (Poisson)"
    left = np.diag(fit.within.gram) > ABSORBED * fit.within.squares
    spanned = [term for column, term in enumerate(sample.terms[: _given(sample)], size + 1) if not left[column]]
    lines = {
        "Fixed effects": ", ".join(effects),
        "Model": f"{form}, with a penalised spline of {fit.edf:.1f} effective parameters",
        "Covariates": f"linear, and as learned by {learner}" if _given(sample) else "",
        "Slopes": "differ with a unit's mean dose, and are averaged" if fit.predictor.coefficients[PROBE] else "",
        "Spanned by the effects": listing(spanned),
    }
    return {name: text for name, text in lines.items() if text}
