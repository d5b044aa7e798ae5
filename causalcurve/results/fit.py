"""The estimated dose-response curve, with what produced it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from causalcurve.balancing.diagnostics import effective_sizes
from causalcurve.errors import CausalCurveError
from causalcurve.inference.resampling import bootstrap
from causalcurve.options import check_whole, checked
from causalcurve.report.summary import Table, estimate_table
from causalcurve.results import facts
from causalcurve.results.curve import Curve
from causalcurve.results.weights import Weights

MOST_REFITS = 100_000


class Fit(Curve):
    """What `dose_response` returns: the mean outcome if every unit had a given dose."""

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return len(self._analysis.sample)

    @property
    def weights(self) -> pd.Series:
        """The method's weights on the input's index. See `Weights.weights`."""
        return self._weights().weights

    def balance(self) -> pd.DataFrame:
        """Each covariate's correlation with the dose, ``before`` and ``after`` weighting.

        `HiranoImbens` has no weights, and gives its paper's t statistics by dose group instead.
        """
        return (self._analysis.estimate.balance or self._weights().balance)()

    def glance(self) -> pd.DataFrame:
        """One row that describes the fit."""
        analysis = self._analysis
        sample, replicates = analysis.sample, analysis.replicates
        row = {
            "method": analysis.method,
            "family": sample.family.name,
            "nobs": len(sample),
            "n_dropped": len(sample.ledger.used) - len(sample),
            "n_clusters": sample.units if sample.clustered else None,
            "ess": effective_sizes(analysis.estimate.weighted or sample)[1],
            "inference": "bootstrap" if replicates else "influence function",
            "n_refits": replicates.count if replicates else 0,
            "n_failed": replicates.failed if replicates else 0,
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
        analysis = self._analysis
        seed = analysis.seed if seed is None else seed
        check_whole("n", n, 2, MOST_REFITS)
        check_whole("seed", seed, 0)
        if workers is not None:
            check_whole("workers", workers, 1)
        sample, shown = analysis.sample, analysis.progress
        replicates = bootstrap(sample, analysis.estimate, n, seed, workers=workers or -1, shown=shown)
        return Fit(replace(analysis, requested=replicates))

    @checked
    def plot_history(self, ax: Any = None) -> Any:
        """Draw a network's losses over its training, and return the matplotlib axes."""
        from causalcurve.report.plots import plot_history

        if self._analysis.estimate.history is None:
            raise CausalCurveError(f"{self._analysis.method} trains no network, so it has no training history.")
        return plot_history(ax, self._analysis.estimate.history)

    def _weights(self) -> Weights:
        analysis = self._analysis
        if analysis.estimate.weighted is None:
            raise CausalCurveError(f'{analysis.method} does not weight the rows. For weights, use "ebal".')
        return Weights(analysis.estimate.weighted, analysis.method, analysis.estimate.facts)

    def _facts(self) -> dict[str, str]:
        weighted = self._analysis.estimate.weighted
        return super()._facts() | (facts.about_weights(weighted) if weighted else {})

    def _tables(self, level: float) -> list[Table]:
        with suppress(CausalCurveError):  # a grid with no observed dose in its range has no average slope
            return [estimate_table("Marginal effect", "", self.average_slope(level), level)]
        return []
