"""Audit the outcome model and the dose model, grow both where they missed something, and audit them again."""

from dataclasses import replace

import numpy as np

from causalcurve.data.sample import Sample
from causalcurve.nuisance.audit import Audit, Auditor
from causalcurve.nuisance.crossfit import CrossFit
from causalcurve.nuisance.learned_dose import ExpectedDose

AUDIT_ROWS = 50_000  # beyond which an audit would take longer than the models
GROW = 0.05  # a p-value. Growing costs only time, so it needs less evidence than a warning.


def audited(sample: Sample, outcome: CrossFit, dose: ExpectedDose) -> tuple[CrossFit, ExpectedDose, Audit]:
    rows = sample.collect(AUDIT_ROWS)
    sample_ = replace(sample, rows=rows)
    importance = sum(fit.models[0].importance(len(sample.terms)) for fit in (outcome, dose.regression))
    auditor = Auditor(
        rows, dose.regression.crossfitting.folds[rows.unit], np.argsort(-importance, kind="stable").tolist()
    )

    def findings() -> list:
        location, scale = sample_.chunks.stack(dose.location), sample_.chunks.stack(dose.scale)
        residual, symmetrised = rows.outcome - sample_.chunks.stack(outcome.predict), dose.transform(rows.dose)
        # Net of what the dose model knows, which a correction takes up.
        known = np.column_stack([np.ones(len(rows)), symmetrised, location, np.log(scale)])
        root = np.sqrt(rows.weight)
        residual -= known @ np.linalg.lstsq(known * root[:, None], residual * root, rcond=1e-8)[0]
        kernels = [one for fit in (outcome, dose.regression) for one in fit.models[0].kernels()]
        return auditor.findings(residual, symmetrised - location, scale, kernels[:2])

    found = findings()
    if not (failed := [finding for finding in found if finding.p_value < GROW]):
        return outcome, dose, Audit(sample.terms, dose.transform, len(rows), found)
    patterns = [finding.pattern for finding in failed]
    outcome = outcome.grown(outcome.crossfitting.training(sample, outcome.learner), patterns)
    dose = dose.grown(sample, {finding.moment: finding.pattern for finding in failed})
    return outcome, dose, Audit(sample.terms, dose.transform, len(rows), findings(), failed)
