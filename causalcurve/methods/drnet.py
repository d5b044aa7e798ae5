"""DRNet (Schwab et al. 2020), in the version of Nie et al. (2021) that Wang et al. compare with."""

from dataclasses import dataclass
from typing import Any, ClassVar

from causalcurve.data.sample import Sample
from causalcurve.inference.fitted import FittedCurve
from causalcurve.methods.base import Run
from causalcurve.methods.network import NetworkMethod
from causalcurve.methods.vcnet import fit_targeted


@dataclass(frozen=True, kw_only=True)
class DRNet(NetworkMethod, name="drnet"):
    """A network with a head for each fifth of the doses, and targeted regularisation. A baseline for `ADMIT`.

    It takes numeric outcomes without sampling weights. Its curve jumps between intervals, so its slope has spikes.

    Parameters
    ----------
    device, published, width, steps, batch_size, learning_rate, refits
        As in `VCNet`.

    Examples
    --------
    >>> DRNet.paper().learning_rate
    0.05
    """

    title = "DRNet"
    paper_options: ClassVar[dict[str, Any]] = {"published": True, "learning_rate": 0.05}

    def fit(self, sample: Sample, run: Run) -> FittedCurve:
        self.refuse_beyond_paper(sample)
        from causalcurve.neural.targeted import IntervalHeads

        return fit_targeted(self, IntervalHeads, sample, run)
