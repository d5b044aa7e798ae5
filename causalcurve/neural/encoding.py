"""From the user's units to numbers that a network can learn from, and back."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr

from causalcurve.core.arrays import Array
from causalcurve.core.distribution import Distribution
from causalcurve.core.scale import Scale
from causalcurve.data.sample import Sample

RESOLUTION = 2.0**-16  # far above rounding error, and far below the data's detail
PUBLISHED_SIZES = (0.1, 10)  # about those of the papers' data
MOST_COLUMNS = 128  # beyond which the first layer is most of a step's cost
COMPONENTS = 160  # with the screened columns, a first layer of about 200 inputs
COMPONENT_VARIANCE = 0.05  # on average; each keeps its share of the variance
MOST_SCREENED = 48
MOST_ROWS_SCREENED = 20_000  # each chosen column is a pass over them


def snapped(values: Array) -> Array:
    """Training amplifies rounding error, so values are put on a grid that a change of units does not disturb."""
    return np.rint(values / RESOLUTION) * RESOLUTION


@dataclass(frozen=True, eq=False)
class Encoding:
    transform: Any  # an increasing function from the doses to the unit interval
    covariate_scale: Scale
    outcome_scale: Scale
    mass_points: Array  # doses with a level of their own
    projection: Array | None = None
    components: int = 0  # how many of the projection's columns, the first, are principal components
    note: str | None = None  # for the summary

    def dose(self, dose: Array) -> Array:
        """Doses on the unit interval. The mass points are -1 and -2."""
        unit = snapped(self.transform(np.clip(dose, *self.transform.x[[0, -1]])))
        for number, mass_point in enumerate(self.mass_points):
            unit[dose == mass_point] = -1 - number
        return unit

    def covariates(self, rows: Array) -> Array:
        scaled = self.covariate_scale(rows)
        return snapped(scaled if self.projection is None else scaled @ self.projection)

    def outcome(self, outcome: Array) -> Array:
        return snapped(self.outcome_scale(outcome))

    def restore(self, mean: Array) -> Array:
        return self.outcome_scale.undo(mean.astype(float))

    @property
    def inputs(self) -> int:
        return len(self.covariate_scale.centre) if self.projection is None else self.projection.shape[1]

    @property
    def total_variance(self) -> float:
        """Of standardised inputs."""
        return self.inputs - (1 - COMPONENT_VARIANCE) * self.components


def standard(sample: Sample) -> Encoding:
    """Standardised covariates and outcome, whatever their units."""
    return Encoding(_towards_ranks(sample.doses), sample.covariate_scale, _outcome_scale(sample), np.empty(0))


def compact(sample: Sample, rng: np.random.Generator) -> Encoding:
    """As `standard`, with a level for each mass point, and with very many covariates cut down to a few."""
    mass_points = sample.treatment.mass_points
    encoding = replace(
        standard(sample), transform=_towards_ranks(sample.doses.without(mass_points)), mass_points=mass_points
    )
    if len(sample.terms) <= MOST_COLUMNS:
        return encoding
    projection, count = _projection(sample, rng)
    note = f"{count} principal components and {projection.shape[1] - count} screened columns of {len(sample.terms):,}"
    return replace(encoding, projection=projection, components=count, note=note)


def published(sample: Sample, outcome_scale: Scale | None = None) -> Encoding:
    """The papers scale nothing. Whatever is far from the size of their data is rescaled, since it would not train."""
    doses, columns, outcome = sample.doses, sample.covariate_scale, sample.outcome_scale
    least, most = PUBLISHED_SIZES
    sizes = np.hypot(columns.centre, columns.unit)
    ordinary = outcome.sd >= least and np.hypot(outcome.centre, outcome.sd) <= most
    kept = {
        "dose": doses.low >= 0 and doses.high <= 1 and doses.high - doses.low > 0.5,
        "covariates": sizes.max() <= most and np.linalg.norm(sizes) >= least,
        "outcome": outcome_scale is not None or (sample.family.linear and ordinary),
    }
    rescaled = ", ".join(name for name, raw in kept.items() if not raw)
    return Encoding(
        _linear(0, 1) if kept["dose"] else _linear(doses.low, doses.high),
        Scale(np.zeros_like(sizes), np.ones_like(sizes)) if kept["covariates"] else columns,
        outcome_scale or (_scale(0, 1) if kept["outcome"] else _outcome_scale(sample)),
        np.empty(0),
        note=f"rescaled, unlike in the paper: {rescaled}" if rescaled else None,
    )


def _scale(centre: float, sd: float) -> Scale:
    return Scale(np.array(float(centre)), np.array(float(sd)))


def _outcome_scale(sample: Sample) -> Scale:
    family = sample.family
    if family.linear:
        return sample.outcome_scale
    if family.name == "binomial":
        return _scale(family.low, family.high - family.low)
    return _scale(0, float(sample.outcome_scale.centre))


def _linear(low: float, high: float) -> Any:
    return PchipInterpolator([low, high], [0, 1])


def _towards_ranks(doses: Distribution) -> Any:
    """Between the dose and its rank: the longer the tails, the nearer the rank, so that they do not take all the room.

    Crowded doses are not pulled apart otherwise, since differences between near doses are confounding, not effect.
    """
    knots = np.unique(np.r_[doses.low, doses.distinct_quantiles(np.linspace(0, 1, 9)), doses.high])
    position, rank = (knots - knots[0]) / np.ptp(knots), np.linspace(0, 1, len(knots))
    middle_half = np.ptp(np.interp([0.25, 0.75], rank, position))
    share = np.clip(1 - 3 * middle_half, 0, 0.8)
    if not share:
        return _linear(doses.low, doses.high)
    # A corner in the rank would show in the curve's slope, so each gap between knots is blurred into its neighbours.
    gaps = np.diff(position)
    blur = np.maximum(gaps, np.exp(np.convolve(np.pad(np.log(gaps), 1, "edge"), np.ones(3) / 3, "valid")))
    points = np.unique(np.interp(np.linspace(0, 1, 16 * len(gaps) + 1), rank, knots))
    along = (points - knots[0]) / np.ptp(knots)
    smooth = ndtr((along[:, None] - position[:-1] - gaps / 2) / blur).mean(axis=1)
    return PchipInterpolator(points, share * (smooth - smooth[0]) / np.ptp(smooth) + (1 - share) * along)


def _projection(sample: Sample, rng: np.random.Generator) -> tuple[Array, int]:
    """Leading principal components, then the columns that predict the outcome or dose beyond them and beyond chance.

    Also gives the number of components.
    """
    rows = sample.collect(MOST_ROWS_SCREENED)
    root = np.sqrt(rows.weight / rows.weight.sum())[:, None]
    columns = rows.covariates.scaled(sample.covariate_scale)
    # Columns whose range is many standard deviations, such as rare words, must not steer the components.
    damping = 1 / np.maximum(np.ptp(columns, axis=0), 1) ** 2
    columns *= root
    columns *= damping
    axes = rng.standard_normal((columns.shape[1], min(COMPONENTS + 16, len(rows) // 4)))
    for _ in range(3):
        axes = np.linalg.qr(columns.T @ (columns @ axes))[0]
    scores, sizes, turn = np.linalg.svd(columns @ axes, full_matrices=False)
    count = min(COMPONENTS, int((sizes > 1e-6 * sizes[0]).sum()))
    scores, components = scores[:, :count], damping[:, None] * axes @ turn[:count].T
    components *= np.sqrt(COMPONENT_VARIANCE / np.mean(sizes[:count] ** 2))

    targets = np.column_stack([sample.outcome_scale(rows.outcome), sample.dose_scale(rows.dose)]) * root
    targets -= scores @ (scores.T @ targets)
    columns -= scores @ (scores.T @ columns)
    columns /= damping
    left = np.linalg.norm(columns, axis=0)
    chosen: list[int] = []
    # Forward selection, so that a strong confounder does not hide a weaker one.
    while len(chosen) < min(MOST_SCREENED, len(rows) // 4):
        correlation = np.abs(columns.T @ targets) / np.outer(left + 1e-6, np.linalg.norm(targets, axis=0) + 1e-6)
        best = int(correlation.max(axis=1).argmax())
        if correlation[best].max() ** 2 < 2 * np.log(columns.shape[1]) * (root**4).sum():
            break
        chosen.append(best)
        direction = columns[:, best] / np.linalg.norm(columns[:, best])
        targets -= np.outer(direction, direction @ targets)
        columns -= np.outer(direction, direction @ columns)
        left = np.linalg.norm(columns, axis=0)
    return np.column_stack([components, np.arange(columns.shape[1])[:, None] == np.array(chosen, dtype=int)]), count
