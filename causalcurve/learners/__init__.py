"""Regression on the dose and the covariates. Learners know nothing of causality."""

from collections.abc import Callable
from functools import partial
from typing import Any

from causalcurve.errors import CausalCurveError
from causalcurve.learners.base import Learner
from causalcurve.learners.boost import BooST
from causalcurve.learners.dictionaries import Lasso, Sieve
from causalcurve.learners.regressors import PRESETS, Preset, Regressor
from causalcurve.learners.stack.learner import Stack
from causalcurve.options import resolve

__all__ = ["BooST", "Lasso", "Sieve", "Stack"]

LEARNERS: dict[str, Callable[[], Learner]] = {
    "stack": Stack,
    "lasso": Lasso,
    "sieve": Sieve,
    "boost": BooST,
    **{name: partial(Preset, name) for name in PRESETS},
}


def as_learner(learner: Any) -> Learner:
    if not hasattr(learner, "get_params"):
        return resolve("learner", learner, LEARNERS, Learner)
    from sklearn.base import is_classifier

    if isinstance(learner, type) or not hasattr(learner, "predict") or is_classifier(learner):
        raise CausalCurveError(f"learner must be a name or a scikit-learn regressor object, not {learner!r}.")
    return Regressor(learner)
