"""Tables of balance, of the weights and of the population that a curve is for."""

from typing import Any

import numpy as np
import pandas as pd

from causalcurve.balancing.diagnostics import correlations, nonlinear_dependence, weighted_means
from causalcurve.core.arrays import Array
from causalcurve.data.sample import Sample
from causalcurve.results.group import Group

QUANTILES = {"min": 0, "p1": 0.01, "p25": 0.25, "median": 0.5, "p75": 0.75, "p99": 0.99, "max": 1}


def balance(weighted: Sample) -> pd.DataFrame:
    values = [*correlations(weighted), *nonlinear_dependence(weighted)]
    columns = dict(zip(["before", "after", "nonlinear_before", "nonlinear_after"], values, strict=True))
    return pd.DataFrame({"term": weighted.terms} | columns)


def unit_weights(weighted: Sample) -> Array:
    """Without the sampling weights, and with mean 1 under them. Of partitioned rows, those of a subsample."""
    return weighted.drop_covariates().collect().balancing / _mean_mass(weighted)


def input_weights(samples: list[Sample]) -> Any:
    """The weights of samples that share an input, on its rows."""
    meta = samples[0].meta
    values = np.full(meta.given, np.nan)
    for sample in samples:
        if meta.origin:
            found = sample.drop_covariates().chunks.stack(
                lambda rows: np.array([rows.roles["row"][:, 0], rows.balancing])
            )
            values[found[0].astype(int)] = found[1] / _mean_mass(sample)
        else:
            position = sample.meta.position
            values[position >= 0] = unit_weights(sample)[position[position >= 0]]
    return meta.origin(values) if meta.origin else pd.Series(values, index=meta.index, name="weight")


def weight_distribution(weighted: Sample) -> pd.DataFrame:
    narrow, mean = weighted.drop_covariates(), _mean_mass(weighted)
    some, heaviest = narrow.rows.subsample(len(narrow)), np.ceil(len(narrow) / 100)
    least = np.sort(some.mass)[-int(np.ceil(len(some) / 100))]
    top = heaviest * least + narrow.chunks.total(lambda rows: np.maximum(rows.mass - least, 0).sum())
    ends = narrow.chunks.stack(lambda rows: np.array([rows.balancing.min(), rows.balancing.max()])) / mean
    row = dict(zip(QUANTILES, np.quantile(some.balancing / mean, list(QUANTILES.values())), strict=True))
    row |= {"min": ends.min(), "max": ends.max(), "top_share": top / mean / len(narrow)}
    return pd.DataFrame([row | {"ess": weighted.effective_sizes()[1]}])


def _mean_mass(weighted: Sample) -> float:
    return weighted.drop_covariates().chunks.total(lambda rows: rows.mass.sum()) / len(weighted)


def population(group: Group) -> pd.DataFrame:
    frame, weighted = group.frame, group.population
    given, analysed = frame.given or frame.scale, frame.scale.centre.copy()
    if weighted is not None and weighted.terms == frame.sample.terms:
        analysed[frame.kept] = weighted_means(weighted)
    # A column that trimming made constant has left the sample, and is the one that moved most.
    shown = [at for at in sorted(frame.kept + frame.constant) if given.sd[at] > 1e-14 * abs(given.centre[at])]
    return pd.DataFrame(
        {
            "term": [frame.design.names[column] for column in shown],
            "given": given.centre[shown],
            "trimmed": frame.scale.centre[shown],
            "weighted": analysed[shown],
            "shift": (analysed - given.centre)[shown] / given.sd[shown],
        }
    )
