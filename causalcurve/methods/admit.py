"""ADMIT: average dose-response estimation via re-weighting (Wang et al. 2022)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.inference.fitted import FittedCurve
from causalcurve.methods.base import Run
from causalcurve.methods.network import NetworkMethod
from causalcurve.options import check_between, check_choice, check_whole

PAPER_EPOCHS = 200
PAPER_BATCH = 500
PAPER_BOUND = 2.0
STEPS = 1_400  # with the rest below, chosen on this project's simulations
FINAL_SHARE = 0.45  # of the steps, as the last stage starts from trained networks
BATCH = 256  # small, since a step on a processor costs in proportion
BOUNDS = (0.5, PAPER_BOUND)  # mild, and the paper's
SPARSITIES = (0.15, 0.3, 0.6, 1.2, 2.4)  # in standard errors, each twice the last
RELAXED = 0.7  # a lasso that predicts best shrinks away some confounding, so the last stage eases it


@dataclass(frozen=True, kw_only=True)
class ADMIT(NetworkMethod, name="admit"):
    """A network for the outcome, trained under learned weights that make the covariates alike at all doses.

    The default is a small, sparse ensemble whose settings come from held-out loss. ``ADMIT.paper()`` is the authors'
    code, and ``ADMIT.paper(bins="width", outcome_gradient=False)`` is their Algorithm 1 as printed.

    Parameters
    ----------
    device : str
        ``"auto"`` takes CUDA when there is one; or ``"cpu"``, ``"cuda"``, ``"cuda:1"``.
    published : bool
        Use the authors' layers, scaling and constant learning rate. `paper` sets this and their other settings.
    width : int
        The units in a hidden layer.
    steps : int, optional
        Of Adam. By default, they grow with the number of rows.
    batch_size : int, optional
        The rows in each step. By default, it grows likewise.
    learning_rate : float
        Of Adam.
    refits : int
        The bootstrap refits behind the default intervals.
    members : int
        The networks that are averaged.
    rank : int
        How many functions of the covariates the dose can multiply. The published layers have no such limit.
    sparsity : float, optional
        The strength of the group lasso, which the published layers lack. By default, chosen by held-out loss.
    reweighting : float, optional
        A bound on the log of the largest weight over the smallest; 0 turns re-weighting off. By default, chosen by
        held-out loss.
    mmd : {"weighted", "moved"}
        ``"weighted"`` re-weights rows, as the theory has it. ``"moved"`` multiplies their covariates by the weights.
    bins : {"count", "width"}
        Whether the five bins of the dose have equal ``"count"`` or equal ``"width"``.
    outcome_gradient : bool
        Let the outcome's loss train the weights too.

    Notes
    -----
    The curve is the mean of the network's g(t, X) over the rows. A second network learns weights that lower the maximum
    mean discrepancy between the covariates in each bin of doses and those of the whole sample, and the outcome's loss
    is taken under them. The curve is right only if g is. Intervals come from bootstrap refits, and allow for the
    curve's distance from that of `DoublyRobust`. It needs the ``torch`` extra.

    References
    ----------
    Wang, Lyu, Wu, Wu and Chen (2022). Generalization bounds for estimating causal effects of continuous treatments.
    NeurIPS.

    Examples
    --------
    >>> import causalcurve as cc
    >>> design = cc.simulate.wang(500)
    >>> fit = cc.dose_response(design.formula, design.data, cc.ADMIT(steps=100), progress=False)
    >>> fit.tidy([0.3, 0.5], intervals=False).estimate.is_monotonic_increasing
    True
    """

    title = "ADMIT"
    paper_options: ClassVar[dict[str, Any]] = {
        "published": True,
        "width": 50,
        "batch_size": PAPER_BATCH,
        "learning_rate": 2e-4,
        "members": 1,
        "reweighting": PAPER_BOUND,
        "mmd": "moved",
        "outcome_gradient": True,
    }

    width: int = 16
    learning_rate: float = 0.03
    members: int = 6
    rank: int = 3
    sparsity: float | None = None
    reweighting: float | None = None
    mmd: str = "weighted"
    bins: str = "count"
    outcome_gradient: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("members", self.members, 1, 1_000)
        check_whole("rank", self.rank, 1, 100)
        check_choice("mmd", self.mmd, ("weighted", "moved"))
        check_choice("bins", self.bins, ("count", "width"))
        if self.sparsity is not None:
            check_between("sparsity", self.sparsity, 0, ends="[)")
        if self.reweighting is not None:
            check_between("reweighting", self.reweighting, 0, 20, ends="[]")
        if self.published and (self.sparsity or self.rank != ADMIT.rank):
            raise CausalCurveError("The published layers have no sparsity or rank. Leave them out, or use ADMIT().")

    def train(self, sample: Sample, run: Run) -> FittedCurve:
        return (self._published if self.published else self._low_rank)(sample, run)

    def _objective(self, sample: Sample) -> dict[str, Any]:
        shared = {name: getattr(self, name) for name in ("width", "bins", "mmd", "outcome_gradient")}
        return shared | {"family": sample.family.name}

    def _published(self, sample: Sample, run: Run) -> FittedCurve:
        from causalcurve.neural import encoding, recipe
        from causalcurve.neural.admit import Published
        from causalcurve.neural.optimisers import Adam
        from causalcurve.neural.trainer import Move, Stage, epoch_steps

        coding, size = encoding.published(sample), self.batch_size or PAPER_BATCH
        network = Published(inputs=coding.inputs, **self._objective(sample))
        steps = self.steps or epoch_steps(PAPER_EPOCHS, len(sample), size)
        stage = Stage([Move("all", network.loss, Adam(self.learning_rate))], steps, size, by_epoch=True)
        bound = PAPER_BOUND if self.reweighting is None else self.reweighting
        plan = recipe.Recipe(network, coding, [stage], self.device, run.seed, (bound,))
        found = recipe.fit(sample, plan, members=self.members, refits=self.refits, shown=run.progress)
        return replace(found, facts={"Layers": "as published"} | found.facts)

    def _low_rank(self, sample: Sample, run: Run) -> FittedCurve:
        from causalcurve.neural import encoding, recipe, tuning
        from causalcurve.neural.device import working_on
        from causalcurve.neural.ensemble import build_table
        from causalcurve.neural.lowrank import LowRank
        from causalcurve.neural.optimisers import Adam
        from causalcurve.neural.trainer import Move, Stage

        # More rows allow a finer fit, and that needs less noise from the batches.
        growth = float(np.clip(len(sample) / 5_000, 1, 256))
        size, steps = self.batch_size or round(BATCH * growth**0.5), self.steps or round(STEPS * growth**0.1)
        coding = encoding.compact(sample, np.random.default_rng(run.seed))
        mean = coding.outcome(sample.outcome_scale.centre)
        network = LowRank(
            inputs=coding.inputs,
            rank=self.rank,
            components=coding.components,
            mass_points=len(coding.mass_points),
            offset=float(type(sample.family)().link(mean)),
            kernel_rows=max(min(size // 2, 512), 10),
            kernel_variance=coding.total_variance,
            **self._objective(sample),
        )
        stage = Stage([Move("all", network.loss, Adam(self.learning_rate, memory=0.99))], steps, size, annealed=True)
        unit = float(np.linalg.norm(sample.rows.weight)) / len(sample)  # one over the root of the effective rows
        bounds = BOUNDS if self.reweighting is None else [self.reweighting]
        strengths = [unit * value for value in (SPARSITIES if self.sparsity is None else [self.sparsity])]
        with working_on(self.device) as device:
            table = build_table(sample, coding, network, device)
            choice = tuning.choose(
                sample, network, coding, stage, table,
                bounds=bounds, strengths=strengths, seed=run.seed, shown=run.progress,
            )  # fmt: skip
        final = replace(stage, steps=max(round(FINAL_SHARE * steps), 1))
        plan = recipe.Recipe(
            network, coding, [final], self.device, run.seed, (choice.bound, RELAXED * choice.strength), choice.state
        )
        found = recipe.fit(sample, plan, members=self.members, refits=self.refits, shown=run.progress, table=table)
        chosen = " (by held-out loss)" if len(bounds) * len(strengths) > 1 else ""
        settings = f"sparsity {choice.strength / unit:.3g}, reweighting {choice.bound:g}{chosen}"
        history = recipe.in_sequence([choice.history, found.history])
        return replace(found, facts=found.facts | {"Settings": settings}, history=history)
