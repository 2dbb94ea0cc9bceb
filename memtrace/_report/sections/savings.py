"""What to change, and how far each peak will fall."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._model.model import Model
from memtrace._model.savings.findings import Savings
from memtrace._report.layout import Section, Table
from memtrace._report.sections.holder_table import Detail
from memtrace._units import format_size


def sections(result: Model, detail: Detail) -> Iterator[Section]:
    for name, savings in sorted(result.savings.items(), key=lambda item: -item[1].peak):
        title = f"{name} peak {format_size(savings.peak)}"
        parts: list[str | Table] = [*savings.remarks]
        if changes := savings.changes:
            subject = "This change brings" if len(changes) == 1 else "These changes bring"
            title += f". {subject} it to {format_size(changes[-1].peak_after)}"
            parts.insert(0, Table([">Change", ">Peak after", "What to do"], list(_rows(savings))))
        yield Section(title, parts, is_finding=True)


def lines(result: Model) -> Iterator[str]:
    """The same for the end of a job, which should not wait for the library that lays out tables."""
    for section in sections(result, Detail()):
        yield section.title
        for part in section.parts:
            if isinstance(part, str):
                yield f"  {part}"
            else:
                rows = [[title.lstrip(">") for title in part.columns], *part.rows]
                yield from (f"{change:>13}  {after:>10}  {text}" for change, after, text in rows)


def _rows(savings: Savings) -> Iterator[list[str]]:
    """Where the peak stands in several places, a change pays off only with a later one."""
    peak = savings.peak
    for saving in savings.changes:
        is_needed = peak > savings.changes[-1].peak_after
        fall = peak - saving.peak_after
        change = format_size(-fall) if fall else "with next" if is_needed else ""
        yield [change, format_size(saving.peak_after), saving.text]
        peak = saving.peak_after
