"""Models of the dose given the covariates, which weights, scores and diagnostics all take from here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import special

from causalcurve.core.arrays import Array, Matrix, dense, scale_rows, side_by_side, weighted_gram
from causalcurve.core.process import warnings_filtered
from causalcurve.data.linear import LinearDesign
from causalcurve.data.rows import SUBSAMPLE_ROWS, Rows
from causalcurve.data.sample import Sample
from causalcurve.data.transform import Transform
from causalcurve.errors import CausalCurveError, counted
from causalcurve.inference.influence import EstimatingEquations
from causalcurve.learners.base import Model
from causalcurve.regression.neighbours import Pattern

MOST_STEPS = 30  # from a subsample's fit, which needs two or three


class DoseModel(ABC):
    @abstractmethod
    def location(self, rows: Rows) -> Array:
        """Each row's expected dose, on the model's own scale."""

    def scale(self, rows: Rows) -> Array:
        """The size of each row's residual, up to a constant."""
        return np.ones(len(rows))

    @property
    def learned(self) -> Sequence[Model]:
        """Any learner's models that it rests on."""
        return ()

    def grown(self, sample: Sample, patterns: Mapping[str, Pattern]) -> Self:
        """With more room, if it can have any, where an audit found that its "mean" or its "spread" missed something."""
        return self


class DoseDensity(DoseModel):
    """Each row has two parameters, a location and a log scale, that fix the density of its dose."""

    name: str
    scale_varies = False

    @abstractmethod
    def parameters(self, rows: Rows) -> Array: ...

    @abstractmethod
    def density(self, dose: Array, rows: Rows, parameters: Array) -> Array:
        """A row for each row. `dose` is one column of the rows' own doses, or one row of doses for them all."""

    def location(self, rows: Rows) -> Array:
        return self.parameters(rows)[:, 0]

    def score(self, dose: Array, rows: Rows, parameters: Array) -> Array:
        """What Hirano and Imbens regress on."""
        return self.density(dose, rows, parameters)

    def estimating_equations(self, rows: Rows) -> EstimatingEquations | None:
        """The gradient here is d location / d coefficients. The last equation is that of a common log scale."""
        return None

    def log_likelihood(self, rows: Rows) -> Array:
        return np.log(np.maximum(self.density(rows.dose[:, None], rows, self.parameters(rows))[:, 0], 1e-300))


def refuse_stated_mass_points(sample: Sample) -> None:
    """For a method that rests on one linear model of the dose, which says nothing of who sits at such a point."""
    if len(sample.treatment.stated_mass_points):
        raise CausalCurveError(
            "This method's linear model of the dose cannot give a mass point a level of its own. Use the default "
            'method or "ebal".'
        )


def _require_positive(sample: Sample, name: str) -> None:
    if sample.doses.low <= 0:
        count = int(sample.chunks.total(lambda rows: np.sum(rows.dose <= 0)))
        raise CausalCurveError(
            f"A {name} dose model needs positive doses, and {sample.meta.dose} is not in "
            f"{counted(count, 'row')}. Leave dose_model to be chosen."
        )


def regression_equations(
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


def _ridge(gram: Array, parameters: float) -> float:
    sizes, ridges = np.maximum(np.linalg.eigvalsh(gram), 0), np.geomspace(1e3, 1e-10, 200)
    return float(np.interp(parameters, (sizes / (sizes + ridges[:, None])).sum(axis=1), ridges))


@dataclass(frozen=True, eq=False)
class _Linear(DoseDensity):
    design: LinearDesign
    coefficients: Array
    log_scale: float

    def location(self, rows: Rows) -> Array:
        return self.design.predict(rows.covariates, self.coefficients)

    def parameters(self, rows: Rows) -> Array:
        return np.column_stack([self.location(rows), np.full(len(rows), self.log_scale)])


@dataclass(frozen=True, eq=False)
class Normal(_Linear):
    transform: Transform
    moments: Array  # of the transformed dose: its mean, its variance, and its residuals' mean square

    @property
    def name(self) -> str:  # type: ignore[override]
        return "normal" if self.transform.is_identity else "log-normal"

    @classmethod
    def fit(
        cls, sample: Sample, design: LinearDesign, transform: Transform | None = None, most: float = np.inf
    ) -> "Normal":
        """By least squares, with the unbiased variance. A ridge keeps the effective parameters to about `most`."""
        modelled = transform or sample.treatment.identity
        gram = sample.chunks.total(
            lambda rows: weighted_gram(side_by_side(design(rows.covariates), modelled(rows.dose)), rows.weight)
        )
        gram /= gram[0, 0]
        # The least ridge is for part of a sample, which may lack a level.
        ridge = 1e-14 + (_ridge(gram[1:-1, 1:-1], most) if design.size > most + 1 else 0)
        coefficients = np.linalg.solve(gram[:-1, :-1] + ridge * np.eye(design.size), gram[:-1, -1])
        mean, square = gram[[0, -1], -1]
        left = max(square - coefficients @ gram[:-1, -1], 1e-16)
        log_scale = np.log(left * sample.repeats / max(sample.repeats - design.size, 1)) / 2
        return cls(design, coefficients, log_scale, modelled, np.array([mean, square - mean**2, left]))

    @classmethod
    def fit_log(cls, sample: Sample, design: LinearDesign) -> "Normal":
        _require_positive(sample, "log-normal")
        return cls.fit(sample, design, Transform.log(sample.doses).standardised(sample.doses))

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
        return regression_equations(self.design(rows.covariates), rows, residual, information, residual**2 - 1, 2)


@dataclass(frozen=True, eq=False)
class Gamma(_Linear):
    """The location is the log of the mean, and the scale is the shape."""

    name = "gamma"

    @classmethod
    def fit(cls, sample: Sample, design: LinearDesign) -> "Gamma":
        from scipy.optimize import brentq

        _require_positive(sample, "gamma")

        def sums(coefficients: Array, rows: Rows) -> tuple[Array, Array, Array]:
            """Half the deviance, the score and the information."""
            columns, ratio = design(rows.covariates), rows.dose / np.exp(design.predict(rows.covariates, coefficients))
            deviance, score = rows.weight @ (ratio - 1 - np.log(ratio)), (rows.weight * (ratio - 1)) @ columns
            return deviance, score, weighted_gram(columns, rows.weight * ratio)

        coefficients = cls._start(sample.collect(SUBSAMPLE_ROWS), design)
        units = np.where(sample.two_valued, design.scale.sd, 1)[design.kept]  # a level's whole effect, or that of an sd
        for _ in range(MOST_STEPS):
            with np.errstate(all="ignore"):
                deviance, score, information = sample.chunks.total(partial(sums, coefficients))
            if np.abs(score).max() < 1e-7 * len(sample) or not np.isfinite(information).all():
                break
            step = np.linalg.lstsq(information, score, rcond=1e-12)[0]
            # The start knows nothing of a level that its rows lack, and a full step for that one could overshoot.
            coefficients = coefficients + step / max(np.abs(step[1:] / units).max(initial=0), 1)
        if not np.abs(score).max() < 1e-5 * len(sample):
            raise CausalCurveError("The gamma model of the dose did not converge. Leave dose_model to be chosen.")
        gap = max(deviance / sample.chunks.total(lambda rows: rows.weight.sum()), 1e-13)
        log_shape = brentq(lambda log_shape: log_shape - special.digamma(np.exp(log_shape)) - gap, -20, 32)
        return cls(design, coefficients, log_shape)

    @staticmethod
    def _start(rows: Rows, design: LinearDesign) -> Array:
        """The fit to rows that are in memory."""
        from statsmodels.genmod import families
        from statsmodels.genmod.generalized_linear_model import GLM
        from statsmodels.tools.sm_exceptions import ModelWarning

        unit = rows.dose.mean()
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
        # Of the solutions for rows that lack a level, the least.
        gram = model.exog.T @ model.exog
        return np.linalg.lstsq(gram, gram @ fit.params, rcond=1e-12)[0] + np.log(unit) * np.eye(design.size)[0]

    def density(self, dose: Array, rows: Rows, parameters: Array) -> Array:
        shape, log_ratio = np.exp(parameters[:, 1:]), np.log(dose) - parameters[:, :1]
        return (
            np.exp(
                shape * (parameters[:, 1:] + log_ratio - np.exp(np.minimum(log_ratio, 300))) - special.gammaln(shape)
            )
            / dose
        )

    def estimating_equations(self, rows: Rows) -> EstimatingEquations:
        ratio, shape = rows.dose / np.exp(self.parameters(rows)[:, 0]), np.exp(self.log_scale)
        score = self.log_scale + 1 - special.digamma(shape) + np.log(ratio) - ratio
        information = float(shape * special.polygamma(1, shape) - 1)
        return regression_equations(self.design(rows.covariates), rows, ratio - 1, ratio, score, information)


@dataclass(frozen=True, eq=False)
class Known(DoseDensity):
    """The user's own density. Its mean and sd, found by quadrature, serve as parameters."""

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
