"""The diagnostics that a fit and a set of weights share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalcurve.core.arrays import Array
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.nuisance.support import Support
from causalcurve.options import checked
from causalcurve.report import numbers, tables
from causalcurve.report.plots import with_dates
from causalcurve.report.summary import Summary, Table
from causalcurve.results import diagnostics, facts
from causalcurve.results.grids import read_doses
from causalcurve.results.view import stacked

if TYPE_CHECKING:
    from causalcurve.formula.model_frame import ModelFrame

NONLINEAR_NOTE = (
    "Nonlinear dependence is the largest correlation between a quadratic in the term and one in the dose. "
    "Chance alone gives about 2 over the square root of the effective sample size."
)


@dataclass(frozen=True, eq=False)
class Subject:
    """One group, as the diagnostics see it."""

    part: "ModelFrame"
    weighted: Sample | None
    population: Sample | None
    support: Callable[[], Support]
    mass_points: Array
    own_balance: Callable[[], pd.DataFrame] | None = None


class Diagnosed(ABC):
    _by: str | None
    _method: str
    _grid: Array

    @abstractmethod
    def _subjects(self) -> dict[Any, Subject]: ...

    @abstractmethod
    def _about(self) -> dict[str, str]: ...

    @property
    def weights(self) -> pd.Series:
        """A weight for each row of the input, on its index, and NaN where the row was dropped.

        They exclude the sampling weights, and have mean 1 under them in each group.
        """
        return diagnostics.input_weights(list(map(self._weighted, self._subjects().values())))

    def balance(self) -> pd.DataFrame:
        """Each covariate's dependence on the dose, before and after weighting.

        ``before`` and ``after`` are Pearson correlations. ``nonlinear_before`` and ``nonlinear_after`` are the largest
        correlation between a quadratic in the covariate and one in the dose. `HiranoImbens` has no weights, and gives
        its paper's t statistics by dose group instead.
        """
        return self._each(
            lambda one: one.own_balance() if one.own_balance else diagnostics.balance(self._weighted(one))
        )

    def weight_distribution(self) -> pd.DataFrame:
        """Quantiles of the weights, the ``top_share`` that the heaviest 1% of rows carry, and the effective size."""
        return self._each(lambda one: diagnostics.weight_distribution(self._weighted(one)))

    def population(self) -> pd.DataFrame:
        """Whom the curve is for: each covariate's mean as ``given``, once ``trimmed``, and once ``weighted``.

        ``given`` is over every row of the frame that has the covariate. ``trimmed`` is over the rows left once those
        with a missing value, or a dose outside ``trim``, are dropped. ``shift`` is the whole change, in
        standard deviations.
        """
        return self._each(lambda one: diagnostics.population(one.part, one.population))

    @checked
    def overlap(self, at: ArrayLike | None = None) -> pd.DataFrame:
        """How much the data say about each dose, by default those of the grid.

        Returns
        -------
        DataFrame
            ``rows`` counts those near the dose, and ``ess`` is their effective number under the weights.
            ``common_support`` is the share of the population whose covariates predict a dose within the range that
            theirs do. A dose is ``thin`` if ``ess`` is under 10 or that share is under a half.
        """
        samples = [one.part.sample for one in self._subjects().values()]
        doses = self._grid if at is None else read_doses(samples, "at", at)
        shown = samples[0].meta.dose_unit.shown(doses)
        return self._each(lambda one: pd.DataFrame({"dose": shown} | one.support().at(doses)))

    def diagnostics(self) -> Summary:
        """Balance, the weights, overlap and any change of population, as text, Markdown, HTML or LaTeX."""
        subject, by, found, notes = next(iter(self._subjects().values())), self._by, [], []
        with suppress(CausalCurveError):  # a method without weights has neither table
            found.append(self._balance_table())
            notes += [NONLINEAR_NOTE] * (subject.own_balance is None)
            formats = dict.fromkeys(diagnostics.QUANTILES, ".2f") | {"top_share": ".1%", "ess": ",.0f"}
            found.append(tables.number_table("Weights", "", self.weight_distribution(), formats, by))
            notes.append("The top share is the weight that the heaviest 1% of rows carry.")
        overlap = self.overlap(numbers.round_doses(self._grid, dates=subject.part.sample.meta.dose_unit.kind == "date"))
        formats = {"rows": ",d", "ess": ",.0f", "common_support": ".0%"}
        found.append(tables.number_table("Overlap near each dose", subject.part.sample.meta.dose, overlap, formats, by))
        if "Population" in (about := self._about()):
            formats = dict.fromkeys(["given", "trimmed", "weighted"], ",.5g") | {"shift": "z.3f"}
            found.append(tables.number_table("Means, and their shift in SDs", "", self.population(), formats, by))
        return Summary("Diagnostics", about, found, notes + facts.thin_notes(overlap))

    @checked
    def plot_balance(self, ax: Any = None, *, nonlinear: bool = False) -> Any:
        """Draw `balance` as a love plot, and return the matplotlib axes."""
        from causalcurve.report.diagnostic_plots import plot_balance

        table, prefix = self._labelled_balance(), "nonlinear_" * nonlinear
        if f"{prefix}after" not in table or table.empty:
            raise CausalCurveError(f"{self._method} has no such balance statistic here. Print balance() instead.")
        label = "Nonlinear dependence on the dose" if nonlinear else self._measure()
        return plot_balance(ax, table, f"{prefix}before", f"{prefix}after", label)

    @checked
    def plot_weights(self, ax: Any = None) -> Any:
        """Draw a histogram of the weights, and return the matplotlib axes."""
        from causalcurve.report.diagnostic_plots import plot_weights

        weighted = {self._name(label): self._weighted(one) for label, one in self._subjects().items()}
        return plot_weights(ax, {name: diagnostics.unit_weights(sample) for name, sample in weighted.items()})

    @checked
    def plot_overlap(self, ax: Any = None) -> Any:
        """Draw `overlap` along the grid, and return the matplotlib axes."""
        from causalcurve.report.diagnostic_plots import plot_overlap

        subjects, doses = self._subjects(), np.unique(self._grid)
        found = {
            self._name(label): pd.DataFrame({"dose": doses} | one.support().at(doses))
            for label, one in subjects.items()
        }
        sample, mass_points = next(iter(subjects.values())).part.sample, [one.mass_points for one in subjects.values()]
        return with_dates(
            plot_overlap(ax, found, sample.meta.dose_label, np.concatenate(mass_points)), sample.meta.dose_unit
        )

    def _balance_table(self) -> Table:
        return tables.balance_table(self._measure(), self._labelled_balance(), self._by)

    def _labelled_balance(self) -> pd.DataFrame:
        table = self.balance()
        return table.assign(term=table.term + ", doses " + table.doses) if "doses" in table else table

    def _measure(self) -> str:
        own = next(iter(self._subjects().values())).own_balance
        return "t statistic across dose groups" if own else "Correlation with the dose"

    def _name(self, label: Any) -> str:
        return f"{self._by} = {label}" if self._by else ""

    def _each(self, make: Callable[[Subject], pd.DataFrame]) -> pd.DataFrame:
        return stacked({label: make(one) for label, one in self._subjects().items()}, self._by)

    def _weighted(self, subject: Subject) -> Sample:
        if subject.weighted is None:
            raise CausalCurveError(f'{self._method} does not weight the rows. For weights, use "ebal".')
        return subject.weighted
