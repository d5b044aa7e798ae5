"""The generalised propensity score (Hirano and Imbens 2004)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array, weighted_gram
from causalcurve.core.chunks import Chunks
from causalcurve.core.dose_basis import Break
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.inference.fitted import CurveFunction, Differenced, FittedCurve, Stacked
from causalcurve.inference.influence import first_stage_loadings, influence_root
from causalcurve.inference.resampling import refit_each
from causalcurve.methods.base import Method, Run
from causalcurve.nuisance.block_balance import block_balance
from causalcurve.nuisance.crossfit import CrossFitting
from causalcurve.nuisance.dose_choice import FOLDS, Fitter, check_dose_model, fit_dose_model, is_learned
from causalcurve.nuisance.dose_model import DoseDensity
from causalcurve.nuisance.growth import audited
from causalcurve.options import check_choice
from causalcurve.regression.breaks import find_breaks
from causalcurve.regression.tensor import BasisCurve, TensorBasis, TensorBlock, TensorRegression

FEW_ROWS = 100  # to ask a model whether it has equations
NUDGE = 1e-6  # for a numerical derivative, in standardised units


@dataclass(frozen=True, kw_only=True)
class HiranoImbens(Method, name="gps"):
    """Regress the outcome on the dose and a score from a model of the dose, then average over the rows' scores.

    Parameters
    ----------
    dose_model : str, regressor or callable
        ``"normal"``, ``"lognormal"`` or ``"gamma"``, linear in the covariates. Or a learner, by name or as a
        scikit-learn regressor, for a location-scale model. Or a function ``density(dose, covariates)`` of an array and
        a frame, which is taken as known. ``"auto"`` picks by held-out likelihood.
    surface : {"spline", "quadratic"}
        ``"spline"`` is a penalised tensor spline of the dose and the dose model's location and spread. ``"quadratic"``
        is the paper's quadratic in the dose and its density, which is often badly biased.

    Notes
    -----
    Given the parameters of f(t | X), the dose is independent of the covariates. So the mean over the rows of E[Y | t,
    score] is the causal curve, if the dose model is right. Intervals include that model's error. ``fit.balance()``
    gives the paper's check within blocks of the score.

    References
    ----------
    Hirano and Imbens (2004). The propensity score with continuous treatments. In Applied Bayesian Modeling and Causal
    Inference from Incomplete-Data Perspectives.

    Examples
    --------
    >>> import causalcurve as cc
    >>> design = cc.simulate.hirano_imbens(500)
    >>> fit = cc.dose_response(design.formula, design.data, cc.HiranoImbens(dose_model="gamma"))
    >>> fit.coef([0.1, 1]).is_monotonic_decreasing
    True
    """

    title = "Generalised propensity score"
    scales_out = True

    dose_model: Any = "auto"
    surface: str = "spline"

    def __post_init__(self) -> None:
        check_dose_model(self.dose_model)
        check_choice("surface", self.surface, _SURFACES)

    @classmethod
    def paper(cls) -> "HiranoImbens":
        """A normal dose model and the quadratic surface.

        Returns
        -------
        HiranoImbens
            The published recipe. Its intervals show sampling variability only.

        Examples
        --------
        >>> HiranoImbens.paper()
        HiranoImbens(dose_model='normal', surface='quadratic')
        """
        return cls(dose_model="normal", surface="quadratic")

    def absorbs_effects(self, sample: Sample) -> bool:
        return is_learned(self.dose_model)

    def fit(self, sample: Sample, run: Run) -> FittedCurve:
        model, fitter = fit_dose_model(self.dose_model, sample, run.seed)
        audit = None
        if is_learned(self.dose_model) and self.surface == "spline":
            _, model, audit = audited(sample, CrossFitting.deal(sample, FOLDS, run.seed).folds, None, model)
            audit.warn_if_failed()
        surface = _SURFACES[self.surface](sample, model)
        influence, bias = surface.uncertainty()
        chosen = (
            ", chosen by held-out likelihood" if isinstance(self.dose_model, str) and self.dose_model == "auto" else ""
        )
        return FittedCurve(
            curve=surface.curve,
            influence=influence,
            bias=Stacked([bias, audit]) if bias and audit else bias,
            audit=audit,
            breaks=surface.breaks,
            refit=partial(refit_each, partial(_curve, fitter, self.surface)),
            df_resid=sample.df_resid(surface.edf),
            sampling_only=bias is None,
            mass_points=surface.mass_points,
            dose_model=model,
            balance=partial(block_balance, sample, model),
            facts={"Dose model": model.name + chosen, "Surface": self.surface},
        )


def _curve(fitter: Fitter, surface: str, sample: Sample) -> CurveFunction:
    return _SURFACES[surface](sample, fitter(sample)).curve


def _two_stage_root(
    sample: Sample, chunks: Chunks[Rows], model: DoseDensity, influence: Callable[[Rows, Array], Array]
) -> Array:
    """`influence` takes the rows' dose parameters as known. Its derivative in them carries the first stage's error."""

    def derivatives(rows: Rows) -> tuple[Array, Array]:
        parameters, first_stage = model.parameters(rows), model.estimating_equations(rows)
        assert first_stage
        base = influence(rows, parameters)
        location, scale = (influence(rows, parameters + nudge) - base for nudge in NUDGE * np.eye(2))
        return np.vstack([first_stage.response(location), scale.sum(axis=0)]) / NUDGE, first_stage.jacobian()

    loadings = np.empty(0)
    if model.estimating_equations(sample.rows.subsample(FEW_ROWS)):
        loadings = first_stage_loadings(*chunks.total(derivatives))

    def complete(rows: Rows) -> tuple[Array, Array]:
        values, first_stage = influence(rows, model.parameters(rows)), model.estimating_equations(rows)
        return rows.unit, values - first_stage.equations(loadings) if first_stage else values

    return influence_root(sample, chunks, complete)


class _Spline:
    """Given the parameters of its density, a row's dose is independent of its covariates."""

    def __init__(self, sample: Sample, model: DoseDensity) -> None:
        self._sample, self._model = sample, model
        self._scores = slice(1 + model.scale_varies)
        rows = sample.collect()
        heaps = sample.treatment.heaps(rows.dose)
        scores = rows.chunks().stack(lambda part: model.parameters(part).T).T[:, self._scores]
        blocks = self._regress(TensorBasis(sample.treatment.basis_with(heaps), scores, rows.weight))
        dose, residual, weight = self._residuals(blocks, rows)
        response = self._basis.dose(dose, continuous=True) @ self._fit.average[1:] + residual
        if breaks := find_breaks(self._basis.dose, dose, response, weight, self._fit.noise * len(sample)):
            self._regress(TensorBasis(sample.treatment.basis_with(heaps, breaks), scores, rows.weight))
        self._average = self._fit.average
        self.edf, (self.mass_points, self.breaks) = self._fit.glm.edf, self._fit.clear_features()
        self.curve = BasisCurve(
            self._basis.dose, self._average + sample.outcome_scale.centre * np.eye(len(self._average))[0]
        )

    def _regress(self, basis: TensorBasis) -> Chunks[TensorBlock]:
        self._basis, sample = basis, self._sample
        cells = len(sample) * len(basis.cells[0])
        blocks = sample.chunks.map(lambda rows: self._block(rows, self._model.parameters(rows)), cells)
        self._fit = TensorRegression.fit(sample, basis, blocks).leverage_corrected(sample, blocks)
        return blocks

    def _residuals(self, blocks: Chunks[TensorBlock], subsample: Rows) -> tuple[Array, Array, Array]:
        """With their doses and weights. Of partitioned rows, each is pooled with a neighbour in the subsample."""
        if len(subsample) == len(self._sample):
            return subsample.dose, blocks.stack(self._fit.residuals), subsample.weight
        doses = np.sort(subsample.dose)

        def sums(block: TensorBlock) -> Array:
            rows = block.rows
            first, stop = doses[:-1].searchsorted(rows.dose), doses.searchsorted(rows.dose, "right")
            pool = first + rows.position % np.maximum(stop - first, 1)
            return np.array(
                [np.bincount(pool, rows.weight * own, len(doses)) for own in (1, self._fit.residuals(block))]
            )

        weight, total = blocks.total(sums)
        return doses[weight > 0], total[weight > 0] / weight[weight > 0], weight[weight > 0]

    def _block(self, rows: Rows, parameters: Array) -> TensorBlock:
        basis = self._basis.score_basis(parameters[:, self._scores])
        return TensorBlock(
            rows, rows.outcome - self._sample.outcome_scale.centre, basis, self._basis.features(rows.dose, basis)
        )

    def _influence(self, rows: Rows, parameters: Array) -> Array:
        fit, block, size = self._fit, self._block(rows, parameters), len(self._sample)
        values = fit.curves(block) - self._average + fit.weights(block) * fit.residuals(block)[:, None]
        return values * (rows.weight / size)[:, None]

    def uncertainty(self) -> tuple[CurveFunction, CurveFunction]:
        root = _two_stage_root(self._sample, self._sample.chunks, self._model, self._influence)
        bias = Stacked([BasisCurve(self._basis.dose, self._fit.bias_root()), self.curve.break_doubt])
        return BasisCurve(self._basis.dose, root), bias


class _Quadratic:
    """The curve at a dose takes each row's density at that dose, and not at the row's own."""

    edf = 6
    mass_points, breaks = np.empty(0), list[Break]()

    def __init__(self, sample: Sample, model: DoseDensity) -> None:
        self._sample, self._model = sample, model
        total = sample.chunks.total(lambda rows: model.score(rows.dose[:, None], rows, model.parameters(rows)).sum())
        self._typical = total / len(sample)

        def products(rows: Rows) -> Array:
            return weighted_gram(np.column_stack(self._features(rows, model.parameters(rows))), rows.weight)

        gram = sample.chunks.total(products) / len(sample)
        self._inverse = np.linalg.pinv(gram[:-1, :-1], rcond=1e-13, hermitian=True)
        self._coefficients = self._inverse @ gram[:-1, -1]
        self.curve = Differenced.over(sample, self._values, 1e-4)

    def _features(self, rows: Rows, parameters: Array) -> tuple[Array, Array]:
        """The quadratic's terms at the rows' own doses, and the centred outcome."""
        score = self._model.score(rows.dose[:, None], rows, parameters)[:, 0] / self._typical
        return _terms(
            self._sample.dose_scale(rows.dose), score, score**2
        ).T, rows.outcome - self._sample.outcome_scale.centre

    def _mean_terms(self, at: Array) -> Array:
        def sums(rows: Rows) -> Array:
            score = self._model.score(at[None], rows, self._model.parameters(rows)) / self._typical
            return np.array([rows.weight @ score, rows.weight @ score**2])

        return _terms(self._sample.dose_scale(at), *self._sample.chunks_for(len(at)).total(sums) / len(self._sample))

    def _values(self, at: Array) -> Array:
        return self._sample.outcome_scale.centre + self._coefficients @ self._mean_terms(at)

    def _root(self, at: Array) -> Array:
        sample, mean_terms, slopes = self._sample, self._mean_terms(at), self._coefficients
        loadings, mean = self._inverse @ mean_terms, slopes[3:] @ mean_terms[3:]
        linear, square = (slopes[3] + slopes[5] * sample.dose_scale(at)) / self._typical, slopes[4] / self._typical**2

        def influence(rows: Rows, parameters: Array) -> Array:
            (terms, outcome), density = (
                self._features(rows, parameters),
                self._model.score(at[None], rows, parameters),
            )
            values = (terms * (outcome - terms @ slopes)[:, None]) @ loadings - mean
            values += density * (linear + square * density)
            values *= (rows.weight / len(sample))[:, None]
            return values

        return _two_stage_root(sample, sample.chunks_for(len(at)), self._model, influence)

    def uncertainty(self) -> tuple[CurveFunction, None]:
        return Differenced.over(self._sample, self._root, 1e-3), None


def _terms(dose: Array, score: Array, square: Array) -> Array:
    return np.array([np.ones(len(dose)), dose, dose**2, score, square, dose * score])


_SURFACES: dict[str, type[_Spline] | type[_Quadratic]] = {"spline": _Spline, "quadratic": _Quadratic}
