"""Copies by line and route, and migrations by the line of their blocks."""

from __future__ import annotations

from memtrace._model.copies import Copies
from memtrace._model.model import Model
from memtrace._report.layout import Section, Table
from memtrace._report.sections.holder_table import (
    Detail,
    largest_rows,
    source_of,
)
from memtrace._units import format_rate, format_seconds, format_size


def sections(result: Model, detail: Detail) -> list[Section]:
    return [
        *largest_rows("Copies", _copies(result), 2 * detail.top),
        *largest_rows("Migrations of managed memory", _migrations(result), 2 * detail.top),
    ]


def _migrations(result: Model) -> Table:
    rows = [
        [*map(format_size, (m.to_device, m.to_host)), m.line.place, source_of(m.line)]
        for m in result.migrations
    ]
    return Table([">To the device", ">To the host", "Allocated at", "Source"], rows)


def _copies(result: Model) -> Table:
    rows = [
        [
            copies.line.place,
            _route(copies, len(result.devices) > 1),
            copies.memory,
            f"{copies.count:,}",
            format_size(copies.bytes),
            format_seconds(copies.nanoseconds / 1e9) if copies.rate else "-",
            format_rate(copies.rate) if copies.rate else "-",
            source_of(copies.line),
        ]
        for copies in result.copies
    ]
    columns = ["Line", "Direction", "Memory", ">Count", ">Bytes", ">Time", ">Rate", "Source"]
    return Table(columns, rows)


def _route(copies: Copies, several_devices: bool) -> str:
    if copies.direction == "PtoP":
        return f"PtoP GPU {copies.device} to {copies.target_device}"
    return copies.direction + (f" GPU {copies.device}" if several_devices else "")
