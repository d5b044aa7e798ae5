"""Whether a curve bends alike in each stretch of doses, or more where the rows crowd."""

from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.special import logsumexp, softmax

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.dose_basis import DoseBasis
from causalcurve.regression.marginal_likelihood import SLAB, SPIKE, log_bayes_factors

CROWDINGS = np.array([0.0, 1, 2, 3])


def learn_crowding(basis_of: Callable[[float], DoseBasis], dose: Array, response: Array, weight: Array) -> float:
    """Its posterior mean. `response` is net of all but the dose's own curve, and has variance `1 / weight`."""

    def evidence(basis: DoseBasis) -> float:
        columns = basis.with_constant(dose)[:, : 1 + basis.smooth]
        gram = weighted_gram(columns, weight)
        factor = np.linalg.cholesky(gram + 1e-9 * gram[0, 0] * np.eye(len(gram)))
        scores = linalg.solve_triangular(factor, weight * response @ columns, lower=True)[1 + basis.free :]
        roughness = basis.roughness[basis.free : basis.smooth]
        factors = log_bayes_factors(np.ones(1), scores, roughness / roughness[:1])[0].sum(axis=1)
        return float(logsumexp(factors, b=SLAB + SPIKE / 2))

    return float(softmax([evidence(basis_of(crowding)) for crowding in CROWDINGS]) @ CROWDINGS)
