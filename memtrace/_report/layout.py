"""Sections of sentences and tables, and how they look as plain text and as HTML."""

from __future__ import annotations

import html
import textwrap
from dataclasses import dataclass, field

from memtrace._writing import printable

_WIDTH = 100


@dataclass
class Table:
    columns: list[str]  # a title that starts with ">" is set flush right
    rows: list[list[str]]
    below: dict[int, list[str]] = field(default_factory=dict)  # lines to show under a row

    def used(self) -> list[tuple[str, bool, list[str]]]:
        """Title, alignment and cells of each column that has any."""
        return [
            (title.lstrip(">"), title.startswith(">"), [printable(cell) for cell in cells])
            for title, *cells in zip(self.columns, *self.rows, strict=True)
            if any(cells)
        ]


@dataclass
class Section:
    title: str
    parts: list[str | Table]
    is_finding: bool = False  # something that the user should act on


def as_text(sections: list[Section]) -> str:
    blocks = []
    for section in sections:
        lines = [printable(section.title)]
        for part in section.parts:
            body = _table_lines(part) if isinstance(part, Table) else _sentence_lines(part)
            lines += ["  " + line for line in body]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _sentence_lines(text: str) -> list[str]:
    return textwrap.wrap(
        printable(text),
        _WIDTH - 2,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _table_lines(table: Table) -> list[str]:
    columns = []
    for title, flush_right, cells in table.used():
        width = max(map(len, [title, *cells]))
        columns.append([c.rjust(width) if flush_right else c.ljust(width) for c in [title, *cells]])
    lines = []
    for row, cells_of_row in enumerate(zip(*columns, strict=True), -1):
        lines.append("  ".join(cells_of_row).rstrip())
        lines += ["    " + printable(line) for line in table.below.get(row, [])]
    return lines


def as_html(sections: list[Section]) -> str:
    blocks = []
    for section in sections:
        parts = (
            _table_html(part) if isinstance(part, Table) else f"<p>{_escaped(part)}</p>"
            for part in section.parts
        )
        kind = ' class="finding"' if section.is_finding else ""
        blocks.append(
            f"<section{kind}><h3>{_escaped(section.title)}</h3>{''.join(parts)}</section>"
        )
    return "\n".join(blocks)


def _table_html(table: Table) -> str:
    columns = table.used()
    sides = ["right" if flush_right else "left" for _, flush_right, _ in columns]
    rows = []
    for row, cells in enumerate(zip(*([t, *cells] for t, _, cells in columns), strict=True), -1):
        tag = "th" if row < 0 else "td"
        rows.append(
            "".join(
                f'<{tag} style="text-align:{side}">{_escaped(cell)}</{tag}>'
                for side, cell in zip(sides, cells, strict=True)
            )
        )
        if lines := "\n".join(map(_escaped, table.below.get(row, []))):
            details = f"<details><summary>Stack</summary><pre>{lines}</pre></details>"
            rows[-1] += f"<td>{details}</td>"
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _escaped(text: str) -> str:
    return html.escape(printable(text))
