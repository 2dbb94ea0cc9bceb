"""A table with a row for each allocation and free."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from memtrace._analysis.analysis import Analysis
from memtrace._analysis.timelines import Timelines
from memtrace._writing import printable, whole_file

_COLUMNS = "time,space,device,change,size,high_water,process_high_water,file,line"


def write(analysis: Analysis, path: Path) -> None:
    lines = [(_as_text(line.file), line.line or "") for line in analysis.lines.frames]
    timelines = Timelines(analysis.accounts.spaces())
    with whole_file(path) as put:
        put(_encoded([_COLUMNS.split(",")]))
        for events in analysis.reader.reread():
            tables = [
                np.stack([at, events.space[at], events.device[at], events.change(at), *rows], 1)
                for _, at, rows in timelines.all_rows(events)
            ]
            if not tables:
                continue
            table = np.concatenate(tables)
            table = table[table[:, 0].argsort()]
            table[:, 0] = analysis.lines.line_of[events.id[table[:, 0]]]
            put(
                _encoded(
                    (
                        f"{time / 1e9:.9f}",
                        analysis.recording.space_names[s],
                        device,
                        change,
                        *sizes,
                        *lines[n],
                    )
                    for n, s, device, change, time, *sizes in table.tolist()
                )
            )


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    cell = printable(cell)
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _encoded(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
