"""Regression on the dose and the covariates. Learners know nothing of causality."""

from collections.abc import Callable
from functools import partial
from typing import Any

from causalcurve.errors import CausalCurveError, quoted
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
    from sklearn.base import ClassifierMixin, RegressorMixin

    last = learner.steps[-1][1] if hasattr(learner, "steps") else learner
    # Some regressors, such as stacks, have no `predict` until they are fitted.
    predicts = isinstance(last, RegressorMixin) or hasattr(type(last), "predict")
    if not predicts or any(isinstance(part, ClassifierMixin) for part in (last, getattr(last, "estimator", None))):
        raise CausalCurveError(f"learner must be a name or a scikit-learn regressor object, not {quoted(learner)}.")
    return Regressor(learner)
