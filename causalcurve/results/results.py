"""What one call found: the state that a fit shares with the curves derived from it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalcurve.core.arrays import Array
from causalcurve.core.units import Unit, kind_of
from causalcurve.data.sample import Sample
from causalcurve.errors import CausalCurveError, listing, quoted
from causalcurve.estimands.curve import Means
from causalcurve.inference.estimate import Estimate
from causalcurve.results.group import Group


@dataclass(frozen=True, eq=False)
class Results:
    copies: Sequence[Mapping[Any, Group]]  # each imputed copy's groups. Without `by` there is one, labelled None.
    wholes: Sequence[Sample]  # each copy's, of all its groups together
    by: str | None
    grid: Array
    method: str
    seed: int
    warnings: Sequence[str]  # that the fit gave
    picked_by: str | None = None  # the `by` of results that are now of one group

    @property
    def groups(self) -> Mapping[Any, Group]:
        return self.copies[0]

    @property
    def all_groups(self) -> list[Group]:
        return [group for groups in self.copies for group in groups.values()]

    @property
    def first(self) -> Group:
        return next(iter(self.groups.values()))

    @property
    def sample(self) -> Sample:
        return self.first.sample if len(self.groups) == 1 else self.wholes[0]

    @property
    def samples(self) -> list[Sample]:
        return [group.sample for group in self.all_groups]

    @property
    def unit(self) -> Unit:
        return self.sample.meta.dose_unit

    @property
    def mass_points(self) -> Array:
        return np.unique(np.concatenate([group.mass_points for group in self.all_groups]))

    @property
    def df_complete(self) -> float:
        return float(np.mean([min(group.df_resid for group in groups.values()) for groups in self.copies]))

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

    def only(self, labels: Collection[Any]) -> "Results":
        return replace(self, copies=[{key: own[key] for key in own if key in labels} for own in self.copies])

    def with_groups(self, change: Callable[[Group], Group]) -> "Results":
        return replace(self, copies=[{label: change(own[label]) for label in own} for own in self.copies])

    def pooled(self, estimate: Callable[[Means], Estimate], *, intervals: bool = True) -> Estimate:
        """An estimand, taken in each imputed copy and then pooled."""

        def means(groups: Mapping[Any, Group]) -> Means:
            def read(at: Array, deriv: int) -> Estimate:
                each = zip(groups.values(), np.broadcast_to(at, (len(groups), at.shape[-1])), strict=True)
                return Estimate.stack([group.mean(doses, deriv, intervals=intervals) for group, doses in each])

            return Means(read, {label: group.sloped for label, group in groups.items()}, self.sample)

        return Estimate.pool([estimate(means(groups)) for groups in self.copies])

    def overlap(self, label: Any, at: Array) -> dict[str, Array]:
        """A dose is thin if it is so in half of the imputed copies."""
        found = [groups[label].overlap(at) for groups in self.copies]
        mean = {name: np.mean([own[name] for own in found], axis=0) for name in found[0]}
        return mean | {"rows": mean["rows"].round().astype(int), "thin": mean["thin"] >= 0.5}


def _name(label: Any) -> str:
    return str(label).removesuffix(" 00:00:00")
