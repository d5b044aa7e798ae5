"""The algebra of estimates, and the covariates' codes, against the same done with plain matrices."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import confounded

import causalcurve as cc
from causalcurve.core.scale import Scale, SparseScale
from causalcurve.data.covariates import Covariates
from causalcurve.inference.estimate import Estimate

seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def vcov(estimate):
    return estimate.cov_root.T @ estimate.cov_root


def mean_of(values, units=None):
    return Estimate.from_influence(values.mean(axis=0), (values - values.mean(axis=0)) / len(values), units=units)


def test_pooling_is_mices():
    """pool.scalar(Q, U, n = 200, k = 4), in mice 3.19.0."""
    means, variances = [0.8206, 1.037, 1.3176, 0.7739, 0.9839], [0.0411, 0.0348, 0.0452, 0.0336, 0.0381]
    copies = [
        Estimate.from_influence(np.array([q]), np.sqrt([[u]]), df_resid=196)
        for q, u in zip(means, variances, strict=True)
    ]
    pooled = Estimate.pool(copies)
    assert_allclose(
        [pooled.values, pooled.std_error**2, pooled.df_resid], [[0.9866], [0.094031722], [10.043073]], rtol=1e-7
    )


@seeded
@given(st.integers(0, 10**6))
def test_a_linear_map_commutes_with_pooling(seed):
    rng = np.random.default_rng(seed)
    copies, matrix = [mean_of(rng.normal(size=(12, 4))) for _ in range(rng.integers(2, 6))], rng.normal(size=(4, 2))
    before, after = Estimate.pool([copy @ matrix for copy in copies]), Estimate.pool(copies) @ matrix
    assert_allclose(vcov(after), matrix.T @ vcov(Estimate.pool(copies)) @ matrix)
    for name in ("values", "std_error", "df_resid"):
        assert_allclose(getattr(before, name), getattr(after, name))


def test_the_delta_method_is_the_jackknifes_limit():
    values = np.random.default_rng(0).gamma(4, size=(20_000, 1))
    mean, left_out = mean_of(values), np.log((values.sum() - values) / (len(values) - 1))
    assert mean.delta(np.log(mean.values), 1 / mean.values).std_error == pytest.approx(
        left_out.std() * len(values) ** 0.5, rel=1e-3
    )


@seeded
@given(st.integers(0, 10**6))
def test_stacked_estimates_covary_through_the_units_that_they_share(seed):
    rng = np.random.default_rng(seed)
    units = [np.sort(rng.choice(30, 20, replace=False)) for _ in range(2)]
    parts = [mean_of(rng.normal(size=(20, 3)), own) for own in units]
    aligned = pd.concat([pd.DataFrame(part.influence, part.units) for part in parts], axis=1).fillna(0).to_numpy()
    assert_allclose(vcov(Estimate.stack(parts)), aligned.T @ aligned, atol=1e-15)
    apart = Estimate.stack([Estimate.from_influence(part.values, part.influence) for part in parts])
    assert not vcov(apart)[:3, 3:].any()
    assert_allclose(vcov(apart[1]), vcov(parts[1]))


@seeded
@given(st.integers(0, 10**6))
def test_codes_stand_for_their_indicators(seed):
    rng = np.random.default_rng(seed)
    numbers, levels, weight = rng.normal(size=(9, 2)), rng.integers(3, size=(9, 2)), rng.random(9)
    matrix = np.column_stack([numbers[:, 0], np.eye(3)[levels[:, 0]], numbers[:, 1], np.eye(3)[levels[:, 1]]])
    covariates = Covariates(numbers, (levels + np.array([1, 5])).astype(np.int32), np.arange(8) % 4 > 0)
    columns, centre, sd = rng.permutation(8)[: rng.integers(9)], rng.integers(2, size=8) * 1.0, 1 + rng.random(8)
    assert_array_equal(covariates[2:].select(columns).dense(), matrix[2:, columns])
    assert_allclose(covariates.total(weight), weight @ matrix)
    assert_allclose(covariates.times(sd), matrix @ sd)
    assert_allclose(covariates.scaled(Scale(centre, sd)), Scale(centre, sd)(matrix))
    assert_allclose(covariates.scaled(SparseScale(centre, sd)).toarray(), Scale(centre, sd)(matrix))
    assert_array_equal(covariates.select(np.sort(columns), in_place=True).dense(), matrix[:, np.sort(columns)])


def test_a_factor_takes_one_code_a_row():
    data = confounded(6000).assign(g=np.arange(6000) % 300)
    held = cc.dose_response("y ~ dose(t) + x1 + factor(g)", data, "ipw")._results.sample.rows.covariates
    assert (held.width, held.numbers.shape, held.codes.shape) == (301, (6000, 1), (6000, 1))
