"""The stack: fit each member once, leave out each fold by algebra, and weight the members by held-out error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from causalcurve.core.arrays import Array
from causalcurve.core.family import Binomial, Family, Poisson
from causalcurve.learners.base import Learner, Model, Training
from causalcurve.learners.stack.members import ALL_ROWS, Member, fit_additive, fit_indexed
from causalcurve.learners.stack.ridge import working
from causalcurve.learners.stack.terms import Bases, Columns
from causalcurve.learners.stack.trees import Trees, fit_trees

MOST_ROWS = 100_000
MOST_CELLS = 30_000_000
SKEWED = 0.7


@dataclass(frozen=True, eq=False)
class StackModel(Model):
    smooth = True

    bases: Bases
    members: Sequence[tuple[float, Member]]
    link: Family
    origin: float
    unit: float
    ceiling: float = np.inf  # on the scale of the link
    trees: Trees | None = None
    fold: int = ALL_ROWS

    def loadings(self, covariates: Array) -> Array:
        columns = Columns(self.bases, None, covariates)
        loadings = columns.loadings([], np.empty(0))
        for share, member in self.members:
            loadings += share * member.loadings(columns, self.fold)
        if self.trees:
            loadings[:, 0] += self.trees.predict(covariates, self.fold)
        return loadings

    def predict(self, dose: Array | None, covariates: Array) -> Array:
        return self._mean(np.vecdot(self.loadings(covariates), self.bases.dose(np.asarray(dose))))

    def curves(self, covariates: Array, at: Array, order: int = 0) -> Array:
        loadings = self.loadings(covariates)
        eta = loadings @ self.bases.dose(at, continuous=bool(order)).T
        if not order:
            return self._mean(eta)
        return self.unit * self.link.gradient(eta) * (eta < self.ceiling) * (loadings @ self.bases.dose(at, 1).T)

    def _mean(self, eta: Array) -> Array:
        return self.origin + self.unit * self.link.mean(np.minimum(eta, self.ceiling))


@dataclass(frozen=True)
class Stack(Learner):
    def fit(self, training: Training) -> StackModel:
        training = training.at_most(min(MOST_ROWS, MOST_CELLS // training.covariates.shape[1]))
        target, family = training.target, training.family
        mean = training.weight @ target / len(target)
        spread = np.sqrt(training.weight @ (target - mean) ** 2 / len(target))
        if spread <= 1e-14 * abs(mean):
            return StackModel(Bases(training), [], Family(), mean, 0)
        if isinstance(family, Binomial):
            return _fit(training, Binomial(), family.low, family.high - family.low)[0]
        if isinstance(family, Poisson):
            return _fit(training, Poisson(), 0, mean)[0]

        model, held_out = _fit(training, Family(), mean, spread)
        if (
            training.dose is None
            or family.stated
            or training.weight @ ((target - mean) / spread) ** 3 < SKEWED * len(target)
        ):
            return model
        # A count, or any outcome that leans on a floor, may be better described by a log link.
        floor = target.min()
        rival, rival_held_out = _fit(training, Poisson(), floor, mean - floor)
        weight = training.weight / np.maximum((held_out + rival_held_out) / 2 - floor, 0.2 * (mean - floor))
        return rival if weight @ (target - rival_held_out) ** 2 < weight @ (target - held_out) ** 2 else model

    def cross_fit(self, training: Training, tick: Callable[[], object]) -> Sequence[Model]:
        """Terms and penalties are chosen once, on all rows. Coefficients are fitted without the fold."""
        model = self.fit(training)
        return [replace(model, fold=fold) for fold in range(training.folds)]


def _fit(training: Training, link: Family, origin: float, unit: float) -> tuple[StackModel, Array]:
    """The model under one link, and its held-out predictions."""
    training = replace(training, target=(training.target - origin) / unit, family=link)
    bases = Bases(training)
    columns = Columns(bases, training.dose, training.covariates)
    simple, additive, eta = fit_additive(training, columns)
    members: list[Member] = [simple, additive]
    loadings = additive.loadings(columns, ALL_ROWS)
    loadings -= training.weight @ loadings / len(training)
    # The index starts as the main way in which rows' curves differ: in all, or apart from their level.
    for varying, with_rest in ((loadings, False), (loadings[:, 1:], True)):
        if varying.size and np.abs(varying).max() > 1e-6:
            index = varying @ np.linalg.eigh(varying.T @ varying)[1][:, -1]
            members.append(fit_indexed(training, columns, index, additive, eta, with_rest=with_rest))

    held_out, dose_basis = np.empty((len(training), len(members))), bases.dose(np.asarray(training.dose))
    for fold in np.unique(training.fold):
        rows = training.fold == fold
        fold_columns, basis = Columns(bases, None, training.covariates[rows]), dose_basis[rows if bases.has_dose else 0]
        held_out[rows] = np.column_stack([np.vecdot(m.loadings(fold_columns, fold), basis) for m in members])
    ceiling = float(np.log(2 * training.target.max())) if isinstance(link, Poisson) else np.inf
    held_out = np.minimum(held_out, ceiling)
    shares = _shares(training, held_out)
    eta = held_out @ shares
    trees = fit_trees(
        training, eta, [v for term in additive.terms if term.kind != "line" for v in term.variables if v >= 0]
    )
    kept = [(share, member) for share, member in zip(shares, members, strict=True) if share > 0]
    model = StackModel(bases, kept, link, origin, unit, ceiling, trees)
    return model, origin + unit * link.mean(eta)


def _shares(training: Training, held_out: Array) -> Array:
    """Non-negative shares with sum 1 and the least held-out loss."""
    weight, response = working(training, np.median(held_out, axis=1))
    errors = (held_out - response[:, None]) * np.sqrt(weight)[:, None]
    errors /= np.linalg.norm(errors, axis=0).min() + 1e-300
    # With the sum as one more equation, the solution is the constrained one, rescaled.
    shares = nnls(np.vstack([errors, np.ones(held_out.shape[1])]), np.r_[np.zeros(len(errors)), 1])[0]
    return shares / shares.sum()
