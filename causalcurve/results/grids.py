"""The doses at which curves are read."""

from collections.abc import Iterable, Sequence

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.doses import GRID_POINTS
from causalcurve.core.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.options import as_numbers

MOST_DOSES = 100_000


def common_range(samples: Iterable[Sample]) -> tuple[float, float]:
    lows, highs = zip(*((sample.doses.low, sample.doses.high) for sample in samples), strict=True)
    if max(lows) >= min(highs):
        raise CausalCurveError("The curves share no range of doses, so they cannot be compared. Fit each on its own.")
    return max(lows), min(highs)


def read_doses(samples: Sequence[Sample], name: str, given: object) -> Array:
    doses, (low, high) = as_numbers(name, given), common_range(samples)
    if len(doses) > MOST_DOSES:
        raise CausalCurveError(f"{name} has {len(doses):,} doses, and the limit is {MOST_DOSES:,}. Use a coarser grid.")
    inside = np.clip(doses, low, high)
    outside = np.abs(doses - inside) > 1e-12 * (high - low)
    if outside.any():
        shared = " that all the curves share" * (len(samples) > 1)
        raise CausalCurveError(
            f"{name} has the dose {doses[outside][0]:.10g}, outside the observed range of {samples[0].ledger.dose}"
            f"{shared}, {low:.10g} to {high:.10g}. The data say nothing there: choose doses inside it."
        )
    return inside


def read_dose(samples: Sequence[Sample], name: str, given: object) -> float:
    doses = read_doses(samples, name, given)
    if len(doses) > 1:
        raise CausalCurveError(f"{name} must be one dose, not {given!r}.")
    return float(doses[0])


def read_grid(samples: Sequence[Sample], grid: object) -> Array:
    """By default, the doses that are central in every sample."""
    if grid is not None:
        return read_doses(samples, "grid", grid)
    grids, (low, high) = [sample.doses.default_grid() for sample in samples], common_range(samples)
    if len(grids) == 1:
        return grids[0]
    few = all(sample.doses.few for sample in samples)
    kept = np.unique(np.concatenate(grids if few else [sample.doses.piles for sample in samples]))
    kept = kept[(low <= kept) & (kept <= high)]
    if few:
        return kept
    lines = [np.setdiff1d(grid, sample.doses.piles) for grid, sample in zip(grids, samples, strict=True)]
    start, end = max(line[0] for line in lines), min(line[-1] for line in lines)
    start, end = (start, end) if start < end else (low, high)
    return np.union1d(kept, np.linspace(start, end, GRID_POINTS))
