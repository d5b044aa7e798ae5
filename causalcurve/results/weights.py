"""Balancing weights and their diagnostics."""

import numpy as np
import pandas as pd

from causalcurve.balancing.diagnostics import correlations, effective_sizes
from causalcurve.core.sample import Sample
from causalcurve.report.summary import Displayed, Summary, balance_table
from causalcurve.results import facts


class Weights(Displayed):
    """What `balance_weights` returns."""

    def __init__(self, weighted: Sample, method: str, about: dict[str, str]) -> None:
        self._sample = weighted
        self._method = method
        self._about = about

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return len(self._sample)

    @property
    def ess(self) -> float:
        """Kish's effective sample size, under these weights times the sampling weights."""
        return float(effective_sizes(self._sample)[1])

    @property
    def weights(self) -> pd.Series:
        """A weight for each row of the input, on its index, and NaN where the row was dropped.

        They exclude the sampling weights, and have mean 1 under them.
        """
        ledger, rows = self._sample.ledger, self._sample.rows
        values = np.full(len(ledger.used), np.nan)
        values[ledger.used] = rows.balancing / rows.mass.mean()
        return pd.Series(values, index=ledger.index, name="weight")

    def balance(self) -> pd.DataFrame:
        """Each covariate's Pearson correlation with the dose, ``before`` and ``after`` weighting."""
        before, after = correlations(self._sample)
        return pd.DataFrame({"term": self._sample.terms, "before": before, "after": after})

    def summary(self) -> Summary:
        """The sample, the effective sample size and the balance table, as text, HTML or LaTeX."""
        about = {"Method": self._method} | self._about
        lines = facts.about_sample(self._sample, about) | facts.about_weights(self._sample)
        return Summary("Balancing weights", lines, [balance_table(self.balance())], [])
