"""Fitted dose models. Each gives every row two parameters, a location and a log spread, that fix its density."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from causalcurve.core.arrays import Array, Matrix, dense, scale_rows, side_by_side, weighted_gram
from causalcurve.core.distribution import Distribution
from causalcurve.core.process import warnings_filtered
from causalcurve.data.linear import LinearDesign
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.data.transform import Transform
from causalcurve.errors import CausalCurveError, counted
from causalcurve.inference.influence import EstimatingEquations
from causalcurve.learners.base import Learner
from causalcurve.nuisance.crossfit import CrossFit, dose_training, outcome_training

FOLDS = 5
DENSITY_NODES = 2048


class DoseModel(ABC):
    name: str
    scale_varies = False

    @abstractmethod
    def parameters(self, rows: Rows) -> Array: ...

    @abstractmethod
    def density(self, dose: Array, rows: Rows, parameters: Array) -> Array:
        """A row for each row. `dose` is one column of the rows' own doses, or one row of doses for them all."""

    def score(self, dose: Array, rows: Rows, parameters: Array) -> Array:
        """What Hirano and Imbens regress on."""
        return self.density(dose, rows, parameters)

    def estimating_equations(self, rows: Rows) -> EstimatingEquations | None:
        """The gradient here is d location / d coefficients. The last equation is that of a common log spread."""
        return None

    def log_likelihood(self, rows: Rows) -> Array:
        return np.log(np.maximum(self.density(rows.dose[:, None], rows, self.parameters(rows))[:, 0], 1e-300))


def _require_positive(sample: Sample, name: str) -> None:
    if sample.doses.low <= 0:
        raise CausalCurveError(
            f"A {name} dose model needs positive doses, and {sample.meta.dose} is not in "
            f"{counted(int((sample.rows.dose <= 0).sum()), 'row')}. Leave dose_model to be chosen."
        )


def _estimating_equations(
    design: Matrix,
    rows: Rows,
    score: Array,
    information: Array,
    scale_score: Array,
    scale_information: float,
    ridge: float = 0,
) -> EstimatingEquations:
    def jacobian() -> Array:
        matrix = np.pad(weighted_gram(design, rows.weight * information) + ridge * np.eye(design.shape[1]), (0, 1))
        matrix[-1, -1] = rows.weight.sum() * scale_information
        return -matrix

    return EstimatingEquations.from_matrices(
        scale_rows(side_by_side(scale_rows(design, score), scale_score), rows.weight), design, jacobian
    )


@dataclass(frozen=True, eq=False)
class _Linear(DoseModel):
    design: LinearDesign
    coefficients: Array
    log_scale: float

    def parameters(self, rows: Rows) -> Array:
        return np.column_stack([self.design(rows.covariates) @ self.coefficients, np.full(len(rows), self.log_scale)])


@dataclass(frozen=True, eq=False)
class Normal(_Linear):
    transform: Transform
    name: str

    @classmethod
    def fit(cls, sample: Sample, design: LinearDesign, logged: bool = False) -> "Normal":
        if logged:
            _require_positive(sample, "log-normal")
        transform = Transform.log(sample.doses).standardised(sample.doses) if logged else sample.treatment.identity
        coefficients, (_, _, variance) = design.regress(sample, transform)
        log_scale = np.log(variance * sample.repeats / (sample.repeats - design.size)) / 2
        return cls(design, coefficients, log_scale, transform, "log-normal" if logged else "normal")

    def _standard(self, dose: Array, parameters: Array) -> Array:
        standard = self.transform(dose) - parameters[:, :1]
        standard *= np.exp(-parameters[:, 1:])
        return standard

    def density(self, dose: Array, rows: Rows, parameters: Array) -> Array:
        return self.score(dose, rows, parameters) * self.transform.slope(dose)

    def score(self, dose: Array, rows: Rows, parameters: Array) -> Array:
        """As in causaldrf, the density of the log dose, if that is what is normal."""
        exponent = self._standard(dose, parameters)
        exponent *= exponent
        exponent *= -0.5
        exponent -= parameters[:, 1:] + np.log(2 * np.pi) / 2
        return np.exp(exponent, out=exponent)

    def estimating_equations(self, rows: Rows) -> EstimatingEquations:
        residual = self._standard(rows.dose[:, None], self.parameters(rows))[:, 0]
        information = np.full(len(rows), np.exp(-self.log_scale))
        return _estimating_equations(self.design(rows.covariates), rows, residual, information, residual**2 - 1, 2)


@dataclass(frozen=True, eq=False)
class Gamma(_Linear):
    """The location is the log of the mean, and the spread is the shape."""

    name = "gamma"

    @classmethod
    def fit(cls, sample: Sample, design: LinearDesign) -> "Gamma":
        from scipy.optimize import brentq
        from statsmodels.genmod import families
        from statsmodels.genmod.generalized_linear_model import GLM
        from statsmodels.tools.sm_exceptions import ModelWarning

        _require_positive(sample, "gamma")
        rows, unit = sample.rows, sample.rows.dose.mean()
        model = GLM(
            rows.dose / unit,
            dense(design(rows.covariates)),
            families.Gamma(families.links.Log()),
            var_weights=rows.weight + 1e-12,
        )
        # The usual reweighted least squares diverges for very skewed doses; a trust region cannot.
        with np.errstate(all="ignore"), warnings_filtered("ignore", category=ModelWarning):
            options = {"min_method": "trust-exact", "gtol": 1e-8, "maxiter": 200, "max_start_irls": 0, "disp": False}
            fit = model.fit(np.zeros(design.size), method="minimize", scale=1.0, **options)
        if not np.abs(model.score(fit.params, scale=1.0)).max() < 1e-5 * len(rows):
            raise CausalCurveError("The gamma model of the dose did not converge. Leave dose_model to be chosen.")
        ratio = rows.dose / unit / fit.mu
        gap = max(np.average(ratio - 1 - np.log(ratio), weights=rows.weight), 1e-13)
        log_shape = brentq(lambda log_shape: log_shape - special.digamma(np.exp(log_shape)) - gap, -20, 32)
        return cls(design, fit.params + np.log(unit) * np.eye(design.size)[0], log_shape)

    def density(self, dose: Array, rows: Rows, parameters: Array) -> Array:
        shape, log_ratio = np.exp(parameters[:, 1:]), np.log(dose) - parameters[:, :1]
        return np.exp(shape * (parameters[:, 1:] + log_ratio - np.exp(log_ratio)) - special.gammaln(shape)) / dose

    def estimating_equations(self, rows: Rows) -> EstimatingEquations:
        ratio, shape = rows.dose / np.exp(self.parameters(rows)[:, 0]), np.exp(self.log_scale)
        score = self.log_scale + 1 - special.digamma(shape) + np.log(ratio) - ratio
        information = float(shape * special.polygamma(1, shape) - 1)
        return _estimating_equations(self.design(rows.covariates), rows, ratio - 1, ratio, score, information)


@dataclass(frozen=True, eq=False)
class LocationScale(DoseModel):
    """A cross-fitted mean and spread, and a kernel density of the standardised residuals."""

    scale_varies = True

    values: Array  # each row's parameters
    transform: Transform
    nodes: Array
    heights: Array
    design: LinearDesign | None

    @property
    def name(self) -> str:  # type: ignore[override]
        return "location-scale" + f" for the {self.transform.name}" * (not self.transform.is_identity)

    @classmethod
    def fit(cls, sample: Sample, learner: Learner, seed: int, *, blur: float = 0) -> "LocationScale":
        """`blur` is the least bandwidth of the density, in the dose's units at its median."""
        from scipy.ndimage import gaussian_filter1d

        training, transform = outcome_training(sample, FOLDS, seed), sample.treatment.symmetrising
        dose, blur = transform(sample.rows.dose), blur * transform.slope(sample.doses.quantile([0.5])).item()

        def held_out(target: Array) -> Array:
            fit = CrossFit.fit(learner, dose_training(training, target), FOLDS)
            return sample.chunks.stack(lambda rows: fit.predict(rows, with_dose=False))

        location = held_out(dose)
        residual = dose - location
        typical = np.abs(residual).mean()
        scale = np.maximum(held_out(np.abs(residual)), 0.2 * typical) + 1e-12
        standard = residual / scale
        low, lower, upper, high = Distribution.from_values(standard, training.weight).quantile([0, 0.25, 0.75, 1])
        bandwidth = max(0.7 * max(upper - lower, 0.3) * len(sample) ** -0.2, blur / typical)
        heights, edges = np.histogram(
            standard, DENSITY_NODES, (low - 5 * bandwidth, high + 5 * bandwidth), weights=training.weight, density=True
        )
        heights = gaussian_filter1d(heights, bandwidth / (edges[1] - edges[0]), mode="constant")
        design = LinearDesign.from_sample(sample) if LinearDesign.fits(sample) else None
        return cls(np.column_stack([location, np.log(scale)]), transform, (edges[1:] + edges[:-1]) / 2, heights, design)

    def parameters(self, rows: Rows) -> Array:
        return self.values[rows.position]

    def density(self, dose: Array, rows: Rows, parameters: Array) -> Array:
        scale = np.exp(parameters[:, 1:])
        standard = (self.transform(dose) - parameters[:, :1]) / scale
        return np.interp(standard, self.nodes, self.heights) / scale * self.transform.slope(dose)

    def estimating_equations(self, rows: Rows) -> EstimatingEquations | None:
        """A learner has no equations. It is taken to respond to a row as a ridge regression on the covariates would."""
        if self.design is None:
            return None
        residual = self.transform(rows.dose) - self.parameters(rows)[:, 0]
        ridge, none = self.design.size * len(rows) / len(self.values), np.zeros(len(rows))
        return _estimating_equations(self.design(rows.covariates), rows, residual, none + 1, none, 1, ridge)


@dataclass(frozen=True, eq=False)
class Known(DoseModel):
    """The user's own density. Its mean and spread, found by quadrature, serve as parameters."""

    name = "given density"
    scale_varies = True

    function: Callable[..., Array]
    sample: Sample

    def parameters(self, rows: Rows) -> Array:
        nodes = self.sample.treatment.nodes()
        chance = self.density(nodes[None], rows, np.empty(0)) * np.gradient(nodes) + 1e-300
        chance /= chance.sum(axis=1, keepdims=True)
        standard = self.sample.dose_scale(nodes)
        mean = chance @ standard
        return np.column_stack([mean, np.log(np.maximum(chance @ standard**2 - mean**2, 1e-12)) / 2])

    def density(self, dose: Array, rows: Rows, parameters: Array) -> Array:
        import pandas as pd

        covariates = pd.DataFrame(rows.covariates.dense(), columns=self.sample.terms)
        columns = np.broadcast_to(dose, (len(rows), dose.shape[1])).T
        density = np.array([self.function(column.copy(), covariates) for column in columns], dtype=float).T
        if density.shape != columns.T.shape or not (np.isfinite(density) & (density >= 0)).all():
            raise CausalCurveError(
                "dose_model(dose, covariates) must return a finite, non-negative density for each row."
            )
        return density
