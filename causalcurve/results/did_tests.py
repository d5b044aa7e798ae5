"""Tests of a difference in differences' design."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from causalcurve.core.arrays import independent_columns
from causalcurve.errors import CausalCurveError
from causalcurve.estimands.did import Differences
from causalcurve.inference.estimate import Estimate
from causalcurve.inference.shapes import quadratic_tail
from causalcurve.panel import quasi_untreated
from causalcurve.report import numbers
from causalcurve.report.summary import Table
from causalcurve.results.answers import Test
from causalcurve.results.event_study import points
from causalcurve.results.results import Results

NO_EARLIER = "Pre-trends need two periods before some cohort's adoption, with treated units and controls in both."

Rows = dict[str, tuple[float, float]]


def pretrends(results: Results, differences: Differences) -> Test:
    """No covariance is inverted, so the test keeps its size with many periods and few clusters."""
    cells, kinds = differences.before(universal=True), {"level": "effect"} if differences.has_level else {}
    found = {
        name: [point.estimate for point in points(differences, quantity, cells, differences.everyone)[0]]
        for name, quantity in (kinds | {"tilt": "tilt"}).items()
    }
    found = {name: own for name, own in found.items() if own}
    if not found:
        raise CausalCurveError(NO_EARLIER)
    joint = {"level and tilt": [*found["level"], *found["tilt"]]} if len(found) > 1 else {}
    size = float(np.nanstd(np.diff(differences.panel.outcome, axis=0)))
    rows = {name: _mean_square(own, size) for name, own in (joint | found).items()}
    note = (
        "The hypothesis is that, before adoption, the treated units kept pace with the controls (level), whatever "
        "their later dose (tilt). It cannot show that they would have gone on so, nor test strong parallel trends."
    )
    return _test(results, "Pre-trends", "Departure in", rows, note)


def cohort_pretrends(results: Results, differences: Differences) -> Test:
    if not (cells := differences.before(universal=True)):
        raise CausalCurveError(NO_EARLIER)
    joint = Estimate.stack([differences.effect([cell], differences.everyone) for cell in cells])
    covariance, values = joint.cov_root.T @ joint.cov_root, joint.values.ravel()
    if not independent_columns(covariance).all():
        raise CausalCurveError(
            f'The covariance of the {len(cells):,} cells is singular, as some cohorts are small. Use test("pretrends").'
        )
    statistic = float(values @ np.linalg.solve(covariance, values))
    note = (
        f"A Wald test that all {len(cells):,} differences of a cohort from its controls are zero before adoption. It "
        'rejects too often where a cohort has few units or clusters; test("pretrends") does not.'
    )
    rows = {"level": (statistic, float(special.chdtrc(len(cells), statistic)))}
    return _test(results, "Pre-trends by cohort", "Departure in", rows, note)


def reaches_zero(results: Results, differences: Differences) -> Test:
    panel = differences.panel
    note = "The hypothesis is that the treated units' doses come arbitrarily near zero. It rests on the two least."
    return _test(
        results,
        "Least doses",
        "Hypothesis",
        {"reaches zero": quasi_untreated.reaches_zero(panel.dose[panel.dosed])},
        note,
    )


def yatchew(results: Results, differences: Differences) -> Test:
    panel, after = differences.panel, differences.after
    if len(differences.cohorts) > 1 or panel.clusters < len(panel) or panel.meta.weights or panel.covariates.width:
        raise CausalCurveError(
            'The Yatchew test is for one cohort, with no clusters, weights or covariates. Use test("linear").'
        )
    units, cells = panel.members(after[0].cohort), [*after, *differences.before(universal=True)]
    changes = {"linear, on average": (np.mean([cell.change(panel, units) for cell in after], axis=0), 2)}
    for cell in cells:
        time = panel.calendar.since(cell.cohort, cell.period)
        changes[f"{'linear' if time >= 0 else 'constant'} at {time:g}"] = cell.change(panel, units), 1 + (time >= 0)
    rows = {}
    for name, (change, terms) in changes.items():
        seen = panel.dosed[units] & ~np.isnan(change)
        if len(np.unique(dose := panel.dose[units][seen])) < max(len(dose) / 2, 4):
            raise CausalCurveError('The Yatchew test needs many doses, most of them distinct. Use test("linear").')
        statistic = quasi_untreated.yatchew(dose, change[seen], terms)
        rows[name] = statistic, float(special.ndtr(-statistic))
    note = (
        "The hypothesis is that the mean change since the last period before adoption has this form in the dose, at "
        "these event times. If it is linear, the fixed-effects coefficient is the average slope."
    )
    return _test(results, "Yatchew test", "Hypothesis", rows, note)


TESTS = {test.__name__: test for test in (pretrends, cohort_pretrends, reaches_zero, yatchew)}


def _mean_square(estimates: Sequence[Estimate], size: float) -> tuple[float, float]:
    """Of the z-scores that have the same tail areas as the t statistics. `size` is that of the outcome's changes."""
    joint = Estimate.stack(estimates)
    values, error = joint.values.ravel(), joint.std_error.ravel()
    if error.max() <= 1e-12 * size or not error.all():
        raise CausalCurveError("The outcome has no noise before adoption, so there is nothing to test.")
    tails = special.stdtr([estimate.df_complete for estimate in estimates], -np.abs(values) / error)
    total = float(np.sum(special.ndtri(np.maximum(tails, 1e-300)) ** 2))
    return total / len(values), quadratic_tail(total, joint.cov_root / error, 1e8)


def _test(results: Results, title: str, heading: str, rows: Rows, note: str) -> Test:
    frame = pd.DataFrame([(name, *row) for name, row in rows.items()], columns=["hypothesis", "statistic", "p_value"])
    cells = [[name, f"{statistic:,.2f}", numbers.p_value(p_value)] for name, (statistic, p_value) in rows.items()]
    return Test(results, "Test of the design", frame, Table(title, [heading, "Statistic", "p-value"], cells), [note])
