"""The untreated trend where every unit is dosed: that of the units whose doses are nearest zero."""

from dataclasses import dataclass, field

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError
from causalcurve.options import Options, check_between, check_choice
from causalcurve.panel.cells import Cell
from causalcurve.panel.trends import Controls, Trend

KERNELS = {"epanechnikov": 2, "triangular": 1}  # the power of the distance
FEWEST_IN_WINDOW = 20  # units, as in nprobust
BANDWIDTHS = 30  # that are tried
PILOT_DEGREE = 4  # of the polynomial that gives the curvature at zero


@dataclass(frozen=True)
class QuasiUntreated(Options):
    """As `did`'s ``control``: the units with the least doses stand in for untreated ones.

    Parameters
    ----------
    bandwidth : float, optional
        The dose up to which units count. By default, for each period, the one that minimises the estimated mean squared
        error of a local linear fit at zero.
    kernel : {"epanechnikov", "triangular"}
        How their weights fall with the dose.
    bias_corrected : bool
        Take the local quadratic fit, on which the paper centres its intervals. If false, take the local linear one,
        which is its point estimate; intervals then show sampling variability only.

    Notes
    -----
    All units must be treated in the same period, and their doses must reach down to zero.

    References
    ----------
    de Chaisemartin, Ciccia, D'Haultfœuille and Knau. Difference-in-differences estimators when no unit remains
    untreated. arXiv:2405.04465.

    Examples
    --------
    >>> import causalcurve as cc
    >>> design = cc.simulate.panel(500, cohorts=[4], untreated=0)
    >>> did = cc.did(design.formula, design.data, unit="id", time="year", control=cc.QuasiUntreated(bandwidth=0.5))
    >>> len(did.average_effect(per_dose=True))
    1
    """

    bandwidth: float | None = None
    kernel: str = "epanechnikov"
    bias_corrected: bool = True

    def __post_init__(self) -> None:
        check_choice("kernel", self.kernel, KERNELS)
        if self.bandwidth is not None:
            check_between("bandwidth", self.bandwidth, 0)


@dataclass(frozen=True, eq=False)
class NoControls(Controls):
    """The trend stays in the change, so only contrasts between doses mean anything."""

    def describe(self) -> dict[str, str]:
        return {"Controls": "none, and the doses do not reach zero; only differences between doses are identified"}

    def units(self, cell: Cell) -> Array:
        panel = self.panel
        return np.flatnonzero((panel.dosed | (panel.dose == 0)) & ~np.isnan(cell.change(panel, slice(None))))

    def trend(self, cell: Cell) -> Trend:
        change = cell.change(self.panel, self.panel.members(cell.cohort))
        return Trend(change, np.empty((len(change), 0)), np.empty(0, dtype=int), np.empty((0, 0)), len(self.panel))


@dataclass(frozen=True, eq=False)
class NearZero(NoControls):
    options: QuasiUntreated
    bandwidths: dict[Cell, float] = field(default_factory=dict)  # those chosen so far

    def describe(self) -> dict[str, str]:
        fit = "quadratic" if self.options.bias_corrected else "linear"
        widths = [width for cell, width in self.bandwidths.items() if cell.period >= cell.cohort]
        reach = " to ".join(dict.fromkeys(f"{width:.3g}" for width in (min(widths), max(widths))))
        return {"Controls": f"the least dosed, by a local {fit} fit at zero with bandwidth {reach}"}

    def reach(self, cell: Cell) -> bool:
        return len(self.units(cell)) > FEWEST_IN_WINDOW

    def trend(self, cell: Cell) -> Trend:
        panel, units, terms = self.panel, self.units(cell), 2 + self.options.bias_corrected
        dose = np.nan_to_num(panel.dose)
        if cell not in self.bandwidths:
            self.bandwidths[cell] = self.options.bandwidth or self._bandwidth(cell, units)
        place = dose / self.bandwidths[cell]
        units = units[np.abs(place[units]) < 1]
        if len(np.unique(dose[units])) <= terms or panel.count_clusters(np.ones(len(units)), units) <= terms:
            raise CausalCurveError(
                f"Too few distinct doses or clusters lie within {self.bandwidths[cell]:.3g} of zero to find the trend "
                "there. Pass a wider bandwidth, in control=cc.QuasiUntreated(bandwidth=...)."
            )
        zero = np.eye(1, terms).repeat(len(dose[panel.members(cell.cohort)]), axis=0)
        return self.regress(cell, units, np.vander(place, terms, True), tilt=self._kernel(place[units]), at=zero)

    def _kernel(self, place: Array) -> Array:
        return np.maximum(1 - np.abs(place) ** KERNELS[self.options.kernel], 0)

    def _bandwidth(self, cell: Cell, units: Array) -> float:
        """The curvature's own variance is added to its square, as in Imbens and Kalyanaraman (2012)."""
        panel = self.panel
        top = np.abs(panel.dose[units]).max()
        dose, change, weight = panel.dose[units] / top, cell.change(panel, units), panel.weight[units]
        powers = np.vander(dose, PILOT_DEGREE + 1, True)
        loadings = np.linalg.pinv(powers)
        squares = (change - powers @ (loadings @ change)) ** 2
        curvature = (loadings[2] @ change) ** 2 + loadings[2] ** 2 @ squares
        distinct = np.unique(np.abs(dose))
        least = max(np.sort(np.abs(dose))[FEWEST_IN_WINDOW], distinct[min(PILOT_DEGREE, len(distinct) - 1)])

        def error(width: float) -> float:
            kernel = weight * self._kernel(dose / width)
            line = powers[:, :2] * kernel[:, None]
            at_zero = line @ np.linalg.pinv(line.T @ powers[:, :2])[0]
            return curvature * (at_zero @ dose**2) ** 2 + np.average(squares, weights=kernel) * (at_zero @ at_zero)

        return float(top * min(np.geomspace(least, 1, BANDWIDTHS), key=error))


def reaches_zero(dose: Array) -> tuple[float, float]:
    """The statistic and p-value of the test that the doses come arbitrarily near zero."""
    least, second = np.partition(np.abs(dose), 1)[:2]
    return float(least / (second - least)) if second > least else np.inf, float(1 - least / second)


def yatchew(dose: Array, change: Array, terms: int) -> float:
    """Standard normal if the mean change is a polynomial of so many `terms`, and large if it is not."""
    order = np.lexsort([change, dose])
    powers, change = np.vander(dose[order] - dose.mean(), terms), change[order]
    residuals = change - powers @ np.linalg.lstsq(powers, change)[0]
    excess = residuals.var(ddof=1) - np.mean(np.diff(change) ** 2) / 2
    return float(np.sqrt(len(dose)) * excess / np.sqrt(np.mean((residuals[1:] * residuals[:-1]) ** 2)))
