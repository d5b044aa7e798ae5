"""The stack's kernel member: for hot spots in one column or two, and for what many columns do together."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.learners.base import Training
from causalcurve.learners.stack.columns import Columns
from causalcurve.learners.stack.members import Additive
from causalcurve.learners.stack.ridge import working
from causalcurve.learners.stack.search import SearchInMemory
from causalcurve.learners.stack.terms import DOSE, Term
from causalcurve.regression.kernel import FITTING_ROWS, Coordinates, KernelBasis, learn_metric
from causalcurve.regression.neighbours import Grids, Pattern, beyond_rounding, covariance, nearest

JOINT = 8  # covariates in the kernel of all of them; in more, every row is about as far from every other
GRID_Z, JOINT_Z = 5.5, 2.5  # seldom reached by chance, though each pair of rows counts twice in them
CENTRES_A_CELL = 3  # of a grid twice as fine as the one on which a pattern showed best
IDLE_KERNEL = 3  # effective parameters
BY_DOSE = 4, 40  # functions of the dose and of a kernel, to start with
MOST_FEATURES = 1_000  # up to which terms are widened; a fit is cubic in them


def grid_patterns(training: Training, held_out_eta: Array, ranked: Sequence[int]) -> list[Pattern]:
    """The grid on which neighbours' held-out residuals are most alike, if they clearly are."""
    weight, residual = _residuals(training, held_out_eta)
    scanned = Grids(training.covariates, ranked, training.fold, weight).scan(residual)[0]
    if not scanned or (best := max(scanned, key=attrgetter("z"))).z <= GRID_Z:
        return []
    # A pair shows whatever one of its columns does.
    alone = [one for one in scanned if len(one.columns) == 1 and one.columns[0] in best.columns]
    return [max([one for one in alone if one.z > 0.8 * best.z], default=best)]


def joint_patterns(training: Training, held_out_eta: Array, ranked: Sequence[int], *, always: bool) -> list[Pattern]:
    """The leading columns together, if the nearest rows' held-out residuals are alike."""
    weight, residual = _residuals(training, held_out_eta)
    columns = tuple(sorted(ranked[:JOINT]))
    scores = Coordinates.standard(training.covariates, columns).scores(training.covariates)
    smoother = nearest(np.column_stack([scores, _standard_dose(training, slice(None))]), training.fold, weight)
    z = covariance(smoother, residual, residual, weight, training.unit)[1]
    return [Pattern(z, columns)] if z > JOINT_Z or always else []


def _residuals(training: Training, eta: Array) -> tuple[Array, Array]:
    weight, response = working(training, eta)
    return weight, beyond_rounding(response - eta, 1)


def fit_kernels(
    training: Training, columns: Columns, additive: Additive, eta: Array, patterns: Sequence[Pattern]
) -> Additive | None:
    """The additive model, with a kernel for each pattern. None where they find nothing, as after a false alarm."""
    search = SearchInMemory.start(training, columns, additive.terms, eta)
    search.variances = dict(additive.variances)
    search.fit(1)
    kernels = [term for pattern in patterns for term in _kernel_terms(search, pattern)]
    search.terms = search.busy() + kernels
    search.fit(4)
    if sum(search.kept[term].sum() for term in kernels) < IDLE_KERNEL:
        return None
    search.terms = search.resized(MOST_FEATURES)[0]
    search.fit(3)
    return Additive.from_search(search)


def _kernel_terms(search: SearchInMemory, pattern: Pattern) -> list[Term]:
    training, bases, dimensions = search.training, search.bases, len(pattern.columns)
    # Resolution grows with the rows, and so slowly that the cost stays nearly linear in them.
    count = max(min(len(training) // 4, round(60 * len(training) ** 0.25)), 2)
    if dimensions <= 2:
        count = min(count, CENTRES_A_CELL * (2 * pattern.cells) ** dimensions or count)
        coordinates = Coordinates.ranks(training.covariates, pattern.columns, 1.2 / count ** (1 / dimensions))
    else:
        # The metric is that of all that covariates do together, and all that is not yet fitted.
        rows = np.random.default_rng(training.seed).permutation(len(training))[:FITTING_ROWS]
        weight, response = search.partial_residuals(lambda term: len(term.variables) > 1 or term.kind == "kernel")
        standard, dose = Coordinates.standard(training.covariates, pattern.columns), _standard_dose(training, rows)
        coordinates = learn_metric(standard, training.covariates[rows], dose, response[rows], weight[rows])
    kernel = KernelBasis.fit(coordinates, training.covariates, count, training.seed)
    variable, size = bases.expand(kernel), len(kernel.roughness)
    terms = [Term("kernel", ((variable, 0, size),))]
    if training.dose is not None and dimensions > 2:
        factors = (DOSE, 0, min(BY_DOSE[0], bases.size(DOSE))), (variable, 0, min(BY_DOSE[1], size))
        terms.append(Term("kernel by dose", factors))
    return terms


def _standard_dose(training: Training, rows: Array | slice) -> Array:
    """A column, or none."""
    if training.dose is None:
        return np.empty((len(training.target[rows]), 0))
    return Coordinates.standard(training.dose[rows, None], [0])(training.dose[rows, None])
