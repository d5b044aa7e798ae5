"""One training loop for every network and device."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from causalcurve.core.arrays import Array
from causalcurve.neural.device import Replayed, download, upload
from causalcurve.neural.network import Batch, Loss, Network, Parameters, State
from causalcurve.neural.optimisers import Adam, Nesterov
from causalcurve.progress import progress_bar

STEPS_A_BLOCK = 100  # the host draws this many steps' random numbers at once
HISTORY_POINTS = 50  # enough for a plot
WARM_UP_SHARE = 0.05  # of the steps, while Adam's moments settle


@dataclass(frozen=True)
class Move:
    """One update of a group of parameters."""

    group: str
    loss: Callable[[Parameters, Batch], Loss]
    optimiser: Adam | Nesterov


@dataclass(frozen=True)
class Stage:
    """Steps that each make all the moves, in order, on one batch."""

    moves: Sequence[Move]
    steps: int
    batch_size: int
    annealed: bool = False  # the learning rate rises briefly, then falls to zero
    by_epoch: bool = False  # an epoch ends with a short batch, rather than running on into the next

    def schedule(self) -> Array:
        done = (np.arange(self.steps) + 0.5) / self.steps
        return np.minimum(done / WARM_UP_SHARE, 1 - done) if self.annealed else np.ones(self.steps)


@dataclass(frozen=True, eq=False)
class Table:
    """The sample on the device, a row each: covariates, the dose's features, and the outcome."""

    values: Tensor
    inputs: int

    def __len__(self) -> int:
        return len(self.values)

    def subset(self, rows: Array) -> "Table":
        return Table(self.values[torch.from_numpy(rows).to(self.values.device)], self.inputs)

    def columns(self, rows: Tensor | slice) -> tuple[Tensor, Tensor, Tensor]:
        chosen = (self.values[rows] if isinstance(rows, slice) else self.values.index_select(0, rows)).T
        return chosen[: self.inputs], chosen[self.inputs : -1].contiguous(), chosen[-1].contiguous()


def epoch_steps(epochs: int, rows: int, batch_size: int) -> int:
    return epochs * math.ceil(rows / batch_size)


def train(
    network: Network,
    stage: Stage,
    table: Table,
    state: State,
    *,
    weight: Array,
    settings: Array,
    rng: np.random.Generator,
    shown: bool = False,
) -> tuple[State, pd.DataFrame]:
    """Train the members in `state`, each with its row of `weight` and `settings`. Also gives their mean losses."""
    device, size = table.values.device, min(stage.batch_size, len(table))
    flat = {group: upload(values, device) for group, values in state.items()}
    updates = {move.group: move.optimiser.start(flat[move.group]) for move in stage.moves}
    weights, member_settings = upload(weight, device), upload(settings, device)
    constants = network.constants(table.values[:, : table.inputs])
    schedule = upload(stage.schedule(), device)

    # A replayed step finds its batch, and files its losses, by a counter that lives on the device.
    counter = torch.zeros(1, dtype=torch.long, device=device)
    orders = torch.zeros(STEPS_A_BLOCK, size, dtype=torch.long, device=device)
    noises = schedule.new_zeros(STEPS_A_BLOCK, network.noise_draws, size)
    history: dict[str, Tensor] = {}

    def step() -> None:
        place = counter % STEPS_A_BLOCK
        order = orders.index_select(0, place)[0]
        rows, present = order.clamp(min=0), (order >= 0).float()
        batch_weight = weights.index_select(1, rows) * present
        noise = noises.index_select(0, place)[0]
        batch = Batch(*table.columns(rows), rows, present, batch_weight, member_settings, noise)
        for move in stage.moves:
            leaf = flat[move.group].detach().requires_grad_()
            objective, parts = move.loss(network.unpack(flat | {move.group: leaf}) | constants, batch)
            (gradient,) = torch.autograd.grad(objective.sum(), leaf)
            for name, part in parts.items():
                if name not in history:
                    history[name] = torch.zeros_like(schedule)
                history[name].index_copy_(0, counter, part.detach().mean(0, keepdim=True))
            updates[move.group](gradient, schedule.index_select(0, counter))
        counter.add_(1)

    replay, batches = Replayed(step, device), _batches(len(table), size, stage.by_epoch, rng)
    with progress_bar(stage.steps, "Training", shown) as bar:
        for start in range(0, stage.steps, STEPS_A_BLOCK):
            count = min(STEPS_A_BLOCK, stage.steps - start)
            _send(np.array(list(itertools.islice(batches, count))), orders[:count])
            _send(rng.random(tuple(noises.shape), dtype=np.float32), noises)
            for _ in range(count):
                replay()
            bar.update(count)
    trained = {group: download(values) for group, values in flat.items()}
    return trained, _thinned(pd.DataFrame({name: download(losses) for name, losses in history.items()}))


def _batches(rows: int, size: int, by_epoch: bool, rng: np.random.Generator) -> Iterator[Array]:
    """Row numbers, with -1 for padding, so that every batch has the same shape."""
    waiting = np.empty(0, dtype=np.int64)
    while True:
        waiting = np.r_[waiting, rng.permutation(rows), np.full(-rows % size if by_epoch else 0, -1)]
        whole = len(waiting) // size * size
        yield from waiting[:whole].reshape(-1, size)
        waiting = waiting[whole:]


def _send(values: Array, target: Tensor) -> None:
    """From pinned memory, the copy joins the device's queue and neither side waits."""
    if values.size:
        source = torch.from_numpy(values)
        target.copy_(source.pin_memory() if target.is_cuda else source, non_blocking=True)


def _thinned(losses: pd.DataFrame) -> pd.DataFrame:
    """Means over runs of steps, indexed by each run's last step."""
    ends = np.linspace(0, len(losses), HISTORY_POINTS + 1).round().astype(int)
    last = ends[np.searchsorted(ends, np.arange(len(losses)), side="right")]
    return losses.astype(float).groupby(last).mean().rename_axis("Step")
