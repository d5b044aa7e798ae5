"""Designs with a known curve, each hard in its own way. `DESIGNS[name](seed)` draws a `cc.simulate.Simulation`."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy.special import expit

import causalcurve as cc

POPULATION = 200_000


def normal(columns):
    return lambda rng, n: rng.standard_normal((columns, n))


def noise(rng, like):
    return rng.standard_normal(like.shape[-1])


def gaussian(rng, mean):
    return mean + noise(rng, mean)


@cache
def nhefs_covariates():
    columns = ["age", "wt71", "smokeintensity", "smokeyrs", "sex", "race", "exercise", "education"]
    x = cc.datasets.nhefs()[columns].astype(float)
    return ((x - x.mean()) / x.std()).to_numpy().T


def design(rows, covariates, dose, mean, outcome=gaussian):
    def curve(at):
        x = covariates(np.random.default_rng(2**31), POPULATION)
        return np.array([mean(t, x).mean() for t in at])

    def draw(seed):
        rng = np.random.default_rng(seed)
        x = covariates(rng, rows)
        t = dose(rng, x)
        return cc.simulate.Simulation.from_arrays("", outcome(rng, mean(t, x)), t, x.T, curve)

    return draw


def linear_dose(rng, x):
    return 0.5 * x[0] + 0.3 * x[1] + noise(rng, x)


def clustered(cluster_of, shared):
    """The sine design, in which a cluster's rows have in common a `shared` part of the dose, and half the noise."""

    def draw(seed):
        rng = np.random.default_rng(seed)
        cluster = cluster_of(rng)
        own, common = rng.standard_normal((3, len(cluster))), rng.standard_normal((3, cluster.max() + 1))[:, cluster]
        shares = np.array([[shared], [shared], [0.5]])
        x, dose_noise, shock = np.sqrt(1 - shares) * own + np.sqrt(shares) * common
        t = 0.5 * x + dose_noise
        drawn = cc.simulate.Simulation.from_arrays("", np.sin(t) + x + shock, t, x[:, None], np.sin)
        return replace(drawn, data=drawn.data.assign(cluster=cluster))

    return draw


def fixed_effects(seed, units=300, periods=4):
    rng, unit = np.random.default_rng(seed), np.arange(units * periods) // periods
    effect, x = rng.standard_normal(units)[unit], rng.standard_normal((2, len(unit)))
    t = 0.6 * effect + linear_dose(rng, x)
    drawn = cc.simulate.Simulation.from_arrays("", gaussian(rng, np.sin(t) + effect + x[0]), t, x.T, np.sin)
    return replace(drawn, data=drawn.data.assign(cluster=unit), formula=f"{drawn.formula} + factor(cluster)")


DESIGNS = {
    "friedman": partial(cc.simulate.friedman, 3000),
    "colangelo-lee": partial(cc.simulate.colangelo_lee, 1000),
    "hirano-imbens": partial(cc.simulate.hirano_imbens, 1000),
    "wang": lambda seed: cc.simulate.wang(3350, seed),
    "sine": design(1000, normal(5), linear_dose, lambda t, x: np.sin(t) + x[0] + 0.5 * x[2]),
    "randomised": design(1000, normal(5), noise, lambda t, x: np.sin(t) + x[0] + 0.5 * x[2]),
    "no effect": design(
        1000,
        normal(8),
        lambda rng, x: 0.6 * x[0] + 0.4 * x[1] ** 2 + noise(rng, x),
        lambda t, x: x[0] + 0.7 * x[1] ** 2 + 0.5 * x[2] * x[3],
    ),
    "200 rows": design(200, normal(4), linear_dose, lambda t, x: 0.3 * t**2 + (1 + 0.3 * t) * x[0] + 0.5 * x[1]),
    "many weak": design(
        800,
        normal(60),
        lambda rng, x: 0.12 * x[:40].sum(axis=0) + noise(rng, x),
        lambda t, x: np.sin(t) + 0.12 * x[10:50].sum(axis=0),
    ),
    "300 weak": design(
        1000,
        normal(300),
        lambda rng, x: 0.035 * x.sum(axis=0) + noise(rng, x),
        lambda t, x: np.sin(t) + 0.06 * x.sum(axis=0),
    ),
    "fixed effects": fixed_effects,
    "a dose a cluster": clustered(lambda rng: np.arange(1000) % 40, shared=1),
    "uneven clusters": clustered(lambda rng: np.minimum(4 * rng.pareto(1.2, 1000), 39).astype(int), shared=0.5),
    "real covariates": design(
        1200,
        lambda rng, n: rng.choice(nhefs_covariates(), n, axis=1),
        lambda rng, x: np.exp(0.4 * x[0] + 0.3 * x[2] - 0.2 * x[4] + 0.7 * noise(rng, x)),
        lambda t, x: np.log(t) * (1 + 0.3 * x[4]) + 0.5 * x[0] ** 2 + 0.5 * x[2] + 0.3 * x[0] * x[1],
    ),
    "steps and a kink": design(
        2000,
        normal(6),
        lambda rng, x: (x[0] > 0) * (x[1] > 0) + 0.5 * (x[2] > 0.5) + noise(rng, x),
        lambda t, x: np.abs(t - 0.5) + 2.0 * (x[0] > 0) * (x[1] > 0) * (1 + (x[3] > 0)) + 0.5 * t * (x[2] > 0.5),
    ),
    "zero doses": design(
        1500,
        normal(4),
        lambda rng, x: (rng.random(x.shape[1]) < expit(1 + x[0])) * np.exp(0.3 * x[1] + 0.6 * noise(rng, x)),
        lambda t, x: (t > 0) + np.sqrt(t + 0.5) + x[0] + 0.5 * x[1],
    ),
    "heavy tails": design(
        1500,
        lambda rng, n: rng.standard_t(4, (5, n)),
        lambda rng, x: np.tanh(x[0]) + 0.3 * x[1] + noise(rng, x),
        lambda t, x: np.tanh(2 * t) + x[0] + np.sqrt(np.abs(x[1])),
        lambda rng, mean: mean + rng.standard_t(3, len(mean)),
    ),
    "counts": design(
        1500,
        normal(5),
        linear_dose,
        lambda t, x: np.exp(0.2 + 0.5 * np.sin(t) + 0.4 * x[0] + 0.3 * np.abs(x[1]) + 0.1 * t * x[2]),
        lambda rng, mean: rng.poisson(mean * rng.gamma(4, 0.25, len(mean))),
    ),
    "rare event": design(
        4000,
        normal(5),
        linear_dose,
        lambda t, x: expit(-3.8 + 0.5 * t - 0.1 * t**2 + 0.6 * x[0] + 0.4 * x[2]),
        lambda rng, mean: rng.binomial(1, mean),
    ),
    "spending": design(
        3000,
        normal(5),
        linear_dose,
        lambda t, x: np.exp(1 + 0.3 * t + 0.5 * x[0] + 0.3 * x[2]),
        lambda rng, mean: mean * np.exp(noise(rng, mean) - 0.5) * (rng.random(len(mean)) < 0.7) / 0.7,
    ),
}
