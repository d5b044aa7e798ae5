"""The estimated dose-response curve, with what produced it."""

from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.errors import CausalCurveError
from causalcurve.options import check_whole, checked
from causalcurve.report.plots import plot_history
from causalcurve.results import facts
from causalcurve.results.analysis import Analysis
from causalcurve.results.curve import Curve
from causalcurve.results.diagnosed import Diagnosed, Subject
from causalcurve.results.view import View

MOST_REFITS = 100_000
MOST_WORKERS = 10_000


class Fit(Curve, Diagnosed):
    """What `dose_response` returns: the mean outcome if every unit had a given dose.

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

    def __init__(self, view: View) -> None:
        super().__init__(view)
        self._by = view.study.by
        self._method = view.study.method
        self._grid = view.study.grid

    @property
    def nobs(self) -> int:
        """The number of rows used, with any copies."""
        return self._study.sample.meta.used

    def glance(self) -> pd.DataFrame:
        """One row that describes the fit. Effective sizes are summed over groups; refits are the worst group's."""
        sample, analyses = self._study.sample, self._study.ready.analyses
        refits = [analysis.replicates for analysis in analyses if analysis.replicates]
        row = {
            "method": self._method,
            "family": sample.family.name,
            "nobs": sample.meta.used,
            "n_dropped": sample.meta.given - sample.meta.used,
            "n_clusters": sample.units if sample.clustered else None,
            "ess": sum((analysis.estimate.weighted or analysis.sample).effective_sizes()[1] for analysis in analyses),
            "inference": "bootstrap" if refits else "influence function",
            "n_refits": min((replicates.count for replicates in refits), default=0),
            "n_failed": max((replicates.failed for replicates in refits), default=0),
        }
        return pd.DataFrame([row])

    @checked
    def bootstrap(self, n: int = 999, seed: int | None = None, *, workers: int | None = None) -> "Fit":
        """The same curve, with standard errors from refitting every stage on reweighted rows or clusters.

        Parameters
        ----------
        n
            The number of refits. Those that fail are counted in the summary and in `glance`.
        seed
            By default, the fit's own.
        workers
            How many cores to use. By default, all. The result does not depend on it.
        """
        seed = self._study.seed if seed is None else seed
        check_whole("n", n, 2, MOST_REFITS)
        check_whole("seed", seed, 0)
        if workers is not None:
            check_whole("workers", workers, 1, MOST_WORKERS)
        return Fit(View(self._study.bootstrap(n, seed, workers or -1)))

    @checked
    def predict(
        self, newdata: Any, at: ArrayLike | None = None, *, average: bool = False, weights: str | None = None
    ) -> pd.DataFrame:
        """The outcome model's mean outcome for new rows, at each dose. It has no intervals.

        Parameters
        ----------
        newdata
            A frame with the formula's covariates, and the ``by`` column if there is one.
        at
            Doses inside the observed range. By default, the grid.
        average
            Give the mean over the rows: the curve of a new population.
        weights
            The column that holds sampling weights for that mean.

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
        doses = self._view.doses(at)
        return (
            predict_average(self._study, newdata, doses, weights) if average else predict(self._study, newdata, doses)
        )

    @checked
    def plot_history(self, ax: Any = None) -> Any:
        """Draw a network's losses over its training, and return the matplotlib axes."""
        history = self._study.analyses[0].estimate.history
        if history is None:
            raise CausalCurveError(f"{self._method} trains no network, so it has no training history.")
        if self._by:
            raise CausalCurveError("Each group has its own network. Pick one first, with group().")
        return plot_history(ax, history)

    def _subjects(self) -> dict[Any, Subject]:
        def subject(analysis: Analysis) -> Subject:
            estimate = analysis.estimate
            return Subject(
                analysis.part,
                estimate.weighted,
                analysis.population,
                lambda: analysis.support,
                estimate.mass_points,
                estimate.balance,
            )

        return {label: subject(analysis) for label, analysis in self._study.groups.items()}

    def _about(self) -> dict[str, str]:
        def about_weights(analysis: Analysis) -> dict[str, str]:
            weighted, modelled = analysis.estimate.weighted, analysis.estimate.model is not None
            return facts.about_weights(weighted, modelled=modelled) if weighted else {}

        return super()._about() | facts.in_each(self._study, about_weights)
