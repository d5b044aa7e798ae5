"""Kernel double machine learning (Colangelo and Lee, arXiv:2004.03036)."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.doses import WILD
from causalcurve.core.estimate import Differenced, Estimate, Resampling, Shape
from causalcurve.core.keyed import Folds
from causalcurve.core.rows import Rows
from causalcurve.core.sample import Sample
from causalcurve.errors import CausalCurveError
from causalcurve.inference.influence import influence_root
from causalcurve.inference.resampling import refit_each
from causalcurve.learners import as_learner
from causalcurve.learners.base import Learner, Training
from causalcurve.learners.crossfit import CrossFit, held_out_residuals, outcome_training
from causalcurve.learners.stack.learner import Stack
from causalcurve.methods.base import Method, Run
from causalcurve.options import check_between, check_choice, check_whole
from causalcurve.propensity.kernel import DENSITIES, Density

UNDERSMOOTHING = {"optimal": 1, "undersmoothed": 0.8}
PILOT = 3  # times the rule of thumb; the bias is judged between this and twice it
FEWEST_NEIGHBOURS = 10
HIGHEST_FLOOR = 0.25


@dataclass(frozen=True, kw_only=True)
class ColangeloLee(Method, name="dml"):
    """The outcome model's average at a dose, plus the residuals of rows near that dose, divided by their density.

    Parameters
    ----------
    learner
        For the outcome and the density: a learner's name, or any scikit-learn regressor.
    bandwidth
        The kernel's half-width, in the dose's units. Or ``"rule"``, which is ``c * sd(dose) * n ** -0.2``;
        ``"optimal"``, for the least mean squared error; or ``"undersmoothed"``, 0.8 times that.
    c
        The constant of the rule.
    folds
        The number of folds for cross-fitting. With 1 there is none.
    shuffle
        If false, folds are consecutive runs of rows, or of clusters, as in the authors' code.
    density
        The paper's ``"multigps"`` or ``"regps"``, or ``"location-scale"``. By default, the last with the
        ``"stack"`` learner and the first with any other.
    density_learner
        A learner for the density, if it is not to be ``learner``.
    guard
        Floor tiny densities, scale the weights to mean 1, widen a kernel that holds almost no rows, and keep wild
        doses from widening the rule.
    residuals
        Take each residual at the row's ``"own"`` dose or, as the paper does, at the ``"target"`` dose, which adds
        smoothing bias.

    Examples
    --------
    >>> import causalcurve as cc
    >>> design = cc.simulate.colangelo_lee(500)
    >>> fit = cc.dose_response(design.formula, design.data, cc.ColangeloLee(learner="lasso", bandwidth=0.3))
    >>> bool(abs(fit.tidy(0).estimate[0]) < 0.4)
    True
    """

    title = "Double machine learning"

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
        check_choice("shuffle", self.shuffle, (True, False))
        check_choice("guard", self.guard, (True, False))
        check_choice("residuals", self.residuals, ("own", "target"))

    @classmethod
    def paper(cls, **options: Any) -> "ColangeloLee":
        """The published estimator: lasso, MultiGPS, residuals at the target dose, and no guard."""
        recipe: dict[str, Any] = {"learner": "lasso", "density": "multigps", "guard": False, "residuals": "target"}
        return cls(**recipe | options)

    def absorbs_effects(self, sample: Sample) -> bool:
        return self.guard or sample.clustered  # the paper's recipe has neither

    def estimate(self, sample: Sample, run: Run) -> Estimate:
        outcome = self._fit_outcome(sample, run)
        bandwidth = self._bandwidth(sample, outcome, run.seed)
        score = self._score(sample, outcome, bandwidth, run.seed)
        facts = {
            "Outcome model": outcome.describe(self.learner),
            "Density": self._density,
            "Bandwidth": f"{bandwidth:.4g}" + f" ({self.bandwidth})" * isinstance(self.bandwidth, str),
        }
        if self.guard:
            facts["Density guard"] = f"acted on {score.floored_share():.1%} of the rows near the central doses"
        return Estimate(
            curve=score.differenced(score.values),
            spread=score.differenced(score.spread),
            refit=partial(refit_each, partial(self._curve, bandwidth, run.seed)),
            resampling=Resampling(batch=2),
            freedom=sample.freedom(1),
            sampling_only=self.residuals == "target" or not self.guard,
            model=outcome.average,
            residuals=partial(held_out_residuals, as_learner(self.learner), run.seed, (sample, outcome)),
            facts=facts,
        )

    @property
    def _density(self) -> str:
        return self.density or ("location-scale" if isinstance(self._density_learner(), Stack) else "multigps")

    def _density_learner(self) -> Learner:
        return as_learner(self.learner if self.density_learner is None else self.density_learner)

    def _training(self, sample: Sample, seed: int) -> Training:
        training = outcome_training(sample, self.folds, seed)
        if self.shuffle:
            return training
        dealt = Folds(training.folds, seed, np.arange(sample.units) * training.folds // sample.units)
        return replace(training, fold=dealt[training.unit], dealt=dealt)

    def _fit_outcome(self, sample: Sample, run: Run) -> CrossFit:
        return CrossFit.of(as_learner(self.learner), self._training(sample, run.seed), self.folds, run.progress)

    def _score(self, sample: Sample, outcome: CrossFit, bandwidth: float, seed: int) -> "_Score":
        training = self._training(sample, seed)
        density = DENSITIES[self._density](sample, training, self._density_learner(), self.folds, bandwidth)
        own = sample.chunks.stack(outcome.predict) if self.residuals == "own" else None
        return _Score(sample, outcome, own, density, bandwidth, self.guard)

    def _curve(self, bandwidth: float, seed: int, sample: Sample) -> Shape:
        score = self._score(sample, self._fit_outcome(sample, Run(seed)), bandwidth, seed)
        return score.differenced(score.values)

    def _bandwidth(self, sample: Sample, outcome: CrossFit, seed: int) -> float:
        if not isinstance(self.bandwidth, str):
            return float(self.bandwidth)
        spread = float(sample.dose_scale.spread)
        if self.guard and sample.doses.wild:
            spread = WILD * sample.doses.robust_spread
        rule = spread * len(sample) ** -0.2
        if self.bandwidth == "rule":
            return self.c * rule
        # Bias and variance are pooled over the doses before their ratio is taken, as the bias can cross zero.
        grid, pilot = sample.doses.default_grid(), PILOT * rule
        narrow, wide = (self._score(sample, outcome, width, seed) for width in (pilot, 2 * pilot))
        bias = (wide.values(grid) - narrow.values(grid)) / (3 * pilot**2)
        variance = pilot * np.sum(narrow.spread(grid) ** 2, axis=0)
        optimal = (variance.mean() / (4 * np.mean(bias**2) + 1e-300)) ** 0.2
        return UNDERSMOOTHING[self.bandwidth] * min(optimal, 2 * pilot)


@dataclass(frozen=True, eq=False)
class _Score:
    sample: Sample
    outcome: CrossFit
    own: Array | None  # predictions at the rows' own doses, if residuals are taken there
    density: Density
    bandwidth: float
    guard: bool
    _means: dict[bytes, Array] = field(default_factory=dict)

    def differenced(self, values: Any) -> Shape:
        """The paper's partial effect, a difference over h n^(-1/6)."""
        doses = self.sample.doses
        return Differenced(values, self.bandwidth * len(self.sample) ** (-1 / 6) / 2, doses.low, doses.high)

    def values(self, at: Array) -> Array:
        plug_in, correction, _ = self._averages(at)
        return plug_in + correction

    def spread(self, at: Array) -> Array:
        (plug_in, correction, total), weigh = self._averages(at), self._weigher(at)

        def influence(rows: Rows) -> tuple[Array, Array]:
            curves, weights = self.outcome.curves(rows, at), weigh(rows)[0] / total
            residuals, share = self._residuals(rows, curves), (rows.weight / len(self.sample))[:, None]
            if self.guard:
                # As if each row had been left out, since a few rows can carry most of a window's weight.
                residuals = (residuals - correction) / np.maximum(1 - weights * share, 0.1)
            values = curves - plug_in + weights * residuals - (0 if self.guard else correction)
            return rows.unit, values * share

        return influence_root(self.sample, self.sample.chunks_for(len(at), cached=False), influence)

    def floored_share(self) -> float:
        weigh = self._weigher(self.sample.doses.default_grid())
        near, floored = self.sample.chunks.total(lambda rows: np.count_nonzero(weigh(rows), axis=(1, 2)))
        return floored / near

    def _residuals(self, rows: Rows, curves: Array) -> Array:
        return rows.outcome[:, None] - (curves if self.own is None else self.own[rows.position, None])

    def _averages(self, at: Array) -> Array:
        """The outcome model's mean, the correction, and what the weights were divided by."""
        if at.tobytes() not in self._means:
            weigh = self._weigher(at)

            def sums(rows: Rows) -> Array:
                curves, weights = self.outcome.curves(rows, at), weigh(rows)[0]
                return rows.weight @ np.array([curves, weights * self._residuals(rows, curves), weights])

            plug_in, correction, total = self.sample.chunks_for(len(at), cached=False).total(sums) / len(self.sample)
            if not total.all():
                raise CausalCurveError(
                    f"No row lies within the bandwidth of the dose {at[total == 0][0]:g}. Widen the bandwidth."
                )
            total = total if self.guard else np.ones(len(at))
            self._means.clear()
            self._means[at.tobytes()] = np.array([plug_in, correction / total, total])
        return self._means[at.tobytes()]

    def _weigher(self, at: Array) -> Any:
        """A function that gives rows' kernel over density at each dose, and where the floor acted."""
        doses, size = self.sample.doses, len(self.sample)
        width, floor = np.full(len(at), self.bandwidth), np.full(len(at), -np.inf)
        if self.guard:
            below = np.r_[0, doses.cumulative]
            share = (below[np.searchsorted(doses.values, at)] + below[np.searchsorted(doses.values, at, "right")]) / 2
            reach = np.abs(doses.quantile(share + FEWEST_NEIGHBOURS / size * np.array([[-1], [1]])) - at).max(axis=0)
            width = np.maximum(width, 1.2 * reach)
            inside = below[np.searchsorted(doses.values, at + width)] - below[np.searchsorted(doses.values, at - width)]
            # No row's weight may exceed the average's by more than the root of the number of rows in the window.
            floor = inside / (2 * width) * np.minimum((size * inside) ** -0.5, HIGHEST_FLOOR)

        def weigh(rows: Rows) -> Array:
            kernel = np.maximum(1 - ((rows.dose[:, None] - at) / width) ** 2, 0) * (0.75 / width)
            density = self.density(rows, at)
            weights = np.divide(kernel, np.maximum(density, floor), out=np.zeros_like(kernel), where=kernel > 0)
            return np.array([weights, (kernel > 0) & (density < floor)])

        return weigh
