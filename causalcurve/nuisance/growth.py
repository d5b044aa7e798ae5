"""Audit the outcome model and the dose model, grow both where they missed something, and audit them again."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.keyed import Folds
from causalcurve.core.threads import own_threads
from causalcurve.data.sample import Sample
from causalcurve.learners.base import Model
from causalcurve.nuisance.audit import SUSPECT, Audit, Auditor, Finding
from causalcurve.nuisance.crossfit import CrossFit
from causalcurve.nuisance.dose_model import DoseModel
from causalcurve.regression.neighbours import beyond_rounding

FEWEST_AUDITED, AUDITED_A_ROOT = 20_000, 100  # rows; the latter times the root of all, as the standard error falls
AUDIT_CELLS = 10_000_000  # so that a wide sample takes no more memory

Outcome = TypeVar("Outcome", CrossFit, None)
Dose = TypeVar("Dose", bound=DoseModel)


@own_threads()
def audited(sample: Sample, folds: Folds, outcome: Outcome, dose: Dose) -> tuple[Outcome, Dose, Audit]:
    """A method with no outcome model of the covariates leaves all that they do to the outcome in its residuals."""
    count = min(max(FEWEST_AUDITED, round(AUDITED_A_ROOT * len(sample) ** 0.5)), AUDIT_CELLS // len(sample.terms))
    part = replace(sample, rows=sample.collect(count))
    auditor = Auditor(part.rows, folds[part.rows.unit], _ranked(part, outcome, dose))
    first = _findings(part, auditor, outcome, dose)
    audit = Audit(sample.terms, sample.treatment.symmetrising, len(part), first)
    if not (failed := [finding for finding in first if finding.p_value < SUSPECT]):
        return outcome, dose, audit
    patterns = {finding.moment: finding.pattern for finding in failed}
    before = _learned(outcome, dose)
    if outcome:
        outcome = outcome.grown(outcome.crossfitting.training(sample, outcome.learner), list(patterns.values()))
    grown = dose.grown(sample, patterns)
    if _learned(outcome, grown) != before:
        audit = replace(audit, findings=_findings(part, auditor, outcome, grown), before=failed)
    return outcome, grown, audit


def _learned(outcome: CrossFit | None, dose: DoseModel) -> list[Model]:
    return [*(outcome.models[:1] if outcome else ()), *dose.learned]


def _ranked(sample: Sample, outcome: CrossFit | None, dose: DoseModel) -> list[int]:
    """The covariates, by what the models say of them, and by their correlations with the outcome and the dose."""
    rows = sample.rows
    targets = np.array([sample.outcome_scale(rows.outcome), sample.dose_scale(rows.dose)]) * rows.weight / len(rows)
    importance = np.abs(targets @ rows.covariates.scaled(sample.linear_scale)).sum(axis=0) / 2
    for model in _learned(outcome, dose):
        importance += model.importance(len(importance))
    return np.argsort(-importance, kind="stable").tolist()


def _findings(sample: Sample, auditor: Auditor, outcome: CrossFit | None, dose: DoseModel) -> list[Finding]:
    rows, symmetrised = sample.rows, sample.treatment.symmetrising(sample.rows.dose)
    location, scale = sample.chunks.stack(dose.location), sample.chunks.stack(dose.scale)
    residual = rows.outcome - (sample.chunks.stack(outcome.predict) if outcome else sample.outcome_scale.centre)
    # Both residuals are net of what the dose model knows, which every method that is audited takes up.
    powers = np.vander((location - location.mean()) / (location.std() + 1e-9), 3)
    residual = _net(residual, [powers, np.log(scale), symmetrised, symmetrised**2], rows.weight)
    residual = beyond_rounding(residual, float(sample.outcome_scale.sd))
    kernels = [kernel for model in _learned(outcome, dose) for kernel in model.kernels()]
    return auditor.findings(residual, _net(symmetrised, [powers], rows.weight), scale, kernels[:2])


def _net(values: Array, known: list[Array], weight: Array) -> Array:
    columns = np.column_stack(known)
    return values - columns @ np.linalg.lstsq(weighted_gram(columns, weight), weight * values @ columns, rcond=1e-10)[0]
