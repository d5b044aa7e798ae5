"""What a smoother provides."""

from abc import ABC, abstractmethod

from causalcurve.data.sample import Sample
from causalcurve.inference.fitted import FittedCurve
from causalcurve.inference.influence import Sandwich
from causalcurve.options import Options


class Smoother(Options, ABC):
    @abstractmethod
    def smooth(self, sample: Sample, sandwich: Sandwich, seed: int) -> FittedCurve:
        """Regress the outcome on the dose, weighting by each row's mass.

        `sandwich` turns influence values into a covariance, and knows where the weights came from.
        """
