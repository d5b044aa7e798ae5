"""A summary: some facts and tables, rendered as text, Markdown, HTML or LaTeX."""

import html
import re
import sys
import textwrap
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from causalcurve.errors import CausalCurveError
from causalcurve.options import checked
from causalcurve.report import latex

THIN_MARK = "†"
TEXT_WIDTH = 100  # which a notebook shows without scrolling
PAGE_ROWS = 36  # a float cannot break, so longer summaries go on in another
_MARKDOWN = str.maketrans(
    {character: f"\\{character}" for character in "\\`*_[]|$~#^"} | {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\n": " "}
)


@dataclass(frozen=True)
class Table:
    """Cells that are already text."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1  # how many of the first columns are words, to be aligned left
    footer: Sequence[Sequence[str]] = ()  # rows below a rule

    @property
    def sides(self) -> str:
        return "l" * self.labels + "r" * (len(self.header) - self.labels)


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as text, shows as HTML in a notebook, and converts with `to_markdown`, `to_html` and `to_latex`."""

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
        return _printable("\n\n".join(block for block in blocks if block))

    def to_markdown(self) -> str:
        """Pipe tables, with the facts and notes below them.

        Returns
        -------
        str
            Pipe tables. Names and labels stay text.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.summary().to_markdown().splitlines()[0]
        '**Dose-response curve**'
        """
        title, small_print = self.title.translate(_MARKDOWN), self._small_print().translate(_MARKDOWN)
        return "\n\n".join([f"**{title}**", *map(_markdown_table, self.tables), small_print]) + "\n"

    def to_html(self) -> str:
        """A fragment that takes its colours from the page.

        Returns
        -------
        str
            A fragment of a page. Names and labels stay text.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> "<table>" in fit.summary().to_html()
        True
        """
        facts = "".join(
            f"<tr>{_html_cell('th', name, 'l')}{_html_cell('td', text, 'l')}</tr>" for name, text in self.facts.items()
        )
        notes = "".join(f"<p><small>{html.escape(note)}</small></p>" for note in self.notes)
        tables = "".join(map(_html_table, self.tables))
        # The classes stop MathJax from typesetting a name such as $x$.
        return (
            '<div class="causalcurve tex2jax_ignore mathjax_ignore" style="max-width:60em">'
            f"<p><strong>{html.escape(self.title)}</strong></p>"
            f"{facts and _html_frame(facts)}{tables}{notes}</div>"
        )

    @checked
    def to_latex(self, *, caption: str | None = None, label: str | None = None) -> str:
        """A table with the facts and notes below it.

        Parameters
        ----------
        caption : str, optional
            Text, which may hold LaTeX.
        label : str, optional
            The key by which the document refers to it.

        Returns
        -------
        str
            A ``table`` environment, which needs booktabs.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> "toprule" in fit.summary().to_latex(caption="Weight gain")
        True
        """
        if not all(isinstance(text, str | None) for text in (caption, label)):
            raise CausalCurveError("caption and label must be text.")
        small_print = f"\\parbox{{0.9\\linewidth}}{{\\footnotesize {latex.escaped(self._small_print())}}}"
        parts: list[str] = []
        rows = 0
        for table in self.tables:
            rows += len(table.rows) + 4
            if parts and rows > PAGE_ROWS:
                parts[-1] += "\n\\end{table}\n\\begin{table}[htbp]\n\\centering"
                rows = len(table.rows) + 4
            parts.append(_latex_table(table))
        body = "\n\n\\medskip\n".join([*parts, small_print])
        label = label and re.sub(r"[%#\\{}]", "", label)
        head = f"\\caption{{{latex.as_caption(caption) if caption else latex.escaped(self.title)}}}" + (
            f"\\label{{{label}}}" if label else ""
        )
        return f"\\begin{{table}}[htbp]\n\\centering\n{head}\n\\smallskip\n{body}\n\\end{{table}}\n"

    _repr_html_ = to_html

    def _small_print(self) -> str:
        return " ".join([*self.notes, *(f"{name}: {text}." for name, text in self.facts.items())])


class Displayed(ABC):
    """A result that shows its summary."""

    @abstractmethod
    def summary(self) -> Summary: ...

    def to_markdown(self) -> str:
        """The summary as Markdown.

        Returns
        -------
        str
            Pipe tables. Names and labels stay text.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> fit.to_markdown().splitlines()[0]
        '**Dose-response curve**'
        """
        return self.summary().to_markdown()

    def to_html(self) -> str:
        """The summary as HTML.

        Returns
        -------
        str
            A fragment of a page. Names and labels stay text.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> "<table>" in fit.to_html()
        True
        """
        return self.summary().to_html()

    @checked
    def to_latex(self, *, caption: str | None = None, label: str | None = None) -> str:
        """The summary as LaTeX.

        Parameters
        ----------
        caption : str, optional
            Text, which may hold LaTeX.
        label : str, optional
            The key by which the document refers to it.

        Returns
        -------
        str
            A ``table`` environment, which needs booktabs.

        Examples
        --------
        >>> import causalcurve as cc
        >>> fit = cc.dose_response("wt82_71 ~ dose(smkintensity82_71) + age + wt71", cc.datasets.nhefs(), "ebal")
        >>> "toprule" in fit.to_latex(caption="Weight gain")
        True
        """
        return self.summary().to_latex(caption=caption, label=label)

    def __repr__(self) -> str:
        return repr(self._displayed())

    def _repr_html_(self) -> str:
        return self._displayed().to_html()

    def _displayed(self) -> Summary:
        return self.summary()


def _printable(text: str) -> str:
    """On a console that lacks some of its characters."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    mark = THIN_MARK if THIN_MARK.encode(encoding, "ignore") else "*"
    return text.replace(THIN_MARK, mark).encode(encoding, "backslashreplace").decode(encoding)


def _width(text: str) -> int:
    """On a terminal, where a CJK character takes two cells."""
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") - bool(unicodedata.combining(c)) for c in text)


def _text_table(table: Table) -> str:
    rows = [table.header, *table.rows, *table.footer]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def cell(text: str, width: int, side: str) -> str:
        padding = " " * (width - _width(text))
        return text + padding if side == "l" else padding + text

    lines = ["  ".join(map(cell, row, widths, table.sides)).rstrip() for row in rows]
    if table.footer:
        lines.insert(-len(table.footer), "-" * (sum(widths) + 2 * len(widths) - 2))
    return "\n".join([f"{table.caption}:", *lines])


def _markdown_table(table: Table) -> str:
    rows = [[cell.translate(_MARKDOWN) for cell in row] for row in (table.header, *table.rows, *table.footer)]
    rows.insert(1, [":--" if side == "l" else "--:" for side in table.sides])
    return "\n".join([f"*{table.caption.translate(_MARKDOWN)}*", "", *(f"| {' | '.join(row)} |" for row in rows)])


def _html_cell(tag: str, text: str, side: str) -> str:
    align = "left" if side == "l" else "right"
    wrap = ";white-space:nowrap" if tag == "th" else ""
    return f'<{tag} style="text-align:{align};padding:0.2em 0.7em{wrap}">{html.escape(text)}</{tag}>'


def _html_frame(content: str) -> str:
    """JupyterLab centres a table in the box that holds it, so the box is made to fit."""
    return f'<div style="width:fit-content;max-width:100%;overflow-x:auto"><table>{content}</table></div>'


def _html_table(table: Table) -> str:
    def section(name: str, tag: str, rows: Sequence[Sequence[str]]) -> str:
        cells = ("".join(_html_cell(tag, *pair) for pair in zip(row, table.sides, strict=True)) for row in rows)
        rule = ' style="border-top:1px solid"' if name == "tfoot" else ""
        return f"<{name}{rule}>{''.join(f'<tr>{row}</tr>' for row in cells)}</{name}>" if rows else ""

    parts = [("thead", "th", [table.header]), ("tbody", "td", table.rows), ("tfoot", "td", table.footer)]
    content = "".join(section(*part) for part in parts)
    return f"<p><strong>{html.escape(table.caption)}</strong></p>{_html_frame(content)}"


def _latex_table(table: Table) -> str:
    def row(cells: Sequence[str]) -> str:
        return " & ".join(map(latex.escaped, cells)) + r" \\"

    # The heading stands outside the tabular, whose last column a long one would stretch.
    return "\n".join(
        [
            f"\\textit{{{latex.escaped(table.caption)}}}\\par\\smallskip",
            f"{{\\small\\setlength{{\\tabcolsep}}{{4pt}}\\begin{{tabular}}{{{table.sides}}}",
            r"\toprule",
            row(table.header),
            r"\midrule",
            *map(row, table.rows),
            *([r"\midrule"] if table.footer else []),
            *map(row, table.footer),
            r"\bottomrule",
            r"\end{tabular}}",
        ]
    )
