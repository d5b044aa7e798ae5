"""Run a method on each group of each imputed copy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from causalcurve.core.threads import own_threads
from causalcurve.errors import CausalCurveError, in_copy, in_group
from causalcurve.methods.base import Method, Run
from causalcurve.methods.doubly_robust import DoublyRobust
from causalcurve.methods.unadjusted import Unadjusted
from causalcurve.methods.within import Within
from causalcurve.progress import progress_bar
from causalcurve.results.group import Group

if TYPE_CHECKING:
    from causalcurve.formula.model_frame import ModelFrame


def fit_groups(
    method: Method, copies: Sequence[Mapping[Any, "ModelFrame"]], by: str | None, run: Run
) -> tuple[str, list[dict[Any, Group]]]:
    """With the title of the method, which is `Unadjusted` where there are no covariates."""
    if isinstance(method, DoublyRobust) and any(f.sample.meta.effects for own in copies for f in own.values()):
        method = Within(learner=method.learner, folds=method.folds)
    plain = Unadjusted(smoother=getattr(method, "smoother", "spline"))

    def fit(label: Any, frame: "ModelFrame") -> Group:
        with in_group(by, label), own_threads(len(frame.sample)):
            frame = frame.on_model_scale()
            frame = frame.with_effects_absorbed() if method.absorbs_effects(frame.sample) else frame
            group = Group(frame, (method if frame.sample.terms else plain).fit(frame.sample, run), run)
            _require_stated_mass_points(group, method)
        if group.fitted.predict and not frame.sample.rows.in_memory:
            _ = group.extent  # now, so that predictions never need the frame
        return group

    found = []
    with progress_bar(len(copies), "Imputed copies", run.progress and len(copies) > 1) as bar:
        for number, frames in enumerate(copies):
            with in_copy(number, len(copies)):
                found.append({label: fit(label, frame) for label, frame in frames.items()})
            bar.update()
    groups = [group for own in found for group in own.values()]
    # If one group has no influence function, all are bootstrapped, so that their covariance is of one kind.
    if refits := max(0 if group.fitted.influence else group.fitted.resampling.count for group in groups):
        found = [{label: replace(group, refits=refits) for label, group in own.items()} for own in found]
    return (method if any(group.sample.terms for group in groups) else plain).title, found


def _require_stated_mass_points(group: Group, method: Method) -> None:
    if len(missed := np.setdiff1d(group.treatment.stated_mass_points, group.mass_points)):
        raise CausalCurveError(
            f"{method.title}, with these options, cannot give the dose {group.sample.meta.dose_unit.text(missed[0])} "
            "a level of its own. Use its default options or the default method, or drop those rows."
        )
