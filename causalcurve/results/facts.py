"""The lines in which a summary says what was done."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from causalcurve.balancing.diagnostics import correlations
from causalcurve.data.sample import Sample
from causalcurve.errors import listing
from causalcurve.nuisance.support import THIN_SHARE, THIN_SIZE
from causalcurve.panel.units import PanelMetadata
from causalcurve.report.numbers import near
from causalcurve.report.summary import THIN_MARK
from causalcurve.results.diagnostics import population
from causalcurve.results.group import Group
from causalcurve.results.results import Results

AVERAGED = "Average over the observed doses"
BREAK_NAMES = {"jump": "step", "kink": "bend"}  # either may be sharp or rounded
NOTABLE_SHIFT = 0.01  # in standard deviations; less would print as 0.00


def about_sample(sample: Sample, about_method: dict[str, str]) -> dict[str, str]:
    meta = sample.meta
    rows, copies = f"{meta.used:,}", None
    if meta.dropped_rows:
        causes = listing([f"{cause}: {count:,}" for cause, count in meta.dropped_rows.items()], 20)
        rows += f" used, {meta.given - meta.used:,} dropped ({causes})"
    if meta.used > len(sample) and not isinstance(meta, PanelMetadata):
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
        "Exposure": meta.exposure and f"{meta.exposure}, by which each row counts",
        "Rows": rows,
        "Repeated rows": copies,
        "Sampling weights": meta.weights,
        "Clusters": meta.cluster and f"{sample.units:,} ({meta.cluster})",
        **(meta.facts if isinstance(meta, PanelMetadata) else {}),
    }
    if meta.crossed:
        lines["Clusters"] = f"{lines['Clusters']} and {sample.fewest_units:,} ({meta.crossed})"
    return {name: text for name, text in lines.items() if text}


def about_terms(sample: Sample) -> dict[str, str]:
    meta = sample.meta
    lines = {
        "Dropped terms": listing([f"{name} ({why})" for name, why in meta.dropped_columns.items()], 20),
        "Fixed effects": listing(meta.absorbed_columns, 2),
    }
    return {name: text for name, text in lines.items() if text}


def about_treatment(group: Group) -> dict[str, str]:
    unit, span = group.sample.meta.dose_unit, np.ptp(group.treatment.grid)
    lines = {
        "Dose": "modelled on the log scale, and shown in its own units" if group.sample.treatment.original else "",
        "Mass points": "; ".join(f"dose {unit.text(dose)} has its own level" for dose in group.mass_points),
        "Breaks": "; ".join(f"a {BREAK_NAMES[kind]} near {near(dose, span, unit)}" for dose, kind in group.breaks),
    }
    return {name: text for name, text in lines.items() if text}


def about_weights(group: Group) -> dict[str, str]:
    if (weighted := group.fitted.weighted) is None or weighted.meta.effects:
        return {}
    lines = {"Effective sample": f"{weighted.effective_sizes()[1]:,.0f}"}
    if weighted.terms:
        before, after = np.abs(correlations(weighted)).max(axis=1)
        lines["Balance"] = f"largest correlation with the dose {before:.3f} before weighting, {after:.3f} after"
        if group.fitted.predict:
            lines["Balance"] += "; the outcome model adjusts for the rest"
    return lines


def about_population(group: Group) -> dict[str, str]:
    """How far missing values, trimming and weighting moved the covariates from the sample as it was given."""
    if group.frame.given is None and group.population is None:
        return {}
    table = population(group)
    shifts = table["shift"].abs()
    if not len(table) or (not group.sample.meta.trimmed and shifts.max() < NOTABLE_SHIFT):
        return {}
    worst = table.loc[shifts.idxmax()]
    return {"Population": f"the mean of {worst.term} moved most, by {worst['shift']:+.2f} SD"}


def about_results(results: Results, *, brief: bool = False) -> dict[str, str]:
    details = {} if brief else in_each(results, lambda group: group.fitted.facts)
    lines = about_sample(results.sample, {"Method": results.method} | details)
    labels = [label for label in results.groups if label is not None]
    if len(labels) == 1:
        lines["Rows"] = f"{results.sample.meta.used:,}"
    if labels:
        sizes = ", ".join(f"{label} ({results.groups[label].sample.meta.used:,} rows)" for label in labels)
        lines["Groups" if len(labels) > 1 else "Group"] = f"{results.by or results.picked_by} = {sizes}"
    if (count := len(results.copies)) > 1:
        imputed = listing([f"{name}: {values:,}" for name, values in results.sample.meta.imputed.items()], 20)
        lines["Imputation"] = f"{count} copies, pooled by Rubin's rules" + (
            f" (values imputed, {imputed})" if imputed else ""
        )
    if not brief:
        lines |= in_each(results, about_treatment) | in_each(results, lambda group: about_terms(group.sample))
    if not brief or results.sample.meta.trimmed:
        lines |= in_each(results, about_population)
    return lines


def in_brief(results: Results) -> dict[str, str]:
    return about_results(results, brief=True) | about_inference(results)


def about_inference(results: Results) -> dict[str, str]:
    inference = "influence function"
    if all_replicates := [group.replicates for group in results.all_groups if group.replicates]:
        worst = max(all_replicates, key=lambda replicates: replicates.failed)
        inference = f"bootstrap, {worst.count + worst.failed:,} refits, {worst.failed:,} failed"
    return {"Standard errors": _clustered(inference, results)} | about_warnings(results.warnings)


def about_audit(results: Results) -> dict[str, str]:
    return in_each(results, lambda group: {"Audit": group.fitted.audit.describe()} if group.fitted.audit else {})


def about_warnings(warnings: Sequence[str]) -> dict[str, str]:
    return {
        f"Warning {number}" if len(warnings) > 1 else "Warning": text.removesuffix(".")
        for number, text in enumerate(warnings, 1)
    }


def averaged_over(results: Results) -> str:
    return f"{AVERAGED} {averaged_range(results)}"


def averaged_range(results: Results) -> str:
    def about(group: Group) -> dict[str, str]:
        ends = group.averaging_range()
        return {"": "from " + " to ".join(near(end, np.ptp(ends), results.unit) for end in ends)}

    return in_each(results, about)[""]


def inference_name(results: Results) -> str:
    return _clustered("bootstrap" if results.first.refits else "analytic", results)


def _clustered(inference: str, results: Results) -> str:
    return f"{inference}, clustered" if results.sample.clustered else inference


def in_each(results: Results, describe: Callable[[Group], dict[str, str]]) -> dict[str, str]:
    """Each line once where the groups agree, and for each group where they do not."""
    found = {label: describe(group) for label, group in results.groups.items()}
    lines = {}
    for name in dict.fromkeys(name for group in found.values() for name in group):
        texts = {label: group.get(name, "none") for label, group in found.items()}
        separate = "; ".join(f"{text} [{label}]" for label, text in texts.items())
        lines[name] = separate if len(set(texts.values())) > 1 else next(iter(texts.values()))
    return lines


def bias_notes(results: Results) -> list[str]:
    note = "This reflects sampling variability only, and does not cover the method's bias."
    return [note] if any(group.fitted.sampling_only for group in results.all_groups) else []


def interval_notes(results: Results) -> list[str]:
    if results.first.fitted.sampling_only:
        return ["Intervals are pointwise, and show sampling variability only: they do not cover this method's bias."]
    if results.first.fitted.bias is None:
        return ["Intervals are pointwise, and take the fitted form of the curve to be right."]
    return [f"Intervals are pointwise, and allow for {results.first.fitted.allows_for}."]


def trim_notes(results: Results) -> list[str]:
    return ["The curve is for the units whose doses were in the range kept."] if results.sample.meta.trimmed else []


def thin_notes(table: pd.DataFrame) -> list[str]:
    note = (
        f"{THIN_MARK} Little support: near this dose (or the reference), the effective sample is under {THIN_SIZE} "
        f"rows, or resembles under {THIN_SHARE:.0%} of the population."
    )
    return [note] if "thin" in table and table.thin.any() else []
