"""Lines that keep growing, and advice."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._analysis.result import Result
from memtrace._report.layout import Section, Table
from memtrace._report.sections.holder_table import (
    Detail,
    source_of,
)
from memtrace._units import format_size


def sections(result: Result, detail: Detail) -> Iterator[Section]:
    growing: list[str | Table] = [
        f"{line.place} keeps growing in {name}, to {format_size(size)}"
        + (f": {source_of(line)}" if line.source else ".")
        for name, space in result.spaces.items()
        for line, size in list(space.growing.items())[: detail.top]
    ]
    yield Section("Growing", growing, is_finding=True)
    yield Section("Advice", [advice.text for advice in result.advice], is_finding=True)
