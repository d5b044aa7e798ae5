"""The doses at which curves are read."""

from collections.abc import Iterable, Sequence

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.data.sample import Sample
from causalcurve.data.treatment import GRID_POINTS, Treatment
from causalcurve.errors import CausalCurveError, quoted
from causalcurve.estimands.curve import Range

MOST_DOSES = 100_000  # far finer than any plot


def common_range(samples: Iterable[Sample]) -> Range:
    lows, highs = zip(*((one.doses.low, one.doses.high) for one in _treatments(samples)), strict=True)
    if max(lows) >= min(highs):
        raise CausalCurveError("The curves share no range of doses, so they cannot be compared. Fit each on its own.")
    return max(lows), min(highs)


def read_doses(samples: Sequence[Sample], name: str, given: object) -> Array:
    meta, (low, high) = samples[0].meta, common_range(samples)
    doses, text = meta.dose_unit.read(name, given), meta.dose_unit.text
    if len(doses) > MOST_DOSES:
        raise CausalCurveError(f"{name} has {len(doses):,} doses, and the limit is {MOST_DOSES:,}. Use a coarser grid.")
    for end in (low, high, *_treatments(samples)[0].mass_points):  # which rounding must not miss
        doses[np.abs(doses - end) <= 1e-12 * (high - low)] = end
    if (outside := (doses < low) | (doses > high)).any():
        shared = " that all the curves share" if len(samples) > 1 else ""
        raise CausalCurveError(
            f"{name} has the dose {text(doses[outside][0])}, outside the observed range of {meta.dose}{shared}, "
            f"{text(low)} to {text(high)}. The data say nothing there: choose doses inside it."
        )
    return doses


def read_dose(samples: Sequence[Sample], name: str, given: object) -> float:
    doses = read_doses(samples, name, given)
    if len(doses) > 1:
        raise CausalCurveError(f"{name} must be one dose, not {quoted(given)}.")
    return float(doses[0])


def central_grid(samples: Sequence[Sample]) -> Array:
    """The doses that are central in every sample. Dates that are whole days stay so."""
    grid, observed = _central_grid(samples), _treatments(samples)[0].doses.values
    if samples[0].meta.dose_unit.kind == "date" and not (observed % 1).any():
        return np.unique(grid.round())
    return grid


def with_mass_points(grid: Array, samples: Sequence[Sample], found: Sequence[Array]) -> Array:
    """With the doses to which a fit gave a level of their own."""
    doses, (low, high) = np.concatenate(found), common_range(samples)
    return np.union1d(grid, doses[(low <= doses) & (doses <= high)])


def _central_grid(samples: Sequence[Sample]) -> Array:
    treatments, (low, high) = _treatments(samples), common_range(samples)
    few = all(treatment.reference.few for treatment in treatments)
    kept = np.unique(np.concatenate([treatment.grid if few else treatment.mass_points for treatment in treatments]))
    kept = kept[(low <= kept) & (kept <= high)]
    if few:
        return kept
    lines = [np.setdiff1d(treatment.grid, treatment.mass_points) for treatment in treatments]
    start, end = max(low, *(line[0] for line in lines)), min(high, *(line[-1] for line in lines))
    start, end = (start, end) if start < end else (low, high)
    return np.union1d(kept, np.linspace(start, end, GRID_POINTS))


def _treatments(samples: Iterable[Sample]) -> list[Treatment]:
    return [sample.treatment.reported for sample in samples]
