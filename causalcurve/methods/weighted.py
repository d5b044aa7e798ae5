"""The recipe of every weighting method: find weights, then smooth the outcome with them."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from causalcurve.balancing.diagnostics import warn_if_doubtful
from causalcurve.data.sample import Sample
from causalcurve.inference.fitted import CurveFunction, FittedCurve, Resampling, Stacked
from causalcurve.inference.influence import Sandwich, Weighting
from causalcurve.methods.base import Method, Run
from causalcurve.smoothers import as_smoother
from causalcurve.smoothers.base import Smoother


@dataclass(frozen=True, kw_only=True)
class WeightingMethod(Method):
    takes_two_way_clusters = True

    smoother: str | Smoother = "spline"

    def __post_init__(self) -> None:
        as_smoother(self.smoother)

    @property
    def promised_balance(self) -> float | None:
        """The largest correlation with the dose that the weights can leave, where the solver has checked one."""
        return None

    @abstractmethod
    def weigh(self, sample: Sample) -> Weighting: ...

    def describe(self, sample: Sample, weighting: Weighting | None = None) -> dict[str, str]:
        """Lines for the summary. With the `weighting`, they include what it chose."""
        return {}

    def weighted(self, sample: Sample) -> tuple[Sample, Weighting]:
        weighting = self.weigh(sample)
        weighted = sample.assign(balancing=weighting.weights)
        warn_if_doubtful(weighted, self.promised_balance)
        return weighted, weighting

    def fit(self, sample: Sample, run: Run) -> FittedCurve:
        weighted, weighting = self.weighted(sample)
        smooth = as_smoother(self.smoother).smooth(weighted, Sandwich(weighted, weighting), run.seed)
        assert smooth.refit
        return replace(
            smooth,
            refit=partial(_refit, weighting, smooth.refit),
            resampling=smooth.resampling if weighting.batched else Resampling(),
            weighted=weighted,
            dose_model=getattr(weighting, "dose_model", None),
            facts=self.describe(sample, weighting) | smooth.facts,
        )


def _refit(weighting: Weighting, smooth: Callable[[Sample], CurveFunction], replicates: Sample) -> CurveFunction:
    weighted = weighting.refit(replicates)
    return smooth(weighted) if weighted.rows.replicates else Stacked([])
