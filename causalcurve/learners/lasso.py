"""The lasso, solved from Gram matrices."""

from collections.abc import Callable

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.process import warnings_filtered

PENALTIES = 0.7 ** np.arange(1, 36)  # as shares of the least penalty that leaves nothing
PATIENCE = 2  # penalties without a gain; the smallest are the slowest
_UNUSED = np.random.RandomState(0)  # the solver draws a number that it never uses, by default from NumPy's global state


def tuned_lasso(grams: Array, moments: Array, penalty: float | None, error: Callable[[Array], float]) -> Array:
    """Slopes for each problem. With no `penalty` given, it is lowered for as long as the held-out `error` falls."""
    from sklearn import config_context
    from sklearn.exceptions import ConvergenceWarning

    best = slopes = np.zeros(moments.shape)
    least, waited = error(slopes), 0
    with (
        config_context(skip_parameter_validation=True),
        warnings_filtered("ignore", category=ConvergenceWarning, module="sklearn.linear_model._coordinate_descent"),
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
    slopes, tried = start.copy(), np.zeros(len(start), dtype=bool)
    while True:
        used = slopes != 0
        pull = np.abs(moments - slopes[used] @ gram[used])
        if not ((used | (pull > alpha)) & ~tried).any():
            return slopes
        tried |= used | (pull > 0.9 * alpha)
        slopes[tried] = coordinate_descent(gram[np.ix_(tried, tried)], moments[tried], slopes[tried], alpha)


def coordinate_descent(gram: Array, moments: Array, start: Array, alpha: float) -> Array:
    """The b that minimises b'(gram)b / 2 - moments'b + alpha |b|, for a target whose variance is at most about 1.

    scikit-learn has no public way to take a Gram matrix without its rows. Given one, it reads only the rows' shape and
    the target's length, so both are stand-ins. That is undocumented: `tests/test_learners.py` holds it to cvxpy.
    """
    from sklearn.linear_model import lasso_path

    rows, target = np.zeros((1, len(moments)), order="F"), np.ones(1)
    problem = {"alphas": np.array([alpha]), "precompute": gram, "Xy": moments, "coef_init": start}
    return lasso_path(rows, target, **problem, check_input=False, tol=1e-5, random_state=_UNUSED)[1][:, 0]
