"""The choice of controls, and the cells that they reach."""

import numpy as np

from causalcurve.errors import CausalCurveError, listing, warn
from causalcurve.panel.cells import Cell
from causalcurve.panel.quasi_untreated import FEWEST_IN_WINDOW, NearZero, NoControls, QuasiUntreated, reaches_zero
from causalcurve.panel.trends import FEWEST_CONTROLS, Controls
from causalcurve.panel.units import Panel

SIZE = 0.05  # of the test that the doses reach zero


def choose_controls(panel: Panel, control: str | QuasiUntreated, *, corrected: bool) -> Controls:
    """Where all units adopt at once, the least dosed stand in, if their doses reach zero."""
    cohorts = np.unique(panel.cohort[panel.dosed])
    if not len(cohorts):
        raise CausalCurveError(
            f"No unit is seen to become treated: {panel.meta.dose} never goes from zero to a dose. Until a unit is "
            "treated its dose must be zero, and not missing; or else name its first treated period in first_treated=."
        )
    # A unit that leaves before anyone adopts looks never treated, and is no control.
    untreated = not np.isnan(panel.outcome[cohorts[0] :, panel.members(panel.never)]).all()
    if isinstance(control, str) and (untreated or len(cohorts) > 1):
        if control == "never" and not untreated:
            raise CausalCurveError('Every unit is treated in the end, so none is a control. Use control="not_yet".')
        return Controls(panel, control == "never", corrected)
    if len(cohorts) > 1:
        raise CausalCurveError(
            f"QuasiUntreated needs all units to adopt at once, and there are {len(cohorts)} cohorts. Use "
            'control="not_yet", or keep one cohort.'
        )
    if panel.covariates.width:
        raise CausalCurveError(
            "With no untreated controls, did() cannot adjust for covariates. Leave them out, or fit each kind of unit "
            "on its own."
        )
    p_value = reaches_zero(panel.dose[panel.dosed])[1] if panel.dosed.sum() > 1 else 1
    if p_value >= SIZE or untreated or not isinstance(control, str):
        if p_value < SIZE and not untreated:
            warn(f"The doses do not reach zero (p = {p_value:.2g}), so the untreated trend is extrapolated.")
        return NearZero(panel, True, corrected, QuasiUntreated() if isinstance(control, str) else control)
    warn(
        f"No unit is untreated, and the doses do not reach zero (p = {p_value:.2g}). The curve is against the least "
        "dose, and needs strong parallel trends."
    )
    return NoControls(panel, True, corrected)


def cells_after(controls: Controls) -> list[Cell]:
    """From each cohort's adoption on, against the period before it."""
    panel, calendar = controls.panel, controls.panel.calendar
    cohorts = np.unique(panel.cohort[panel.dosed]).tolist()
    cells = (Cell(cohort, period, cohort - 1) for cohort in cohorts for period in range(cohort, panel.never))
    seen = [cell for cell in cells if cell.seen(panel).any()]
    if not seen:
        raise CausalCurveError("No treated unit has an outcome both in the period before its adoption and after it.")
    if lost := sorted(set(cohorts) - {cell.cohort for cell in seen}):
        warn(
            f"The cohorts of {listing([calendar.text(cohort) for cohort in lost])} are left out: none of their units "
            "has an outcome both in the period before adoption and after it."
        )
    if reached := [cell for cell in seen if controls.reach(cell)]:
        return reached
    if isinstance(controls, NearZero):
        raise CausalCurveError(
            f"The only cohort, of {calendar.text(cohorts[0])}, is too small to stand in for its own controls: that "
            f"needs more than {FEWEST_IN_WINDOW} units."
        )
    kind = "clusters" if panel.meta.cluster else "units"
    raise CausalCurveError(
        f"No period after adoption has untreated controls in {FEWEST_CONTROLS} or more {kind}, which a standard error "
        "needs. If all adopt at once and some doses are near zero, pass control=cc.QuasiUntreated()."
    )
