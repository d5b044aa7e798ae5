"""The bootstrap. Each replicate gives every independent unit a random weight, and refits."""

import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalcurve.core import keyed
from causalcurve.core.arrays import Array
from causalcurve.core.threads import SMALL_ROWS, one_thread
from causalcurve.data.rows import Rows
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError, warn
from causalcurve.inference.fitted import CurveFunction, FittedCurve, Stacked, Tabulated
from causalcurve.progress import progress_bar

BATCH_CELLS = 2**23  # of the weights that one call holds
STARTING_SECONDS = 3  # less work than this is done before new processes would have repaid their start
FAILURES_WARNED = 0.05  # as much as a 95% interval leaves out
FAILURES_REFUSED = 0.25  # the rest are then a selection, and not a sample


@dataclass(frozen=True, eq=False)
class Replicates:
    """Refitted curves. As a curve function, they are a root of the bootstrap covariance."""

    curves: CurveFunction
    count: int
    failed: int
    units: int
    numbers: Array  # of the refits that succeeded, where groups share clusters

    def __call__(self, at: Array, deriv: int) -> Array:
        values = self.curves(at, deriv)
        # Exponential weights understate the variance of a mean of G units by (G - 1) / (G + 1).
        scale = np.sqrt((self.units + 1) / (self.units - 1) / (self.count - 1))
        return (values - values.mean(axis=0)) * scale


def bootstrap(sample: Sample, fitted: FittedCurve, count: int, seed: int, *, n_jobs: int, shown: bool) -> Replicates:
    from joblib import Parallel, delayed

    assert fitted.refit
    if sample.meta.crossed:
        raise CausalCurveError(
            "Reweighting both dimensions of two-way clusters would count each row's noise three times, so there is no "
            "bootstrap for them. Use the fit's own intervals, or cluster by one column."
        )
    plan = fitted.resampling
    # Batches never depend on the number of workers, so neither does the result.
    size = int(np.clip(BATCH_CELLS // len(sample), 1, plan.batch))
    batches = [range(start, min(start + size, count)) for start in range(0, count, size)]
    alone = plan.parallel == "itself" or not sample.rows.in_memory
    refit, parts = partial(_refit_batch, sample, fitted.refit, seed), []
    with nullcontext() if alone else one_thread("blas"), progress_bar(count, "Bootstrap", shown) as bar:
        if n_jobs == -1 and plan.parallel == "processes" and len(sample) < SMALL_ROWS:
            start = time.perf_counter()
            parts.append(refit(batches[0]))
            bar.update(len(batches.pop(0)))
            alone |= (time.perf_counter() - start) * len(batches) < STARTING_SECONDS
        parallel = Parallel(1 if alone else n_jobs, prefer=None if alone else plan.parallel, return_as="generator")
        # Closing it stops the workers, wherever an interrupt lands.
        with closing(parallel(map(delayed(refit), batches))) as results:
            for part, batch in zip(results, batches, strict=True):
                parts.append(part)
                bar.update(len(batch))
    sizes = [len(part(sample.doses.quantile([0.5]), 0)) for part in parts]
    succeeded = sum(sizes)
    if succeeded < count and size > 1 and sample.shared_units is not None:
        # Groups are matched refit by refit, and a batch does not say which of its own failed.
        singly = replace(fitted, resampling=replace(plan, batch=1))
        return bootstrap(sample, singly, count, seed, n_jobs=n_jobs, shown=shown)
    _judge_failures(count - succeeded, count, max(getattr(part, "failure", "") for part in parts))
    numbers = np.flatnonzero(sizes) if size == 1 else np.arange(succeeded)
    return Replicates(Stacked(parts), succeeded, count - succeeded, sample.units, numbers)


def _refit_batch(sample: Sample, refit: Callable[[Sample], CurveFunction], seed: int, batch: range) -> CurveFunction:
    # Unlike draws with replacement, exponential weights never lose a rare category or put one row in two folds.
    def weights(rows: Rows) -> Array:
        keys = rows.unit if sample.shared_units is None else sample.shared_units[rows.unit]
        return np.array([-np.log(keyed.uniform(keys, seed, 2, number)) for number in batch]) * rows.weight

    drawn = sample.assign(weight=weights)
    means = drawn.drop_covariates().chunks.total(lambda rows: rows.weight.sum(axis=1, keepdims=True)) / len(sample)
    return refit(drawn.assign(weight=lambda rows: rows.weight / means))


def _judge_failures(failed: int, count: int, error: str) -> None:
    cause = f"{failed:,} of {count:,} bootstrap refits failed" + (
        f", one of them with this error: {error}"
        if error
        else ", so the fit depends on a few rows, such as those of a rare category. Merge or drop rare categories, or "
        "relax the method."
    )
    if failed > FAILURES_REFUSED * count or count - failed < 2:
        raise CausalCurveError(f"{cause} Too many failed to trust the rest.")
    if failed > FAILURES_WARNED * count:
        warn(f"{cause} Intervals from the rest may be too narrow.")


def reweigh_each(replicates: Sample, weigh: Callable[[Sample], Array | None]) -> Sample:
    """`Weighting.refit` for a solver that takes one replicate at a time, and gives None where it fails."""
    found = [weigh(replicates.replicate(number)) for number in range(replicates.rows.replicates)]
    weights = np.reshape([values for values in found if values is not None], (-1, len(replicates)))
    solved = replicates.replicate(np.array([values is not None for values in found]))
    return solved.assign(balancing=lambda rows: weights[:, rows.position])


def refit_each(fit: Callable[[Sample], CurveFunction], replicates: Sample) -> CurveFunction:
    """`FittedCurve.refit` for a fit that takes one replicate at a time. Only a table of each curve is kept."""
    nodes = replicates.treatment.nodes()
    tables, failure = [], ""
    for number in range(replicates.rows.replicates):
        try:
            curve = fit(replicates.replicate(number))
            table = np.array([curve(nodes, 0), curve(nodes, 1)])
            if np.isfinite(table).all():
                tables.append(table)
        except (CausalCurveError, np.linalg.LinAlgError) as error:
            failure = str(error)
    return Tabulated(nodes, np.reshape(tables, (-1, 2, len(nodes))).swapaxes(0, 1), failure)
