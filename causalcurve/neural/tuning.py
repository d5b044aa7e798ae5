"""Choose ADMIT's settings by held-out loss, training every setting and fold at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalcurve.data.sample import Sample
from causalcurve.neural.device import download, upload
from causalcurve.neural.encoding import Encoding
from causalcurve.neural.ensemble import Ensemble
from causalcurve.neural.network import Network, State
from causalcurve.neural.recipe import divergence
from causalcurve.neural.trainer import Stage, Table, train

FOLDS = 3  # each trains every setting
MOST_ROWS_SCORED = 100_000  # enough to rank the settings


@dataclass(frozen=True, eq=False)
class Choice:
    bound: float
    strength: float
    state: State  # the networks that were trained at that strength
    history: pd.DataFrame


def choose(
    sample: Sample,
    network: Network,
    encoding: Encoding,
    stage: Stage,
    table: Table,
    *,
    bounds: Sequence[float],
    strengths: Sequence[float],
    seed: int,
    shown: bool,
) -> Choice:
    """The bound on the log weights and the lasso's strength, by held-out deviance.

    All candidates are scored under the same weights, those learned with the widest bound, since ADMIT's aim is a small
    loss where dose and covariates are independent. The strength is chosen first, on the mean over bounds.
    """
    rng, folds = np.random.default_rng([seed, 1]), min(FOLDS, sample.units)
    held_out = sample.folds(folds, seed)[sample.rows.unit] == np.arange(folds)[:, None]
    kept = sample.rows.weight * ~held_out
    weight = np.tile((kept / kept.mean(axis=1, keepdims=True)).astype(np.float32), (len(bounds) * len(strengths), 1))
    settings = np.array([(bound, strength) for bound in bounds for strength in strengths for _ in range(folds)])
    start = network.initial(len(settings), rng)
    state, history = train(network, stage, table, start, weight=weight, settings=settings, rng=rng, shown=shown)

    rows = sample.drop_covariates().collect(MOST_ROWS_SCORED).position
    scored, ensemble, shape = table.subset(rows), Ensemble(network, encoding, state, settings), (len(bounds), -1, folds)
    eta, log_weights = ensemble.factual(scored)
    common = log_weights.unflatten(0, shape)[int(np.argmax(bounds))].softmax(-1).nanmean(0)
    mass = common * upload((held_out * sample.rows.weight)[:, rows], eta.device)
    losses = download((network.deviance(eta, scored.values[:, -1]).unflatten(0, shape) * mass).sum((2, 3)))
    losses = np.where(np.isfinite(losses), losses, np.inf)
    strength = int(losses.mean(axis=0).argmin())
    bound = int(losses[:, strength].argmin())
    if not np.isfinite(losses[:, strength]).all():
        raise divergence()
    members = np.arange(len(settings)).reshape(shape)[:, strength].ravel()
    return Choice(bounds[bound], strengths[strength], ensemble[members].state, history)
