"""Run a difference in differences on a panel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalcurve.core.splines import NaturalSpline
from causalcurve.core.threads import own_threads
from causalcurve.data.treatment import Overrides
from causalcurve.errors import counted, listing
from causalcurve.estimands.curve import Range
from causalcurve.estimands.did import Differences, Effect
from causalcurve.formula.design import Design
from causalcurve.learners.base import Learner
from causalcurve.methods.base import Run
from causalcurve.panel.cells import Averaging, seen_in
from causalcurve.panel.choice import cells_after, choose_controls
from causalcurve.panel.doubly_robust import LearnedTrend
from causalcurve.panel.quasi_untreated import QuasiUntreated
from causalcurve.panel.sample import CohortDose, treated_frame
from causalcurve.panel.shapes import Shape
from causalcurve.panel.trends import Regression, SantAnnaZhao
from causalcurve.panel.units import Panel
from causalcurve.results.did import DiD
from causalcurve.results.grids import central_grid, read_doses
from causalcurve.results.group import Group
from causalcurve.results.results import Results
from causalcurve.smoothers.bspline import BSpline
from causalcurve.smoothers.spline import Spline

METHODS = {"doubly_robust": None, "regression": Regression, "sant_anna_zhao": SantAnnaZhao}
TITLE = "Difference in differences"


@dataclass(frozen=True, eq=False)
class Treated(Group):
    def averaging_range(self, over: Range | None = None) -> Range:
        """By default all the doses, as for the average effect."""
        return super().averaging_range(over or (-np.inf, np.inf))


def fit_did(
    panel: Panel,
    design: Design,
    overrides: Overrides,
    control: str | QuasiUntreated,
    smoother: Spline | BSpline,
    method: str,
    learner: Learner,
    grid: object,
    run: Run,
    warned: Sequence[str],
) -> DiD:
    penalised = smoother.knots is None
    controls = choose_controls(panel, control, corrected=penalised)
    after = cells_after(controls)
    treated = seen_in(panel, after)
    frame = treated_frame(panel, treated, design, overrides)
    treatment = frame.sample.treatment
    dose = treatment.on_model_scale(np.where(panel.dosed, panel.dose, panel.dose[treated][0]))[0]
    spline = smoother.basis(treatment)
    if penalised and len(treatment.doses.values) == 2:
        spline = NaturalSpline(treatment.doses.values)
    shape = Shape.shared(dose, spline, treatment, penalised=True) if penalised else Shape.separate(dose, spline)

    with own_threads(len(panel)):
        if panel.covariates.width and (linear := METHODS[method]):
            controls = linear.fit(controls)
        elif panel.covariates.width:
            controls = LearnedTrend.fit(controls, dose, treated, learner, run.seed, run.progress)
            controls.check_overlap(after)
        differences = Differences(controls, shape, spline, treatment, after)
        fitted = differences.curve()

    described = smoother.describe()
    if penalised:
        edf = differences.regression.edf(Averaging.over(panel, after, differences.everyone).shares)
        described += f", {edf:.1f} effective parameters"
    elif len(after) > 1:
        described += ", for each cohort and period"
    fitted = replace(fitted, dose_model=CohortDose(), facts=controls.describe() | {"Smoother": described})
    frame = replace(frame, sample=replace(frame.sample, meta=replace(panel.meta, facts=_about(differences))))
    doses = central_grid([frame.sample]) if grid is None else read_doses([frame.sample], "grid", grid)
    results = Results([{None: Treated(frame, fitted, run)}], [], None, doses, TITLE, run.seed, warned)
    least = treatment.reported.doses.values[np.abs(treatment.reported.doses.values).argmin()]
    return DiD(results, Effect(reference=None if differences.has_level else float(least), differences=differences))


def _about(differences: Differences) -> dict[str, str]:
    panel, calendar, treated = (
        differences.panel,
        differences.panel.calendar,
        seen_in(differences.panel, differences.after),
    )
    sizes, never = np.bincount(panel.cohort[treated]), int(np.sum(panel.cohort == panel.never))
    units = f"{len(panel):,}: {treated.sum():,} treated, {never:,} never treated"
    if rest := len(panel) - never - int(treated.sum()):
        units += f", and {rest:,} whose effect is not seen, for lack of rows or controls"
    periods = f"{len(calendar):,}, from {calendar.text(0)} to {calendar.text(-1)}"
    if (last := max(cell.period for cell in differences.after)) < len(calendar) - 1:
        periods += f"; effects are seen until {calendar.text(last)}"
    given = ", given the covariates" if panel.covariates.width else ""
    cohorts = [f"{calendar.text(cohort)} ({counted(sizes[cohort], 'unit')})" for cohort in differences.cohorts]
    return {
        "Units": units,
        "Periods": periods,
        "Cohorts": listing(cohorts),
        "Assumptions": f"no anticipation; parallel trends{given}, which must be strong for slopes and contrasts",
    }
