"""The lines in which a summary says what was done."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalcurve.balancing.diagnostics import correlations
from causalcurve.data.sample import Sample
from causalcurve.errors import listing
from causalcurve.nuisance.support import THIN_SHARE, THIN_SIZE
from causalcurve.report.numbers import near
from causalcurve.report.summary import THIN_MARK
from causalcurve.results.analysis import Analysis
from causalcurve.results.diagnostics import population
from causalcurve.results.study import Study
from causalcurve.results.view import View

if TYPE_CHECKING:
    from causalcurve.formula.model_frame import ModelFrame

NOTABLE_SHIFT = 0.01


def about_sample(sample: Sample, about_method: dict[str, str]) -> dict[str, str]:
    meta = sample.meta
    rows, copies = f"{meta.used:,}", None
    if meta.dropped_rows:
        causes = listing([f"{cause}: {count:,}" for cause, count in meta.dropped_rows.items()], 20)
        rows += f" used, {meta.given - meta.used:,} dropped ({causes})"
    if meta.used > len(sample):
        copies = (
            f"{meta.used - len(sample):,} rows are copies of others, and count only as weight on the "
            f"{len(sample):,} distinct rows"
        )
    outcome = None
    if meta.event or not sample.family.linear:
        outcome = f"{meta.outcome}, {sample.family.name}" + (f"; the event is {meta.event}" if meta.event else "")
    lines = {
        "Formula": meta.formula,
        **about_method,
        "Outcome": outcome,
        "Rows": rows,
        "Repeated rows": copies,
        "Sampling weights": meta.weights,
        "Clusters": meta.cluster and f"{sample.units:,} ({meta.cluster})",
    }
    return {name: text for name, text in lines.items() if text}


def about_terms(sample: Sample) -> dict[str, str]:
    meta = sample.meta
    lines = {
        "Dropped terms": listing([f"{name} ({why})" for name, why in meta.dropped_columns.items()], 20),
        "Fixed effects": listing(meta.absorbed_columns, 2),
    }
    return {name: text for name, text in lines.items() if text}


def about_mass_points(analysis: Analysis) -> dict[str, str]:
    text = analysis.sample.meta.dose_unit.text
    mass_points = "; ".join(
        f"dose {text(mass_point)} has its own level" for mass_point in analysis.estimate.mass_points
    )
    return {"Mass points": mass_points} if mass_points else {}


def about_weights(weighted: Sample, *, modelled: bool = False) -> dict[str, str]:
    lines = {"Effective sample": f"{weighted.effective_sizes()[1]:,.0f}"}
    if weighted.terms:
        before, after = np.abs(correlations(weighted)).max(axis=1)
        lines["Balance"] = f"largest correlation with the dose {before:.3f} before weighting, {after:.3f} after"
        lines["Balance"] += "; the outcome model adjusts for the rest" * modelled
    return lines


def about_population(part: "ModelFrame", weighted: Sample | None) -> dict[str, str]:
    """How far missing values, trimming and weighting moved the covariates from the sample as it was given."""
    if part.given is None and weighted is None:
        return {}
    table = population(part, weighted)
    shifts = table["shift"].abs()
    if not len(table) or (not part.sample.meta.trimmed and shifts.max() < NOTABLE_SHIFT):
        return {}
    worst = table.loc[shifts.idxmax()]
    return {"Population": f"the mean of {worst.term} moved most, by {worst['shift']:+.2f} SD"}


def about_study(study: Study, *, brief: bool = False) -> dict[str, str]:
    details = {} if brief else in_each(study, lambda analysis: analysis.estimate.facts)
    lines = about_sample(study.sample, {"Method": study.method} | details)
    labels = [label for label in study.groups if label is not None]
    if len(labels) == 1:
        lines["Rows"] = f"{study.sample.meta.used:,}"
    if labels:
        sizes = ", ".join(f"{label} ({study.groups[label].sample.meta.used:,} rows)" for label in labels)
        lines["Groups" if len(labels) > 1 else "Group"] = f"{study.by or study.picked_by} = {sizes}"
    if not brief:
        lines |= in_each(study, about_mass_points)
        lines |= in_each(study, lambda analysis: about_terms(analysis.sample))
    if not brief or study.sample.meta.trimmed:
        lines |= in_each(study, lambda analysis: about_population(analysis.part, analysis.population))
    return lines


def in_brief(study: Study) -> dict[str, str]:
    return about_study(study, brief=True) | about_inference(study)


def about_inference(study: Study) -> dict[str, str]:
    inference = "influence function"
    if all_replicates := [analysis.replicates for analysis in study.ready.analyses if analysis.replicates]:
        worst = max(all_replicates, key=lambda replicates: replicates.failed)
        inference = f"bootstrap, {worst.count + worst.failed:,} refits, {worst.failed:,} failed"
    return {"Standard errors": inference + ", clustered" * study.sample.clustered} | about_warnings(study.warnings)


def about_warnings(warnings: Sequence[str]) -> dict[str, str]:
    return {
        "Warning" + f" {number}" * (len(warnings) > 1): text.removesuffix(".")
        for number, text in enumerate(warnings, 1)
    }


def averaged_over(study: Study) -> str:
    def about(analysis: Analysis) -> dict[str, str]:
        ends = analysis.averaging_range()
        return {"": "from " + " to ".join(near(end, np.ptp(ends), study.unit) for end in ends)}

    return f"Average over the observed doses {in_each(study, about)['']}"


def difference_notes(view: View) -> list[str]:
    return ["Each group's slope is averaged over its own doses."] * (view.against is not None)


def inference_name(study: Study) -> str:
    return ("bootstrap" if study.ready.analyses[0].replicates else "analytic") + ", clustered" * study.sample.clustered


def in_each(study: Study, describe: Callable[[Analysis], dict[str, str]]) -> dict[str, str]:
    """Each line once where the groups agree, and for each group where they do not."""
    found = {label: describe(analysis) for label, analysis in study.groups.items()}
    lines = {}
    for name in dict.fromkeys(name for group in found.values() for name in group):
        texts = {label: group.get(name, "none") for label, group in found.items()}
        separate = "; ".join(f"{text} [{label}]" for label, text in texts.items())
        lines[name] = separate if len(set(texts.values())) > 1 else next(iter(texts.values()))
    return lines


def bias_notes(study: Study) -> list[str]:
    note = "This reflects sampling variability only, and does not cover the method's bias."
    return [note] * any(analysis.estimate.sampling_only for analysis in study.analyses)


def interval_notes(view: View) -> list[str]:
    estimate = view.study.analyses[0].estimate
    if estimate.sampling_only:
        return ["Intervals are pointwise, and show sampling variability only: they do not cover this method's bias."]
    if estimate.bias is None:
        return ["Intervals are pointwise, and take the fitted form of the curve to be right."]
    return ["Intervals are pointwise, and allow for smoothing bias."]


def trim_notes(study: Study) -> list[str]:
    return ["The curve is for the units whose doses were in the range kept."] * study.sample.meta.trimmed


def thin_notes(table: pd.DataFrame) -> list[str]:
    note = (
        f"{THIN_MARK} Little support: near this dose (or the reference), the effective sample is under {THIN_SIZE} "
        f"rows, or resembles under {THIN_SHARE:.0%} of the population."
    )
    return [note] * bool("thin" in table and table.thin.any())
