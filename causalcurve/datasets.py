"""Real data with a continuous treatment."""

import pandas as pd

from causalcurve.errors import import_extra

_NHEFS_FACTORS = ["education", "exercise", "active"]
_NHEFS_WHOLE = ["seqn", "death", "smkintensity82_71", "qsmk", "sex", "race", "age", "smokeintensity", "smokeyrs"]


def nhefs() -> pd.DataFrame:
    """1,566 smokers of the NHANES I Epidemiologic Follow-up Study (CDC), from the ``causaldata`` package.

    The dose ``smkintensity82_71`` is the change in cigarettes a day from 1971 to 1982. The outcomes are ``wt82_71``,
    the change in weight in kg, and ``death`` by 1992. As of 1971: ``sex`` (1 is female), ``race`` (0 is white),
    ``age``, ``smokeintensity`` (cigarettes a day), ``smokeyrs``, ``wt71`` (kg), and the factors ``education``,
    ``exercise`` and ``active``. ``seqn`` identifies a person and ``qsmk`` says who quit: neither is a confounder.

    Examples
    --------
    >>> nhefs().shape
    (1566, 14)
    """
    data = import_extra("causaldata", "data").nhefs_complete.load_pandas().data
    whole = data[_NHEFS_WHOLE + _NHEFS_FACTORS].astype(int).astype(dict.fromkeys(_NHEFS_FACTORS, "category"))
    return whole.assign(wt71=data.wt71, wt82_71=data.wt82_71)
