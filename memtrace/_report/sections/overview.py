"""Which process this is, and the peak of each space."""

from __future__ import annotations

import shlex

from memtrace._model.model import Model
from memtrace._report.layout import Section, Table
from memtrace._report.sections.holder_table import (
    end_of,
)
from memtrace._units import format_seconds, format_size


def command_of(command: list[str]) -> str:
    text = shlex.join([command[0].rpartition("/")[2], *command[1:]]) if command else ""
    return text if len(text) <= 60 else text[:57] + "..."


def heading(result: Model) -> Section:
    recording, process = result.recording, result.recording.process
    facts = [
        process.name if process.name != recording.stem else "",
        command_of(process.command),
        format_seconds(recording.duration / 1e9),
        f"max RSS {format_size(result.max_rss)}" if result.max_rss else "",
        f"ended by {process.raised}" if process.raised and not process.died_of_memory else "",
    ]
    title = f"{recording.stem}: {', '.join(filter(None, facts))}"
    return Section(title, [warning.text for warning in recording.warnings])


def peaks(result: Model) -> str | Table:
    sizes = {}
    if gpu := result.gpu:
        sizes["Gpu"] = [gpu.peak, gpu.live, gpu.reserved_peak, gpu.reserved_at_exit]
    for name, space in result.spaces.items():
        reserves = [space.pool.peak, space.pool.at_exit] if space.pool else []
        sizes[name] = [space.peak, space.live, *reserves]
    rows = [[name, *map(format_size, row), "", ""][:5] for name, row in sizes.items()]
    end = end_of(result)
    columns = ["Space", ">Peak", f">Live {end}", ">Reserved peak", f">Reserved {end}"]
    return Table(columns, rows) if rows else "Nothing was allocated."
