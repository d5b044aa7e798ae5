"""Forward selection of constraints: add the terms whose correlation is beyond chance, solve again, and test again.

It never reads the outcome.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalcurve.balancing.candidates import Candidates
from causalcurve.balancing.constraints import Constraints
from causalcurve.balancing.dependence import FOLLOW_UP_LEVEL, LEVEL, Dependence
from causalcurve.balancing.diagnostics import WORRYING_SHARE, correlations
from causalcurve.balancing.divergences import Divergence
from causalcurve.balancing.features import EXPECTED_DOSE, Additions, Shape, Term, feature_name
from causalcurve.balancing.programme import Programme
from causalcurve.balancing.weightings import Balanced, attempt, balance
from causalcurve.core.arrays import Array
from causalcurve.data.rows import SUBSAMPLE_ROWS, Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError, listing, warn
from causalcurve.inference.influence import EstimatingEquations

FIRST_LOOK_ROWS, FIRST_LOOK_SHARE = 20_000, 0.1  # whichever is more; the summary gives the rows
MOST_ROUNDS, MOST_FAILURES = 12, 5  # whatever is left after either is warned of
MOST_LISTED = 40
SPREAD = (Shape(EXPECTED_DOSE, "square"),)


@dataclass(frozen=True, eq=False)
class Searched:
    """Refits keep the chosen terms."""

    inner: Balanced
    rows: int  # that were searched

    @property
    def batched(self) -> bool:
        return self.inner.batched

    def weights(self, rows: Rows) -> Array:
        return self.inner.weights(rows)

    def estimating_equations(self, rows: Rows) -> EstimatingEquations:
        return self.inner.estimating_equations(rows)

    def refit(self, replicates: Sample) -> Sample:
        return self.inner.refit(replicates)

    def describe(self, sample: Sample) -> dict[str, str]:
        terms = [" with ".join(feature_name(side, sample) for side in term) for term in _added(self.inner).terms]
        text = listing(terms, MOST_LISTED) or "nothing"
        if self.rows < len(sample):
            text += f" (searched on {self.rows:,} of the rows)"
        kept = {"Also unchanged": "the variance of the expected dose"} if _added(self.inner).kept else {}
        return {"Also uncorrelated": text} | kept


def search(sample: Sample, programme: Programme, *, on_dual: bool) -> Searched:
    """`programme` has first moments alone, and its weights stand wherever no more can be met."""
    first = balance(sample, programme, on_dual=on_dual)
    # Weights of another form leave a trace of dependence even in normal data, and chasing it costs more than it gains.
    entropy = replace(programme, divergence=Divergence(programme.divergence.cap))
    reusable = on_dual and entropy.divergence == programme.divergence
    path, left, rows = [first], list[Term](), 0
    for part in _subsamples(sample) if sample.terms else ():
        # A subsample can leave a rare level with too few rows to balance.
        if start := first if part is sample and reusable else attempt(part, entropy, on_dual=True):
            (path, left), rows = _select(part, start), len(part)
            if len(part) > 0.9 * SUBSAMPLE_ROWS or not (left or _added(path[-1]).terms):
                break
    if sample.terms and not rows:
        warn(
            "Only first moments are balanced, since the search for other dependence found no weights to start from. "
            "The curve may be biased. Merge rare levels, or use the default method."
        )
    chosen, steps = path[-1] if path[0] is first else None, len(path) - 1
    while steps and not (chosen := chosen or _extended(sample, programme, _added(path[steps]), on_dual=on_dual)):
        steps //= 2
    if left := [*_added(path[-1]).terms[len(_added(chosen or first).terms) :], *left]:
        warn(
            f"{sample.meta.dose} still depends on {listing(_columns(sample, left, _added(path[-1])))} beyond chance, "
            "and no usable weights remove it. The curve may be biased, and its intervals too narrow. Restrict "
            "the data to the doses that most units could have had, or use the default method."
        )
    return Searched(chosen or first, rows)


def _subsamples(sample: Sample) -> Iterator[Sample]:
    """Ever larger ones."""
    first_look = min(max(FIRST_LOOK_ROWS, int(FIRST_LOOK_SHARE * len(sample))), SUBSAMPLE_ROWS)
    most = len(sample) if sample.rows.in_memory else min(len(sample), SUBSAMPLE_ROWS)
    for size in sorted({min(first_look, most), min(SUBSAMPLE_ROWS, most), most}):
        if (rows := sample.collect(size)) is sample.rows:
            yield sample
        else:
            yield replace(sample, rows=replace(rows, position=np.arange(len(rows))))


def _select(sample: Sample, start: Balanced) -> tuple[list[Balanced], list[Term]]:
    """The weights after each round, and the terms that are still beyond chance.

    Where some units could never have some doses there is no end of terms, and each costs rows. So only the plain ones,
    which are few, may take the effective sample below a set share of what first moments leave.
    """
    candidates, path, barred = Candidates(sample), [start], set[Term]()
    added, least = candidates.additions([]), WORRYING_SHARE * _effective_size(sample, start)
    failures, found = 0, list[Term]()
    while len(path) <= MOST_ROUNDS and failures < MOST_FAILURES:
        level = FOLLOW_UP_LEVEL if added.terms else LEVEL
        if not (found := found or Dependence.measure(candidates, added, path[-1], barred).beyond_chance(level)):
            break
        more = candidates.additions([*added.terms, *found])
        solved = _extended(sample, start.programme, more, on_dual=True)
        if solved and (all(term.is_plain for term in found) or _effective_size(sample, solved) >= least):
            path, added, found = [*path, solved], more, []
        else:  # try the stronger half, or pass over a term that fails alone
            barred.update(found if len(found) == 1 else ())
            failures, found = failures + 1, found[: len(found) // 2]
    left = (
        Dependence.measure(candidates, added, path[-1]).beyond_chance(LEVEL)
        if barred or failures or len(path) > MOST_ROUNDS
        else []
    )
    # Weights that remove a correlation also narrow the expected dose, which shifts the mean of what is curved in it.
    wide = _extended(sample, start.programme, replace(added, kept=(SPREAD,)), on_dual=True)
    return [*path, wide] if wide and _effective_size(sample, wide) >= least else path, left


def _extended(sample: Sample, programme: Programme, added: Additions, *, on_dual: bool) -> Balanced | None:
    try:
        return attempt(sample, replace(programme, constraints=Constraints(sample, added=added)), on_dual=on_dual)
    except CausalCurveError:  # past a limit on the programme's size
        return None


def _effective_size(sample: Sample, weighting: Balanced) -> float:
    return sample.assign(balancing=weighting.weights).effective_sizes()[1]


def _added(weighting: Balanced) -> Additions:
    return weighting.programme.constraints.added


def _columns(sample: Sample, terms: Sequence[Term], added: Additions) -> list[str]:
    """The expected dose stands for the columns that have terms, and those most correlated with the dose."""
    variables = [shape.variable for term in terms for shape in term.of_covariates]
    if EXPECTED_DOSE in variables:
        strength = np.abs(correlations(sample)[0])
        variables += [shape.variable for term in added.terms for shape in term.of_covariates]
        variables += np.argsort(-strength)[: np.sum(strength >= strength.max() / 2)].tolist()
    return [sample.terms[variable] for variable in dict.fromkeys(variables) if variable >= 0]
