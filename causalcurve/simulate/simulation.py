"""A simulated sample with a known curve."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array
from causalcurve.options import check_whole, checked

FORMULA = "y ~ dose(t) + ."


@dataclass(frozen=True, eq=False)
class Simulation:
    """A frame with the columns y, t, x1, x2, ..., its formula, and the true dose-response curve.

    Parameters
    ----------
    name : str
        Of the design.
    data : DataFrame
        The sample.
    curve : callable
        The true curve, as a function of an array of doses.
    formula : str
        One that names every confounder.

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
        """A design of your own.

        Parameters
        ----------
        name : str
            Of the design.
        y : ndarray
            The outcomes.
        t : ndarray
            The doses.
        x : ndarray
            The covariates, a column each.
        curve : callable
            The true curve.

        Returns
        -------
        Simulation
            The frame, its formula and the true curve.

        Examples
        --------
        >>> t = np.linspace(0, 1, 20)
        >>> list(Simulation.from_arrays("line", t, t, np.ones((20, 1)), lambda t: t).data)
        ['y', 't', 'x1']
        """
        covariates = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(x.shape[1])], copy=False)
        return cls(name, pd.concat([pd.DataFrame({"y": y, "t": t}), covariates], axis=1), curve)

    @checked
    def truth(self, at: ArrayLike) -> Array:
        """The true mean outcome at these doses.

        Parameters
        ----------
        at : array_like
            Doses.

        Returns
        -------
        ndarray
            A value for each.

        Examples
        --------
        >>> import causalcurve as cc
        >>> cc.simulate.hirano_imbens(100).truth([0, 1])
        array([2.  , 1.25])
        """
        return self.curve(np.array(at, dtype=float, ndmin=1))

    @checked
    def true_slope(self, at: ArrayLike) -> Array:
        """The true marginal effect at these doses.

        Parameters
        ----------
        at : array_like
            Doses.

        Returns
        -------
        ndarray
            A value for each.

        Examples
        --------
        >>> import causalcurve as cc
        >>> cc.simulate.colangelo_lee(100).true_slope([0, 1]).round(2)
        array([1.2, 3.2])
        """
        doses, step = np.asarray(at, dtype=float), 1e-5 * self._doses.std()
        return (self.truth(doses + step) - self.truth(doses - step)) / (2 * step)

    @property
    def _doses(self) -> pd.Series:
        return self.data.t


def generator(n: int, seed: int) -> np.random.Generator:
    check_whole("n", n, 1)
    check_whole("seed", seed, 0)
    return np.random.default_rng(seed)
