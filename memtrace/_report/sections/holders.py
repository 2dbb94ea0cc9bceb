"""Who holds the peak of each space, and what is left at exit."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._analysis.result import Result
from memtrace._report.layout import Section
from memtrace._report.sections.holder_table import (
    Detail,
    end_of,
    holder_table,
)
from memtrace._units import format_seconds, format_size


def sections(result: Result, detail: Detail) -> Iterator[Section]:
    largest = max((space.peak for space in result.spaces.values()), default=0)
    coarse_from = result.recording.coarse_from
    for name, space in result.spaces.items():
        if detail.hides(space.peak, largest) or not space.names_lines:
            continue
        devices = space.devices if len(result.devices) > 1 else {}
        for where, part in {"": space, **{f" on GPU {n}": p for n, p in devices.items()}}.items():
            time = format_seconds(part.peak_time / 1e9)
            if coarse_from is not None and part.peak_time >= coarse_from:
                time += " or in the interval after"
            title = f"{name}{where}: who holds the peak of {format_size(part.peak)}, at {time}"
            moments = {"At peak": part.at_peak, f"Live {end_of(result)}": part.at_exit}
            yield Section(title, [holder_table(moments, detail, {} if where else space.temporary)])
