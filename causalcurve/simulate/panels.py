"""A panel with staggered adoption of a dose, and known effects."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from causalcurve.core.arrays import Array
from causalcurve.errors import CausalCurveError, quoted
from causalcurve.options import as_numbers, check_between, check_whole, checked
from causalcurve.simulate.simulation import Simulation, generator

GROWTH = 0.25  # of the effect, in each period after adoption
TOP_DOSE = 2


@dataclass(frozen=True, eq=False)
class PanelSimulation(Simulation):
    """A long frame, its formula, and the true values of what `did` estimates.

    Parameters
    ----------
    name : str
        Of the design.
    data : DataFrame
        The panel.
    curve : callable
        The true effect, as a function of an array of doses.
    formula : str
        One that names every covariate that trends follow.
    average_effect : float
        Over the treated units.
    average_slope : float
        Likewise.
    event_study : Series
        The average effect, by event time.

    Examples
    --------
    >>> import causalcurve as cc
    >>> cc.simulate.panel(100).event_study.loc[-1:1].round(2).tolist()
    [0.0, 0.91, 1.14]
    """

    average_effect: float = field(kw_only=True)
    average_slope: float = field(kw_only=True)
    event_study: pd.Series = field(kw_only=True, repr=False)

    @property
    def _doses(self) -> pd.Series:
        return self.data.d


@checked
def panel(
    n: int = 1000,
    seed: int = 0,
    *,
    periods: int = 6,
    cohorts: Sequence[int] = (3, 4, 6),
    untreated: float = 0.25,
    confounded: bool = False,
    clusters: int | None = None,
    missing: float = 0,
) -> PanelSimulation:
    """Units that adopt a dose at different times. Its effect after k periods is (1 + k/4)(sin 2d + d/2).

    Parameters
    ----------
    n : int
        The number of units.
    seed : int
        Fixes the draw.
    periods : int
        The number of periods, which count from 1.
    cohorts : sequence of int
        The periods in which units adopt, each as likely as another.
    untreated : float
        The share of units that never do.
    confounded : bool
        Let trends follow ``x1`` and ``x2`` non-linearly, and let those sway who is treated and with what dose.
    clusters : int, optional
        Put the units in so many clusters, each of which adopts as one and has shocks of its own.
    missing : float
        The share of rows that are removed, at random.

    Returns
    -------
    PanelSimulation
        The columns are ``id``, ``year``, ``g`` (the first treated year, or 0), ``d`` (0 until then, and afterwards
        uniform from 0 to 2), ``y``, ``x1``, ``x2`` and, if there are any, ``cluster``.

    Examples
    --------
    >>> design = panel(100)
    >>> design.formula, design.data.shape
    ('y ~ dose(d)', (600, 7))
    """
    rng, starts = generator(n, seed), np.unique(as_numbers("cohorts", cohorts))
    check_whole("periods", periods, 2)
    check_between("untreated", untreated, 0, 1, ends="[)")
    check_between("missing", missing, 0, 1, ends="[)")
    if not np.isin(starts, np.arange(2, periods + 1)).all():
        raise CausalCurveError(f"cohorts must be periods from 2 to {periods}, not {quoted(cohorts)}.")
    if clusters is not None:
        check_whole("clusters", clusters, 2, n)
    count, year = clusters or n, np.arange(1, periods + 1)
    cluster = np.arange(n) % count

    # The treated's x1 is standard normal, so their doses are uniform whether or not it sways them.
    treated = (rng.random(count) >= untreated)[cluster]
    start, sway = np.where(treated, rng.choice(starts, count)[cluster], 0), 0.5 * confounded
    x1, x2 = rng.standard_normal(n) - sway * ~treated, 1.0 * (rng.random(n) < 0.5 - 0.3 * sway * ~treated)
    dose = TOP_DOSE * special.ndtr(sway * x1 + np.sqrt(1 - sway**2) * rng.standard_normal(n))
    since = np.where(treated[:, None], year - start[:, None], -1)
    trend = 0.3 + sway * (np.sin(1.5 * x1) + 0.4 * x1**2 + 0.5 * x1 * x2)
    y = (rng.standard_normal(n) + dose * treated)[:, None] + trend[:, None] * year + rng.standard_normal((n, periods))
    y += (since >= 0) * (1 + GROWTH * since) * _response(1, dose)[:, None]
    if clusters is not None:
        y += 0.3 * rng.standard_normal((count, periods)).cumsum(axis=1)[cluster]

    columns = {"id": np.arange(1, n + 1)[:, None], "year": year, "g": start.astype(int)[:, None]}
    columns |= {"d": (since >= 0) * dose[:, None], "y": y, "x1": x1[:, None], "x2": x2[:, None]}
    columns |= {} if clusters is None else {"cluster": cluster[:, None] + 1}
    data = pd.DataFrame({name: np.broadcast_to(values, y.shape).flatten() for name, values in columns.items()})
    data = data[rng.random(len(data)) >= missing].reset_index(drop=True)

    # With no untreated units, effects are seen only until the last cohort adopts.
    last = periods if untreated or len(starts) == 1 else starts[-1] - 1
    size = float(np.mean(1 + GROWTH * (last - starts[starts <= last]) / 2))
    mean = (1 - np.cos(2 * TOP_DOSE)) / (2 * TOP_DOSE) + TOP_DOSE / 4
    times = pd.RangeIndex(1 - periods, periods - 1, name="event_time")
    return PanelSimulation(
        "panel",
        data,
        partial(_response, size),
        "y ~ dose(d) + x1 + x2" if confounded else "y ~ dose(d)",
        average_effect=float(size * mean),
        average_slope=float(_response(size, np.array(TOP_DOSE)) / TOP_DOSE),
        event_study=pd.Series(np.where(times < 0, 0, (1 + GROWTH * times) * mean), times),
    )


def _response(size: float, dose: Array) -> Array:
    return size * (np.sin(2 * dose) + dose / 2)
