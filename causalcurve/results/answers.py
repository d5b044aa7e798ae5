"""The results of questions about a curve."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import pandas as pd

from causalcurve.report.summary import Displayed, Summary, Table
from causalcurve.results import facts
from causalcurve.results.results import Results


class Tabled(Displayed):
    """A result with coefficients, which `maketables.ETable` can take."""

    _results: Results

    @abstractmethod
    def _coefficients(self) -> pd.DataFrame: ...

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        table = self._coefficients()
        terms = (
            table.term if "group" not in table else table.term + f", {self._results.by} = " + table.group.astype(str)
        )
        names = {"estimate": "b", "std_error": "se", "statistic": "t", "p_value": "p"}
        names |= {"conf_low": "ci95l", "conf_high": "ci95u"} if table.attrs.get("level", 0.95) == 0.95 else {}
        return table[list(names)].rename(columns=names).set_axis(pd.Index(terms, name="Coefficient"))

    @property
    def __maketables_depvar__(self) -> str:
        return self._results.sample.meta.named_outcome

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return ["N", "method", "se_type"]

    @property
    def __maketables_stat_labels__(self) -> dict[str, str]:
        return {"method": "Method", "n_clusters": "Clusters"}

    def __maketables_stat__(self, key: str) -> Any:
        sample = self._results.sample
        statistics = {
            "N": sample.meta.used,
            "method": self._results.method,
            "se_type": facts.inference_name(self._results),
        }
        return (statistics | {"n_clusters": sample.units if sample.clustered else None}).get(key)


class Answer(Displayed):
    """A small table with its notes. `tidy` gives the numbers; it also prints, and converts as a summary does."""

    def __init__(self, results: Results, title: str, frame: pd.DataFrame, table: Table, notes: Sequence[str]) -> None:
        self._results = results
        self._title = title
        self._frame = frame
        self._table = table
        self._notes = notes

    def tidy(self) -> pd.DataFrame:
        """The answer as a DataFrame.

        Returns
        -------
        DataFrame
            A copy.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> list(fit.test("flat").tidy())
        ['hypothesis', 'statistic', 'p_value']
        """
        return self._frame.copy()

    def summary(self) -> Summary:
        """The answer, with notes on the sample, the method and the inference.

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and converts to Markdown or LaTeX.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.test("flat").summary().title
        'Test of shape'
        """
        return Summary(self._title, facts.in_brief(self._results), [self._table], self._notes)


class Coefficients(Answer, Tabled):
    """What `Curve.effect` and `Curve.projection` return."""

    def _coefficients(self) -> pd.DataFrame:
        return self.tidy()


class Test(Answer):
    """What `Curve.test` returns."""

    __test__ = False

    @property
    def statistic(self) -> float:
        """For a shape, the mean squared departure from it, over what noise alone would give on average."""
        return float(self._frame.statistic.iloc[0])

    @property
    def p_value(self) -> float:
        """The chance of so large a statistic if the hypothesis holds."""
        return float(self._frame.p_value.iloc[0])
