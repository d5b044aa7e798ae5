"""The lasso, solved from Gram matrices."""

import warnings
from collections.abc import Callable

import numpy as np

from causalcurve.core.arrays import Array

PENALTIES = 0.7 ** np.arange(1, 36)  # as shares of the least penalty that leaves nothing
PATIENCE = 2
_UNUSED = np.random.RandomState(0)  # the solver draws a number that it never uses, by default from NumPy's global state


def tuned_lasso(grams: Array, moments: Array, penalty: float | None, error: Callable[[Array], float]) -> Array:
    """Slopes for each problem. With no `penalty` given, it is lowered for as long as the held-out `error` falls."""
    from sklearn import config_context
    from sklearn.exceptions import ConvergenceWarning

    best = slopes = np.zeros(moments.shape)
    least, waited = error(slopes), 0
    with (
        config_context(skip_parameter_validation=True),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        for alpha in np.abs(moments[-1]).max() * PENALTIES if penalty is None else [penalty]:
            slopes = np.array([_solve(*problem, alpha) for problem in zip(grams, moments, slopes, strict=True)])
            now = error(slopes)
            best, least, waited = (slopes, now, 0) if now < least or penalty else (best, least, waited + 1)
            if waited == PATIENCE:
                break
    return best


def _solve(gram: Array, moments: Array, start: Array, alpha: float) -> Array:
    """Only terms that are in the model, or want to enter it, go to the solver."""
    from sklearn.linear_model import lasso_path

    slopes, tried = start.copy(), np.zeros(len(start), dtype=bool)
    while True:
        used = slopes != 0
        pull = np.abs(moments - slopes[used] @ gram[used])
        if not ((used | (pull > alpha)) & ~tried).any():
            return slopes
        tried |= used | (pull > 0.9 * alpha)
        # With a Gram matrix the solver reads only the shape of the rows, and the target's length.
        slopes[tried] = lasso_path(
            np.zeros((1, tried.sum()), order="F"),
            np.ones(1),
            alphas=np.array([alpha]),
            precompute=gram[np.ix_(tried, tried)],
            Xy=moments[tried],
            coef_init=slopes[tried],
            check_input=False,
            tol=1e-5,
            random_state=_UNUSED,
        )[1][:, 0]
