"""Kernel double machine learning (Colangelo and Lee, arXiv:2004.03036)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from causalcurve.data.sample import Sample
from causalcurve.data.transform import Transform
from causalcurve.inference.fitted import CurveFunction, FittedCurve, Resampling, Stacked
from causalcurve.inference.resampling import refit_each
from causalcurve.learners import as_learner
from causalcurve.learners.base import Learner
from causalcurve.learners.stack.learner import Stack
from causalcurve.methods.base import Method, Run
from causalcurve.nuisance.audit import Audit
from causalcurve.nuisance.crossfit import CrossFit, CrossFitting
from causalcurve.nuisance.growth import audited
from causalcurve.nuisance.kernel_density import DENSITIES, Kernel
from causalcurve.nuisance.kernel_score import KernelScore
from causalcurve.nuisance.learned_dose import ExpectedDose
from causalcurve.options import check_between, check_choice, check_whole

UNDERSMOOTHING = {"optimal": 1, "undersmoothed": 0.8}  # as in the paper
PILOT = 3  # times the rule of thumb; the bias is judged between this and twice it

Models = tuple[CrossFit, ExpectedDose | None, Audit | None]


@dataclass(frozen=True, kw_only=True)
class ColangeloLee(Method, name="dml"):
    """The outcome model's average at a dose, plus the residuals of rows near that dose, divided by their density.

    Parameters
    ----------
    learner : str or regressor
        For the outcome and the density: a learner's name, or any scikit-learn regressor.
    bandwidth : float or str
        The kernel's half-width, in the dose's units, or in those of its logarithm under ``transform="log"``. Or
        ``"rule"``, which is ``c * sd(dose) * n ** -0.2``; ``"optimal"``, for the least mean squared error; or
        ``"undersmoothed"``, 0.8 times that.
    c : float
        The constant of the rule.
    folds : int
        The number of folds for cross-fitting the outcome model and the density. With 1 there is none.
    shuffle : bool
        If false, folds are consecutive runs of rows, or of clusters, as in the authors' code.
    density : str, optional
        The paper's ``"multigps"`` or ``"regps"``, or ``"location-scale"``. By default, the last with the ``"stack"``
        learner and the first with any other.
    density_learner : str or regressor, optional
        A learner for the density, if it is not to be ``learner``.
    guard : bool
        Audit the models, floor tiny densities, scale the weights to mean 1, widen a kernel that holds almost no rows,
        keep each mass point to itself, and, unless ``bandwidth`` is a number, smooth a skewed dose on the log scale.
    residuals : {"own", "target"}
        Take each residual at the row's ``"own"`` dose or, as the paper does, at the ``"target"`` dose, which adds
        smoothing bias.

    Notes
    -----
    With an outcome model g, the dose's density f and the Epanechnikov kernel K, the curve is::

        mu(t) = mean of g(t, X) + K((T - t) / h) / h * (Y - g(T, X)) / f(t | X)

    It is right, up to the kernel's smoothing, when either g or f is. A location-scale f takes the covariates to change
    only the dose's mean and spread. Under ``guard``, intervals also count the error in g that the weights leave
    uncancelled, and the variance that a window with few events or clusters can hide.

    References
    ----------
    Colangelo and Lee. Double debiased machine learning nonparametric inference with continuous treatments.
    arXiv:2004.03036.

    Examples
    --------
    >>> import causalcurve as cc
    >>> design = cc.simulate.colangelo_lee(500)
    >>> fit = cc.dose_response(design.formula, design.data, cc.ColangeloLee(learner="lasso", bandwidth=0.3))
    >>> bool(abs(fit.tidy(0).estimate[0]) < 0.4)
    True
    """

    title = "Double machine learning"
    scales_out = True

    learner: Any = "stack"
    bandwidth: float | str = "rule"
    c: float = 1
    folds: int = 5
    shuffle: bool = True
    density: str | None = None
    density_learner: Any = None
    guard: bool = True
    residuals: str = "own"

    def __post_init__(self) -> None:
        as_learner(self.learner)
        self._density_learner()
        if isinstance(self.bandwidth, str):
            check_choice("bandwidth", self.bandwidth, ["rule", *UNDERSMOOTHING])
        else:
            check_between("bandwidth", self.bandwidth, 0)
        check_between("c", self.c, 0)
        check_whole("folds", self.folds, 1, 100)
        if self.density is not None:
            check_choice("density", self.density, DENSITIES)
        check_choice("residuals", self.residuals, ("own", "target"))

    @classmethod
    def paper(cls, **options: Any) -> "ColangeloLee":
        """The published estimator: lasso, MultiGPS, residuals at the target dose, and no guard.

        Parameters
        ----------
        **options
            Any arguments of the class, to use in place of the published ones.

        Returns
        -------
        ColangeloLee
            Its intervals show sampling variability only.

        Examples
        --------
        >>> ColangeloLee.paper(folds=2).density
        'multigps'
        """
        recipe: dict[str, Any] = {"learner": "lasso", "density": "multigps", "guard": False, "residuals": "target"}
        return cls(**recipe | options)

    def absorbs_effects(self, sample: Sample) -> bool:
        return self.guard or sample.clustered  # the paper's recipe has neither

    def fit(self, sample: Sample, run: Run) -> FittedCurve:
        models, treatment, chosen = self._fit_models(sample, run), sample.treatment, isinstance(self.bandwidth, str)
        outcome, _, audit = models
        transform = treatment.symmetrising if self.guard and chosen else treatment.identity
        bandwidth = self._bandwidth(sample, models, transform)
        score = self._score(sample, models, transform, bandwidth)
        width = f"{bandwidth / transform.slope(sample.doses.quantile([0.5])).item():.4g}"
        where = "" if transform.is_identity else f" at the median, and even in the {transform.name}"
        facts = {
            "Outcome model": outcome.describe(self.learner),
            "Density": self._density,
            "Bandwidth": f"{width} ({self.bandwidth}){where}" if chosen else width,
        }
        if self.guard:
            facts["Density guard"] = f"acted on {score.floored_share():.1%} of the rows near the central doses"
        allowances: list[CurveFunction] = []
        if audit:
            audit.warn_if_failed()
            sparse = sample.clustered or not score.family.linear
            allowances = [audit, score.differenced(score.hidden_variance)] if sparse else [audit]
        return FittedCurve(
            curve=score.differenced(score.values),
            influence=score.differenced(score.influence),
            bias=Stacked(allowances) if audit else None,
            audit=audit,
            allows_for="any confounding that the audit finds, and for few events or clusters near a dose",
            refit=partial(refit_each, partial(self._curve, models, transform, bandwidth, run.seed)),
            resampling=Resampling(batch=2),
            df_resid=sample.df_resid(1),
            mass_points=score.mass_points,
            sampling_only=self.residuals == "target" or not self.guard,
            predict=outcome.average,
            outcome_model=outcome,
            dose_model=score.dose_model,
            facts=facts,
        )

    @property
    def _density(self) -> str:
        return self.density or ("location-scale" if isinstance(self._density_learner(), Stack) else "multigps")

    def _density_learner(self) -> Learner:
        return as_learner(self.learner if self.density_learner is None else self.density_learner)

    def _fit_models(self, sample: Sample, run: Run) -> Models:
        crossfitting = CrossFitting.deal(sample, self.folds, run.seed, shuffle=self.shuffle)
        outcome = crossfitting.fit_outcome(sample, as_learner(self.learner), run.progress)
        if not self.guard:
            return outcome, None, None
        if self._density != "location-scale":  # the other densities have no residuals to audit
            return audited(sample, crossfitting.folds, outcome, ExpectedDose.fit(sample, Stack(), crossfitting))
        dose = ExpectedDose.fit(sample, self._density_learner(), crossfitting).with_spread(sample)
        return audited(sample, crossfitting.folds, outcome, dose)

    def _score(self, sample: Sample, models: Models, transform: Transform, bandwidth: float) -> KernelScore:
        outcome, mean, _ = models
        kernel = Kernel(sample, self._density_learner(), outcome.crossfitting, transform, bandwidth, mean)
        density, dose_model = DENSITIES[self._density](kernel)
        own = sample.tabulated(outcome.predict) if self.residuals == "own" else None
        return KernelScore(sample, outcome, own, transform, density, bandwidth, self.guard, dose_model)

    def _curve(self, first: Models, transform: Transform, bandwidth: float, seed: int, sample: Sample) -> CurveFunction:
        outcome, dose, audit = first
        if dose and outcome.keeps_terms(sample) and dose.regression.keeps_terms(sample):
            models: Models = outcome.outcome_reweighted(sample), dose.reweighted(sample), audit
        else:
            models = self._fit_models(sample, Run(seed))
        score = self._score(sample, models, transform, bandwidth)
        return score.differenced(score.values)

    def _bandwidth(self, sample: Sample, models: Models, transform: Transform) -> float:
        """In standard deviations of the transformed dose."""
        if not isinstance(self.bandwidth, str):
            return self.bandwidth / float(transform.scale.sd)
        rule = len(sample) ** -0.2
        if self.bandwidth == "rule":
            return self.c * rule
        # Bias and variance are pooled over the doses before their ratio is taken, as the bias can cross zero.
        grid, pilot = sample.treatment.grid, PILOT * rule
        narrow, wide = (self._score(sample, models, transform, width) for width in (pilot, 2 * pilot))
        bias = (wide.values(grid) - narrow.values(grid)) / (3 * pilot**2)
        variance = pilot * np.sum(narrow.influence(grid) ** 2, axis=0)
        optimal = (variance.mean() / (4 * np.mean(bias**2) + 1e-300)) ** 0.2
        return UNDERSMOOTHING[self.bandwidth] * min(optimal, 2 * pilot)
