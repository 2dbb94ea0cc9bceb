"""Which process this is, and the peak of each space."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from memtrace._analysis.result import Result
from memtrace._report.layout import Section, Table
from memtrace._report.sections.holder_table import (
    Detail,
    end_of,
)
from memtrace._units import format_seconds, format_size


def command_of(command: list[str]) -> str:
    text = shlex.join([command[0].rpartition("/")[2], *command[1:]]) if command else ""
    return text if len(text) <= 60 else text[:57] + "..."


def sections(result: Result, detail: Detail) -> Iterator[Section]:
    recording, process, end = result.recording, result.recording.process, end_of(result)
    facts = [
        process.name if process.name != recording.stem else "",
        command_of(process.command),
        format_seconds(recording.duration / 1e9),
        f"max RSS {format_size(result.max_rss)}" if result.max_rss else "",
    ]
    table = Table(["Space", ">Peak", f">Live {end}", ">Reserved peak", f">Reserved {end}"], [])
    for name, space in result.spaces.items():
        reserves = (
            map(format_size, (space.pool.peak, space.pool.at_exit)) if space.pool else ("", "")
        )
        table.rows.append([name, format_size(space.peak), format_size(space.live), *reserves])
    title = f"{recording.stem}: {', '.join(filter(None, facts))}"
    yield Section(title, [*recording.warnings, table if table.rows else "Nothing was allocated."])
