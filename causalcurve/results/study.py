"""The analyses of all the groups of one call, and the covariance between them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy.linalg import block_diag

from causalcurve.core.arrays import Array
from causalcurve.core.units import Unit, kind_of
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError, listing, quoted
from causalcurve.inference.clusters import joint_root
from causalcurve.inference.fitted import Stacked
from causalcurve.inference.resampling import Replicates, bootstrap
from causalcurve.results.analysis import Analysis


@dataclass(frozen=True, eq=False)
class Study:
    sample: Sample  # of all groups together
    groups: dict[Any, Analysis]  # without `by`, one, whose label is None
    by: str | None
    grid: Array
    method: str
    seed: int
    progress: bool
    warnings: Sequence[str]  # that the fit gave
    whole: "Study | None" = None  # the study that these groups were picked from
    picked_by: str | None = None  # the `by` of a study that is now of one group

    @property
    def analyses(self) -> list[Analysis]:
        return list(self.groups.values())

    @property
    def samples(self) -> list[Sample]:
        return [analysis.sample for analysis in self.analyses]

    @property
    def unit(self) -> Unit:
        return self.sample.meta.dose_unit

    @property
    def mass_points(self) -> Array:
        return np.unique(np.concatenate([analysis.estimate.mass_points for analysis in self.analyses]))

    @property
    def linked(self) -> bool:
        """Whether the groups share clusters."""
        return len(self.groups) > 1 and self.samples[0].shared_units is not None

    def label(self, name: str, given: Any) -> Any:
        """The group that the user named."""
        if self.by is None:
            raise CausalCurveError("This fit has no groups. Fit it with by=, naming the column that holds them.")
        for label in self.groups:
            if _name(label) == _name(given) or (np.isscalar(given) and kind_of(label) == "number" and label == given):
                return label
        raise CausalCurveError(
            f"{name} must be a value of {self.by} ({listing(list(map(repr, self.groups)), 20)}), not {quoted(given)}."
        )

    def only(self, labels: Collection[Any]) -> "Study":
        if len(labels) == len(self.groups):
            return self
        groups = {label: analysis for label, analysis in self.groups.items() if label in labels}
        sample = next(iter(groups.values())).sample if len(groups) == 1 else self.sample
        return replace(self, sample=sample, groups=groups, whole=self)

    @property
    def ready(self) -> "Study":
        """The study with its uncertainty. A method that has no formula for it is bootstrapped on first request."""
        return self._completed or self

    @cached_property
    def _completed(self) -> "Study | None":
        if self.whole:
            return replace(self, groups={label: self.whole.ready.groups[label] for label in self.groups}, whole=None)
        if all(analysis.replicates or self._has_formula(analysis) for analysis in self.analyses):
            return None
        return self.bootstrap(self.analyses[0].estimate.resampling.count, self.seed, workers=-1)

    @property
    def tested(self) -> "Study":
        """The study with the curves that tests are made on."""
        if not all(analysis.estimate.unpenalised for analysis in self.analyses):
            return self.ready
        return replace(
            self, groups={label: analysis.unpenalised for label, analysis in self.groups.items()}, whole=None
        )

    def bootstrap(self, count: int, seed: int, workers: int) -> "Study":
        def refit(analysis: Analysis, *, singly: bool = False) -> Replicates:
            estimate = analysis.estimate
            if singly:
                estimate = replace(estimate, resampling=replace(estimate.resampling, batch=1))
            return bootstrap(analysis.sample, estimate, count, seed, workers=workers, shown=self.progress)

        found = [refit(analysis) for analysis in self.analyses]
        if self.linked and any(replicates.failed for replicates in found):
            found = _paired([refit(analysis, singly=True) for analysis in self.analyses], self.grid[:1])
        groups = {
            label: replace(self.groups[label], replicates=one) for label, one in zip(self.groups, found, strict=True)
        }
        return replace(self, groups=groups, whole=None)

    def rows(self, at: Array, deriv: int, *, intervals: bool) -> Array:
        """Axes: row, group, dose. Row 0 holds the values, and the others a root of their joint covariance.

        `at` holds the doses for all the groups, or a row of them for each.
        """
        analyses, count = (self.ready if intervals else self).analyses, at.shape[-1]
        read = list(zip(analyses, np.broadcast_to(at, (len(analyses), count)), strict=True))
        rows = [np.concatenate([analysis.values(doses, deriv) for analysis, doses in read])[None]]
        if intervals:
            influences = [analysis.influence(doses, deriv) for analysis, doses in read]
            if not self.linked:
                rows.append(block_diag(*influences))
            elif analyses[0].replicates:
                rows.append(np.hstack(influences))
            else:
                rows.append(joint_root([cast(Array, sample.shared_units) for sample in self.samples], influences))
            rows.append(block_diag(*(analysis.bias(doses, deriv) for analysis, doses in read)))
        return np.vstack(rows).reshape(-1, len(analyses), count)

    def _has_formula(self, analysis: Analysis) -> bool:
        if analysis.estimate.influence is None:
            return False
        return not self.linked or len(analysis.influence(self.grid[:1], 0)) == analysis.sample.units


def _name(label: Any) -> str:
    return str(label).removesuffix(" 00:00:00")


def _paired(groups: list[Replicates], at: Array) -> list[Replicates]:
    """Of refits made one at a time, those that succeeded in every group, so that they line up."""
    parts = [cast(Stacked, replicates.curves).parts for replicates in groups]
    kept = [refits for refits in zip(*parts, strict=True) if all(len(curve(at, 0)) for curve in refits)]
    failed = len(parts[0]) - len(kept)
    if failed > len(kept) or len(kept) < 2:
        raise CausalCurveError(
            f"{failed:,} of {len(parts[0]):,} bootstrap refits failed in some group. Merge the small groups."
        )
    pairs = zip(groups, zip(*kept, strict=True), strict=True)
    return [replace(group, curves=Stacked(curves), count=len(kept), failed=failed) for group, curves in pairs]
