"""The treated units as a sample, from which a curve takes its doses, grid and support."""

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.family import Family
from causalcurve.data.covariates import Covariates
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.data.treatment import Overrides, Treatment
from causalcurve.errors import CausalCurveError, counted, listing
from causalcurve.formula.design import Design
from causalcurve.formula.model_frame import ModelFrame
from causalcurve.formula.model_matrix import FEWEST_ROWS
from causalcurve.formula.overrides import settle_treatment
from causalcurve.formula.summary import summarise
from causalcurve.panel.units import Panel


class CohortDose:
    """As a dose model for `Support`, it makes a dose that few cohorts reach a thin one."""

    def location(self, rows: Rows) -> Array:
        return rows.covariates.numbers[:, 0]


def treated_frame(panel: Panel, treated: Array, design: Design, overrides: Overrides) -> ModelFrame:
    """Its one covariate is the mean dose of a unit's cohort."""
    dose, weight, cohort, meta = panel.dose[treated], panel.weight[treated], panel.cohort[treated], panel.meta
    _require_a_curve(panel, treated)
    usual = (np.bincount(cohort, dose) / np.maximum(np.bincount(cohort), 1))[cohort]
    covariates, ones = Covariates.from_numbers(usual[:, None]), np.ones(len(dose))
    rows = Rows(dose, ones, covariates, weight / weight.mean(), ones, panel.cluster[treated], np.arange(len(dose)))
    found, two = summarise(rows), np.isin(dose, [dose.min(), dose.max()]).all() and overrides == Overrides()
    sample = Sample(
        rows=rows,
        meta=meta,
        terms=("cohort",),
        two_valued=found.two_valued,
        family=Family(),
        treatment=Treatment.settle(rows.doses(), found.dose, len(rows), overrides)
        if two
        else settle_treatment(rows, found.dose, overrides, meta, whole=False),
        outcome_scale=found.outcome,
        covariate_scale=found.covariates,
        sparsity=found.sparsity,
        units=panel.clusters,
        repeats=len(rows),
    )
    return ModelFrame(sample, design, [], [], found.covariates, None).on_model_scale()


def _require_a_curve(panel: Panel, treated: Array) -> None:
    cohorts, meta = [panel.calendar.text(cohort) for cohort in np.unique(panel.cohort[treated])], panel.meta
    who = f"The only cohort, of {cohorts[0]}, has" if len(cohorts) == 1 else f"The cohorts of {listing(cohorts)} have"
    if treated.sum() < FEWEST_ROWS:
        raise CausalCurveError(
            f"{who} {counted(int(treated.sum()), 'unit')} seen before and after adoption, with controls. That is too "
            f"small for a curve, which needs {FEWEST_ROWS}."
        )
    if np.ptp(panel.dose[treated]) == 0:
        raise CausalCurveError(
            f"Every treated unit has {meta.dose} = {panel.dose[treated][0]:g}, so there is no curve. Use a difference "
            "in differences for a binary treatment."
        )
    if panel.count_clusters(1.0 * treated) < 2:
        raise CausalCurveError(f"The treated units are all in one {meta.cluster}. Standard errors need several.")
