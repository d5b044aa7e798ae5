"""The fixed effects after the bar, as the two covariates that a learner can take. See `formula.effects`."""

from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.splines import NaturalSpline
from causalcurve.data.demeaning import ABSORBED, Columns, Demeaned, indicators, long_chunks
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError, counted, listing
from causalcurve.formula.effects import KNOTS, SCORES
from causalcurve.formula.identification import did_call, no_variation

LEAST_VARIATION = 1e-6  # of the dose's variance; less is the rounding of a dose that does not vary
FEWEST_RESIDUALS = 5  # degrees of freedom


@dataclass(frozen=True, eq=False)
class EffectScores:
    names: dict[str, int]  # of the effects, with their numbers of levels
    table: Array  # by level and score; NaN for a level that has no rows
    terms: list[str]  # the names of the scores that vary

    @classmethod
    def fit(cls, sample: Sample) -> "EffectScores":
        """Refuses effects that leave the curve unidentified."""
        mass_points, count = sample.treatment.mass_points, len(sample.terms)
        spline = NaturalSpline(sample.doses.without(mass_points).knots(KNOTS), mass_points)

        def columns(rows: Rows) -> Columns:
            values = rows.covariates.scaled(sample.covariate_scale), spline(rows.dose), sample.dose_scale(rows.dose)
            return Columns(rows, rows.weight, np.column_stack([*values, sample.outcome_scale(rows.outcome)]))

        dose, outcome = count + spline.size + np.arange(2)
        within = Demeaned.fit(sample, long_chunks(sample).map(columns), int(outcome) + 1)[0]
        covariates = within.independent(np.arange(count))
        _require_identified(sample, within, covariates, np.r_[dose, np.arange(dose - len(mass_points), dose)])
        on_outcome = within.partialling(np.array([outcome]), within.independent(np.arange(dose)))
        table = within.effects @ np.hstack([on_outcome, within.partialling(np.array([dose]), covariates)])

        def moments(rows: Rows) -> Array:
            scores = indicators(rows.roles["effects"], within.counts) @ table
            return np.array([rows.weight @ scores, rows.weight @ scores**2]) / len(sample)

        mean, square = long_chunks(sample).total(moments)
        varies, table = square - mean**2 > 1e-12, np.where(within.totals[:, None] > 0, table, np.nan)
        return cls(sample.meta.effects, table[:, varies], SCORES[varies].tolist())

    def __call__(self, levels: Array) -> Array:
        scores = indicators(levels, list(self.names.values())) @ self.table
        if np.isnan(scores).any():
            raise CausalCurveError(
                f"The fit never saw some levels of {listing(list(self.names))}, so their fixed effects are unknown. "
                "Remove those rows."
            )
        # Rounded, so that rows of one level get one value however the sums were ordered.
        return scores.round(7)


def _require_identified(sample: Sample, within: Demeaned, covariates: Array, free: Array) -> None:
    """`free` are the columns of the dose and its mass points: the parts of the curve that no penalty holds."""
    meta = sample.meta
    effects, by_size = listing(list(meta.effects)), sorted(meta.effects, key=meta.effects.__getitem__)
    present = [np.count_nonzero(own) for own in np.split(within.totals, np.cumsum(within.counts)[:-1])]
    if len(sample) - max(present) - len(covariates) - len(free) < FEWEST_RESIDUALS:
        raise CausalCurveError(
            f"{by_size[-1]} has {max(present):,} levels in {len(sample):,} rows, which leaves too few for the curve "
            f"and {counted(len(covariates), 'covariate')}. A fixed effect needs several rows in a level, and a number "
            "that is not a label goes before the |."
        )
    unit, time = by_size[-1], by_size[0].split("^")[-1] if len(by_size) > 1 else None
    residuals = within.partialling(np.array([-1]), within.independent(np.r_[covariates, free]))[:, 0]
    # With less information than this, a standard error would exceed the outcome's own standard deviation.
    least = residuals @ within.gram @ residuals / (len(sample) - max(present))
    for number, column in enumerate(free):
        left = within.partialling(np.array([column]), np.r_[covariates, free[:number]])[:, 0]
        if left @ within.gram @ left > (needed := max(least, LEAST_VARIATION * within.squares[column])):
            continue
        alone = within.gram[column, column] <= needed
        cause = f"The fixed effects ({effects}){'' if alone or not len(covariates) else ' and the covariates'}"
        if not number:
            raise no_variation(meta, cause, unit, time)
        base = sample.treatment.reported.mass_points[number - 1]
        raise CausalCurveError(
            f"{cause} fix which rows have {meta.dose} = {meta.dose_unit.text(base)}, so the curve's level there is "
            f"unknown. If units take up a dose and keep it, call {did_call(meta, [], unit, time or '...', base)}"
        )
    if within.gram[-1, -1] <= ABSORBED * within.squares[-1]:
        raise CausalCurveError(
            f"The fixed effects ({effects}) leave {meta.outcome} no variation, so the dose has nothing to explain. "
            "Remove the effect within which the outcome is constant."
        )
