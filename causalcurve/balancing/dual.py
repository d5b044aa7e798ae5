"""A balancing programme's dual, whose size is that of the constraints and not of the rows."""

import numpy as np

from causalcurve.balancing.columns import Columns
from causalcurve.balancing.programme import Programme
from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.data.sample import Sample


class Dual:
    def __init__(self, sample: Sample, programme: Programme) -> None:
        constraints, self.divergence, self._rows = programme.constraints, programme.divergence, len(sample)
        self._blocks = sample.chunks.map(
            lambda rows: (constraints.columns(rows), np.atleast_2d(rows.weight)), cells=len(sample) * constraints.width
        )
        totals, least = zip(*self._blocks.collect(lambda block: (block[0].sums(block[1]), block[1].min())), strict=True)
        self.targets = constraints.targets(np.sum(totals, axis=0) / self._rows)
        self.unbounded = self.divergence.lowest(min(self.divergence.cap, self._rows / max(min(least), 1e-12)))

    def evaluate(self, replicates: Array, multipliers: Array) -> tuple[Array, Array]:
        """The objective and its gradient, which is the imbalance."""

        def sums(block: tuple[Columns, Array]) -> tuple[Array, Array]:
            columns, base = block[0], block[1] if len(replicates) == len(block[1]) else block[1][replicates]
            index = columns.index(multipliers)
            weight = self.divergence.weight(index)
            potential = np.vecdot(self.divergence.potential(index, weight), base)
            weight *= base
            return potential, columns.sums(weight)

        (potential, totals), targets = self._blocks.total(sums), self.targets[replicates]
        return potential / self._rows - np.vecdot(targets, multipliers), totals / self._rows - targets

    def hessian(self, replicate: int, multipliers: Array) -> Array:
        def sums(block: tuple[Columns, Array]) -> Array:
            columns, base = block
            weight = self.divergence.weight(columns.index(multipliers))
            return weighted_gram(columns.matrix(), base[replicate] * weight * self.divergence.response(weight))

        return self._blocks.total(sums) / self._rows
