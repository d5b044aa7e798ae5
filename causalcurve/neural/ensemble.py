"""Trained networks, held as NumPy arrays, and what can be read from them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import CubicSpline, PchipInterpolator
from torch import Tensor

from causalcurve.core.arrays import Array
from causalcurve.data.sample import Sample
from causalcurve.neural.device import download, upload, working_on
from causalcurve.neural.encoding import Encoding, snapped
from causalcurve.neural.network import Network, Parameters, State
from causalcurve.neural.trainer import Table

NODES = np.linspace(0, 1, 65)  # several to each of the network's splines
CHUNK_CELLS = {"cpu": 2**19, "cuda": 2**26}  # a processor's cache, and enough to fill a GPU


def build_table(sample: Sample, encoding: Encoding, network: Network, device: torch.device) -> Table:
    width = network.inputs + len(network.features(NODES)) + 1
    values = torch.empty(len(sample), width, dtype=torch.float32, device=device)
    for rows in sample.chunks:
        dose = network.features(encoding.dose(rows.dose)).T
        part = np.column_stack([encoding.covariates(rows.covariates.dense()), dose, encoding.outcome(rows.outcome)])
        values[int(rows.position[0]) : int(rows.position[-1]) + 1] = upload(part, device)
    return Table(values, network.inputs)


@dataclass(frozen=True, eq=False)
class Curves:
    """Curves known at the nodes and then at the mass points, and interpolated with a continuous slope."""

    encoding: Encoding
    values: Array
    jumps: bool

    def __call__(self, at: Array, deriv: int) -> Array:
        if not len(self.values):
            return np.empty((0, len(at)))
        transform = self.encoding.transform
        spline = (PchipInterpolator if self.jumps else CubicSpline)(NODES, self.values[..., : len(NODES)], axis=-1)
        inside = np.clip(at, *transform.x[[0, -1]])
        if deriv:
            return spline(transform(inside), 1) * transform(inside, 1)
        values = spline(transform(inside))
        for number, mass_point in enumerate(self.encoding.mass_points):
            values[..., at == mass_point] = self.values[..., len(NODES) + number, None]
        return values


@dataclass(frozen=True, eq=False)
class Ensemble:
    network: Network
    encoding: Encoding
    state: State
    settings: Array  # member, setting

    def __len__(self) -> int:
        return len(self.settings)

    def __getitem__(self, members: Array) -> "Ensemble":
        state = {group: values[members] for group, values in self.state.items()}
        return Ensemble(self.network, self.encoding, state, self.settings[members])

    def __call__(self, covariates: Array, at: Array) -> Array:
        """Each row's mean outcome at each dose, averaged over the members. It needs no GPU."""
        means = np.empty((len(covariates), len(at)))
        with working_on("cpu") as device:
            p, doses = self._parameters(device), upload(self.network.features(self.encoding.dose(at)), device)
            for rows in self._chunks(len(covariates), device):
                representation = self.network.represent(p, upload(self.encoding.covariates(covariates[rows]).T, device))
                for number, mean in enumerate(self._means(p, representation, doses)):
                    means[rows, number] = download(mean.mean(0))
        return self.encoding.restore(means)

    def curves(self, table: Table, weight: Array) -> Array:
        """Each member's mean outcome over its weighted rows, at the doses that `Curves` takes."""
        device, network = table.values.device, self.network
        doses = upload(network.features(np.r_[snapped(NODES), self.encoding.dose(self.encoding.mass_points)]), device)
        p, shares = self._parameters(device), upload(weight / weight.sum(axis=-1, keepdims=True), device)
        totals = shares.new_zeros(len(self), doses.shape[1])
        for rows in self._chunks(len(table), device):
            representation, share = network.represent(p, table.columns(rows)[0]), shares[:, rows]
            if network.affine:
                mass = share.sum(-1, keepdim=True)
                representation, share = representation @ (share / mass.clamp(min=1e-30))[..., None], mass
            totals += torch.stack([(mean * share).sum(-1) for mean in self._means(p, representation, doses)], 1)
        return self.encoding.restore(download(totals))

    def factual(self, table: Table) -> tuple[Tensor, Tensor]:
        """Each member's prediction on the link's scale, and log weight, for each row at its own dose."""
        device, network = table.values.device, self.network
        p, settings = self._parameters(device), upload(self.settings, device)
        etas, log_weights = [], []
        for rows in self._chunks(len(table), device):
            covariates, dose, _ = table.columns(rows)
            representation = network.represent(p, covariates)
            etas.append(network.respond(p, representation, dose))
            log_weights.append(network.log_weights(p, representation, dose, settings))
        return torch.cat(etas, 1), torch.cat(log_weights, 1)

    def _parameters(self, device: torch.device) -> Parameters:
        return self.network.unpack({group: upload(values, device) for group, values in self.state.items()})

    def _means(self, p: Parameters, representation: Tensor, doses: Tensor) -> Iterator[Tensor]:
        return (self.network.mean(self.network.respond(p, representation, dose)) for dose in doses.split(1, dim=1))

    def _chunks(self, rows: int, device: torch.device) -> list[slice]:
        size = max(CHUNK_CELLS[device.type] // (len(self) * self.network.width + self.network.inputs), 64)
        return [slice(start, start + size) for start in range(0, rows, size)]
