"""Each row's chance of each bin of doses, which gives the size of the weights, with a confounder or without."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.data.sample import Sample
from causalcurve.nuisance.learned_dose import ExpectedDose

RIDGE = 0.01  # on the logit's slopes, in units of one row's log likelihood
CONFOUNDED_ROWS = 500  # that stand for all, as each is integrated over the confounder
CONFOUNDER_NODES = 31  # of the Gauss-Hermite rule


@dataclass(frozen=True, eq=False)
class DoseBins:
    chance: Array  # row, bin; the rows are in order of their expected dose
    weight: Array
    unexplained: float  # the residual variance of the dose's normal scores

    @classmethod
    def fit(cls, sample: Sample, bins: Array, dose_model: ExpectedDose) -> "DoseBins":
        """`bins` holds each row's own, numbered in order from 0. The dose's location and scale stand in for X."""
        rows, doses = sample.rows, sample.doses
        location, scale = map(sample.chunks.stack, (dose_model.location, dose_model.with_spread(sample).scale))
        rank = (doses.cumulative - doses.mass / doses.mass.sum() / 2)[np.searchsorted(doses.values, rows.dose)]
        gram = weighted_gram(np.column_stack([np.vander(location, 3), special.ndtri(rank)]), rows.weight / len(rows))
        unexplained = gram[-1, -1] - gram[-1, :-1] @ np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1])[0]
        chance = _multinomial_logit(np.column_stack([location, location**2, scale]), bins, rows.weight)
        order = np.argsort(location, kind="stable")
        return cls(chance[order], rows.weight[order], float(unexplained))

    def mean_square_weights(self, dose_r2: float = 0) -> Array:
        """E[w^2] in each bin, which is the whole population's mean of P(bin) / P(bin | X).

        Every row enters that mean, so it does not wait for the rare rows of large weight that a bin's own would.
        A confounder is normal, and explains `dose_r2` of the variance of the dose's normal scores given X.
        """
        # The data cannot tell a chance below one in all the rows from none.
        least = 1 / len(self.weight)
        terms = self.weight[:, None] / np.maximum(self.chance, least)
        squares = np.average(self.chance, axis=0, weights=self.weight) / self.weight.sum()
        if not dose_r2:
            return squares * terms.sum(axis=0)
        # Neighbouring rows have like chances, so one stands for each run of them.
        starts = np.unique(np.linspace(0, len(terms), CONFOUNDED_ROWS, endpoint=False).astype(int))
        chance = np.maximum(self.chance[(starts + np.r_[starts[1:], len(terms)]) // 2], least)
        chance /= chance.sum(axis=1, keepdims=True)
        cuts = special.ndtri(np.cumsum(chance[:, :-1], axis=1))
        confounder, mass = special.roots_hermitenorm(CONFOUNDER_NODES)
        below = special.ndtr((cuts[..., None] - dose_r2**0.5 * confounder) / (1 - dose_r2) ** 0.5)
        given_both = np.diff(below, axis=1, prepend=0, append=1)
        growth = 1 / np.maximum(given_both / chance[..., None], least) @ (mass / mass.sum())
        return squares * np.sum(np.add.reduceat(terms, starts) * growth, axis=0)


def _multinomial_logit(scores: Array, bins: Array, weight: Array) -> Array:
    """statsmodels' takes no weights, and scikit-learn's has no way to state a penalty that all its releases accept."""
    from scipy.optimize import minimize

    sd = scores.std(axis=0)
    columns = np.column_stack([np.ones(len(bins)), (scores - scores.mean(axis=0)) / np.where(sd > 1e-9, sd, np.inf)])
    observed, ridge = np.eye(bins.max() + 1)[bins], RIDGE * (np.arange(columns.shape[1]) > 0)[:, None]

    def log_chance(flat: Array) -> Array:
        return special.log_softmax(columns @ flat.reshape(columns.shape[1], -1), axis=1)

    def loss(flat: Array) -> tuple[float, Array]:
        logs, pull = log_chance(flat), (ridge * flat.reshape(columns.shape[1], -1)).ravel()
        gradient = (columns.T * weight) @ (np.exp(logs) - observed)
        return (pull @ flat / 2 - weight @ np.vecdot(observed, logs)) / len(bins), (gradient.ravel() + pull) / len(bins)

    start, options = np.zeros(columns.shape[1] * observed.shape[1]), {"maxiter": 500, "gtol": 1e-6, "ftol": 1e-13}
    return np.exp(log_chance(minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x))
