"""The formats with a row for each event: Kokkos' timelines and events, and CSV.

This module works out the columns, and `AtomicFile.write_rows` prints them.
"""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np

from memtrace._errors import tell
from memtrace._format.layout import Kind
from memtrace._format.names import EVENTS_SUFFIX, TIMELINE_HEADER, timeline_ending
from memtrace._model.lines import Lines
from memtrace._native import AtomicFile
from memtrace._read.events import Events, Integers, Mask, distinct
from memtrace._read.frames import Frame
from memtrace._read.reader import Reader
from memtrace._writing import prepared, printable, writing

_EMPTY = np.int64(-(2**63))  # a cell that is left out
_EVENTS_HEADER = (
    b"# Memory Events\n# Time     Ptr                  Size        MemSpace      Op         Name\n"
)


@contextmanager
def write_timelines(reader: Reader, folder: Path) -> Iterator[list[Path]]:
    """Writes a file for each space. They get the yielded names if the block raises nothing."""
    recording = reader.recording
    paths: dict[int, Path] = {}
    files: dict[int, AtomicFile] = {}
    with writing(folder), ExitStack() as stack:
        for events, levels in _with_levels(reader):
            for space in distinct(events.space):
                if space not in files:
                    name = recording.space_names[space]
                    paths[space] = folder / (recording.stem + timeline_ending(name))
                    files[space] = stack.enter_context(closing(AtomicFile(prepared(paths[space]))))
                    files[space].write(TIMELINE_HEADER.format(name).encode())
                is_row = (events.space == space) & ~events.partial
                rows = slice(None) if is_row.all() else np.flatnonzero(is_row)
                sizes = [(column[rows], "m") for column in levels]
                files[space].write_rows([(events.time[rows], "s"), *sizes], b" ")
        yield [paths[space] for space in sorted(paths)]
        for file in files.values():
            file.publish()


def write_csv(reader: Reader, file: AtomicFile) -> None:
    """Writes a table with a row for each allocation and free."""
    file.write(b"time,space,device,change,size,high_water,process_high_water,file,line\n")
    spaces = [_csv_cells(name).encode() for name in reader.recording.space_names]
    stacks = _StackLabels(reader, lambda line: _csv_cells(line.file, str(line.line or "")))
    for events, levels in _with_levels(reader):
        file.write_rows(
            [
                (events.time, "S"),
                (events.space.astype(np.int64), spaces),
                (events.device.astype(np.int64), "d"),
                (events.change(), "d"),
                *((column, "d") for column in levels),
                (events.id, stacks.so_far()),
            ],
            b",",
        )


def write_events(reader: Reader, file: AtomicFile) -> None:
    """Writes each allocation, free and region as Kokkos Tools do, labelled with its line."""
    file.write(_EVENTS_HEADER)
    operations = [
        f"{space:>16} {operation}".encode()
        for space in reader.recording.space_names
        for operation in ("Allocate  ", "DeAllocate")
    ]
    stacks, open_visits = _StackLabels(reader, lambda line: printable(line.place)), list[int]()
    is_coarse = False
    for events in reader.read():
        if is_coarse:
            continue  # the rest is read only for its warnings
        if len(coarse := np.flatnonzero(events.kind == Kind.COARSE)):
            is_coarse, events = True, events[: coarse[0]]
        is_region = (events.kind == Kind.REGION_ENTER) | (events.kind == Kind.REGION_EXIT)
        is_row = _is_move(events) | is_region
        events, is_region = events[is_row], is_region[is_row]
        operation = 2 * events.space.astype(np.int64) + (events.kind == Kind.FREE)
        pointer, change, stack = events.address, events.change(), events.id
        region_rows = _region_rows(events[is_region], reader.region_names, open_visits)
        region = np.full(len(events), _EMPTY)
        region[is_region] = np.arange(len(region_rows))
        for column in (pointer, change, operation, stack):
            column[is_region] = _EMPTY
        file.write_rows(
            [
                (events.time, "s"),
                (pointer, "p"),
                (change, "D"),
                (operation, operations),
                (stack, stacks.so_far()),
                (region, region_rows),
            ],
            b" ",
        )
    if is_coarse:
        name = reader.recording.stem + EVENTS_SUFFIX
        tell(f"{name} ends where the trace turned coarse and lost single events.")


def _region_rows(events: Events, names: list[str], open_visits: list[int]) -> list[bytes]:
    """What follows the time in the row of each entry or exit. Updates `open_visits`.

    Kokkos' regions always nest. Those of threads and tasks may overlap, so an exit names its region
    unless that is the innermost.
    """
    rows = []
    columns = events.kind.tolist(), events.id.tolist(), events.address.tolist()
    for kind, region, visit in zip(*columns, strict=True):
        if kind == Kind.REGION_ENTER:
            open_visits.append(visit)
            rows.append(f"PushRegion {printable(names[region - 1])} {{".encode())
        elif open_visits and open_visits[-1] == visit:
            open_visits.pop()
            rows.append(b"} PopRegion ")
        else:
            if visit in open_visits:
                open_visits.remove(visit)
            rows.append(f"}} PopRegion {printable(names[region - 1])}".encode())
    return rows


def _is_move(events: Events) -> Mask:
    is_move: Mask = (events.kind == Kind.ALLOCATE) | (events.kind == Kind.FREE)
    return is_move


def _with_levels(reader: Reader) -> Iterator[tuple[Events, Integers]]:
    """Yields the allocations and frees of each batch, and 3 columns with the state after each one:
    its space's live bytes, their maximum so far, and the process's max RSS."""
    size, peak = np.zeros((2, len(reader.recording.space_names)), np.int64)
    latest_rss = 0
    for batch in reader.read():
        is_move, is_reading = _is_move(batch), batch.kind == Kind.RSS
        events = batch if is_move.all() else batch[is_move]
        levels, change = np.empty((3, len(events)), np.int64), events.change()
        spaces = distinct(events.space)
        for space in spaces:
            rows = np.flatnonzero(events.space == space) if len(spaces) > 1 else slice(None)
            levels[0, rows] = sizes = size[space] + np.cumsum(change[rows])
            levels[1, rows] = peaks = np.maximum(np.maximum.accumulate(sizes), peak[space])
            size[space], peak[space] = sizes[-1], peaks[-1]
        readings = np.append(latest_rss, batch.address[is_reading])
        levels[2] = readings[np.cumsum(is_reading)[is_move]] if len(readings) > 1 else latest_rss
        latest_rss = readings[-1]
        yield events, levels


class _StackLabels:
    """The text that is printed for each of a reader's stacks: that of its blamed line."""

    def __init__(self, reader: Reader, describe: Callable[[Frame], str]) -> None:
        self._lines, self._describe = Lines(reader), describe
        self._by_line: list[bytes] = []
        self._by_stack: list[bytes] = []

    def so_far(self) -> list[bytes]:
        """The labels of the stacks that have been read, by id."""
        lines, by_line, by_stack = self._lines, self._by_line, self._by_stack
        lines.update()
        by_line += [self._describe(line).encode() for line in lines.frames[len(by_line) :]]
        by_stack += [by_line[line] for line in lines.line_of[len(by_stack) :].tolist()]
        return by_stack


def _csv_cells(*cells: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, so that gets an apostrophe."""
    name, *rest = map(printable, cells)
    if name.lstrip().startswith(("=", "+", "-", "@")):
        name = "'" + name
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow([name, *rest])
    return text.getvalue()
