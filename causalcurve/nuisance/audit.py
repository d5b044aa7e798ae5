"""Test out-of-fold residuals for confounding that the outcome model and the dose model both missed.

A curve's bias is about the covariance of what the two missed (Liu, Mukherjee and Robins 2020). A row's own residuals
cannot show it, as the fit takes that for the dose's effect. Its neighbours share what was missed, and not its noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtr, ndtri

from causalcurve.core.arrays import Array
from causalcurve.data.rows import Rows
from causalcurve.data.transform import Transform
from causalcurve.errors import listing, warn
from causalcurve.regression.kernel import Coordinates
from causalcurve.regression.neighbours import Grids, Pattern, Smoother, covariance, nearest

MOMENTS = ("mean", "spread")  # of the dose
JOINT_SIZES = (2, 4, 8)  # of the sets of leading columns in which the nearest rows are sought
SUSPECT, CLEAR = 0.1, 0.04  # p-values: below the first, models grow and intervals widen; below the second, a warning
UNSEEN = 6  # the allowance's sd, over the bias that neighbours show. They can show as little as a fifth of it.
FENCE = 3  # in standard deviations, for the squared residual of the dose


@dataclass(frozen=True)
class Finding:
    """The strongest pattern for one of the dose's `MOMENTS`."""

    moment: str
    pattern: Pattern
    tests: float  # the number of patterns like it, over their share of the chance of a false alarm
    bias: float  # that it shows, on the dose's line or its square, both standardised

    @property
    def p_value(self) -> float:
        return float(-np.expm1(-2 * ndtr(-abs(self.pattern.z)) * self.tests))

    @property
    def allowance(self) -> float:
        """It grows from nothing, as the evidence passes what chance would give."""
        chance = ndtri(-np.log1p(-SUSPECT) / 2 / self.tests)
        return UNSEEN * self.bias * (1 - chance**2 / max(self.pattern.z**2, chance**2))


@dataclass(frozen=True, eq=False)
class Audit:
    terms: Sequence[str]
    transform: Transform
    rows: int
    findings: Sequence[Finding]
    before: Sequence[Finding] = ()  # those that made the models grow
    of: str = ""  # whose models they were, if not the method's own

    def __call__(self, at: Array, deriv: int) -> Array:
        """A root of the allowance for the bias that remains."""
        dose = self.transform(at)
        shapes = np.array([np.ones(len(at)), 2 * dose]) * self.transform.slope(at) if deriv else [dose, dose**2 - 1]
        return np.array([finding.allowance for finding in self.findings])[:, None] * shapes

    def table(self) -> pd.DataFrame:
        stages = [*(("first", one) for one in self.before), *(("final", one) for one in self.findings)]
        rows = [(stage, one.moment, self._columns(one), one.pattern.z, one.p_value) for stage, one in stages]
        return pd.DataFrame(rows, columns=["models", "moment", "columns", "z", "p_value"])

    def describe(self) -> str:
        worst = min(self.findings, key=lambda finding: finding.p_value)
        grown = self.of + (f"models grown in {self._columns(*self.before)}; then " if self.before else "")
        p_value = f"p = {worst.p_value:.2f}" if worst.p_value >= 0.01 else "p < 0.01"
        if worst.p_value >= CLEAR:
            return f"{grown}no clear sign of missed confounding ({p_value}, on {self.rows:,} rows)"
        return f"{grown}confounding remains in {self._columns(worst)} ({p_value}), and widens the intervals"

    def warn_if_failed(self) -> None:
        if failed := [finding for finding in self.findings if finding.p_value < CLEAR]:
            warn(
                f"The models miss some of the confounding in {self._columns(*failed)}, so the curve may be biased. "
                "The intervals are wider for it. If you know how these act together, add that term to the formula."
            )

    def _columns(self, *findings: Finding) -> str:
        return listing([self.terms[j] for j in dict.fromkeys(j for one in findings for j in one.pattern.columns)])


class Auditor:
    """Holds the neighbours, which stay the same when the models grow."""

    def __init__(self, rows: Rows, fold: Array, ranked: Sequence[int]) -> None:
        """`ranked` are the covariates, the most important first."""
        self._rows, self._fold, self._covariates = rows, fold, rows.covariates.dense()
        self._grids = Grids(self._covariates, ranked, fold, rows.weight)
        leading = ranked[: max(JOINT_SIZES)]
        scores = Coordinates.standard(self._covariates, leading).scores(self._covariates)
        sizes = sorted({min(size, len(leading)) for size in JOINT_SIZES} - {1})
        self._joint = [(tuple(sorted(leading[:size])), nearest(scores[:, :size], fold, rows.weight)) for size in sizes]

    def findings(self, outcome: Array, dose: Array, scale: Array, kernels: Sequence[Coordinates]) -> list[Finding]:
        """From the outcome's residuals, the dose's and their scale, and any metrics that the models learned."""
        weight, unit = self._rows.weight, self._rows.unit
        standard = (dose / scale) ** 2
        square = np.minimum(standard, FENCE**2 * np.average(standard, weights=weight)) * np.mean(scale**2)
        outcome, *of_dose = (self._centred(values) for values in (outcome, dose, square))
        joint, found = self._joint + list(map(self._nearest, kernels)), []
        for moment, other, scanned in zip(MOMENTS, of_dose, self._grids.scan(outcome, *of_dose), strict=True):
            strongest = sorted(scanned, key=lambda pattern: -abs(pattern.z))[:3]
            # Half of the chance of a false alarm goes to the many grids, and half to the few joint tests.
            tests = [(one.columns, one.cells, self._grids.smoother(one), len(scanned)) for one in strongest]
            tests += [(columns, 0, smoother, len(joint)) for columns, smoother in joint]
            candidates, variance = [], np.average(other**2, weights=weight) + 1e-300
            for columns, cells, smoother, count in tests:
                size, z = covariance(smoother, outcome, other, weight, unit)
                candidates.append(
                    Finding(moment, Pattern(z, columns, cells), count * 2 * len(MOMENTS), size / variance)
                )
            nothing = Finding(moment, Pattern(0, ()), 100, 0)
            found.append(
                min(candidates, key=lambda one: log_ndtr(-abs(one.pattern.z)) + np.log(one.tests), default=nothing)
            )
        return found

    def _nearest(self, coordinates: Coordinates) -> tuple[tuple[int, ...], Smoother]:
        return tuple(coordinates.columns), nearest(coordinates(self._covariates), self._fold, self._rows.weight)

    def _centred(self, values: Array) -> Array:
        """In each fold, whose mean would otherwise carry its clusters' shocks to every cell."""
        fold, weight = self._fold, self._rows.weight
        return values - (np.bincount(fold, weight * values) / (np.bincount(fold, weight) + 1e-300))[fold]
