"""Wang et al.'s designs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import refused

import causalcurve as cc


def test_wang_has_the_doses_of_the_authors_code_and_its_stated_curve():
    design = cc.simulate.wang(200_000)
    d = design.data
    assert (d.t.mean(), (d.t > 0.9).mean()) == pytest.approx((0.49, 0.12), abs=0.01)
    level = 4 * np.maximum(d.x1, d.x6) ** 3 / (1 + 2 * d.x3**2) * np.sin(d.x4)
    assert design.truth(0.5)[0] == pytest.approx(0.25 + level.mean(), abs=0.005)
    assert np.std(d.y + np.cos(2 * np.pi * d.t) * (d.t**2 + level)) == pytest.approx(0.5, abs=0.005)


def test_without_selection_bias_the_raw_means_follow_the_true_curve():
    design = cc.simulate.tcga(covariates=np.random.default_rng(0).lognormal(size=(40_000, 20)), selection_bias=1)
    d = design.data
    assert design.name == "TCGA"
    assert_allclose(d.t.quantile([0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.01)
    assert_allclose((d.y - design.truth(d.t)).groupby(d.t // 0.2).mean(), 0, atol=0.08)


@pytest.mark.parametrize(("make", "columns"), [(cc.simulate.news, 3_477), (cc.simulate.tcga, 4_000)])
def test_stand_ins_are_labelled_and_shaped_like_the_real_data(make, columns):
    design = make(200)
    assert "stand-in" in design.name
    assert design.data.shape == (200, columns + 2)
    assert_allclose(np.linalg.norm(design.data.iloc[:, 2:], axis=1), 1)
    assert design.data.t.between(0, 1).all()
    assert make(200, selection_bias=8).data.t.std() < design.data.t.std()


def test_covariates_come_from_a_path(tmp_path):
    x = np.random.default_rng(0).poisson(1, (30, 6))
    np.save(tmp_path / "x.npy", x)
    pd.DataFrame(x).to_csv(tmp_path / "x.csv", index=False)
    lines = ["30,6,0", *(f"{i + 1},{j + 1},{x[i, j]}" for i, j in np.argwhere(x))]
    (tmp_path / "x.csv.x").write_text("\n".join(lines))
    for name in ("x.npy", "x.csv", "x.csv.x"):
        assert_allclose(cc.simulate.news(covariates=tmp_path / name).data, cc.simulate.news(covariates=x).data)
    with refused("cannot be read", "absent"):
        cc.simulate.news(covariates=tmp_path / "absent.npy")
    with refused("n must be", "30"):
        cc.simulate.news(31, covariates=x)
