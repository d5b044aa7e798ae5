"""The options of the methods that balance moments."""

from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar

from causalcurve.balancing.constraints import Constraints
from causalcurve.balancing.divergences import Divergence
from causalcurve.balancing.programme import Programme
from causalcurve.balancing.search import Searched, search
from causalcurve.balancing.weightings import balance
from causalcurve.data.sample import Sample
from causalcurve.inference.influence import Weighting
from causalcurve.methods.weighted import WeightingMethod
from causalcurve.options import check_between, check_choice, check_whole


@dataclass(frozen=True, kw_only=True)
class MomentBalancing(WeightingMethod):
    divergence: ClassVar[type[Divergence]]

    moments: int | None = None
    dose_moments: int | None = None
    interactions: bool | None = None
    tolerance: float = 0
    max_weight: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self._stated.items():
            if name == "interactions":
                check_choice(name, value, (True, False))
            else:
                check_whole(name, value, 1, 3)
        check_between("tolerance", self.tolerance, 0, 1, ends="[]")
        if self.max_weight is not None:
            check_between("max_weight", self.max_weight, 1)

    @property
    def _stated(self) -> dict[str, Any]:
        """Any of these turns the search off."""
        options = {"moments": self.moments, "dose_moments": self.dose_moments, "interactions": self.interactions}
        return {name: value for name, value in options.items() if value is not None}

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
        constraints = Constraints(sample, **self._stated)
        programme = Programme(constraints, self.divergence(self.max_weight or inf), self.tolerance)
        return (balance if self._stated else search)(sample, programme, on_dual=self.on_dual)

    def describe(self, sample: Sample, weighting: Weighting | None = None) -> dict[str, str]:
        parts = {
            "first moments and what a search added": not self._stated,
            f"covariate moments: {self.moments or 1}": self._stated,
            f"dose moments: {self.dose_moments or 1}": self._stated,
            "interactions": self.interactions,
            f"correlations within {self.tolerance:g}": self.tolerance,
            f"weights at most {self.max_weight}": self.max_weight,
        }
        chosen = weighting.describe(sample) if isinstance(weighting, Searched) else {}
        return {"Constraints": ", ".join(part for part, holds in parts.items() if holds)} | chosen
