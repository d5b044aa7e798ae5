"""A simulated sample with a known curve."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array
from causalcurve.options import check_whole

FORMULA = "y ~ dose(t) + ."


@dataclass(frozen=True, eq=False)
class Simulation:
    """A frame with the columns y, t, x1, x2, ..., its formula, and the true dose-response curve.

    Examples
    --------
    >>> import causalcurve as cc
    >>> design = cc.simulate.hirano_imbens(100)
    >>> design.formula, list(design.data)
    ('y ~ dose(t) + .', ['y', 't', 'x1', 'x2'])
    >>> design.truth([0, 1])
    array([2.  , 1.25])
    """

    name: str
    data: pd.DataFrame = field(repr=False)
    curve: Callable[[Array], Array] = field(repr=False)
    formula: str = FORMULA

    @classmethod
    def from_arrays(cls, name: str, y: Array, t: Array, x: Array, curve: Callable[[Array], Array]) -> "Simulation":
        covariates = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(x.shape[1])], copy=False)
        return cls(name, pd.concat([pd.DataFrame({"y": y, "t": t}), covariates], axis=1), curve)

    def truth(self, at: ArrayLike) -> Array:
        """The true mean outcome at these doses."""
        return self.curve(np.array(at, dtype=float, ndmin=1))

    def true_slope(self, at: ArrayLike) -> Array:
        """The true marginal effect at these doses."""
        doses, step = np.asarray(at, dtype=float), 1e-5 * self.data.t.std()
        return (self.truth(doses + step) - self.truth(doses - step)) / (2 * step)


def generator(n: int, seed: int) -> np.random.Generator:
    check_whole("n", n, 1)
    check_whole("seed", seed, 0)
    return np.random.default_rng(seed)
