"""Balancing weights and their diagnostics."""

from typing import Any

from causalcurve.report.summary import Displayed, Summary
from causalcurve.results import facts
from causalcurve.results.checks import NONLINEAR_NOTE, Diagnostics
from causalcurve.results.results import Results


class Weights(Displayed, Diagnostics):
    """What `balance_weights` returns: the weights, with the same diagnostics as a `Fit`.

    Examples
    --------
    >>> import causalcurve as cc
    >>> found = cc.balance_weights("~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs())
    >>> bool(found.ess < found.nobs)
    True
    """

    def __init__(self, results: Results) -> None:
        self._results = results

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._results.sample.meta.used

    @property
    def ess(self) -> float:
        """Kish's effective sample size, under these weights times the sampling weights."""
        return float(self._weighted(self._results.first).effective_sizes()[1])

    @property
    def grid(self) -> Any:
        """The doses at which overlap is shown by default."""
        return self._results.unit.shown(self._results.grid.copy())

    def summary(self) -> Summary:
        """The sample, the effective sample size and the balance table.

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and converts to Markdown or LaTeX.

        Examples
        --------
        >>> import causalcurve as cc
        >>> cc.balance_weights("~ dose(smkintensity82_71) + age", cc.datasets.nhefs()).summary().title
        'Balancing weights'
        """
        return Summary("Balancing weights", self._about(), [self._balance_table()], [NONLINEAR_NOTE])

    def _about(self) -> dict[str, str]:
        lines = facts.about_results(self._results) | facts.about_weights(self._results.first)
        lines.pop("Mass points", None)  # which only a curve treats apart
        return lines | facts.about_warnings(self._results.warnings)
