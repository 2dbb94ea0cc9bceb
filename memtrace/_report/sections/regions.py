"""The parts that a program has named: regions, and Dask's tasks."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._model.model import Model
from memtrace._report.layout import Section, Table
from memtrace._report.sections.holder_table import (
    Detail,
    end_of,
    largest_rows,
)
from memtrace._units import format_size


def sections(result: Model, detail: Detail) -> Iterator[Section]:
    table = Table(["Task", "Space", ">Own peak", f">Live {end_of(result)}"], [])
    for task in result.tasks:
        table.rows.append([task.name, task.space, format_size(task.peak), format_size(task.live)])
    yield from largest_rows("Tasks", table, 2 * detail.top)

    table = Table(["Region", ">Visits", "Space", ">Highest peak", ">Retained in all", ""], [])
    for region in result.regions:
        cells = [
            [space, format_size(peak), format_size(region.retained[space])]
            for space, peak in region.peak.items()
        ] or [["-", "-", "-"]]
        remark = "the trace ends within it" if region.unfinished else ""
        table.rows.append([region.name[:60], f"{region.visits:,}", *cells[0], remark])
        table.rows += [["", "", *more, ""] for more in cells[1:]]
    yield from largest_rows("Regions, in bytes above the level at entry", table, 3 * detail.top)
