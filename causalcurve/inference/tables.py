"""Estimates with their tests and intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from causalcurve.core.arrays import Array
from causalcurve.inference import critical


def coefficient_table(terms: Sequence[str], values: Array, root: Array, level: float, df_resid: float) -> pd.DataFrame:
    error = np.linalg.norm(root, axis=0)
    statistic, width = values / np.maximum(error, 1e-150), critical.pointwise(level, df_resid) * error
    return pd.DataFrame(
        {
            "term": terms,
            "estimate": values,
            "std_error": error,
            "statistic": statistic,
            "p_value": 2 * special.stdtr(df_resid, -np.abs(statistic)),
            "conf_low": values - width,
            "conf_high": values + width,
        }
    )
