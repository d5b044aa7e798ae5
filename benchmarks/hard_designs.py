"""Designs that were written to break the default. None has an unmeasured confounder."""

from dataclasses import replace

import numpy as np
from designs import design, linear_dose, noise, normal
from scipy.special import expit

import causalcurve as cc

_fixed = np.random.default_rng(0)
_CITIES, _SPOTS = _fixed.random((8, 2)), _fixed.standard_normal((30, 2))
_REGION_EFFECTS = _fixed.standard_normal(150)


def with_first(draw_first, others):
    return lambda rng, n: np.vstack([draw_first(rng, n), rng.standard_normal((others, n))])


def rush_hour(x):
    """Two peaks a day on weekdays, from the hour of the year."""
    hour, weekday = x[0] % 24, x[0] // 24 % 7 < 5
    return 2 * weekday * (np.exp(-((hour - 8) ** 2) / 4) + np.exp(-((hour - 17) ** 2) / 6))


def growing_season(x):
    """From the day: a season that grows, and a fortnight of holidays each year."""
    return (0.4 + x[0] / 1500) * np.sin(2 * np.pi * x[0] / 365.25) + 1.5 * (x[0] % 365.25 > 351)


def in_cities(rng, n):
    return (_CITIES[rng.integers(8, size=n)] + 0.06 * rng.standard_normal((n, 2))).T


def hot_spots(x):
    places = _CITIES[np.arange(30) % 8] + 0.05 * _SPOTS
    return sum(np.exp(-((x[0] - east) ** 2 + (x[1] - north) ** 2) / 0.0008) for east, north in places)


def hidden_product(x):
    return np.sign(x[19] * x[24]) + 0.5 * x[3] * x[7] * x[11] * x[15]


def ring(x):
    return np.cos(2 * np.linalg.norm(x[:3], axis=0))


def rounded_by_some(rng, x):
    exact = np.round(np.exp(2.5 + 0.2 * x[0] + 0.45 * noise(rng, x)))
    return np.where(rng.random(len(exact)) < expit(x[1]), np.maximum(5 * np.round(exact / 5), 5), exact)


def clumped_prices(seed, states=40, rows=60):
    """Prices all but fixed in each state, and a shock to demand in each."""
    rng, state = np.random.default_rng(seed), np.arange(states * rows) // rows
    wealth, price, shock = rng.standard_normal((3, states))[:, state]
    x = np.array([wealth + noise(rng, state), noise(rng, state)])
    t = price + 0.002 * noise(rng, state)
    y = -0.4 * t + 0.5 * x[0] + 0.3 * shock + noise(rng, state)
    drawn = cc.simulate.Simulation.from_arrays("", y, t, x.T, lambda at: -0.4 * at)
    return replace(drawn, data=drawn.data.assign(cluster=state))


HARD_DESIGNS = {
    "rush hours": design(
        4000,
        with_first(lambda rng, n: rng.integers(24 * 365, size=n), 2),
        lambda rng, x: rush_hour(x) + 0.3 * x[1] + noise(rng, x),
        lambda t, x: -0.3 * t + 1.5 * rush_hour(x) + 0.5 * x[1],
    ),
    "growing season": design(
        2500,
        with_first(lambda rng, n: rng.integers(6 * 365, size=n), 2),
        lambda rng, x: np.exp(0.4 * growing_season(x) + 0.5 * noise(rng, x)),
        lambda t, x: np.sqrt(t) + growing_season(x) + 0.5 * x[2],
    ),
    "hot spots": design(
        3000,
        with_first(in_cities, 1),
        lambda rng, x: hot_spots(x) + noise(rng, x),
        lambda t, x: expit(-1.5 + 0.4 * t + 1.5 * hot_spots(x) + 0.3 * x[2]),
        lambda rng, mean: rng.binomial(1, mean),
    ),
    "region codes": design(
        2500,
        with_first(lambda rng, n: rng.integers(150, size=n), 2),
        lambda rng, x: 0.7 * _REGION_EFFECTS[x[0].astype(int)] + noise(rng, x),
        lambda t, x: np.tanh(t) + _REGION_EFFECTS[x[0].astype(int)] + x[1],
    ),
    "hidden products": design(
        2000,
        normal(30),
        lambda rng, x: 0.5 * hidden_product(x) + 0.4 * x[0] + noise(rng, x),
        lambda t, x: 0.4 * t + hidden_product(x) + x[0] + x[1],
    ),
    "skew alone": design(
        2000,
        normal(5),
        lambda rng, x: np.sign(ring(x)) * (rng.exponential(size=x.shape[1]) - 1),
        lambda t, x: 0.3 * t + 1.5 * ring(x),
    ),
    "staircase": design(
        3000,
        normal(4),
        lambda rng, x: np.exp(0.3 * x[0] + 0.6 * noise(rng, x)),
        lambda t, x: 0.6 * np.digitize(t, [0.6, 1.1, 2]) - 0.2 * t + x[0],
    ),
    "jump for some": design(
        2000,
        normal(4),
        linear_dose,
        lambda t, x: (t > -0.2) * (0.2 + 1.2 * (x[0] > 0)) + x[1],
        lambda rng, mean: mean + rng.standard_t(3, len(mean)),
    ),
    "round numbers": design(
        2500,
        normal(4),
        rounded_by_some,
        lambda t, x: 0.05 * t + 0.3 * (t == 10) - 0.3 * (t == 20) + 0.5 * x[0] + x[1],
    ),
    "clumped prices": clumped_prices,
}
