"""How sections look as HTML, in the page and in a notebook."""

from __future__ import annotations

import html

from memtrace._report.layout import Section, Table
from memtrace._writing import printable

_NOTE_STYLE = "text-align:left;white-space:pre-wrap"


def as_html(sections: list[Section]) -> str:
    """The sections as an HTML fragment."""
    blocks = []
    for section in sections:
        parts = (
            _table_html(part) if isinstance(part, Table) else f"<p>{escaped(part)}</p>"
            for part in section.parts
        )
        kind = ' class="finding"' if section.is_finding else ""
        blocks.append(f"<section{kind}><h3>{escaped(section.title)}</h3>{''.join(parts)}</section>")
    return "\n".join(blocks)


def _table_html(table: Table) -> str:
    columns = table.used()
    sides = ["right" if flush_right else "left" for _, flush_right, _ in columns]
    rows = []
    for row, cells in enumerate(zip(*([t, *cells] for t, _, cells in columns), strict=True), -1):
        tag = "th" if row < 0 else "td"
        rows.append(
            "".join(
                f'<{tag} style="text-align:{side}">{escaped(cell)}</{tag}>'
                for side, cell in zip(sides, cells, strict=True)
            )
        )
        if lines := "\n".join(map(escaped, table.below.get(row, []))):
            rows.append(f'<td colspan="{len(sides)}" style="{_NOTE_STYLE}">{lines}</td>')
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def escaped(text: str) -> str:
    """Text that HTML shows as it is."""
    return html.escape(printable(text))
