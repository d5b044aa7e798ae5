"""Fit the stack's members under one link, leave out each fold by algebra, and weight them by held-out error."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from scipy.optimize import nnls

from causalcurve.core.arrays import Array, matrix_root, weighted_gram
from causalcurve.core.family import Family, Poisson
from causalcurve.learners.base import Training, WholeSample
from causalcurve.learners.stack import subsamples
from causalcurve.learners.stack.columns import ALL_ROWS, Columns
from causalcurve.learners.stack.indexed import Indexed, fit_indexed
from causalcurve.learners.stack.kernels import fit_kernels, grid_patterns, joint_patterns
from causalcurve.learners.stack.members import Additive, Member, fit_additive
from causalcurve.learners.stack.model import StackModel
from causalcurve.learners.stack.ridge import working
from causalcurve.learners.stack.terms import Bases
from causalcurve.learners.stack.trees import fit_trees
from causalcurve.regression.neighbours import Pattern

MANY_PRODUCTS = 8  # more than a design of a few interactions has
SEVERAL_PRODUCTS = 3  # with fewer, and no pattern in the residuals, trees have nothing to find
NOTABLE_SHARE, NOTABLE_GAIN = 0.2, 0.003  # of the stack and of its loss, for an index member to be refitted on all rows

M = TypeVar("M", bound=Member)


class Stacking:
    """The additive members are enough to judge the link, so the rest wait for `finish`."""

    def __init__(self, training: Training, model: StackModel) -> None:
        whole = training.whole or WholeSample.from_training(training)
        standard = _standardising(model)
        self.searched = subsamples.searched(training, whole.size)
        self._given, self._training, self._model = standard(training), standard(self.searched), model
        self._whole = replace(whole, chunks=whole.chunks.map(standard))
        self._columns = Columns(model.bases, self.searched.dose, self.searched.covariates)
        self._held_out: dict[Member, Array] = {}
        for _, member in model.members:
            self._add(member)

    @classmethod
    def start(cls, training: Training, link: Family, origin: float, unit: float) -> "Stacking":
        assert training.whole
        ceiling = float(np.log(2 * (training.target.max() - origin) / unit)) if isinstance(link, Poisson) else np.inf
        bases = Bases(subsamples.typical(training, training.whole.size), training.whole)
        stacking = cls(training, StackModel(bases, [], link, origin, unit, ceiling))
        simple, additive, hints = fit_additive(stacking._training, stacking._columns, stacking._whole)
        stacking._model = replace(stacking._model, additive=additive, hints=hints)
        stacking._add(simple)
        stacking._add(additive)
        return stacking

    def held_out_mean(self) -> Array:
        return self._model.mean(self._combine()[1])

    def finish(self) -> StackModel:
        training, columns, additive = self._training, self._columns, self._additive
        functions = np.eye(1 + (columns.bases.of_dose.size if columns.bases.of_dose else 0))
        additive.curves(columns, ALL_ROWS, functions, loadings := np.zeros((len(training), len(functions))))
        loadings -= training.weight @ loadings / len(training)
        eta = additive.predict(columns)
        # The index starts as the main way in which rows' curves differ: in all, or apart from their level.
        for varying, with_rest in ((loadings, False), (loadings[:, 1:], True)):
            if varying.size and np.abs(varying).max() > 1e-6:
                index = varying @ np.linalg.eigh(varying.T @ varying)[1][:, -1]
                if indexed := fit_indexed(training, columns, index, additive, eta, with_rest=with_rest):
                    self._add(indexed)
        shares, eta = self._combine()
        # Many products, where no index explains them, stand in for a function of several covariates at once.
        crowded = training.dose is not None and additive.products >= MANY_PRODUCTS and shares[additive] > 0.2
        patterns = grid_patterns(training, eta, ranked := self._ranked())
        if len(self._held_out) > 1:  # a smooth function of several would have left the lines something to add
            patterns += joint_patterns(training, eta, ranked, always=crowded)
        grown = self._add_kernels(patterns)
        return self._completed(trees=grown or additive.products >= SEVERAL_PRODUCTS)

    def grown(self, patterns: Sequence[Pattern]) -> StackModel:
        return self._completed(trees=True) if self._add_kernels(patterns) else self._model

    @property
    def _additive(self) -> Additive:
        assert self._model.additive
        return self._model.additive

    def _add(self, member: Member) -> None:
        if member not in self._held_out:
            self._held_out[member] = np.minimum(member.predict(self._columns, self._training.fold), self._model.ceiling)

    def _add_kernels(self, patterns: Sequence[Pattern]) -> bool:
        done, additive = self._model.patterns, self._additive
        patterns = [one for one in patterns if (one.columns, one.cells) not in done]
        grown = patterns and fit_kernels(
            self._training, self._columns, additive, additive.predict(self._columns), patterns
        )
        if not grown:
            return False
        if additive.rows > grown.rows:  # the search may have dropped what only more rows could show
            grown = grown.with_terms(additive.terms)
        done = (*done, *((one.columns, one.cells) for one in patterns))
        self._model = replace(self._model, additive=grown, patterns=done)
        self._add(grown)
        return True

    def _combine(self) -> tuple[dict[Member, float], Array]:
        held_out = np.array(list(self._held_out.values()))
        shares = _shares(_error_products(self._training, held_out))
        return dict(zip(self._held_out, shares, strict=True)), shares @ held_out

    def _completed(self, *, trees: bool) -> StackModel:
        """On all the rows."""
        model, whole, (shares, eta) = self._model, self._whole, self._combine()
        if whole.size > len(self._training):
            # The largest additive member holds the smaller ones.
            chosen = [one for one, share in shares.items() if isinstance(one, Indexed) and share > NOTABLE_SHARE]
            alone, stacked = np.diag(_error_products(self._training, np.array([self._held_out[self._additive], eta])))
            chosen = chosen if alone - stacked > NOTABLE_GAIN * stacked else []
            additive = self._refitted(self._additive)
            model, members = replace(model, additive=additive), list[Member]([additive, *map(self._refitted, chosen)])
            errors = whole.chunks.total(partial(_held_out_errors, model, members)) if chosen else np.ones((1, 1))
            shares = dict(zip(members, _shares(errors), strict=True))
        model = replace(model, members=[(share, member) for member, share in shares.items() if share > 0], trees=None)
        if not trees:
            return model
        rows = self._checked.by_fold()
        eta = np.minimum(replace(model, fold=rows.fold).eta(rows.dose, rows.covariates), model.ceiling)
        return replace(model, trees=fit_trees(rows, eta, self._ranked()))

    @cached_property
    def _checked(self) -> Training:
        return subsamples.checked(self._given, self._whole.size)

    def _refitted(self, member: M) -> M:
        whole, bases, link = self._whole, self._model.bases, self._model.link
        if member.rows == whole.size:
            return member
        if len(self._checked) < whole.size:
            member = member.refitted(WholeSample.from_training(self._checked), bases, link, grow=True)
        return member.refitted(whole, bases, link, grow=len(self._checked) == whole.size)

    def _ranked(self) -> list[int]:
        return np.argsort(-self._model.importance(self._model.bases.width), kind="stable").tolist()


def reweighted(model: StackModel, whole: WholeSample) -> StackModel:
    """With the same terms, shares and trees."""
    whole = replace(whole, chunks=whole.chunks.map(_standardising(model)))
    members = [(share, one.refitted(whole, model.bases, model.link, grow=False)) for share, one in model.members]
    return replace(model, members=members)


def _standardising(model: StackModel) -> Callable[[Training], Training]:
    origin, unit, link = model.origin, model.unit, model.link
    return lambda training: replace(training, target=(training.target - origin) / unit, family=link)


def _held_out_errors(model: StackModel, members: Sequence[Member], chunk: Training) -> Array:
    chunk = chunk.by_fold()
    columns = Columns(model.bases, chunk.dose, chunk.covariates)
    return _error_products(chunk, np.minimum([one.predict(columns, chunk.fold) for one in members], model.ceiling))


def _error_products(training: Training, held_out: Array) -> Array:
    """Between each two members, whose predictions are a row each."""
    weight, response = working(training, np.median(held_out, axis=0))
    return weighted_gram((held_out - response).T, weight)


def _shares(error_products: Array) -> Array:
    """Non-negative shares with sum 1 and the least held-out loss."""
    errors = matrix_root(error_products / (np.diag(error_products).min() + 1e-300))
    # With the sum as one more equation, the solution is the constrained one, rescaled.
    shares = nnls(np.vstack([errors, np.ones(len(errors))]), np.r_[np.zeros(len(errors)), 1])[0]
    return shares / shares.sum()
