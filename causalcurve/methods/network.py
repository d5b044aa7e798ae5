"""The options that every neural method has."""

import re
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError, quoted
from causalcurve.inference.fitted import FittedCurve
from causalcurve.methods.base import Method, Run
from causalcurve.methods.estimated_bias import with_estimated_bias
from causalcurve.options import check_between, check_whole


@dataclass(frozen=True, kw_only=True)
class NetworkMethod(Method):
    paper_options: ClassVar[dict[str, Any]]

    device: str = "auto"
    published: bool = False
    width: int = 50
    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float = 0.005
    refits: int = 20

    def __post_init__(self) -> None:
        if not isinstance(self.device, str) or not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", self.device):
            raise CausalCurveError(f"device must be 'auto', 'cpu', 'cuda' or like 'cuda:1', not {quoted(self.device)}.")
        check_whole("width", self.width, 1, 2_048)
        check_between("learning_rate", self.learning_rate, 0, 1e6)
        check_whole("refits", self.refits, 2, 100_000)
        if self.steps is not None:
            check_whole("steps", self.steps, 1, 10**8)
        if self.batch_size is not None:
            check_whole("batch_size", self.batch_size, 10, 16_384)

    @classmethod
    def paper(cls, **options: Any) -> Self:
        """The published settings, changed by any `options` given.

        Parameters
        ----------
        **options
            Any arguments of the class, to use in place of the published ones.

        Returns
        -------
        Method
            Of this class. Its intervals show sampling variability only.

        Examples
        --------
        >>> import causalcurve as cc
        >>> cc.ADMIT.paper(members=2).published
        True
        """
        return cls(**cls.paper_options | options)

    def absorbs_effects(self, sample: Sample) -> bool:
        return not self.published

    def fit(self, sample: Sample, run: Run) -> FittedCurve:
        fitted = self.train(sample, run)
        return fitted if self.published else with_estimated_bias(fitted, sample, run)

    @abstractmethod
    def train(self, sample: Sample, run: Run) -> FittedCurve:
        """With intervals for sampling variability alone."""

    def refuse_beyond_paper(self, sample: Sample) -> None:
        """The baselines take what their papers took: a numeric outcome, and no sampling weights."""
        meta = sample.meta
        if meta.exposure:
            raise CausalCurveError(f'{self.title} takes no offset() or cbind(). Use method="admit", which does.')
        if not sample.family.linear:
            raise CausalCurveError(
                f"{self.title} takes only numeric outcomes, and {meta.outcome} is {sample.family.name}. "
                'Use method="admit", which takes binary and count outcomes.'
            )
        if meta.weights is not None:
            raise CausalCurveError(
                f'{self.title} does not take sampling weights ({meta.weights}). Use method="admit", which does.'
            )
