"""A summary: some facts and tables, rendered as text, HTML or LaTeX."""

import html
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalcurve.report import numbers

TEXT_WIDTH = 100
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}"}
)


@dataclass(frozen=True)
class Table:
    """Cells that are already text. The first column labels the rows."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labelled: bool = True  # whether the first column is words, to be aligned left


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as text, shows as HTML in a notebook, and converts with `to_html` and `to_latex`."""

    title: str
    facts: dict[str, str]
    tables: Sequence[Table]
    notes: Sequence[str]

    def __repr__(self) -> str:
        indent = max(map(len, self.facts), default=0) + 2
        facts = [
            textwrap.fill(text, TEXT_WIDTH, initial_indent=f"{name}:".ljust(indent), subsequent_indent=" " * indent)
            for name, text in self.facts.items()
        ]
        notes = [textwrap.fill(note, TEXT_WIDTH) for note in self.notes]
        blocks = [self.title, "\n".join(facts), *map(_text_table, self.tables), "\n".join(notes)]
        return "\n\n".join(block for block in blocks if block)

    def to_html(self) -> str:
        facts = "".join(
            f"<tr>{_html_cell('th', name, 'left')}{_html_cell('td', text, 'left')}</tr>"
            for name, text in self.facts.items()
        )
        notes = "".join(f"<p><small>{html.escape(note)}</small></p>" for note in self.notes)
        tables = "".join(map(_html_table, self.tables))
        # The classes stop MathJax from typesetting a name such as $x$.
        return (
            f'<div class="causalcurve tex2jax_ignore mathjax_ignore"><p><strong>{html.escape(self.title)}</strong></p>'
            f"<table>{facts}</table>{tables}{notes}</div>"
        )

    def to_latex(self) -> str:
        """The tables in booktabs style, with the facts and notes below them."""
        lines = [f"{name}: {text}." for name, text in self.facts.items()]
        small_print = " ".join([*lines, *self.notes]).translate(_LATEX)
        parts = [*map(_latex_table, self.tables), f"\\parbox{{0.9\\linewidth}}{{\\footnotesize {small_print}}}"]
        body = "\n\n\\medskip\n".join(parts)
        return f"\\begin{{table}}\n\\centering\n\\caption{{{self.title.translate(_LATEX)}}}\n{body}\n\\end{{table}}\n"

    _repr_html_ = to_html


class Displayed(ABC):
    """A result that shows its summary."""

    @abstractmethod
    def summary(self) -> Summary: ...

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()


def estimate_table(caption: str, label: str, table: pd.DataFrame, level: float) -> Table:
    """From a tidy table whose rows are doses or terms."""
    errors = table.std_error[table.std_error > 0]
    unit = max(errors.median() if len(errors) else 0, 1e-12 * np.abs(table.estimate).max())
    names = {
        "estimate": "Estimate",
        "std_error": "Std. Error",
        "conf_low": f"{50 * (1 - level):.10g}%",
        "conf_high": f"{50 * (1 + level):.10g}%",
    }
    header = [label, *names.values()]
    columns = [list(table.term) if "term" in table else numbers.dose_labels(table.dose.to_numpy())]
    columns += [numbers.to_precision(table[name], unit) for name in names]
    if "p_value" in table:
        header.append("Pr(>|t|)")
        columns.append(list(map(numbers.p_value, table.p_value)))
    return Table(caption, header, list(zip(*columns, strict=True)), labelled="term" in table)


def balance_table(balance: pd.DataFrame) -> Table:
    rows = [(term, f"{before:z.3f}", f"{after:z.3f}") for term, before, after in balance.to_numpy()]
    return Table("Correlation with the dose", ["", "Before", "After"], rows)


def _text_table(table: Table) -> str:
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    first = str.ljust if table.labelled else str.rjust
    lines = ["  ".join([first(row[0], widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return "\n".join([f"{table.caption}:", *lines])


def _html_cell(tag: str, text: str, align: str) -> str:
    return f'<{tag} style="text-align:{align};padding:0.2em 0.7em">{html.escape(text)}</{tag}>'


def _html_table(table: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        first = _html_cell(tag, cells[0], "left" if table.labelled else "right")
        return f"<tr>{first}{''.join(_html_cell(tag, cell, 'right') for cell in cells[1:])}</tr>"

    body = "".join(row("td", cells) for cells in table.rows)
    return (
        f"<p><strong>{html.escape(table.caption)}</strong></p>"
        f"<table><thead>{row('th', table.header)}</thead><tbody>{body}</tbody></table>"
    )


def _latex_table(table: Table) -> str:
    def cell(text: str) -> str:
        minus = text[:1] == "-" and text[1:2].isdigit()
        return "$-$" * minus + text[minus:].translate(_LATEX)

    def row(cells: Sequence[str]) -> str:
        return " & ".join(map(cell, cells)) + r" \\"

    width = len(table.header)
    return "\n".join(
        [
            f"\\begin{{tabular}}{{{'l' if table.labelled else 'r'}{'r' * (width - 1)}}}",
            r"\toprule",
            f"\\multicolumn{{{width}}}{{l}}{{{cell(table.caption)}}} \\\\",
            row(table.header),
            r"\midrule",
            *map(row, table.rows),
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )
