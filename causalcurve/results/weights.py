"""Balancing weights and their diagnostics."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from causalcurve.data.sample import Sample
from causalcurve.nuisance.support import Support
from causalcurve.report.summary import Displayed, Summary
from causalcurve.results import facts
from causalcurve.results.diagnosed import NONLINEAR_NOTE, Diagnosed, Subject
from causalcurve.results.grids import central_grid

if TYPE_CHECKING:
    from causalcurve.formula.model_frame import ModelFrame


class Weights(Displayed, Diagnosed):
    """What `balance_weights` returns.

    Examples
    --------
    >>> import causalcurve as cc
    >>> found = cc.balance_weights("~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs())
    >>> bool(found.ess < found.nobs)
    True
    """

    def __init__(
        self, part: "ModelFrame", weighted: Sample, method: str, about: dict[str, str], warnings: Sequence[str]
    ) -> None:
        self._part = part
        self._sample = weighted
        self._method = method
        self._details = about
        self._warnings = warnings
        self._by = None
        self._grid = central_grid([weighted])

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._sample.meta.used

    @property
    def ess(self) -> float:
        """Kish's effective sample size, under these weights times the sampling weights."""
        return float(self._sample.effective_sizes()[1])

    @property
    def grid(self) -> Any:
        """The doses at which overlap is shown by default."""
        return self._sample.meta.dose_unit.shown(self._grid.copy())

    def summary(self) -> Summary:
        """The sample, the effective sample size and the balance table, as text, Markdown, HTML or LaTeX."""
        return Summary("Balancing weights", self._about(), [self._balance_table()], [NONLINEAR_NOTE])

    def _about(self) -> dict[str, str]:
        lines = facts.about_sample(self._sample, {"Method": self._method} | self._details)
        lines |= facts.about_terms(self._sample) | facts.about_population(self._part, self._sample)
        return lines | facts.about_weights(self._sample) | facts.about_warnings(self._warnings)

    def _subjects(self) -> dict[Any, Subject]:
        mass_points = self._sample.treatment.mass_points
        return {
            None: Subject(
                self._part,
                self._sample,
                self._sample,
                lambda: Support.from_sample(self._sample, mass_points),
                mass_points,
            )
        }
