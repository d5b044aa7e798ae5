"""The stack: fit each member once, leave out each fold by algebra, and weight the members by held-out error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from causalcurve.core.arrays import Array
from causalcurve.core.family import Binomial, Family, Poisson
from causalcurve.data.rows import SUBSAMPLE_ROWS
from causalcurve.learners.base import Learner, Model, Training
from causalcurve.learners.stack.members import ALL_ROWS, Member, fit_additive, fit_indexed
from causalcurve.learners.stack.ridge import working
from causalcurve.learners.stack.terms import DOSE, Bases, Columns
from causalcurve.learners.stack.trees import Trees, fit_trees

MOST_CELLS = 30_000_000  # so that the search's features fit in about 3 GB
NEAR_FLOOR = 0.2  # where the first decile may lie, as a share of the way from the least outcome to the mean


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

    def family(self, given: Family) -> Family:
        return Poisson(self.origin) if isinstance(self.link, Poisson) else given

    def whole(self) -> Model:
        return replace(self, fold=ALL_ROWS)

    def choices(self) -> list[str]:
        return [
            name for name, made in (("log link", isinstance(self.link, Poisson)), ("with trees", self.trees)) if made
        ]

    def loadings(self, covariates: Array) -> Array:
        columns = Columns(self.bases, None, covariates)
        loadings = columns.loadings([], np.empty(0))
        for share, member in self.members:
            loadings += share * member.loadings(columns, self.fold)
        if self.trees:
            loadings[:, 0] += self.trees.predict(covariates, self.fold)
        return loadings

    def predict(self, dose: Array | None, covariates: Array) -> Array:
        return self.mean(np.vecdot(self.loadings(covariates), self.bases.dose(np.asarray(dose))))

    def curves(self, covariates: Array, at: Array, deriv: int = 0) -> Array:
        loadings = self.loadings(covariates)
        eta = loadings @ self.bases.dose(at, continuous=bool(deriv)).T
        if not deriv:
            return self.mean(eta)
        return self.unit * self.link.gradient(eta) * (eta < self.ceiling) * (loadings @ self.bases.dose(at, 1).T)

    def mean(self, eta: Array) -> Array:
        return self.origin + self.unit * self.link.mean(np.minimum(eta, self.ceiling))


@dataclass(frozen=True)
class Stack(Learner):
    """The default learner: sparse splines and trees, combined by held-out loss.

    Notes
    -----
    Its members are a linear model, a sparse additive model with surfaces of two variables, and two single-index models,
    each with a prior learned by marginal likelihood. Boosted trees on the covariates are added where they lower the
    held-out error. The fit is smooth in the dose. It trains on at most about 100,000 rows.

    References
    ----------
    van der Laan, Polley and Hubbard (2007). Super learner. Statistical Applications in Genetics and Molecular Biology.

    Wood (2017). Generalized Additive Models: An Introduction with R.

    Examples
    --------
    >>> import causalcurve as cc
    >>> cc.PlugIn(learner=cc.learners.Stack())
    PlugIn(learner=Stack(), folds=1)
    """

    most_rows = SUBSAMPLE_ROWS

    def fit(self, training: Training) -> StackModel:
        training = training.at_most(MOST_CELLS // training.covariates.shape[1])
        target, family = training.target, training.family
        mean = training.weight @ target / len(target)
        sd = np.sqrt(training.weight @ (target - mean) ** 2 / len(target))
        if sd <= 1e-14 * abs(mean):
            return StackModel(Bases(training), [], Family(), mean, 0)
        if isinstance(family, Binomial):
            return _Stacking(training, Binomial(), family.low, family.high - family.low).finish()
        if isinstance(family, Poisson):
            return _Stacking(training, Poisson(), 0, mean).finish()

        rivals, floor = [_Stacking(training, Family(), mean, sd)], target.min()
        count = floor >= 0 and (target == np.round(target)).all() and mean - floor < 5 * sd
        leaning = np.quantile(target, 0.1) - floor < NEAR_FLOOR * (mean - floor) and mean - floor < 1.5 * sd
        if training.dose is not None and not family.stated and (count or leaning):
            # A count, or any outcome that leans on a floor, may be better described by a log link.
            rivals.append(_Stacking(training, Poisson(), floor, mean - floor))
        predicted = np.array([rival.held_out_mean() for rival in rivals])
        weight = training.weight / np.maximum(predicted.mean(axis=0) - floor, 0.2 * (mean - floor))
        return rivals[np.argmin((target - predicted) ** 2 @ weight)].finish()

    def cross_fit(self, training: Training, tick: Callable[[], object]) -> Sequence[Model]:
        """Terms and penalties are chosen once, on all rows. Coefficients are fitted without the fold."""
        model = self.fit(training)
        return [replace(model, fold=fold) for fold in range(training.folds)]


class _Stacking:
    """The members under one link. The additive ones are enough to judge the link, so the rest wait for `finish`."""

    def __init__(self, training: Training, link: Family, origin: float, unit: float) -> None:
        self._training = training = replace(training, target=(training.target - origin) / unit, family=link)
        bases = Bases(training)
        ceiling = float(np.log(2 * training.target.max())) if isinstance(link, Poisson) else np.inf
        self._model = StackModel(bases, [], link, origin, unit, ceiling)
        self._columns = Columns(bases, training.dose, training.covariates)
        self._folds = [
            (fold, rows, Columns(bases, None, training.covariates[rows]))
            for fold, rows in enumerate(training.fold == np.arange(training.folds)[:, None])
        ]
        self._held_out: dict[Member, Array] = {}
        simple, self._additive, self._eta = fit_additive(training, self._columns)
        self._add(simple)
        self._add(self._additive)

    def _add(self, member: Member) -> None:
        loadings = np.empty((len(self._training), member.loadings(self._folds[0][2], 0).shape[1]))
        for fold, rows, columns in self._folds:
            loadings[rows] = member.loadings(columns, fold)
        eta = np.vecdot(loadings, self._model.bases.dose(np.asarray(self._training.dose)))
        self._held_out[member] = np.minimum(eta, self._model.ceiling)

    def _combine(self) -> tuple[Array, Array]:
        held_out = np.column_stack(list(self._held_out.values()))
        shares = _shares(self._training, held_out)
        return shares, held_out @ shares

    def held_out_mean(self) -> Array:
        return self._model.mean(self._combine()[1])

    def finish(self) -> StackModel:
        training, additive = self._training, self._additive
        loadings = additive.loadings(self._columns, ALL_ROWS)
        loadings -= training.weight @ loadings / len(training)
        # The index starts as the main way in which rows' curves differ: in all, or apart from their level.
        for varying, with_rest in ((loadings, False), (loadings[:, 1:], True)):
            if varying.size and np.abs(varying).max() > 1e-6:
                index = varying @ np.linalg.eigh(varying.T @ varying)[1][:, -1]
                self._add(fit_indexed(training, self._columns, index, additive, self._eta, with_rest=with_rest))
        shares, eta = self._combine()
        sizes = np.split(additive.coefficients[ALL_ROWS] ** 2, np.cumsum([term.size for term in additive.terms]))
        strongest = sorted(zip(map(np.sum, sizes), additive.terms, strict=False), reverse=True)
        trees = fit_trees(training, eta, [v for _, term in strongest for v in term.variables if v != DOSE])
        members = [(share, member) for share, member in zip(shares, self._held_out, strict=True) if share > 0]
        return replace(self._model, members=members, trees=trees)


def _shares(training: Training, held_out: Array) -> Array:
    """Non-negative shares with sum 1 and the least held-out loss."""
    weight, response = working(training, np.median(held_out, axis=1))
    errors = (held_out - response[:, None]) * np.sqrt(weight)[:, None]
    errors /= np.linalg.norm(errors, axis=0).min() + 1e-300
    # With the sum as one more equation, the solution is the constrained one, rescaled.
    shares = nnls(np.vstack([errors, np.ones(held_out.shape[1])]), np.r_[np.zeros(len(errors)), 1])[0]
    return shares / shares.sum()
