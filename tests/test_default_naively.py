"""The default's score, written a second time with loops and dense algebra. Only the bases and priors are shared."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from support import AT, FORMULA, confounded

import causalcurve as cc
from causalcurve.formula.build import build_sample
from causalcurve.methods.base import Run
from causalcurve.methods.doubly_robust import joint_riesz, mean_score


def balancing_weights(phi, target, variance, s):
    """Minimise mean w² + d'Vd, where d = mean w phi - target, under the sampling weights s."""
    share, root = s / s.sum(), np.sqrt(variance)
    left = np.vstack([np.diag(np.sqrt(share)), root[:, None] * phi.T * share])
    w = np.linalg.lstsq(left, np.r_[np.zeros(len(s)), root * target])[0]
    return w, phi.T @ (share * w) - target


@pytest.mark.parametrize("weighted", [False, True])
def test_the_curve_and_its_covariance(weighted):
    data, method = confounded(240, seed=3), cc.DoublyRobust(learner=LinearRegression(), folds=3)
    data["s"] = np.random.default_rng(0).uniform(0.5, 2, len(data)) if weighted else 1.0
    fit = cc.dose_response(FORMULA, data, method, grid=AT, weights="s")
    s, n, t, y = (data.s / data.s.mean()).to_numpy(), len(data), data.t.to_numpy(), data.y.to_numpy()

    sample = build_sample(FORMULA, data, {}, weights="s")
    nuisance, blocks = method.fit_nuisance(sample, Run())
    fold, (block,) = nuisance.outcome.crossfitting.folds[np.arange(n)], blocks
    for_intervals = joint_riesz(nuisance, blocks).shrunk(lines=False)

    def features(dose):
        of_dose = nuisance.scores.dose.with_constant(np.broadcast_to(dose, n).copy())
        return np.array(
            [of_dose[:, j] * block.score_basis[:, k] for j, k in np.transpose(nuisance.riesz.basis.cells)]
        ).T

    def g(dose):
        seen, asked = (np.column_stack([np.ones(n), np.broadcast_to(d, n), data.x1, data.x2]) for d in (t, dose))
        values = np.empty(n)
        for held in (fold == k for k in range(3)):
            root = np.sqrt(s[~held])
            values[held] = asked[held] @ np.linalg.lstsq(seen[~held] * root[:, None], y[~held] * root)[0]
        return values

    phi, residual = features(t), y - g(t)

    def ridge(kept):
        precision = (phi.T * s * kept) @ phi / n + np.diag(1 / nuisance.riesz.variance)
        return np.linalg.solve(precision, (s * kept * residual) @ phi / n)

    left_out = np.array([residual[i] - phi[i] @ ridge(np.arange(n) != i) for i in range(n)])
    mu, influence, imbalance = [], [], []
    for dose in AT:
        target = s @ features(dose) / n
        mu.append(np.mean(s * (g(dose) + balancing_weights(phi, target, nuisance.riesz.variance, s)[0] * residual)))
        w, d = balancing_weights(phi, target, for_intervals.variance, s)
        influence.append(s * (g(dose) + features(dose) @ ridge(1) - mu[-1] + w * left_out) / n)
        imbalance.append(d * np.sqrt(for_intervals.noise * for_intervals.variance))

    assert_allclose(fit.coef(), mu, atol=1e-6)
    root = np.hstack([influence, imbalance])
    # The allowances for what the prior and the audit leave in doubt have tests of their own.
    at, basis = np.array(AT, dtype=float), nuisance.scores.dose.with_constant(np.array(AT, dtype=float))
    size = np.linalg.norm(mean_score(sample, blocks, nuisance.riesz)[1:])
    others = np.vstack([for_intervals.extrapolation_root(size) @ basis.T, nuisance.audit(at, 0)])
    doubt = basis @ for_intervals.disagreement @ basis.T + others.T @ others
    assert_allclose(fit.vcov(), root @ root.T + doubt, atol=1e-7)
