"""The rows that a method is given, and the way from the formula's columns to them."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.scale import Scale
from causalcurve.data.covariates import Covariates
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.formula.design import Design
from causalcurve.formula.effect_scores import EffectScores
from causalcurve.formula.effects import Effects
from causalcurve.formula.summary import with_covariates


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """A sample, and how its covariates relate to the columns that the formula makes."""

    sample: Sample
    design: Design
    kept: list[int]  # the design's columns that the sample holds
    constant: list[int]
    scale: Scale  # of all the design's columns
    given: Scale | None  # the same, before rows were dropped for a missing value or trimmed by dose
    effects: Effects | None = None  # which then stand in for some of the kept columns
    scores: EffectScores | None = None  # of the fixed effects that are demeaned; they follow the kept columns

    def on_model_scale(self) -> "ModelFrame":
        transform = self.sample.treatment.stated
        return self if transform.is_identity else replace(self, sample=self.sample.transformed(transform))

    def with_effects_absorbed(self) -> "ModelFrame":
        if self.sample.meta.effects:
            scores = EffectScores.fit(self.sample)
            sample = with_covariates(
                self.sample,
                lambda rows: rows.covariates.with_numbers(scores(rows.roles["effects"])),
                [*self.sample.terms, *scores.terms],
            )
            return replace(self, sample=sample, scores=scores)
        sample, effects = absorb_effects(self.sample)
        return replace(self, sample=sample, effects=effects) if effects else self

    def covariates(self, columns: Covariates, levels: Array) -> Covariates:
        """New rows of the design's columns, as the sample holds them."""
        for column, values in zip(self.constant, columns.select(self.constant).dense().T, strict=True):
            if not np.allclose(values, value := self.scale.centre[column], rtol=1e-9, atol=0):
                raise CausalCurveError(
                    f"{self.design.names[column]} was {value:g} in every row of the fit, which never saw another "
                    "value or level. Remove the rows that have one."
                )
        if self.scores:
            return columns.select(self.kept).with_numbers(self.scores(levels))
        return self.effects(columns.select(self.kept)) if self.effects else columns.select(self.kept)

    def without(self, variable: str) -> Sample:
        """The sample, less the covariates that were made from a column of the data."""
        kept = np.array([variable not in self.design.variables[column] for column in self.kept], dtype=bool)
        if effects := self.effects:
            kept = np.r_[kept[~effects.absorbed], np.full(len(effects.names), kept[effects.absorbed].all())]
        if self.scores:
            kept = np.r_[kept, np.full(len(self.scores.terms), variable not in self.design.effect_variables)]
        if not kept.any():  # learners need a column
            return with_covariates(self.sample, lambda rows: Covariates.from_numbers(np.ones((len(rows), 1))), ["1"])
        return with_covariates(
            self.sample, lambda rows: rows.covariates.select(kept), list(compress(self.sample.terms, kept))
        )


def absorb_effects(sample: Sample) -> tuple[Sample, Effects | None]:
    effects = Effects.fit(sample)
    if effects is None:
        return sample, None
    absorbed, others = (list(compress(sample.terms, chosen)) for chosen in (effects.absorbed, ~effects.absorbed))
    sample = replace(sample, meta=replace(sample.meta, absorbed_columns=tuple(absorbed)))
    return with_covariates(sample, lambda rows: effects(rows.covariates), others + effects.names), effects
