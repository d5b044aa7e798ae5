"""The lines in which a summary says what was done."""

import numpy as np

from causalcurve.balancing.diagnostics import correlations, effective_sizes
from causalcurve.core.sample import Sample
from causalcurve.errors import listing
from causalcurve.results.analysis import Analysis


def about_sample(sample: Sample, about_method: dict[str, str]) -> dict[str, str]:
    ledger = sample.ledger
    rows = f"{len(sample):,}"
    if ledger.dropped_rows:
        causes = listing([f"{cause}: {count:,}" for cause, count in ledger.dropped_rows.items()], 20)
        rows += f" used, {len(ledger.used) - len(sample):,} dropped ({causes})"
    outcome = None
    if ledger.event or not sample.family.linear:
        outcome = f"{ledger.outcome}, {sample.family.name}" + (f"; the event is {ledger.event}" if ledger.event else "")
    lines = {
        "Formula": ledger.formula,
        **about_method,
        "Outcome": outcome,
        "Rows": rows,
        "Sampling weights": ledger.weights,
        "Clusters": ledger.cluster and f"{sample.units:,} ({ledger.cluster})",
        "Dropped terms": listing([f"{name} ({why})" for name, why in ledger.dropped_columns.items()], 20),
    }
    return {name: text for name, text in lines.items() if text}


def about_analysis(analysis: Analysis) -> dict[str, str]:
    inference = "influence function"
    if replicates := analysis.replicates:
        inference = f"bootstrap, {replicates.count + replicates.failed:,} refits, {replicates.failed:,} failed"
    if analysis.sample.clustered:
        inference += ", clustered"
    about_method = {"Method": analysis.method} | analysis.estimate.facts
    return about_sample(analysis.sample, about_method) | {"Standard errors": inference}


def about_weights(weighted: Sample) -> dict[str, str]:
    lines = {"Effective sample": f"{effective_sizes(weighted)[1]:,.0f}"}
    if weighted.terms:
        before, after = np.abs(correlations(weighted)).max(axis=1)
        lines["Balance"] = f"largest correlation with the dose {before:.3f} before weighting, {after:.3f} after"
    return lines


def interval_notes(analysis: Analysis) -> list[str]:
    if analysis.estimate.sampling_only:
        return ["Intervals are pointwise, and show sampling variability only: they do not cover this method's bias."]
    if analysis.estimate.bias is None:
        return ["Intervals are pointwise, and take the fitted form of the curve to be right."]
    return ["Intervals are pointwise, and allow for smoothing bias."]
