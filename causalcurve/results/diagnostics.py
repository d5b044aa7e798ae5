"""Tables of balance, of the weights and of the population that a curve is for."""

import numpy as np
import pandas as pd

from causalcurve.balancing.diagnostics import correlations, nonlinear_dependence, weighted_means
from causalcurve.core.arrays import Array
from causalcurve.data.partitioned import PartitionedRows
from causalcurve.data.sample import Sample
from causalcurve.results.group import Group

QUANTILES = {"min": 0, "p1": 0.01, "p25": 0.25, "median": 0.5, "p75": 0.75, "p99": 0.99, "max": 1}


def balance(weighted: Sample) -> pd.DataFrame:
    values = [*correlations(weighted), *nonlinear_dependence(weighted)]
    columns = dict(zip(["before", "after", "nonlinear_before", "nonlinear_after"], values, strict=True))
    return pd.DataFrame({"term": weighted.terms} | columns)


def unit_weights(weighted: Sample) -> Array:
    """Without the sampling weights, and with mean 1 under them."""
    return weighted.rows.balancing / weighted.rows.mass.mean()


def input_weights(samples: list[Sample]) -> pd.Series:
    """The weights of samples that share an input, on its index."""
    if isinstance(rows := samples[0].rows, PartitionedRows):
        mean = samples[0].drop_covariates().chunks.total(lambda chunk: chunk.mass.sum()) / len(rows)
        return rows.lazy_series(lambda chunk: chunk.balancing / mean)
    values = np.full(samples[0].meta.given, np.nan)
    for sample in samples:
        position = sample.meta.position
        values[position >= 0] = unit_weights(sample)[position[position >= 0]]
    return pd.Series(values, index=samples[0].meta.index, name="weight")


def weight_distribution(weighted: Sample) -> pd.DataFrame:
    weights, mass = unit_weights(weighted), weighted.rows.mass
    heaviest = np.sort(mass)[-int(np.ceil(len(mass) / 100)) :]
    row = dict(zip(QUANTILES, np.quantile(weights, list(QUANTILES.values())), strict=True))
    return pd.DataFrame([row | {"top_share": heaviest.sum() / mass.sum(), "ess": weighted.effective_sizes()[1]}])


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
