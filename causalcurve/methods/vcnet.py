"""VCNet (Nie et al. 2021), and the recipe that it shares with DRNet."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError, quoted
from causalcurve.inference.fitted import FittedCurve
from causalcurve.inference.influence import Weighting
from causalcurve.methods.base import Run
from causalcurve.methods.network import NetworkMethod
from causalcurve.methods.weighted import WeightingMethod

PAPER_EPOCHS = 800
PAPER_BATCH = 500
STEPS = 500  # so that a fit takes about a second
BATCH = 256  # as for ADMIT
DECAY = 5e-3  # as in the authors' code
CORRECTION_RATE = 1e-3  # likewise


def fit_targeted(
    options: NetworkMethod, kind: type, sample: Sample, run: Run, weighting: Weighting | None = None
) -> FittedCurve:
    """Each step moves the network, and then the spline of targeted regularisation."""
    from causalcurve.neural import encoding, recipe
    from causalcurve.neural.optimisers import Adam, Nesterov
    from causalcurve.neural.trainer import Move, Stage, epoch_steps

    published, rate = options.published, options.learning_rate
    coding = encoding.published(sample) if published else encoding.standard(sample)
    network = kind(inputs=coding.inputs, width=options.width, published=published)
    size = options.batch_size or (PAPER_BATCH if published else BATCH)
    steps = options.steps or (epoch_steps(PAPER_EPOCHS, len(sample), size) if published else STEPS)
    moves = [
        Move("network", network.loss, Nesterov(rate, 0.9, DECAY) if published else Adam(rate, decay=DECAY)),
        Move("correction", network.correction_loss, Nesterov(CORRECTION_RATE, 0, DECAY)),
    ]
    stage = Stage(moves, steps, size, annealed=not published, by_epoch=published)
    plan = recipe.Recipe(network, coding, [stage], options.device, run.seed)
    return recipe.fit(sample, plan, members=1, refits=options.refits, shown=run.progress, weighting=weighting)


@dataclass(frozen=True, kw_only=True)
class VCNet(NetworkMethod, name="vcnet"):
    """A network whose coefficients are splines in the dose, with targeted regularisation. A baseline for `ADMIT`.

    It takes numeric outcomes without sampling weights. ``VCNet.paper()`` has the settings of its authors' simulation.

    Parameters
    ----------
    balance : Method, optional
        A weighting method whose weights enter the loss. ``EntropyBalancing()`` gives Wang et al.'s VCNet+EBCT.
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
    The curve is the mean over the rows of the network's g(t, X), plus a spline in the dose over an estimated density.
    That term is fitted so that the doubly robust score has mean zero. Intervals come from bootstrap refits, and allow
    for the curve's distance from that of `DoublyRobust`. It needs the ``torch`` extra.

    References
    ----------
    Nie, Ye, Liu and Nicolae (2021). VCNet and functional targeted regularization for learning causal effects of
    continuous treatments. ICLR.

    Examples
    --------
    >>> VCNet.paper().learning_rate
    0.0001
    """

    title = "VCNet"
    paper_options: ClassVar[dict[str, Any]] = {"published": True, "learning_rate": 1e-4}

    balance: WeightingMethod | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.balance is not None and not isinstance(self.balance, WeightingMethod):
            raise CausalCurveError(f"balance must be a method such as EntropyBalancing(), not {quoted(self.balance)}.")

    def train(self, sample: Sample, run: Run) -> FittedCurve:
        self.refuse_beyond_paper(sample)
        from causalcurve.neural.targeted import VaryingHead

        if self.balance is None:
            return fit_targeted(self, VaryingHead, sample, run)
        weighted, weighting = self.balance.weighted(sample)
        found = fit_targeted(self, VaryingHead, weighted, run, weighting)
        return replace(found, facts=found.facts | {"Weights": self.balance.title} | self.balance.describe(sample))
