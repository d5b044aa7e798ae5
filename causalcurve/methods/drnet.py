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
    device : str
        ``"auto"`` takes CUDA when there is one; or ``"cpu"``, ``"cuda"``, ``"cuda:1"``.
    published : bool
        Use the authors' layers, scaling and optimiser. `paper` sets this and their other settings.
    width : int
        The units in a hidden layer.
    steps : int, optional
        Of the optimiser.
    batch_size : int, optional
        The rows in each step.
    learning_rate : float
        Of the optimiser.
    refits : int
        The bootstrap refits behind the default intervals.

    Notes
    -----
    As `VCNet`, but with a separate head for each range of doses in place of splines. This is the version that Nie et
    al. compare with. Intervals come from bootstrap refits, and allow for the curve's distance from that of
    `DoublyRobust`. It needs the ``torch`` extra.

    References
    ----------
    Schwab et al. (2020). Learning counterfactual representations for estimating individual dose-response curves. AAAI.

    Nie, Ye, Liu and Nicolae (2021). VCNet and functional targeted regularization for learning causal effects of
    continuous treatments. ICLR.

    Examples
    --------
    >>> DRNet.paper().learning_rate
    0.05
    """

    title = "DRNet"
    paper_options: ClassVar[dict[str, Any]] = {"published": True, "learning_rate": 0.05}

    def train(self, sample: Sample, run: Run) -> FittedCurve:
        self.refuse_beyond_paper(sample)
        from causalcurve.neural.targeted import IntervalHeads

        return fit_targeted(self, IntervalHeads, sample, run)
