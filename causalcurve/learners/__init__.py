"""Regression on the dose and the covariates. Learners know nothing of causality."""

from typing import Any

from causalcurve.learners.base import Learner


def as_learner(learner: Any) -> Learner:
    from causalcurve.learners.stack.learner import Stack

    return Stack() if learner == "stack" else learner
