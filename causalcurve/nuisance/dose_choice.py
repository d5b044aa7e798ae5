"""Fit the dose model that the user named, or the one with the best held-out likelihood."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from causalcurve.data.linear import LinearDesign
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.learners import LEARNERS, as_learner
from causalcurve.nuisance.crossfit import CrossFitting
from causalcurve.nuisance.dose_model import DoseDensity, Gamma, Known, Normal
from causalcurve.nuisance.location_scale import LocationScale
from causalcurve.options import check_choice

FOLDS = 5  # as in double machine learning
JUDGING_ROWS = 20_000  # enough to rank the models

Fitter = Callable[[Sample], DoseDensity]

_PARAMETRIC: dict[str, Callable[..., DoseDensity]] = {
    "normal": Normal.fit,
    "lognormal": Normal.fit_log,
    "gamma": Gamma.fit,
}


def check_dose_model(given: Any) -> None:
    if hasattr(given, "__array__") or isinstance(given, list):
        raise CausalCurveError(
            "dose_model cannot be a column of scores, because the curve needs each row's density at every dose and not "
            "only at its own. Pass a function, as in lambda dose, covariates: norm.pdf(dose, covariates.x1), "
            'or leave it to be chosen. Weights that you have made go in a column, for weights= with "unadjusted".'
        )
    if not _is_density(given) and (isinstance(given, str) or not hasattr(given, "fit")):
        check_choice("dose_model", given, ["auto", *_PARAMETRIC, *LEARNERS])


def is_learned(given: Any) -> bool:
    return given not in _PARAMETRIC if isinstance(given, str) else not _is_density(given)


def _is_density(given: Any) -> bool:
    return callable(given) and not hasattr(given, "fit")


def fit_dose_model(given: Any, sample: Sample, seed: int) -> tuple[DoseDensity, Fitter]:
    """The model, and how to refit it."""
    fitter: Fitter
    if sample.treatment.original and not is_learned(given) and given != "normal":
        raise CausalCurveError("That dose_model is of the dose itself, so leave transform='log' out of dose().")
    if _is_density(given):
        fitter = partial(Known, given)
    elif not isinstance(given, str) or given in LEARNERS:
        fitter = partial(
            LocationScale.fit, learner=as_learner(given), crossfitting=CrossFitting.deal(sample, FOLDS, seed)
        )
    elif given == "auto":
        return _best(sample, seed)
    else:
        fitter = partial(_PARAMETRIC[given], design=LinearDesign.from_sample(sample))
    return fitter(sample), fitter


def _best(sample: Sample, seed: int) -> tuple[DoseDensity, Fitter]:
    rows = sample.collect(JUDGING_ROWS)
    fold = CrossFitting.deal(sample, FOLDS, seed).folds[rows.unit]
    fitters: dict[float, Fitter] = {}
    # Far from zero, a dose's log is linear in it, and the skewed models are the normal one with rounding errors.
    names = _PARAMETRIC if sample.dose_scale.sd > 0.01 * sample.dose_scale.centre else ["normal"]
    design = LinearDesign.from_sample(sample) if LinearDesign.fits(sample) else None
    for name in names if design else ():
        fitter = partial(_PARAMETRIC[name], design=design)
        with suppress(CausalCurveError):  # a dose that is not positive
            total = 0.0
            for held in fold == np.unique(fold)[:, None]:
                total += rows.weight[held] @ fitter(replace(sample, rows=rows[~held])).log_likelihood(rows[held])
            fitters[total] = fitter
    model, flexible = fit_dose_model("stack", sample, seed)
    # The kernel density has seen these rows, which is worth about one unit of likelihood for each of its bumps.
    if rows.weight @ model.log_likelihood(rows) - 4 * len(rows) ** 0.2 > max(fitters, default=-np.inf):
        return model, flexible
    return fitters[max(fitters)](sample), fitters[max(fitters)]
