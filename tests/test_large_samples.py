"""The stack beyond the rows that it searches, and the short cuts that make it fast, against plain algebra."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline
from scipy.spatial.distance import cdist
from scipy.special import expit
from support import AT, FORMULA, confounded

import causalcurve as cc
from causalcurve.core.chunks import Chunks
from causalcurve.core.distribution import Distribution
from causalcurve.core.dose_basis import DoseBasis
from causalcurve.core.splines import NaturalSpline
from causalcurve.data.rows import is_drawn
from causalcurve.learners.base import Training, WholeSample
from causalcurve.learners.stack.columns import Columns
from causalcurve.learners.stack.screen import Residuals, Screen
from causalcurve.learners.stack.search import dose_terms, line_terms
from causalcurve.learners.stack.subsamples import FEWEST_SEARCHED
from causalcurve.learners.stack.terms import DOSE, Bases, Term
from causalcurve.regression import marginal_likelihood
from causalcurve.regression.neighbours import NEAREST, nearest
from causalcurve.regression.tensor_features import TensorFeatures

seeded = settings(max_examples=10, deadline=None, derandomize=True)


def training(x, y, dose=None, **more):
    rows = np.arange(len(y))
    return Training(dose, x, y, np.ones(len(y)), rows, rows % 5, **more)


@seeded
@given(st.integers(0, 999), st.integers(2, 30))
def test_the_spline_is_scipys(seed, count):
    knots = np.cumsum(np.random.default_rng(seed).uniform(0.05, 1, count))
    at, expected = np.linspace(knots[0], knots[-1], 99), CubicSpline(knots, np.eye(count), bc_type="natural")
    for deriv in (0, 1):
        assert_allclose(NaturalSpline(knots)(at, deriv), expected(at, deriv), atol=1e-9)


@seeded
@given(st.integers(0, 999), st.booleans())
def test_piecewise_features_act_as_the_dense_products(seed, heaped):
    rng = np.random.default_rng(seed)
    dose, others, weight = rng.exponential(size=300).round(1), rng.normal(size=(300, 3)), rng.random(300)
    basis = DoseBasis(Distribution.from_values(dose, weight), 9, np.zeros(1), [0.5, 1] * heaped)
    cells = np.nonzero(rng.random((1 + basis.size, 3)) < 0.7)
    features, dense = (
        TensorFeatures.from_bases(basis, dose, others, cells),
        basis.with_constant(dose)[:, cells[0]] * others[:, cells[1]],
    )
    matrix = rng.normal(size=(dense.shape[1],) * 2)
    assert_allclose(features.dense(), dense, atol=1e-9)
    assert_allclose(features.sums(weight), weight @ dense, atol=1e-8)
    assert_allclose(features.gram(weight), dense.T * weight @ dense, atol=1e-8)
    assert_allclose(features.quadratic(matrix), np.diag(dense @ matrix @ dense.T), atol=1e-7)


@seeded
@given(st.integers(0, 999))
def test_each_row_is_predicted_from_its_own_folds_coefficients(seed):
    rng = np.random.default_rng(seed)
    x, dose = rng.normal(size=(200, 3)), rng.lognormal(size=200).round(1)
    rows = training(x, x[:, 0], dose, heaps=np.array([0.5]))
    bases, fold = Bases(rows, WholeSample.from_training(rows)), np.sort(rng.choice([0, 1, 3], 200))
    terms = [
        *dose_terms(bases),
        *line_terms(3, 200),
        Term("curve", ((1, 1, 12),)),
        Term("pair", ((0, 0, 3), (2, 0, 4))),
    ]
    terms += [Term("by dose", ((DOSE, 0, 4), (1, 0, 2))), Term("triple", ((DOSE, 0, 3), (0, 0, 1), (2, 0, 1)))]
    features = Columns(bases, dose, x).features(terms)
    coefficients = rng.normal(size=(5, features.shape[1]))
    expected = np.vecdot(features, coefficients[fold])
    assert_allclose(Columns(bases, dose, x).predict(terms, coefficients, fold), expected, atol=1e-8)
    Columns(bases, None, x).curves(terms, coefficients, fold, bases.dose(dose).T, curves := np.zeros((200, 200)))
    assert_allclose(np.diag(curves), expected, atol=1e-8)


def test_a_screen_of_binned_chunks_scores_terms_as_their_exact_features_would():
    rng = np.random.default_rng(0)
    x, dose = np.c_[rng.normal(size=(3000, 2)), rng.lognormal(size=3000)], rng.normal(size=3000)
    scores = 0.2 * (x[:, 0] * x[:, 1] + np.log(x[:, 2]) ** 2 - 1 + dose * x[:, 0] * x[:, 1]) + rng.normal(size=3000)
    rows = training(x, scores, dose)
    bases = Bases(rows, WholeSample.from_training(rows))
    parts = [
        Residuals(Columns(bases, dose[own], x[own]), scores[own], np.ones(1000)) for own in np.split(np.arange(3000), 3)
    ]
    found = Screen(bases, Chunks(parts), scaled=False).candidates(np.zeros(3), by_dose=True)
    assert {term.kind for _, term in found} == {"line", "curve", "pair", "by dose", "triple"}
    for gain, term in found:
        features = Columns(bases, dose, x).features([term])
        z = scores @ features / np.linalg.norm(features, axis=0)
        assert gain == pytest.approx(
            marginal_likelihood.screened(z[None], bases.roughnesses(term))[0], rel=0.03, abs=0.3
        )


def test_the_nearest_rows_are_those_of_other_folds():
    rng = np.random.default_rng(0)
    points, fold, weight, values = rng.normal(size=(400, 5)), rng.integers(4, size=400), *rng.random((2, 400))
    found = np.argsort(np.where(fold[:, None] == fold, np.inf, cdist(points, points)))[:, :NEAREST]
    expected = (weight * values)[found].sum(axis=1) / weight[found].sum(axis=1)
    assert np.mean(np.isclose(nearest(points, fold, weight)(values), expected)) > 0.98


def test_coefficients_are_least_squares_on_all_rows_but_the_fold():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120_000, 3))
    rows = training(x, x @ [1, -2, 0.5] + rng.normal(size=len(x)))
    design = np.c_[np.ones(len(x)), x]
    for fold, model in enumerate(cc.learners.Stack().cross_fit(rows, lambda: None)):
        expected = np.linalg.lstsq(design[rows.fold != fold], rows.target[rows.fold != fold])[0]
        assert_allclose(model.predict(None, x[:50]), design[:50] @ expected, atol=2e-4)


def test_predictions_keep_improving_beyond_100_000_rows():
    def error(rows):
        rng = np.random.default_rng(0)
        x, t = rng.normal(size=(rows, 10)), rng.normal(size=rows)
        level = x.sum(axis=1) / 3 + x[:, 0] * x[:, 1]
        data = pd.DataFrame(x).add_prefix("x").assign(t=t, y=level + t + rng.normal(size=rows))
        predicted = cc.dose_response("y ~ dose(t) + .", data, "plugin").predict(data[:5000], at=[0])
        return np.std(np.ravel(predicted) - level[:5000])

    assert error(600_000) < 0.6 * error(100_000)


def test_confounders_too_faint_for_the_searched_rows_are_found():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60_000, 7))
    faint = 0.03 * sum(x[:, i] * x[:, j] for i in range(7) for j in range(i))
    model = cc.learners.Stack().fit(training(x, faint + rng.normal(size=len(x))))
    assert np.var(model.predict(None, x) - faint) < 0.1 * faint.var()


def test_a_level_that_the_search_never_saw_gets_its_effect_under_a_link():
    rng = np.random.default_rng(0)
    n = 60_000
    x = np.c_[rng.normal(size=n), np.arange(n)[:, None] // 4 == np.arange(6)]
    mean = np.exp(0.3 * x[:, 0] + 2 * x[:, 1:].sum(axis=1))
    rows = training(x, rng.poisson(mean).astype(float), family=cc.core.family.Poisson())
    assert_allclose(cc.learners.Stack().fit(rows).predict(None, x[:24]), mean[:24], rtol=0.7)


@pytest.mark.parametrize(
    ("family", "column", "value"),
    [("gaussian", "x1", 400), ("poisson", "t", 400), ("poisson", "x1", 400), ("binomial", "x1", -400)],
)
def test_an_outlier_that_the_search_never_saw_leaves_the_curve_alone(family, column, value):
    rng, data = np.random.default_rng(0), confounded(16_000)
    mean = {"gaussian": lambda eta: eta, "poisson": np.exp, "binomial": expit}[family]
    level = mean(0.4 * data.t + 0.5 * data.x1)
    draws = {"gaussian": rng.normal, "poisson": rng.poisson, "binomial": lambda chance: rng.binomial(1, chance)}
    data["y"] = draws[family](level)
    unseen = np.flatnonzero(~is_drawn(np.arange(len(data)), FEWEST_SEARCHED / len(data)))[0]
    truth = [mean(0.4 * dose + 0.5 * data.x1).mean() for dose in AT]
    data.loc[unseen, column] = value
    fit = cc.dose_response(FORMULA, data, grid=AT, family=family)
    assert_allclose(fit.coef(), truth, atol=0.05, rtol=0.04)


def test_a_step_in_a_confounder_gets_a_term():
    data = confounded(20_000)
    above = data.x2 > 0.4
    t = data.t + above
    fit = cc.dose_response(FORMULA, data.assign(t=t, y=data.y - np.sin(data.t) + t / 2 + 3 * above))
    assert "with steps" in " ".join(str(fit).split())
    assert fit.average_slope().estimate[0] == pytest.approx(0.5, abs=0.025)
    sides = fit.predict(pd.DataFrame({"x1": 0, "x2": [0.39, 0.41]}), at=[0])
    assert np.diff(np.ravel(sides))[0] == pytest.approx(3, abs=0.1)


@pytest.mark.filterwarnings("error")
def test_an_outcome_with_no_noise_raises_no_alarm():
    data = confounded(25_000)
    fit = cc.dose_response(FORMULA, data.assign(y=2 * data.t + data.x1 - data.x1.mean()), grid=AT)
    assert_allclose(fit.coef(), 2 * AT, atol=1e-4)
    assert "kernel" not in str(fit)


@pytest.mark.parametrize("method", ["doubly_robust", "plugin"])
def test_refits_that_keep_the_terms_vary_as_the_influence_function_says(method):
    data = confounded(12_000)
    expected = cc.dose_response(FORMULA, data, grid=AT).tidy().std_error
    found = cc.dose_response(FORMULA, data, method, grid=AT).bootstrap(30).tidy().std_error
    assert np.mean(found / expected) == pytest.approx(1, abs=0.3)
