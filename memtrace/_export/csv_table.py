"""A table with a row for each allocation and free."""

from __future__ import annotations

import csv
import io

from memtrace._export.labels import labelled
from memtrace._native import Draft
from memtrace._read.frames import Frame
from memtrace._read.reader import Reader
from memtrace._writing import printable


def write(reader: Reader, draft: Draft) -> None:
    draft.write(b"time,space,device,change,size,high_water,process_high_water,file,line\n")
    for batch in labelled(reader, _space_cell, _last_cells):
        draft.write_csv(*batch)


def _space_cell(name: str) -> str:
    return _cells("", _as_text(name), "")


def _last_cells(line: Frame) -> str:
    return _cells(_as_text(line.file), line.line or "") + "\n"


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    cell = printable(cell)
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _cells(*cells: object) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(cells)
    return text.getvalue()
