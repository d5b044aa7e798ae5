"""Score every term that could join a model, by its correlation with the residuals. Each score is a sum over chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.chunks import Chunks
from causalcurve.learners.stack.columns import Columns
from causalcurve.learners.stack.terms import BINS, DOSE, TABULATED, Bases, Factor, Term
from causalcurve.regression import marginal_likelihood

SCREENED = 120  # covariates whose curves, and surfaces with the dose, are considered
MOST_HINTED = 400  # covariates, every product of whose lines is looked at
PAIRED = 16  # covariates whose pairs are considered
CURVE_SIZE, DOSE_SIZE, PAIR_SIZE = TABULATED, 6, 4  # the smoothest functions, which hold most of a term
TRIPLE_DOSE_SIZE = 4


@dataclass(frozen=True, eq=False)
class Residuals:
    columns: Columns
    scores: Array
    variances: Array  # of the scores, if no term is missing

    @cached_property
    def weights(self) -> Array:
        return np.array([self.scores, self.variances], np.float32)


@dataclass(frozen=True, eq=False)
class Screen:
    bases: Bases
    chunks: Chunks[Residuals]
    scaled: bool

    def ranked(self, strength: Array) -> list[int]:
        """The covariates, the likeliest to matter first. `strength` is how much each does so far."""
        return np.argsort(-strength - 0.05 * np.abs(self._lines) - self.hints, kind="stable")[:SCREENED].tolist()

    @cached_property
    def _first_look(self) -> tuple[Array, ...]:
        return self.chunks.total(_of_lines)

    @property
    def _lines(self) -> Array:
        return _z(self._first_look[0])

    @cached_property
    def hints(self) -> Array:
        """How far beyond chance each covariate shows in a product with any other, or in the size of the residuals.

        One that acts only through products shows in no other way.
        """
        _, pairs, by_square, fourths, sizes, rows = self._first_look
        pairs = np.abs(_z(pairs))
        np.fill_diagonal(pairs, 0)
        # The squared scores, less what their variances lead one to expect, against each squared line.
        excess = np.array([1, -sizes[0, 2] / (sizes[1, 2] + 1e-300), 0])
        sd = np.sqrt(np.maximum(fourths / rows - (by_square[2] / rows) ** 2, 0)) + 0.1
        spread = excess @ by_square / np.sqrt(max(excess @ sizes @ excess, 0) + 1e-300) / sd
        chance = np.sqrt(2 * np.log(len(pairs) + 1))
        beyond = np.maximum(pairs.max(axis=0) - np.sqrt(2) * chance - 1, 0) + np.maximum(spread - chance, 0)
        return np.pad(beyond, (0, self.bases.width - len(pairs)))

    def candidates(self, strength: Array, *, by_dose: bool) -> list[tuple[float, Term]]:
        """Each term with its log Bayes factor."""
        plan = _Plan.draw_up(self.bases, self.ranked(strength), by_dose=by_dose, triples=not self.scaled)
        found = {Term("line", ((j, 0, 1),), self.scaled): statistic for j, statistic in enumerate(self._lines)}
        for kind, factors, statistics in plan.read(list(map(_z, self.chunks.total(plan.sums)))):
            found[Term(kind, factors, self.scaled)] = statistics
        alike: dict[tuple[str, tuple[int, ...]], list[Term]] = {}
        for term in found:
            alike.setdefault((term.kind, term.shape), []).append(term)
        judged: list[tuple[float, Term]] = []
        for terms in alike.values():
            statistics = np.array([found[term].ravel() for term in terms])
            gains = marginal_likelihood.screened(statistics, self.bases.roughnesses(terms[0]))
            judged += zip(gains.tolist(), terms, strict=True)
        return judged


@dataclass(frozen=True, eq=False)
class _Plan:
    """The factors whose products are scored."""

    curves: Sequence[Factor]
    indices: Sequence[Factor]
    smoothest: Sequence[Factor]  # of every variable, and first those that are paired
    paired: int
    of_dose: Sequence[Factor]  # its smoothest functions, then each heap and break
    lines: Sequence[Factor]
    leaders: Sequence[Factor]  # of triples, whose other two factors are later lines

    @classmethod
    def draw_up(cls, bases: Bases, order: Sequence[int], *, by_dose: bool, triples: bool) -> "_Plan":
        def first(variables: Sequence[int], start: int, size: int) -> list[Factor]:
            return [(j, start, min(size, bases.size(j))) for j in variables if bases.size(j) > start]

        indices = [j for j, expansion in bases.expansions.items() if len(expansion.columns) > 1]
        paired = sorted([j for j in [*bases.expansions, *order] if j not in indices][:PAIRED])
        others = [j for j in [*bases.expansions, *order] if j not in paired] if by_dose else []
        lines, of_dose = [(j, 0, 1) for j in sorted(order[:PAIRED])], []
        if by_dose and (basis := bases.of_dose):
            of_dose = first([DOSE], 0, DOSE_SIZE) + [(DOSE, at, at + 1) for at in range(basis.smooth, basis.size)]
        leaders = (first([DOSE] * bool(of_dose), 0, TRIPLE_DOSE_SIZE) + lines)[:-2] if triples else []
        curves = first(order, 1, CURVE_SIZE), first(indices, 1, CURVE_SIZE)
        return cls(*curves, first(paired + others, 0, PAIR_SIZE), len(paired), of_dose, lines, leaders)

    def sums(self, residuals: Residuals) -> tuple[Array, ...]:
        """Tables, whose first axis holds the scores and then their variances."""
        columns, weights = residuals.columns, residuals.weights
        smoothest, dose, lines, indices = (
            _with_squares(columns.rough(factors))
            for factors in (self.smoothest, self.of_dose, self.lines, self.indices)
        )
        paired, smooth = smoothest[:, : _size(self.smoothest[: self.paired])], _size(self.of_dose[:1])
        tables = [
            np.hstack([_sums(indices, weights), *map(partial(_of_curve, residuals), self.curves)]),
            _crossed(paired, paired, weights),
            _crossed(dose[:, :smooth], smoothest, weights),
            _crossed(dose[:, smooth:], lines, weights),
        ]
        for leader, first in self._triples():
            own = dose[:, : leader[2]] if leader[0] == DOSE else lines[:, first - 1, None]
            rest = lines[:, first:]
            tables.append(np.stack([_crossed(rest, rest, one * weights) for one in own.swapaxes(0, 1)], axis=1))
        return tuple(tables)

    def read(self, tables: Sequence[Array]) -> Iterator[tuple[str, tuple[Factor, ...], Array]]:
        """Each candidate's kind, factors and z statistics."""
        alone, pairs, by_dose, by_break, *triples = tables
        for number, (factor, own) in enumerate(_places([*self.indices, *self.curves])):
            yield "index" if number < len(self.indices) else "curve", (factor,), alone[own]
        places = _places(self.smoothest)
        for number, (first, rows) in enumerate(places[: self.paired], 1):
            yield from (("pair", (first, second), pairs[rows, own]) for second, own in places[number : self.paired])
        for dose in self.of_dose[:1]:
            yield from (("by dose", (dose, second), by_dose[:, own]) for second, own in places)
        for local, row in zip(self.of_dose[1:], by_break, strict=True):
            yield from (("by break", (local, line), z) for line, z in zip(self.lines, row, strict=True))
        for (leader, start), table in zip(self._triples(), triples, strict=True):
            # There are so many that each must first pay for its place among them.
            clear = np.triu((table**2).sum(axis=0) > 2 * np.log((len(self.leaders) + 2) ** 3) + len(table), 1)
            for one, other in np.argwhere(clear):
                yield "triple", (leader, self.lines[start + one], self.lines[start + other]), table[:, one, other]

    def _triples(self) -> Iterator[tuple[Factor, int]]:
        """Each leader, and the first line that may follow it."""
        return zip(self.leaders, range(not self.of_dose, len(self.lines)), strict=False)


def _of_lines(residuals: Residuals) -> tuple[Array | int, ...]:
    lines, weights = _with_squares(residuals.columns.rough_lines), residuals.weights
    hinted, sizes = (
        lines[:, :MOST_HINTED],
        np.array([residuals.scores**2, residuals.variances, np.ones(lines.shape[-1])]),
    )
    by_square = (sizes.astype(np.float32) @ hinted[1].T).astype(float)
    fourths = np.vecdot(hinted[1], hinted[1]).astype(float)
    return _sums(lines, weights), _crossed(hinted, hinted, weights), by_square, fourths, sizes @ sizes.T, len(sizes[0])


def _of_curve(residuals: Residuals, factor: Factor) -> Array:
    variable, start, stop = factor
    functions, bins = residuals.columns.bases.table(variable).functions[start:stop], residuals.columns.bins(variable)
    scores, variances = (np.bincount(bins, weight, BINS + 1) for weight in (residuals.scores, residuals.variances))
    return np.array([functions @ scores, functions**2 @ variances])


def _with_squares(functions: Array) -> Array:
    both = np.empty((2, *functions.shape), functions.dtype)
    both[0] = functions
    np.square(functions, out=both[1])
    return both


def _sums(functions: Array, weights: Array) -> Array:
    return (functions @ weights[:, :, None])[..., 0].astype(float)


def _crossed(left: Array, right: Array, weights: Array) -> Array:
    return ((left * weights[:, None]) @ right.mT).astype(float)


def _z(sums: Array) -> Array:
    return sums[0] / np.sqrt(sums[1] + 1e-300)


def _size(factors: Sequence[Factor]) -> int:
    return sum(stop - start for _, start, stop in factors)


def _places(factors: Sequence[Factor]) -> list[tuple[Factor, slice]]:
    ends = np.cumsum([stop - start for _, start, stop in factors]).tolist()
    return [(factor, slice(end - _size([factor]), end)) for factor, end in zip(factors, ends, strict=True)]
