"""Each allocation, free and region, in the format of Kokkos Tools, labelled with its line."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from memtrace._analysis.analysis import Analysis
from memtrace._errors import tell
from memtrace._format.layout import Kind
from memtrace._read.events import Events
from memtrace._writing import printable, whole_file

_HEADER = (
    b"# Memory Events\n# Time     Ptr                  Size        MemSpace      Op         Name\n"
)
_KINDS = (Kind.ALLOCATE, Kind.FREE, Kind.REGION_ENTER, Kind.REGION_EXIT)


def write(analysis: Analysis, path: Path) -> None:
    stacks = analysis.lines.stacks
    labels = [printable(stacks[number].line.place) for number in range(len(stacks))]
    visits: list[int] = []  # those under way
    with whole_file(path) as put:
        put(_HEADER)
        for events in analysis.reader.reread():
            coarse = np.flatnonzero(events.kind == Kind.COARSE)
            events = events[: coarse[0]] if len(coarse) else events
            events = events[np.isin(events.kind, _KINDS)]
            put("".join(_lines(analysis, labels, visits, events)).encode())
            if len(coarse):
                tell(f"{path.name} ends where the trace turned coarse and lost single events.")
                break


def _lines(
    analysis: Analysis, labels: list[str], visits: list[int], events: Events
) -> Iterator[str]:
    columns = (events.kind, (events.time + 500) // 1000, events.address, events.size)
    for kind, microseconds, address, size, space, number in zip(
        *(column.tolist() for column in (*columns, events.space, events.id)), strict=True
    ):
        time = f"{microseconds // 1_000_000}.{microseconds % 1_000_000:06}"
        if kind == Kind.REGION_ENTER:
            visits.append(address)
            yield f"{time} PushRegion {printable(analysis.reader.region_names[number - 1])} {{\n"
        elif kind == Kind.REGION_EXIT:
            # Kokkos' regions always nest. Those of threads and tasks need not.
            name = "" if visits[-1:] == [address] else analysis.reader.region_names[number - 1]
            visits[:] = [visit for visit in visits if visit != address]
            yield f"{time} }} PopRegion {printable(name)}\n"
        else:
            change, operation = (
                (size, "Allocate  ") if kind == Kind.ALLOCATE else (-size, "DeAllocate")
            )
            pointer, name = (
                hex(address) if address else "(nil)",
                analysis.recording.space_names[space],
            )
            yield f"{time} {pointer:>16} {change:14} {name:>16} {operation} {labels[number]}\n"
