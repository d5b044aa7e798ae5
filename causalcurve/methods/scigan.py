"""SCIGAN (Bica, Jordon and van der Schaar 2020)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from causalcurve.core.scale import Scale
from causalcurve.data.sample import Sample
from causalcurve.inference.fitted import FittedCurve
from causalcurve.methods.base import Run
from causalcurve.methods.network import NetworkMethod

PAPER_ROUNDS = 5_000
ROUNDS = 600  # so that a fit takes seconds
BATCH = 128  # as in the authors' code


@dataclass(frozen=True, kw_only=True)
class SCIGAN(NetworkMethod, name="scigan"):
    """A network trained on counterfactual outcomes from a generative adversarial network. A baseline for `ADMIT`.

    It takes numeric outcomes without sampling weights.

    Parameters
    ----------
    steps : int, optional
        Rounds of two generator steps and one discriminator step. The inference network then takes twice as many.
    device : str
        ``"auto"`` takes CUDA when there is one; or ``"cpu"``, ``"cuda"``, ``"cuda:1"``.
    published : bool
        Use the authors' layers, scaling and optimiser. `paper` sets this and their other settings.
    width : int
        The units in a hidden layer.
    batch_size : int, optional
        The rows in each step.
    learning_rate : float
        Of the optimiser.
    refits : int
        The bootstrap refits behind the default intervals.

    Notes
    -----
    A generator learns outcomes at other doses that a discriminator cannot tell from the observed one. A second network
    is trained on them, and the curve is its mean over the rows. Intervals come from bootstrap refits, and allow for the
    curve's distance from that of `DoublyRobust`. It needs the ``torch`` extra.

    References
    ----------
    Bica, Jordon and van der Schaar (2020). Estimating the effects of continuous-valued interventions using generative
    adversarial networks. NeurIPS.

    Examples
    --------
    >>> SCIGAN.paper().width
    64
    """

    title = "SCIGAN"
    paper_options: ClassVar[dict[str, Any]] = {"published": True, "width": 64, "learning_rate": 1e-3}

    width: int = 32
    learning_rate: float = 0.02

    def train(self, sample: Sample, run: Run) -> FittedCurve:
        self.refuse_beyond_paper(sample)
        from causalcurve.neural import encoding, recipe
        from causalcurve.neural.adversarial import Adversarial
        from causalcurve.neural.optimisers import Adam
        from causalcurve.neural.trainer import Move, Stage

        coding, outcome = encoding.standard(sample), sample.rows.outcome
        if self.published:
            coding = encoding.published(sample, Scale(np.array(outcome.min()), np.array(np.ptp(outcome))))
        network, adam = Adversarial(inputs=coding.inputs, width=self.width), Adam(self.learning_rate)
        rounds, size = self.steps or (PAPER_ROUNDS if self.published else ROUNDS), self.batch_size or BATCH
        generate = Move("generator", network.generator_loss, adam)
        contest = [generate, generate, Move("discriminator", network.discriminator_loss, adam)]
        stages = [
            Stage(contest, rounds, size, annealed=not self.published),
            Stage([Move("inference", network.inference_loss, adam)], 2 * rounds, size, annealed=not self.published),
        ]
        plan = recipe.Recipe(network, coding, stages, self.device, run.seed)
        return recipe.fit(sample, plan, members=1, refits=self.refits, shown=run.progress)
