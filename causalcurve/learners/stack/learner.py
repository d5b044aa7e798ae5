"""The stack: fit each member once, leave out each fold by algebra, and weight the members by held-out error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from causalcurve.core.arrays import Array
from causalcurve.core.dose_basis import DoseBasis
from causalcurve.core.family import Binomial, Family, Poisson
from causalcurve.data.rows import SUBSAMPLE_ROWS
from causalcurve.learners.base import Learner, Model, Training
from causalcurve.learners.stack.kernels import fit_kernels, missed_patterns
from causalcurve.learners.stack.members import ALL_ROWS, Additive, Member, fit_additive, fit_indexed
from causalcurve.learners.stack.ridge import working
from causalcurve.learners.stack.terms import Bases, Columns
from causalcurve.learners.stack.trees import Trees, fit_trees
from causalcurve.regression.kernel import Coordinates, KernelBasis
from causalcurve.regression.neighbours import Pattern

MOST_CELLS = 30_000_000  # so that the search's features fit in about 3 GB
MANY_PRODUCTS = 8  # more than a design of a few interactions has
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
    additive: Additive | None = None  # the largest such member, from which the model can grow
    hints: Array | float = 0  # of the covariates whose products it missed
    patterns: Sequence[tuple[tuple[int, ...], int]] = ()  # the columns and cells that were given a kernel

    def family(self, given: Family) -> Family:
        return Poisson(self.origin) if isinstance(self.link, Poisson) else given

    def whole(self) -> Model:
        return replace(self, fold=ALL_ROWS)

    @property
    def dose_basis(self) -> DoseBasis | None:
        return self.bases.of_dose

    def importance(self, covariates: int) -> Array:
        """The root of the variance that each one's terms explain, thrice over if they bend; and any hint of more."""
        sizes, additive = np.zeros(covariates), self.additive
        if additive:
            parts = np.split(additive.coefficients[ALL_ROWS], np.cumsum([term.size for term in additive.terms]))
            for term, part in zip(additive.terms, parts, strict=False):
                if term.kind != "index":
                    sizes[self.bases.columns_of(term)] += part @ part * (1 if term.kind == "line" else 9)
        return np.sqrt(sizes) + 0.1 * self.hints

    def kernels(self) -> list[Coordinates]:
        return [
            one.coordinates
            for one in self.bases.expansions.values()
            if isinstance(one, KernelBasis) and len(one.columns) > 1
        ]

    def choices(self) -> list[str]:
        kinds = {term.kind for _, member in self.members if isinstance(member, Additive) for term in member.terms}
        made = {
            "log link": isinstance(self.link, Poisson),
            "with cycles": "cycle" in kinds,
            "with a kernel": "kernel" in kinds,
            "with trees": self.trees,
        }
        return [name for name, chosen in made.items() if chosen]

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
    """The default learner: sparse splines, kernels and trees, combined by held-out loss.

    Notes
    -----
    Its members are a linear model; a sparse additive model with cycles and products of two or three variables; two
    single-index models; and, where the residuals ask for it, a kernel model. Each has a prior learned by marginal
    likelihood. Boosted trees on the covariates are added where they lower the held-out error. The fit is smooth in the
    dose, but for any jumps, kinks and heaps that it finds. It trains on at most about 100,000 rows.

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
            return _Stacking.start(training, Binomial(), family.low, family.high - family.low).finish()
        if isinstance(family, Poisson):
            return _Stacking.start(training, Poisson(), 0, mean).finish()

        rivals, floor = [_Stacking.start(training, Family(), mean, sd)], target.min()
        count = floor >= 0 and (target == np.round(target)).all() and mean - floor < 5 * sd
        leaning = np.quantile(target, 0.1) - floor < NEAR_FLOOR * (mean - floor) and mean - floor < 1.5 * sd
        if training.dose is not None and not family.stated and (count or leaning):
            # A count, or any outcome that leans on a floor, may be better described by a log link.
            rivals.append(_Stacking.start(training, Poisson(), floor, mean - floor))
        predicted = np.array([rival.held_out_mean() for rival in rivals])
        weight = training.weight / np.maximum(predicted.mean(axis=0) - floor, 0.2 * (mean - floor))
        return rivals[np.argmin((target - predicted) ** 2 @ weight)].finish()

    def cross_fit(self, training: Training, tick: Callable[[], object]) -> Sequence[Model]:
        """Terms and penalties are chosen once, on all rows. Coefficients are fitted without the fold."""
        model = self.fit(training)
        return [replace(model, fold=fold) for fold in range(training.folds)]

    def grow(self, models: Sequence[Model], training: Training, patterns: Sequence[Pattern]) -> Sequence[Model]:
        """With a kernel for each pattern."""
        stacks = [model for model in models if isinstance(model, StackModel) and model.additive]
        if not stacks:
            return models
        model = _Stacking(training.at_most(MOST_CELLS // training.covariates.shape[1]), stacks[0]).grown(patterns)
        return [replace(model, fold=stack.fold) for stack in stacks]


class _Stacking:
    """The members under one link. The additive ones are enough to judge the link, so the rest wait for `finish`."""

    def __init__(self, training: Training, model: StackModel) -> None:
        target = (training.target - model.origin) / model.unit
        self._training, self._model = replace(training, target=target, family=model.link), model
        self._columns = Columns(model.bases, training.dose, training.covariates)
        self._folds = [
            (fold, rows, Columns(model.bases, None, training.covariates[rows]))
            for fold, rows in enumerate(training.fold == np.arange(training.folds)[:, None])
        ]
        self._held_out: dict[Member, Array] = {}
        for _, member in model.members:
            self._add(member)

    @classmethod
    def start(cls, training: Training, link: Family, origin: float, unit: float) -> "_Stacking":
        ceiling = float(np.log(2 * (training.target.max() - origin) / unit)) if isinstance(link, Poisson) else np.inf
        stacking = cls(training, StackModel(Bases(training), [], link, origin, unit, ceiling))
        simple, additive, hints = fit_additive(stacking._training, stacking._columns)
        stacking._model = replace(stacking._model, additive=additive, hints=hints)
        stacking._add(simple)
        stacking._add(additive)
        return stacking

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
        training, additive = self._training, self._model.additive
        assert additive
        loadings, eta = additive.loadings(self._columns, ALL_ROWS), self._eta(additive)
        loadings -= training.weight @ loadings / len(training)
        # The index starts as the main way in which rows' curves differ: in all, or apart from their level.
        for varying, with_rest in ((loadings, False), (loadings[:, 1:], True)):
            if varying.size and np.abs(varying).max() > 1e-6:
                index = varying @ np.linalg.eigh(varying.T @ varying)[1][:, -1]
                if indexed := fit_indexed(training, self._columns, index, additive, eta, with_rest=with_rest):
                    self._add(indexed)
        shares, eta = self._combine()
        # Many products, where no index explains them, stand in for a function of several covariates at once.
        crowded = training.dose is not None and additive.products >= MANY_PRODUCTS and shares[1] > 0.2
        return self.grown(missed_patterns(training, eta, self._ranked(), joint=crowded))

    def grown(self, patterns: Sequence[Pattern]) -> StackModel:
        training, additive = self._training, self._model.additive
        assert additive
        done = self._model.patterns
        if patterns := [one for one in patterns if (one.columns, one.cells) not in done]:
            additive = fit_kernels(training, self._columns, additive, self._eta(additive), patterns)
            self._add(additive)
        shares, eta = self._combine()
        members = [(share, member) for share, member in zip(shares, self._held_out, strict=True) if share > 0]
        trees = self._model.trees if self._model.members and not patterns else fit_trees(training, eta, self._ranked())
        done = (*done, *((one.columns, one.cells) for one in patterns))
        return replace(self._model, members=members, trees=trees, additive=additive, patterns=done)

    def _eta(self, member: Member) -> Array:
        return np.vecdot(
            member.loadings(self._columns, ALL_ROWS), self._model.bases.dose(np.asarray(self._training.dose))
        )

    def _ranked(self) -> list[int]:
        return np.argsort(-self._model.importance(self._model.bases.width), kind="stable").tolist()


def _shares(training: Training, held_out: Array) -> Array:
    """Non-negative shares with sum 1 and the least held-out loss."""
    weight, response = working(training, np.median(held_out, axis=1))
    errors = (held_out - response[:, None]) * np.sqrt(weight)[:, None]
    errors /= np.linalg.norm(errors, axis=0).min() + 1e-300
    # With the sum as one more equation, the solution is the constrained one, rescaled.
    shares = nnls(np.vstack([errors, np.ones(held_out.shape[1])]), np.r_[np.zeros(len(errors)), 1])[0]
    return shares / shares.sum()
