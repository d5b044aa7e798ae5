"""Real data with a continuous treatment."""

from pathlib import Path

import pandas as pd

from causalcurve.errors import CausalCurveError, import_extra
from causalcurve.options import checked

JOBCORPS_URL = (
    "https://raw.githubusercontent.com/KColangelo/Double-ML-Continuous-Treatment/"
    "5e2cd6c1b6bcbf372e0c06c089c85543e457e175/Empirical%20Application/emp_app.csv"
)
JOBCORPS_SHA256 = "142bb9fcd1bb5e2b04d167f32900077601211834755e0bd566cf45e955c65141"
FRACKING_URL = (
    "https://raw.githubusercontent.com/jordandeklerk/moderndid/"
    "3e550ef607d094dab0780711d3b85c640e08cb40/moderndid/core/datasets/fracking.csv.gz"
)
FRACKING_SHA256 = "ebb2cb189373f61c79f210eb5c021c780d943ee5ca708cf4bfc923beea4171b8"

_NHEFS_FACTORS = ["education", "exercise", "active"]
_NHEFS_WHOLE = ["seqn", "death", "smkintensity82_71", "qsmk", "sex", "race", "age", "smokeintensity", "smokeyrs"]
_FRACKING_NAMES = {
    "i": "county",
    "id": "county",
    "t": "year",
    "y": "log_employment",
    "d": "score",
    "G": "first_year",
    "g": "first_year",
    "shale_basin1": "basin",
}


def nhefs() -> pd.DataFrame:
    """1,566 smokers of the NHANES I Epidemiologic Follow-up Study (CDC), from the ``causaldata`` package.

    The dose ``smkintensity82_71`` is the change in cigarettes a day from 1971 to 1982. The outcomes are ``wt82_71``,
    the change in weight in kg, and ``death`` by 1992. As of 1971: ``sex`` (1 is female), ``race`` (0 is white),
    ``age``, ``smokeintensity`` (cigarettes a day), ``smokeyrs``, ``wt71`` (kg), and the factors ``education``,
    ``exercise`` and ``active``. ``seqn`` identifies a person and ``qsmk`` says who quit: neither is a confounder.

    Returns
    -------
    DataFrame
        A row for each person.

    References
    ----------
    Hernán and Robins (2020). Causal Inference: What If.

    Examples
    --------
    >>> nhefs().shape
    (1566, 14)
    """
    data = import_extra("causaldata", "data").nhefs_complete.load_pandas().data
    whole = data[_NHEFS_WHOLE + _NHEFS_FACTORS].astype(int).astype(dict.fromkeys(_NHEFS_FACTORS, "category"))
    return whole.assign(wt71=data.wt71, wt82_71=data.wt82_71)


@checked
def jobcorps(path: str | Path | None = None) -> pd.DataFrame:
    """4,024 trainees of the National Job Corps Study (Mathematica), as Colangelo and Lee analysed them.

    The dose ``d`` is hours of training in the first year. The outcome ``y`` is the percentage of the second year's
    weeks in work. The other 49 columns are baseline covariates.

    Parameters
    ----------
    path : path, optional
        A copy of the authors' ``emp_app.csv``, with or without its index column. By default the file is downloaded from
        their repository once, checked, and kept in your cache folder.

    Returns
    -------
    DataFrame
        A row for each trainee.

    References
    ----------
    Colangelo and Lee. Double debiased machine learning nonparametric inference with continuous treatments.
    arXiv:2004.03036.

    Examples
    --------
    >>> jobcorps().shape  # doctest: +SKIP
    (4024, 51)
    """
    data = _read("Job Corps", path, JOBCORPS_URL, JOBCORPS_SHA256, "jobcorps.csv")
    if not {"y", "d"} <= set(data):
        raise CausalCurveError(f"{path} is not the Job Corps file: it lacks the columns y and d.")
    return data.loc[:, "y":]


@checked
def fracking(path: str | Path | None = None) -> pd.DataFrame:
    """402 US counties over shale, in each year from 1990 to 2014 (Bartik, Currie, Greenstone and Knittel).

    The dose ``score`` rates a ``county``'s geology for fracking, within its ``basin``. It is 0 for 73 counties, which
    includes any that have no score. ``first_year`` is the ``year`` in which fracking there became known to work, or 0
    where the score is. The outcome is ``log_employment``.

    Parameters
    ----------
    path : path, optional
        A copy of ``fracking.csv.gz``, the moderndid project's extract of the replication files of Callaway,
        Goodman-Bacon and Sant'Anna (doi:10.3886/E201785V1). By default it is downloaded from that project's repository
        once, checked, and kept in your cache folder. The deposit's terms apply.

    Returns
    -------
    DataFrame
        A row for each county and year.

    References
    ----------
    Bartik, Currie, Greenstone and Knittel (2019). The local economic and welfare consequences of hydraulic fracturing.
    American Economic Journal: Applied Economics.

    Callaway, Goodman-Bacon and Sant'Anna (2024). Event studies with a continuous treatment. AEA Papers and Proceedings.

    Examples
    --------
    >>> fracking().shape  # doctest: +SKIP
    (10050, 6)
    """
    data = _read("fracking", path, FRACKING_URL, FRACKING_SHA256, "fracking.csv.gz").rename(columns=_FRACKING_NAMES)
    names = list(dict.fromkeys(_FRACKING_NAMES.values()))
    if not set(names) <= set(data):
        raise CausalCurveError(
            f"{path} is not the fracking file, which has the columns i, t, y, d, G and shale_basin1."
        )
    return data[names].round({"score": 6})  # which was stored in single precision


def _read(title: str, path: str | Path | None, url: str, sha256: str, name: str) -> pd.DataFrame:
    try:
        if path is None:
            pooch = import_extra("pooch", "data")
            path = pooch.retrieve(url, f"sha256:{sha256}", name, pooch.os_cache("causalcurve"))
        return pd.read_csv(path)
    except CausalCurveError:
        raise
    except (OSError, ValueError) as error:
        raise CausalCurveError(f"The {title} data could not be read: {error} Save {url}, and pass its path.") from error
