"""What a method provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from causalcurve.core.estimate import Estimate
from causalcurve.core.sample import Sample
from causalcurve.options import Options


@dataclass(frozen=True)
class Run:
    """The settings of one call that are not the method's own."""

    seed: int = 0
    progress: bool = False


class Method(Options, ABC):
    title: ClassVar[str]

    @property
    def scales_out(self) -> bool:
        """Whether it is made of sums over chunks of rows alone, and so can run on a Dask frame."""
        return False

    @abstractmethod
    def estimate(self, sample: Sample, run: Run) -> Estimate: ...
