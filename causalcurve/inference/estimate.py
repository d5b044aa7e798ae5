"""Values at some points, with each unit's influence on them. Estimates compose, and the covariance is taken last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from causalcurve.core.arrays import Array
from causalcurve.inference.clusters import joint_root


@dataclass(frozen=True, eq=False)
class Estimate:
    """Each of `influence`, `bias` and `between` has rows shaped like `values`, whose cross-product is a covariance.

    `influence` has a row for each of the `units`: clusters, rows or bootstrap refits. Where no other estimate shares
    them, `units` is None, and the rows may be fewer ones with the same cross-product.
    """

    values: Array
    influence: Array
    bias: Array  # the allowance for smoothing bias
    between: Array  # imputed copies
    df_complete: float = np.inf  # the degrees of freedom, were no value imputed
    units: Array | None = None  # in order

    @classmethod
    def from_influence(
        cls,
        values: Array,
        influence: Array | None = None,
        bias: Array | None = None,
        df_resid: float = np.inf,
        units: Array | None = None,
    ) -> "Estimate":
        none = np.empty((0, *values.shape))
        return cls(
            values, none if influence is None else influence, none if bias is None else bias, none, df_resid, units
        )

    @classmethod
    def stack(cls, parts: Sequence["Estimate"]) -> "Estimate":
        """Vectors of one length, along a new first axis. They are correlated only through the units that they share."""
        values = np.array([part.values for part in parts])
        units, influences = [part.units for part in parts if part.units is not None], [p.influence for p in parts]
        shared = len(units) == len(parts) > 1
        influence = joint_root(units, influences) if shared else block_diag(*influences)
        bias = block_diag(*(part.bias for part in parts))
        influence, bias = (root.reshape(-1, *values.shape) for root in (influence, bias))
        return cls.from_influence(values, influence, bias, min(part.df_complete for part in parts))

    @classmethod
    def pool(cls, copies: Sequence["Estimate"]) -> "Estimate":
        """Rubin's rules: the mean, with covariance W + (1 + 1/m) B."""
        if (count := len(copies)) == 1:
            return copies[0]
        values = np.array([copy.values for copy in copies])
        influence, bias = (
            np.concatenate(roots) / np.sqrt(count)
            for roots in zip(*((copy.influence, copy.bias) for copy in copies), strict=True)
        )
        between = (values - values.mean(axis=0)) * np.sqrt((1 + 1 / count) / (count - 1))
        return cls(values.mean(axis=0), influence, bias, between, float(np.mean([c.df_complete for c in copies])))

    def map(self, linear: Callable[[Array], Array]) -> "Estimate":
        """`linear` takes an array of many rows shaped like `values`, and maps each."""
        roots = self.influence, self.bias, self.between
        mapped = linear(np.concatenate([self.values[None], *roots]))
        influence, bias, between = np.split(mapped[1:], np.cumsum(list(map(len, roots)))[:-1])
        return replace(self, values=mapped[0], influence=influence, bias=bias, between=between)

    def delta(self, values: Array, gradient: Array) -> "Estimate":
        """The delta method, from a function's values and derivative at each point."""
        return replace(self.map(lambda rows: rows * gradient), values=values)

    def __getitem__(self, index: int) -> "Estimate":
        return self.map(lambda rows: rows[:, index])

    def __matmul__(self, matrix: Array) -> "Estimate":
        return self.map(lambda rows: rows @ matrix)

    @cached_property
    def cov_root(self) -> Array:
        """Rows R, with the points side by side, whose cross-product R'R is the whole covariance."""
        return np.concatenate([self.influence, self.bias, self.between]).reshape(-1, self.values.size)

    @cached_property
    def std_error(self) -> Array:
        return np.linalg.norm(self.cov_root, axis=0).reshape(self.values.shape)

    @property
    def imputed_share(self) -> Array:
        """Of each value's variance."""
        return np.sum(self.between**2, axis=0) / np.maximum(self.std_error**2, 1e-300)

    @property
    def df_resid(self) -> Array:
        """For each value. Under imputation, Barnard and Rubin's (1999)."""
        complete = self.df_complete
        if not len(self.between):
            return np.full(self.values.shape, complete)
        share = np.minimum(self.imputed_share, 1 - 1e-3)
        observed = (complete + 1) / (complete + 3) * complete * (1 - share)
        return 1 / (share**2 / (len(self.between) - 1) + 1 / observed)

    @property
    def df_joint(self) -> float:
        """For a band or a test of all the values."""
        return float(self.df_resid.min())
