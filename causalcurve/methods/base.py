"""What a method provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from causalcurve.data.sample import Sample
from causalcurve.inference.fitted import FittedCurve
from causalcurve.options import Options

METHODS: dict[str, type["Method"]] = {}


@dataclass(frozen=True)
class Run:
    """The settings of one call that are not the method's own."""

    seed: int = 0
    progress: bool = False
    n_jobs: int | None = None


class Method(Options, ABC):
    title: ClassVar[str]
    takes_two_way_clusters: ClassVar[bool] = False  # it gives `influence_root` each row's `cell`

    def __init_subclass__(cls, name: str | None = None) -> None:
        """`name` is what users pass for the method with its defaults."""
        if name:
            METHODS[name] = cls

    @property
    def scales_out(self) -> bool:
        """Whether it is made of sums over chunks of rows alone, and so can run on partitioned rows."""
        return False

    def absorbs_effects(self, sample: Sample) -> bool:
        """Whether it shrinks or cross-fits, and so needs rare levels as `formula.effects` gives them."""
        return False

    @abstractmethod
    def fit(self, sample: Sample, run: Run) -> FittedCurve: ...
