"""Regression of some cells' excess changes on the dose, all at once.

Cell c has the Gram matrix Q, the moments m and the coefficients P m + (I - P Q) f, where P inverts Q plus a penalty in
the cell's own directions. The shared coefficients f are fitted to what those directions leave.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalcurve.core.arrays import Array, independent_columns, matrix_root, matvec
from causalcurve.errors import CausalCurveError, counted
from causalcurve.panel.cells import Cell
from causalcurve.panel.leverage import corrected
from causalcurve.panel.shapes import Shape
from causalcurve.panel.trends import Controls
from causalcurve.regression.glm import Features
from causalcurve.regression.smoothness import Shrunk

MOST_STEPS = 30  # far more than the noise takes to settle
SETTLED = 0.01  # the change in the noise's logarithm
CELLS_AT_ONCE = 16  # whose controls' influence is formed in one product


class UnidentifiedError(CausalCurveError):
    """The doses in some cells cannot fix the shape."""


@dataclass(frozen=True, eq=False)
class Block:
    """A cell's treated side. Units that it lacks have no weight."""

    cell: Cell
    units: slice
    features: Features
    excess: Array
    weight: Array
    siblings: int  # the cohort's cells, which share each unit's weight, so that it counts once in all


@dataclass(frozen=True, eq=False)
class Parts:
    """Of a linear function of the coefficients."""

    treated: Array  # each unit's influence, through its own change
    control: Array  # and through the trend
    bias: Array
    df_controls: Array  # in each cell


@dataclass(frozen=True, eq=False)
class CellRegression:
    controls: Controls
    shape: Shape
    blocks: Sequence[Block]
    gram: Array
    moments: Array
    departures: Array  # the shape's shrunk directions, times their standard deviations over cells
    own: Array  # P
    borrowed: Array  # I - P Q
    shared: Shrunk

    @classmethod
    def fit(cls, controls: Controls, shape: Shape, cells: Sequence[Cell], among: Array) -> "CellRegression":
        panel, siblings, blocks = controls.panel, Counter(cell.cohort for cell in cells), []
        for cell in cells:
            units, count = panel.members(cell.cohort), siblings[cell.cohort]
            weight = panel.weight[units] * (cell.seen(panel) & among[units]) / count
            excess = np.nan_to_num(controls.trend(cell).excess)
            blocks.append(Block(cell, units, shape.features(panel, cell.cohort), excess, weight, count))
        gram = np.array([block.features.gram(block.weight) for block in blocks])
        moments = np.array([block.features.sums(block.weight * block.excess) for block in blocks])
        none = np.empty(0)
        fit = cls(controls, shape, blocks, gram, moments, 0 * shape.shrunk, none, none, Shrunk(none, none, none))
        fit._require_own_directions()
        fit, noise = fit._solved(1, None), 1.0
        if shape.prior or shape.shrunk.size:
            fit, noise = fit._settled()
            fit = replace(fit, departures=shape.shrunk * fit._departures())._solved(noise, noise)
        return fit

    @property
    def coefficients(self) -> Array:
        shared = self.shared.operator @ matvec(self.borrowed.mT, self.moments).sum(axis=0)
        return matvec(self.own, self.moments) + self.borrowed @ shared

    def edf(self, shares: Array) -> float:
        """Of the cells' average curve."""
        return float(np.vdot(self._loadings(shares[:, None, None] * np.eye(self.gram.shape[1])), self.gram))

    def parts(self, contrasts: Array) -> Parts:
        """Of the sum over cells of their coefficients times `contrasts`, which has a matrix for each."""
        panel, loadings = self.controls.panel, self._loadings(contrasts)
        treated, control = np.zeros((2, len(panel), contrasts.shape[2]))
        counts, pending = [], []
        for number, (block, residuals) in enumerate(zip(self.blocks, self._residuals(), strict=True)):
            if self.controls.corrected:
                shared = self.borrowed[number] @ self.shared.operator @ self.borrowed[number].T
                hat = self.own[number] + block.siblings * shared
                residuals = corrected(panel, block.units, residuals, block.weight, block.features, hat)
            own = block.features.times(loadings[number])
            trend = self.controls.trend(block.cell)
            pending.append((np.zeros((trend.influence.shape[1], len(panel))), (trend.features.T * block.weight) @ own))
            pending[-1][0][:, trend.units] = trend.influence.T
            counts.append(trend.df_resid)
            own *= (block.weight * residuals)[:, None]
            treated[block.units] += own
            if len(pending) == CELLS_AT_ONCE or block is self.blocks[-1]:
                influence, response = map(np.concatenate, zip(*pending, strict=True))
                control -= influence.T @ response
                pending = []
        return Parts(treated, control, self._bias(contrasts, loadings), np.array(counts))

    def _loadings(self, contrasts: Array) -> Array:
        """What each cell's moments are multiplied by."""
        return self.own @ contrasts + self.borrowed @ (self.shared.operator @ (self.borrowed.mT @ contrasts).sum(0))

    def _bias(self, contrasts: Array, loadings: Array) -> Array:
        """From smoothing the shared curve, and from shrinking departures, which a cohort's cells have in common."""
        if self.shape.prior is None:
            return np.empty((0, contrasts.shape[2]))
        missed = self.departures.T @ (self.gram @ loadings - contrasts)
        cohorts = np.array([block.cell.cohort for block in self.blocks])
        smoothing = matrix_root(self.shared.bias) @ (self.borrowed.mT @ contrasts).sum(axis=0)
        return np.concatenate([smoothing, *(missed[cohorts == cohort].sum(axis=0) for cohort in np.unique(cohorts))])

    def _residuals(self) -> list[Array]:
        return [
            block.excess - block.features.times(own) for block, own in zip(self.blocks, self.coefficients, strict=True)
        ]

    def _solved(self, noise: float, prior_noise: float | None) -> "CellRegression":
        """Without `prior_noise`, the shared curve has only the directions that need no penalty."""
        free, size = self.shape.free, self.gram.shape[1]
        directions = np.column_stack([free, self.departures / np.sqrt(noise)])
        ridge = np.diag(np.arange(directions.shape[1]) >= free.shape[1]) / [[[block.siblings]] for block in self.blocks]
        own = directions @ np.linalg.inv(directions.T @ self.gram @ directions + ridge) @ directions.T
        borrowed = np.eye(size) - own @ self.gram if free.shape[1] < size else np.zeros_like(own)
        # The cells' own directions leave the shared curve's undecided. This makes it average zero in them.
        total = self.gram.sum(axis=0) @ free
        gram = (self.gram @ borrowed).sum(axis=0) + total @ np.linalg.solve(free.T @ total, total.T)
        if prior_noise is None:
            needed = self.shape.needed
            self._require_shared_directions(needed.T @ gram @ needed, needed.T @ self.gram.sum(axis=0) @ needed)
            operator = needed @ np.linalg.solve(needed.T @ gram @ needed, needed.T)
            shared = Shrunk(operator, np.eye(size), 0 * operator)
        elif self.shape.prior is None:
            operator = np.linalg.pinv(gram, rcond=1e-12, hermitian=True)
            shared = Shrunk(operator, operator, 0 * operator)
        else:
            moments = matvec(borrowed.mT, self.moments).sum(axis=0)
            shared = self.shape.prior.shrink(gram, moments, prior_noise, with_bias=True)
        return replace(self, own=own, borrowed=borrowed, shared=shared)

    def _settled(self) -> tuple["CellRegression", float]:
        """With the variance of the moments relative to the Gram matrix, which the fit's own residuals give."""
        fit, noise, gram = self, np.inf, self.gram.sum(axis=0)
        least = 1e-14 * max(np.mean(np.concatenate([block.excess for block in self.blocks]) ** 2), 1e-200)
        for _ in range(MOST_STEPS):
            bends = fit.shared.penalised
            last, noise = noise, max(float(np.vdot(bends, fit._meat()) / np.vdot(bends, gram)), least)
            if abs(np.log(last / noise)) < SETTLED:
                break
            fit = fit._solved(noise, noise)
        return fit, noise

    def _meat(self) -> Array:
        panel = self.controls.panel
        scores, cohorts = np.zeros(len(panel)), {block.cell.cohort: block for block in self.blocks}.values()
        for block, residuals in zip(self.blocks, self._residuals(), strict=True):
            scores[block.units] += block.weight * residuals
        if panel.clusters == len(panel):
            return np.sum([block.features.gram(scores[block.units] ** 2) for block in cohorts], axis=0)
        sums = np.zeros((panel.clusters, self.gram.shape[1]))
        for block in cohorts:
            sums += panel.by_cluster(block.features.dense() * scores[block.units, None], block.units)
        return sums.T @ sums

    def _departures(self) -> Array:
        """The standard deviation over cells in each shrunk direction, by the method of moments."""
        excess, information = np.zeros((2, self.shape.shrunk.shape[1]))
        for block, residuals in zip(self.blocks, self._residuals(), strict=True):
            values = block.features.times(self.shape.shrunk)
            values -= block.weight @ values / block.weight.sum()
            scores = self.controls.panel.by_cluster(values * (block.weight * residuals)[:, None], block.units)
            own = block.weight @ values**2 + 1e-12
            excess += (scores.sum(axis=0) ** 2 - np.vecdot(scores.T, scores.T)) / own
            information += own
        return np.sqrt(np.maximum(excess, 0) / information)

    def _require_own_directions(self) -> None:
        free, panel = self.shape.free, self.controls.panel
        for block, gram in zip(self.blocks, free.T @ self.gram @ free, strict=True) if free.shape[1] > 1 else ():
            doses = self.shape.dose[block.units][block.weight > 0]
            thin = len(doses) <= len(gram) or len(np.unique(doses)) < len(gram) or np.diag(gram).min() < 1e-20
            if thin or not independent_columns(gram).all():
                raise UnidentifiedError(
                    f"The cohort of {panel.calendar.text(block.cell.cohort)} is too small for a spline of its own with "
                    f"{len(gram)} coefficients: in {panel.calendar.text(block.cell.period)} it has "
                    f"{counted(len(doses), 'unit')}, with {counted(len(np.unique(doses)), 'distinct dose')} from "
                    f"{doses.min():g} to {doses.max():g}. Leave smoother out, and small cohorts borrow the curve's "
                    "shape; or use a lower degree or fewer knots."
                )

    def _require_shared_directions(self, within: Array, total: Array) -> None:
        if self.shape.free.shape[1] < len(within) and (
            (np.diag(within) <= 1e-10 * np.diag(total)).any() or not independent_columns(within).all()
        ):
            piled = " but for its mass points (which dose(..., mass_points=[]) turns off)" if len(within) > 2 else ""
            raise UnidentifiedError(
                f"{self.controls.panel.meta.dose} varies within no cohort{piled}, so its effect cannot be told from "
                "that of being treated earlier. Some units that adopt together must get different doses."
            )
