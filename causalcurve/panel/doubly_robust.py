"""The untreated trend given covariates, from learners.

With r the change less its learned mean m(x) among controls, b(d) the dose's basis and A marking the cohort, the curve
solves sum [A b (r - b'beta) - (1 - A) o(x) r] = 0, where o(x) = E[A b(D) | x] / P(control | x). It is right if either m
or o is. Here o is the learned odds of being in the cohort, times a regression on a few learned scores that makes the
controls match the cohort in those scores at every dose. That is the same as regressing r on the scores among the
controls, weighted by the odds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.family import Binomial, Family
from causalcurve.core.keyed import Folds
from causalcurve.data.rows import Rows
from causalcurve.errors import CausalCurveError, warn
from causalcurve.learners.base import Learner, Training
from causalcurve.nuisance.crossfit import CrossFitting
from causalcurve.panel.cells import Cell
from causalcurve.panel.trends import Controls, Trend, standardised
from causalcurve.panel.units import Panel
from causalcurve.progress import progress_bar

FOLDS = 5
FEWEST_LEARNED = 10  # units; the mean of fewer is as good as any model of them
UNMATCHED = 0.1, 0.5  # shares of the treated beyond every control that bring a warning, and a refusal


@dataclass(frozen=True, eq=False)
class LearnedTrend(Controls):
    path: Array  # by period and unit: the expected untreated outcome, up to a constant for each unit
    chance: Array  # by cohort and unit
    dose: Array  # each unit's expected dose, were it treated
    learner: str

    @classmethod
    def fit(
        cls, controls: Controls, dose: Array, treated: Array, learner: Learner, seed: int, progress: bool
    ) -> "LearnedTrend":
        """A model of each period's change serves every cell that spans it."""
        panel, learn = controls.panel, _CrossFitted.deal(controls.panel, learner, seed)
        path, chance = np.zeros(panel.outcome.shape), np.zeros((panel.never + 1, len(panel)))
        present, everyone = np.unique(panel.cohort), np.ones(len(panel), dtype=bool)
        with progress_bar(len(path) + len(present), "Cross-fitting", progress) as bar:
            for period in range(1, len(path)):
                change = panel.outcome[period] - panel.outcome[period - 1]
                untreated = controls.cohorts(Cell(0, period, period - 1))[panel.cohort]
                path[period] = path[period - 1] + learn(change, untreated & ~np.isnan(change))
                bar.update()
            for cohort in present:
                rest = len(present) == 2 and cohort == present[1]
                own = 1 - chance[present[0]] if rest else learn(1.0 * (panel.cohort == cohort), everyone, Binomial())
                # No learner can tell a chance below one in the number of units from none.
                chance[cohort] = np.clip(own, 1 / len(panel), 1)
                bar.update()
            expected = learn(dose, treated)
        name = type(learner).__name__.lower()
        return cls(panel, controls.never, controls.corrected, path, chance, expected, getattr(learner, "name", name))

    def describe(self) -> dict[str, str]:
        return super().describe() | {"Covariates": f"doubly robust; {self.learner}, cross-fitted in {FOLDS} folds"}

    def trend(self, cell: Cell) -> Trend:
        panel, units, odds = self.panel, self.units(cell), self._odds(cell)
        expected, weight = self.path[cell.period] - self.path[cell.base], np.zeros(len(panel))
        weight[units], weight[panel.members(cell.cohort)] = 1, 1
        weight *= panel.weight
        dose = standardised(self.dose[:, None], weight)
        scores = standardised(np.column_stack([expected, np.log(odds), dose, dose**2]), weight)
        features = np.column_stack([np.ones(len(panel)), scores])
        ridge = np.diag(np.arange(features.shape[1]) > 0)  # worth one control, for scores that coincide
        return self.regress(cell, units, features, tilt=odds[units], known=expected, ridge=ridge)

    def check_overlap(self, cells: Sequence[Cell]) -> None:
        """By chance alone, about one treated unit in the number of controls has odds beyond them all."""
        beyond = []
        for cell in cells:
            units, odds = self.units(cell), self._odds(cell)
            own = odds[self.panel.members(cell.cohort)]
            beyond.append((np.sum(own > odds[units].max()) - 3 * len(own) / len(units), len(own)))
        count, total = np.sum(beyond, axis=0)
        message = (
            f"At least {count / total:.0%} of the treated units have covariates unlike any control's, so their trend "
            "is extrapolated. Leave out any covariate that records the treatment, use coarser ones, or keep the units "
            "that have controls like them."
        )
        if count > UNMATCHED[1] * total:
            raise CausalCurveError(message)
        if count > UNMATCHED[0] * total:
            warn(message)

    def _odds(self, cell: Cell) -> Array:
        return self.chance[cell.cohort] / (self.cohorts(cell) @ self.chance)


@dataclass(frozen=True, eq=False)
class _CrossFitted:
    rows: Rows
    learner: Learner
    fold: Array  # of each cluster
    seed: int

    @classmethod
    def deal(cls, panel: Panel, learner: Learner, seed: int) -> "_CrossFitted":
        """A cluster is never split, and every fold gets its share of each cohort."""
        cohort, fold = np.empty(panel.clusters), np.empty(panel.clusters, dtype=int)
        cohort[panel.cluster] = panel.cohort
        fold[np.lexsort([np.random.default_rng(seed).random(len(fold)), cohort])] = np.arange(len(fold)) % FOLDS
        ones = np.ones(len(panel))
        rows = Rows(ones, ones, panel.covariates, panel.weight, ones, panel.cluster, np.arange(len(panel)))
        return cls(rows, learner, fold, seed)

    def __call__(self, target: Array, chosen: Array, family: Family | None = None) -> Array:
        """For every unit, from the `chosen` ones outside its fold."""
        own = self.rows[np.flatnonzero(chosen)]
        present, fold = np.unique(self.fold[own.unit], return_inverse=True)
        if len(own) < FEWEST_LEARNED or len(present) < 2:
            return np.full(len(target), np.average(target[chosen], weights=own.weight) if len(own) else 0)
        unit, weight = np.unique(own.unit, return_inverse=True)[1], own.weight / own.weight.mean()
        columns = None, own.covariates.dense(), target[chosen], weight, unit, fold
        folds = Folds(len(present), self.seed, present.searchsorted(self.fold) % len(present))
        fit = CrossFitting(folds).fit(self.learner, Training(*columns, family or Family(), self.seed))
        return np.concatenate(self.rows.chunks().collect(lambda rows: fit.predict(rows, with_dose=False)))
