"""From a network and its training to an Estimate, with checks that the training worked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from causalcurve.core.arrays import Array
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError, counted, warn
from causalcurve.inference.fitted import CurveFunction, FittedCurve, Resampling, Stacked
from causalcurve.inference.influence import Weighting
from causalcurve.neural.device import download, upload, working_on
from causalcurve.neural.encoding import Encoding
from causalcurve.neural.ensemble import Curves, Ensemble, build_table
from causalcurve.neural.network import Network, State
from causalcurve.neural.trainer import Stage, Table, train

REFITS_AT_ONCE = {"cpu": 25, "cuda": 200}  # enough to fill each
REFIT_CELLS = 2**30  # 4 GB
DIVERGED = 10  # times the outcome's variance, or its range
UNDERFITTED = 1.15  # times the bins' error, with room for noise


@dataclass(frozen=True, eq=False)
class Recipe:
    network: Network
    encoding: Encoding
    stages: Sequence[Stage]
    device: str
    seed: int
    setting: tuple[float, ...] = ()
    start: State | None = None  # trained members to go on from, in rotation

    def run(self, table: Table, weight: Array, rng: np.random.Generator, shown: bool) -> tuple[Ensemble, pd.DataFrame]:
        """Train one member for each row of `weight`."""
        members = len(weight)
        if self.start is None:
            state = self.network.initial(members, rng)
        else:
            state = {group: values[np.arange(members) % len(values)] for group, values in self.start.items()}
        settings, histories = np.tile(self.setting, (members, 1)), []
        for stage in self.stages:
            state, history = train(
                self.network, stage, table, state, weight=weight, settings=settings, rng=rng, shown=shown
            )
            histories.append(history)
        return Ensemble(self.network, self.encoding, state, settings), in_sequence(histories)


def in_sequence(histories: Sequence[pd.DataFrame]) -> pd.DataFrame:
    starts = np.cumsum([0, *(history.index[-1] for history in histories[:-1])])
    return pd.concat([part.set_axis(part.index + start) for part, start in zip(histories, starts, strict=True)])


def fit(
    sample: Sample,
    recipe: Recipe,
    *,
    members: int,
    refits: int,
    shown: bool,
    table: Table | None = None,
    weighting: Weighting | None = None,
) -> FittedCurve:
    """The members' mean curve. The sample's balancing weights, which `weighting` refits, enter the loss alone."""
    network = recipe.network
    with working_on(recipe.device) as device:
        table = build_table(sample, recipe.encoding, network, device) if table is None else table
        weight = np.broadcast_to(sample.rows.mass, (members, len(sample)))
        ensemble, history = recipe.run(table, weight, np.random.default_rng(recipe.seed), shown)
        curves = ensemble.curves(table, sample.rows.weight[None])
        eta, log_weights = ensemble.factual(table)
        errors = _relative_errors(network.mean(eta), table, sample.rows.mass[None])
        if not _sound(sample, curves, errors).all():
            raise divergence()
        _warn_if_underfitted(sample, float(errors.mean()))
        learned = download(log_weights.softmax(-1).mean(0)).astype(float)

    learned *= sample.rows.balancing
    learned /= np.mean(learned * sample.rows.weight)
    steps = counted(sum(stage.steps for stage in recipe.stages), "step") + (" after tuning" if recipe.start else "")
    facts = {"Training": f"{counted(members, 'network')}, {steps}, on {device}", "Inputs": recipe.encoding.note}
    step_cells = recipe.stages[0].batch_size * max(recipe.stages[0].batch_size, 20 * network.width)
    at_once = int(np.clip(REFIT_CELLS // step_cells, 1, REFITS_AT_ONCE[device.type]))
    return FittedCurve(
        curve=Curves(recipe.encoding, curves.mean(axis=0), network.jumps),
        influence=None,
        refit=partial(_refit, recipe, weighting),
        df_resid=sample.df_resid(1),
        resampling=Resampling(at_once, "itself", refits),
        link=sample.family,
        mass_points=recipe.encoding.mass_points,
        weighted=sample.assign(balancing=lambda rows: learned[rows.position]) if recipe.setting or weighting else None,
        facts={name: text for name, text in facts.items() if text},
        sampling_only=True,
        predict=ensemble,
        history=history,
    )


def divergence() -> CausalCurveError:
    return CausalCurveError(
        "Training diverged: the network's predictions are not finite, or are far outside the outcome's range. "
        "Lower learning_rate, or use the method's default settings."
    )


def _refit(recipe: Recipe, weighting: Weighting | None, replicates: Sample) -> CurveFunction:
    if weighting is not None:
        replicates = weighting.refit(replicates)
    rows = replicates.rows
    if not len(rows.weight):
        return Stacked([])
    # Each batch of replicates gets random numbers of its own.
    rng = np.random.default_rng([recipe.seed, int(rows.weight[0, 0] * 2**20)])
    with working_on(recipe.device) as device:
        table = build_table(replicates, recipe.encoding, recipe.network, device)
        ensemble = recipe.run(table, rows.mass, rng, shown=False)[0]
        curves = ensemble.curves(table, rows.weight)
        errors = _relative_errors(recipe.network.mean(ensemble.factual(table)[0]), table, rows.mass)
    return Curves(recipe.encoding, curves[_sound(replicates, curves, errors)], recipe.network.jumps)


def _relative_errors(fitted: Tensor, table: Table, mass: Array) -> Array:
    """Each member's mean squared error, over that of a constant."""
    outcome, share = table.values[:, -1], upload(mass / mass.sum(axis=1, keepdims=True), fitted.device)
    variance = (share * (outcome - (share @ outcome)[:, None]).square()).sum(1)
    return download((share * (fitted - outcome).square()).sum(1) / variance.clamp(min=torch.finfo().tiny))


def _sound(sample: Sample, curves: Array, errors: Array) -> Array:
    distance = np.abs(curves - sample.outcome_scale.centre).max(axis=1)
    return (distance < DIVERGED * np.ptp(sample.rows.outcome)) & (errors < DIVERGED**2)


def _warn_if_underfitted(sample: Sample, error: float) -> None:
    """Means in a few bins of the dose use no covariate, and a trained network should do at least as well."""
    rows = sample.rows
    edges = sample.doses.distinct_quantiles(np.linspace(0, 1, min(max(sample.units // 50, 1), 10) + 1))
    bins, mass = np.searchsorted(edges[1:-1], rows.dose), rows.mass
    outcome = rows.outcome - np.average(rows.outcome, weights=mass)
    means = np.bincount(bins, mass * outcome) / np.maximum(np.bincount(bins, mass), 1e-300)
    if error > UNDERFITTED * (mass @ (outcome - means[bins]) ** 2) / (mass @ outcome**2):
        warn(
            f"The network predicts {sample.meta.outcome} worse than its means in a few bins of the dose do, so it is "
            "undertrained and its curve is unreliable. Raise steps or learning_rate, and see plot_history()."
        )
