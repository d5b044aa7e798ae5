"""The options of the methods that balance moments."""

from dataclasses import dataclass
from math import inf
from typing import ClassVar

from causalcurve.balancing.constraints import Constraints
from causalcurve.balancing.divergences import Divergence
from causalcurve.balancing.programme import Programme
from causalcurve.balancing.weightings import balance
from causalcurve.data.sample import Sample
from causalcurve.inference.influence import Weighting
from causalcurve.methods.weighted import WeightingMethod
from causalcurve.options import check_between, check_whole


@dataclass(frozen=True, kw_only=True)
class MomentBalancing(WeightingMethod):
    divergence: ClassVar[type[Divergence]]

    moments: int = 1
    dose_moments: int = 1
    interactions: bool = False
    tolerance: float = 0
    max_weight: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("moments", self.moments, 1, 3)
        check_whole("dose_moments", self.dose_moments, 1, 3)
        check_between("tolerance", self.tolerance, 0, 1, ends="[]")
        if self.max_weight is not None:
            check_between("max_weight", self.max_weight, 1)

    @property
    def on_dual(self) -> bool:
        return True

    @property
    def scales_out(self) -> bool:
        return self.on_dual and not self.tolerance

    @property
    def promised_balance(self) -> float:
        return self.tolerance

    def weigh(self, sample: Sample) -> Weighting:
        constraints = Constraints(sample, self.moments, self.dose_moments, self.interactions)
        programme = Programme(constraints, self.divergence(self.max_weight or inf), self.tolerance)
        return balance(sample, programme, on_dual=self.on_dual)

    def describe(self, sample: Sample) -> dict[str, str]:
        parts = {
            f"covariate moments: {self.moments}": True,
            f"dose moments: {self.dose_moments}": True,
            "interactions": self.interactions,
            f"correlations within {self.tolerance:g}": self.tolerance,
            f"weights at most {self.max_weight}": self.max_weight,
        }
        return {"Constraints": ", ".join(part for part, holds in parts.items() if holds)}
