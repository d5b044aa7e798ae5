"""Test out-of-fold residuals for confounding that the outcome model and the dose model both missed.

A curve's bias is about the covariance of what the two missed (Liu, Mukherjee and Robins 2020). A row's own residuals
cannot show it, as the fit takes that for the dose's effect. But its neighbours share what was missed, and not its noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtr

from causalcurve.core.arrays import Array
from causalcurve.data.rows import Rows
from causalcurve.data.transform import Transform
from causalcurve.errors import listing, warn
from causalcurve.regression.kernel import Coordinates
from causalcurve.regression.neighbours import Grids, Pattern, Smoother, covariance, nearest

MOMENTS = ("mean", "spread")  # of the dose
JOINT_SIZES = (2, 4, 8)  # of the sets of leading columns in which the nearest rows are sought
SUSPECT, CLEAR = (
    0.2,
    0.02,
)  # p-values: below the first intervals start to widen, and below the second the user is warned
UNSEEN = 2  # the allowance's sd, over the bias that neighbours show. They show a quarter to two thirds of it.
FENCE = 3  # in standard deviations, for the squared residual of the dose


@dataclass(frozen=True)
class Finding:
    """The strongest pattern for one of the dose's `MOMENTS`."""

    moment: str
    pattern: Pattern
    p_value: float  # allowing for all the patterns that were tested
    bias: float  # that it shows, on the dose's line or its square, both standardised

    @property
    def allowance(self) -> float:
        """It grows smoothly from nothing, as the evidence passes what chance would give."""
        return UNSEEN * self.bias * max(1 - self.p_value / SUSPECT, 0) ** 2


@dataclass(frozen=True, eq=False)
class Audit:
    terms: Sequence[str]
    transform: Transform
    rows: int
    findings: Sequence[Finding]
    before: Sequence[Finding] = ()  # those that made the models grow

    def __call__(self, at: Array, deriv: int) -> Array:
        """A root of the allowance for the bias that remains."""
        dose = self.transform(at)
        shapes = np.array([np.ones(len(at)), 2 * dose]) * self.transform.slope(at) if deriv else [dose, dose**2 - 1]
        return np.array([finding.allowance for finding in self.findings])[:, None] * shapes

    def table(self) -> pd.DataFrame:
        stages = [*(("first", one) for one in self.before), *(("final", one) for one in self.findings)]
        rows = [(stage, one.moment, self._columns(one), one.pattern.z, one.p_value) for stage, one in stages]
        return pd.DataFrame(rows, columns=["models", "dose", "columns", "z", "p_value"])

    def describe(self) -> str:
        worst = min(self.findings, key=lambda finding: finding.p_value)
        grown = f"models grown in {self._columns(*self.before)}; then " if self.before else ""
        p_value = f"p = {worst.p_value:.2f}" if worst.p_value >= 0.01 else "p < 0.01"
        if worst.p_value >= CLEAR:
            return f"{grown}no clear sign of missed confounding ({p_value})"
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
        sets = dict.fromkeys(tuple(sorted(ranked[:size])) for size in JOINT_SIZES if len(ranked) > 1)
        self._joint = [self._nearest(Coordinates.standard(self._covariates, columns)) for columns in sets]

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
            best = Finding(moment, Pattern(0, ()), np.inf, 0)
            for columns, cells, smoother, count in tests:
                size, z = covariance(smoother, outcome, other, weight, unit)
                if (p_value := 2 * ndtr(-abs(z)) * count * 2 * len(MOMENTS)) < best.p_value:
                    bias = size / (np.average(other**2, weights=weight) + 1e-300)
                    best = Finding(moment, Pattern(z, columns, cells), p_value, bias)
            found.append(replace(best, p_value=-np.expm1(-best.p_value)))
        return found

    def _nearest(self, coordinates: Coordinates) -> tuple[tuple[int, ...], Smoother]:
        return tuple(coordinates.columns), nearest(coordinates(self._covariates), self._fold, self._rows.weight)

    def _centred(self, values: Array) -> Array:
        """In each fold, whose mean would otherwise carry its clusters' shocks to every cell."""
        fold, weight = self._fold, self._rows.weight
        return values - (np.bincount(fold, weight * values) / (np.bincount(fold, weight) + 1e-300))[fold]
