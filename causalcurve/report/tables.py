"""Tidy frames in, tables of text out."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from causalcurve.report import numbers
from causalcurve.report.summary import THIN_MARK, Table


def precision(table: pd.DataFrame) -> float:
    """The typical standard error, which sets the digits shown."""
    errors = table.std_error[table.std_error > 0]
    return max(errors.median() if len(errors) else 0, 1e-12 * np.abs(table.estimate).max())


def limit_names(level: float) -> dict[str, str]:
    return {"conf_low": f"{50 * (1 - level):.10g}%", "conf_high": f"{50 * (1 + level):.10g}%"}


def estimate_table(caption: str, label: str, table: pd.DataFrame, level: float, by: str | None = None) -> Table:
    """From a tidy table whose rows are doses or terms."""
    names = {"estimate": "Estimate", "std_error": "Std. Error"} | limit_names(level)
    if "term" in table:
        # Terms have different units, so each row has its own digits.
        units = table.groupby("term", sort=False).std_error.transform("median")
        rows = map(numbers.to_precision, table[list(names)].to_numpy(), units)
        columns = dict(zip(names.values(), zip(*rows, strict=True), strict=True))
    else:
        columns = {name: tuple(numbers.to_precision(table[key], precision(table))) for key, name in names.items()}
    if "p_value" in table:
        columns["p-value"] = tuple(map(numbers.p_value, table.p_value))
    return labelled_table(caption, label, table, columns, by)


def labelled_table(
    caption: str, label: str, table: pd.DataFrame, columns: Mapping[str, Sequence[str]], by: str | None = None
) -> Table:
    """Columns of text, after the group and the term or dose of each row of `table`, and before its thin mark."""
    first = []
    if "group" in table:
        groups = list(map(str, table.group))
        first.append(
            (by or "", ["" if name == above else name for name, above in zip(groups, [None, *groups], strict=False)])
        )
    if "term" in table:
        first.append((label, list(map(str, table.term))))
    words = len(first)
    if "term" not in table and "dose" in table:
        first.append((label, numbers.dose_labels(table.dose)))
    last = [("", [THIN_MARK if thin else "" for thin in table.thin])] if "thin" in table and table.thin.any() else []
    header, cells = zip(*first, *columns.items(), *last, strict=True)
    return Table(caption, header, list(zip(*cells, strict=True)), words)


def number_table(caption: str, label: str, table: pd.DataFrame, formats: Mapping[str, str], by: str | None) -> Table:
    """Those columns that `formats` names, each headed by its name in words."""
    columns = {
        name.replace("_", " ").capitalize().replace("Ess", "ESS"): [format(value, spec) for value in table[name]]
        for name, spec in formats.items()
        if name in table
    }
    return labelled_table(caption, label, table, columns, by)


def balance_table(caption: str, balance: pd.DataFrame, by: str | None) -> Table:
    formats = dict.fromkeys(["before", "after", "nonlinear_before", "nonlinear_after"], "z.3f")
    return number_table(caption, "", balance, formats, by)


def side_by_side(
    caption: str, label: str, tables: Mapping[str, Sequence[pd.DataFrame]], footer: Sequence[Sequence[str]]
) -> Table:
    """A column for each model, with standard errors below the estimates. Each has the same doses, then terms."""
    first: list[str] = []
    columns: list[list[str]] = []
    for part in next(iter(tables.values())):
        names = part.term if "term" in part else numbers.dose_labels(part.dose)
        first += [cell for name in names for cell in (name[0].upper() + name[1:], "")]
    for parts in tables.values():
        columns.append([])
        for number, part in enumerate(parts):
            # Models share their digits, unless one is on quite another scale.
            units = [precision(others[number]) for others in tables.values()]
            unit = max(unit for unit in units if unit <= 30 * precision(part))
            values, errors = (numbers.to_precision(part[name], unit) for name in ("estimate", "std_error"))
            marks = [THIN_MARK if thin else "" for thin in part.get("thin", [False] * len(part))]
            for value, error, mark in zip(values, errors, marks, strict=True):
                columns[-1] += [mark + value, f"({error})"]
    return Table(caption, [label, *tables], list(zip(first, *columns, strict=True)), footer=footer)
