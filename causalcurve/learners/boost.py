"""BooST: boosted smooth-transition regression trees (Fonseca, Medeiros, Vasconcelos and Veiga 2020)."""

from dataclasses import dataclass

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.scale import Scale
from causalcurve.learners.base import Learner, Model, Training
from causalcurve.learners.products import ProductModel, multiply_rows
from causalcurve.options import check_between, check_whole

THRESHOLDS = 20  # drawn for each variable; each costs a pass
SEARCH_ROWS = 3_000  # so that a split's cost does not grow with the rows
LEAST_SHARE = 1 / 200  # of the rows, in each child
CHECKED_CANDIDATES = 25  # the best by gain, in case the very best is degenerate

Split = tuple[int, float, float]  # variable, threshold, steepness


def _share(scaled_distance: Array) -> Array:
    """The logistic function, through tanh, which NumPy vectorises."""
    share = np.tanh(scaled_distance * 0.5)
    share += 1
    share *= 0.5
    return share


@dataclass(frozen=True, kw_only=True)
class BooST(Learner):
    """Boosted trees whose splits are logistic curves, so that the fit has exact derivatives.

    Parameters
    ----------
    trees : int
        The number of trees.
    splits : int
        The number of splits in each.
    rate : float
        The shrinkage of each tree.

    Notes
    -----
    Each split is searched for on a fresh sample of at most 3,000 rows; leaf values are fitted on all.

    References
    ----------
    Fonseca, Medeiros, Vasconcelos and Veiga. BooST: boosting smooth trees for partial effect estimation in nonlinear
    regressions. arXiv:1808.03698.

    Examples
    --------
    >>> BooST(trees=100)
    BooST(trees=100, splits=4, rate=0.2)
    """

    trees: int = 300
    splits: int = 4
    rate: float = 0.2

    def __post_init__(self) -> None:
        check_whole("trees", self.trees, 1, 10_000)
        check_whole("splits", self.splits, 1, 16)
        check_between("rate", self.rate, 0, 1, ends="(]")

    def fit(self, training: Training) -> Model:
        rng, has_dose = np.random.default_rng(training.seed), training.dose is not None
        scale, target_scale = training.scale(training.covariates), training.scale(training.target)
        dose_scale = None if training.dose is None else training.scale(training.dose)
        # One row a variable, with the dose last.
        inputs = np.empty((len(scale.centre) + has_dose, len(training)), dtype=np.float32)
        for variable, column in enumerate(training.covariates.T):
            inputs[variable] = (column - scale.centre[variable]) / scale.sd[variable]
        if dose_scale:
            inputs[-1] = dose_scale(np.asarray(training.dose))

        residual, weight = target_scale(training.target), training.weight
        splits: list[Split] = []
        leaves: list[list[int]] = []
        values = []
        for _ in range(self.trees):
            rows = rng.choice(len(training), SEARCH_ROWS, replace=False) if len(training) > SEARCH_ROWS else slice(None)
            tree, paths = _grow(inputs[:, rows], residual[rows], weight[rows], self.splits, rng)
            shares = [_share(steepness * (inputs[variable] - threshold)) for variable, threshold, steepness in tree]
            members = np.array(
                [
                    np.prod([1 - shares[i // 2] if i % 2 else shares[i // 2] for i in path], axis=0)
                    for path in paths
                    if path
                ]
            )
            if not len(members):
                continue
            weighted = members * weight
            fitted = self.rate * np.linalg.lstsq(weighted @ members.T, weighted @ residual, rcond=1e-9)[0]
            residual -= fitted @ members
            leaves += [[2 * len(splits) + side for side in path] for path in paths]
            splits += tree
            values.extend(fitted)
        dictionary = _Leaves.from_trees(splits, leaves, scale, dose_scale)
        return ProductModel(dictionary, np.array(values) * target_scale.unit, target_scale.centre)


def _grow(
    inputs: Array, residual: Array, weight: Array, count: int, rng: np.random.Generator
) -> tuple[list[Split], list[list[int]]]:
    """A tree's splits, and each leaf's path: 2 s for the upper side of split s, and 2 s + 1 for the lower."""
    rows, root = len(residual), np.sqrt(weight).astype(np.float32)
    members, basis = [np.ones(rows, dtype=np.float32)], (root / np.linalg.norm(root))[None]
    left = root * residual.astype(np.float32)
    splits: list[Split] = []
    paths: list[list[int]] = [[]]
    for _ in range(count):
        left -= (basis[-1] @ left) * basis[-1]
        steepness = int(rng.integers(50, 501)) / 100
        variables = rng.permutation(len(inputs))[: round(2 * len(inputs) / 3)]
        chances = np.cumsum(np.array(members) + 0.01, axis=1)
        draws = rng.random((len(members), len(variables), THRESHOLDS)) * chances[:, -1, None, None]
        picked = [
            np.minimum(np.searchsorted(chance, draw), rows - 1) for chance, draw in zip(chances, draws, strict=True)
        ]
        thresholds = inputs[variables[:, None], np.array(picked)]

        # Refitting every leaf adds one direction to the fit, so each candidate's gain is a few dot products.
        known, gains = np.vstack([basis, left]).T, np.empty(thresholds.shape)
        step = max(2**17 // (THRESHOLDS * rows), 1)
        for leaf, member in enumerate(members):
            for part in (slice(start, start + step) for start in range(0, len(variables), step)):
                candidates = inputs[variables[part], None] - thresholds[leaf, part, :, None]
                candidates *= steepness / 2
                np.tanh(candidates, out=candidates)
                candidates *= member * root
                products, length = candidates @ known, np.vecdot(candidates, candidates)
                gains[leaf, part] = products[..., -1] ** 2 / (
                    length * 1.0001 - (products[..., :-1] ** 2).sum(axis=-1) + 1e-12
                )

        for best in np.argsort(-gains, axis=None)[:CHECKED_CANDIDATES]:
            leaf, choice, draw = map(int, np.unravel_index(best, gains.shape))
            split = int(variables[choice]), float(thresholds[leaf, choice, draw]), steepness
            upper = members[leaf] * _share(steepness * (inputs[split[0]] - split[1]))
            children, floor = [upper, members[leaf] - upper], 0.5 ** (len(paths[leaf]) + 1)
            direction = upper * root - basis @ (upper * root) @ basis
            if (
                min(np.count_nonzero(child >= floor) for child in children) >= LEAST_SHARE * rows
                and direction @ direction > 1e-6
            ):
                basis = np.vstack([basis, direction / np.linalg.norm(direction)])
                members[leaf : leaf + 1] = children
                paths[leaf : leaf + 1] = [[*paths[leaf], 2 * len(splits) + side] for side in (0, 1)]
                splits.append(split)
                break
    return splits, paths


@dataclass(frozen=True, eq=False)
class _Leaves:
    """A leaf's membership is the product of its shares in the dose and its shares in the covariates."""

    variable: Array
    threshold: Array
    steepness: Array
    dose_sides: Array  # for each leaf, rows of the table of shares; the last row is 1
    covariate_sides: Array
    scale: Scale
    dose_scale: Scale | None

    @classmethod
    def from_trees(
        cls, splits: list[Split], leaves: list[list[int]], scale: Scale, dose_scale: Scale | None
    ) -> "_Leaves":
        variable, threshold, steepness = np.reshape(splits, (-1, 3)).T[..., None]
        depth = max(map(len, leaves), default=1)
        sides = np.array([path + [-1] * (depth - len(path)) for path in leaves], dtype=int).reshape(-1, depth)
        variable = variable[:, 0].astype(int)
        on_dose = variable[sides // 2] == len(scale.centre)
        variable = np.minimum(variable, len(scale.centre) - 1)
        return cls(
            variable,
            threshold,
            steepness,
            np.where(on_dose, sides, -1),
            np.where(on_dose, -1, sides),
            scale,
            dose_scale,
        )

    def _table(self, values: Array) -> Array:
        table = np.ones((2 * len(self.variable) + 1, values.shape[-1]))
        table[:-1:2] = _share(self.steepness * (values - self.threshold))
        table[1::2] -= table[:-1:2]
        return table

    def of_covariates(self, covariates: Array) -> Array:
        return multiply_rows(self._table(self.scale(covariates).T[self.variable]), self.covariate_sides)

    def of_dose(self, dose: Array, deriv: int) -> Array:
        assert self.dose_scale
        table = self._table(self.dose_scale(dose))
        shares = multiply_rows(table, self.dose_sides)
        if not deriv:
            return shares
        signed = np.r_[(self.steepness * [1, -1]).ravel(), 0] / self.dose_scale.sd
        return shares * (signed[:, None] * (1 - table))[self.dose_sides].sum(axis=1)
