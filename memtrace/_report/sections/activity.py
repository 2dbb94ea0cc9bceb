"""Tables of what the program did: its tasks and regions, its copies, and migrations."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._model.copies import Copies
from memtrace._model.model import Model
from memtrace._report.layout import Section, Table
from memtrace._report.sections.holders import (
    Detail,
    end_of,
    largest_rows,
    source_of,
)
from memtrace._units import format_rate, format_seconds, format_size


def sections(model: Model, detail: Detail) -> Iterator[Section]:
    """Those tables that have any rows."""
    table = Table(["Task", "Space", ">Own peak", f">Live {end_of(model)}"], [])
    for task in model.tasks:
        table.rows.append([task.name, task.space, format_size(task.peak), format_size(task.live)])
    yield from largest_rows("Tasks", table, 2 * detail.top)

    table = Table(["Region", ">Visits", "Space", ">Highest peak", ">Retained in all", ""], [])
    for region in model.regions:
        cells = [
            [space, format_size(peak), format_size(region.retained[space])]
            for space, peak in region.peak.items()
        ] or [["-", "-", "-"]]
        remark = "the trace ends within it" if region.unfinished else ""
        table.rows.append([region.name[:60], f"{region.visits:,}", *cells[0], remark])
        table.rows += [["", "", *more, ""] for more in cells[1:]]
    yield from largest_rows("Regions, in bytes above the level at entry", table, 3 * detail.top)
    yield from largest_rows("Copies", _copies(model), 2 * detail.top)
    yield from largest_rows("Migrations of managed memory", _migrations(model), 2 * detail.top)


def _migrations(model: Model) -> Table:
    rows = [
        [*map(format_size, (m.to_device, m.to_host)), m.line.place, source_of(m.line)]
        for m in model.migrations
    ]
    return Table([">To the device", ">To the host", "Allocated at", "Source"], rows)


def _copies(model: Model) -> Table:
    rows = [
        [
            copies.line.place,
            _route(copies, len(model.devices) > 1),
            copies.memory,
            f"{copies.count:,}",
            format_size(copies.bytes),
            format_seconds(copies.nanoseconds / 1e9) if copies.rate else "-",
            format_rate(copies.rate) if copies.rate else "-",
            source_of(copies.line),
        ]
        for copies in model.copies
    ]
    columns = ["Line", "Direction", "Memory", ">Count", ">Bytes", ">Time", ">Rate", "Source"]
    return Table(columns, rows)


def _route(copies: Copies, several_devices: bool) -> str:
    if copies.direction == "PtoP":
        return f"PtoP GPU {copies.device} to {copies.target_device}"
    return copies.direction + (f" GPU {copies.device}" if several_devices else "")
