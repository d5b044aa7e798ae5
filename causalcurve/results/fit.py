"""The estimated dose-response curve, with what produced it."""

from dataclasses import replace
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.errors import CausalCurveError
from causalcurve.options import check_jobs, check_whole, checked
from causalcurve.report.plots import plot_history
from causalcurve.results import facts
from causalcurve.results.checks import Diagnostics
from causalcurve.results.curve import Curve

MOST_REFITS = 100_000  # a hundred times the usual


class Fit(Curve, Diagnostics):
    """What `dose_response` returns: the mean outcome if every unit had a given dose.

    Notes
    -----
    A fit is the `Curve` of the level, and has all its methods. It also has the diagnostics, predictions and the
    bootstrap. It is never changed, and keeps its own copy of the rows.

    Examples
    --------
    >>> import causalcurve as cc
    >>> formula, nhefs = "wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs()
    >>> fit = cc.dose_response(formula, nhefs, "ebal")
    >>> list(fit.tidy(at=[-10, 0]))
    ['dose', 'estimate', 'std_error', 'conf_low', 'conf_high', 'band_low', 'band_high']
    >>> len(fit.weights) == fit.nobs
    True
    """

    @property
    def nobs(self) -> int:
        """The number of rows used, with any copies."""
        return self._results.sample.meta.used

    @property
    def imputations(self) -> list["Fit"]:
        """The fit of each imputed copy of the data. Without imputation, this fit alone."""
        results = self._results
        return [
            Fit(replace(results, copies=[groups], wholes=results.wholes[number:]), self._estimand)
            for number, groups in enumerate(results.copies)
        ]

    def glance(self) -> pd.DataFrame:
        """One row that describes the fit. Effective sizes are summed over groups; refits are the worst group's.

        Returns
        -------
        DataFrame
            The method, the family, the numbers of rows and clusters, the effective sample size and the kind of
            inference.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.glance().inference[0]
        'influence function'
        """
        sample, groups = self._results.sample, self._results.all_groups
        refits = [group.replicates for group in groups if group.replicates]
        row = {
            "method": self._results.method,
            "family": sample.family.name,
            "nobs": sample.meta.used,
            "n_dropped": sample.meta.given - sample.meta.used,
            "n_clusters": sample.units if sample.clustered else None,
            "ess": sum((group.fitted.weighted or group.sample).effective_sizes()[1] for group in groups)
            / len(self._results.copies),
            "inference": "bootstrap" if refits else "influence function",
            "n_refits": min((replicates.count for replicates in refits), default=0),
            "n_failed": max((replicates.failed for replicates in refits), default=0),
        }
        return pd.DataFrame([row])

    @checked
    def bootstrap(
        self, n: int = 999, seed: int | None = None, *, n_jobs: int | None = None, workers: int | None = None
    ) -> "Fit":
        """The same curve, with standard errors from refitting every stage on reweighted rows or clusters.

        Parameters
        ----------
        n : int
            The number of refits. Those that fail are counted in the summary and in `glance`.
        seed : int, optional
            By default, the fit's own.
        n_jobs : int, optional
            The number of cores to use, where -1 is all. By default, the fit's own `n_jobs`, or else all. The result
            does not depend on it.
        workers : int, optional
            Another name for `n_jobs`.

        Returns
        -------
        Fit
            A new one, with the same estimates.

        Notes
        -----
        Each row or cluster gets an exponential weight, which never loses a rare category or puts one row in two folds.
        Each imputed copy is refitted `n` times.

        References
        ----------
        Rubin (1981). The Bayesian bootstrap. Annals of Statistics.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.bootstrap(50).glance().n_refits.item()
        50
        """
        seed = self._results.seed if seed is None else seed
        check_whole("n", n, 2, MOST_REFITS)
        check_whole("seed", seed, 0)
        check_jobs("n_jobs", n_jobs)
        check_jobs("workers", workers)
        own = self._results.first.run
        run = replace(own, seed=seed, n_jobs=n_jobs or workers or own.n_jobs or -1)
        refitted = self._results.with_groups(lambda group: replace(group, run=run, refits=n))
        for group in refitted.all_groups:
            _ = group.replicates
        return Fit(refitted, self._estimand)

    @checked
    def predict(
        self, newdata: Any, at: ArrayLike | None = None, *, average: bool = False, weights: str | None = None
    ) -> pd.DataFrame:
        """The outcome model's mean outcome for new rows, at each dose. It has no intervals.

        Parameters
        ----------
        newdata : DataFrame
            A frame with the formula's covariates, and the ``by`` column if there is one.
        at : array_like, optional
            Doses inside the observed range. By default, the grid.
        average : bool
            Give the mean over the rows: the curve of a new population.
        weights : str, optional
            The column that holds sampling weights for that mean. For a rate or a share, each row also counts by its
            exposure, unless `newdata` lacks that and these weights stand in for it.

        Returns
        -------
        DataFrame
            A row for each of `newdata`, on its index, and a column for each dose; NaN where a covariate is missing.
            With `average`, the columns ``dose`` and ``estimate``. Rows whose covariates lie far outside the fit's
            bring a warning. ``attrs["outside"]`` lists their positions; an average gains a column with their share.

        Examples
        --------
        >>> import causalcurve as cc
        >>> nhefs = cc.datasets.nhefs()
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", nhefs)
        >>> fit.predict(nhefs.head(3), at=[-10, 0]).shape
        (3, 2)
        """
        # Imported here because formulaic is slow to load.
        from causalcurve.results.prediction import predict, predict_average

        if weights is not None and not average:
            raise CausalCurveError("weights are for the mean over the rows. Pass average=True as well.")
        doses = self._doses(at)
        return (
            predict_average(self._results, newdata, doses, weights)
            if average
            else predict(self._results, newdata, doses)
        )

    @checked
    def plot_history(self, ax: Any = None) -> Any:
        """Draw a network's losses over its training.

        Parameters
        ----------
        ax : matplotlib Axes or Figure, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import causalcurve as cc
        >>> design = cc.simulate.wang(300)
        >>> ax = cc.dose_response(design.formula, design.data, cc.VCNet(steps=100, width=8)).plot_history()
        """
        history = self._results.first.fitted.history
        if history is None:
            raise CausalCurveError(f"{self._results.method} trains no network, so it has no training history.")
        if self._results.by:
            raise CausalCurveError("Each group has its own network. Pick one first, with group().")
        return plot_history(ax, history)

    def _about(self) -> dict[str, str]:
        return super()._about() | facts.in_each(self._results, facts.about_weights)
