"""Writes the timelines of a short trace inside the traced program, where NumPy cannot be used.

The files are the same as those of _export/text_files.py, which is several times faster.
"""

from __future__ import annotations

import os
import sys

from memtrace import _native
from memtrace._errors import MemtraceError, tell
from memtrace._format.layout import Kind
from memtrace._format.names import TIMELINE_HEADER, TRACE_SUFFIX, timeline_ending
from memtrace._format.spaces import SPACES
from memtrace._read.peek import EVENT_BYTES, Peek

_BATCH_EVENTS = 2000


class _Timeline:
    """The file of one space, and its rows from the current batch."""

    def __init__(self, stem: str, space: str) -> None:
        self.file = _native.AtomicFile(os.fsencode(stem + timeline_ending(space)))
        self.file.write(TIMELINE_HEADER.format(space).encode())
        self._size = self._peak = self._count = 0
        self._columns = [memoryview(bytearray(8 * _BATCH_EVENTS)).cast("q") for _ in range(4)]

    def add(self, time: int, change: int, rss: int, is_partial: int) -> None:
        self._size += change
        if self._size > self._peak:
            self._peak = self._size
        if not is_partial:
            row, (times, sizes, peaks, readings) = self._count, self._columns
            times[row], sizes[row], peaks[row], readings[row] = time, self._size, self._peak, rss
            self._count += 1

    def write_rows(self) -> None:
        times, *sizes = (column[: self._count] for column in self._columns)
        self.file.write_rows([(times, "s"), *((column, "m") for column in sizes)], b" ")
        self._count = 0


def write_timelines(trace: str) -> None:
    """Writes a .memspace_usage file beside the trace for each space, or says why it cannot."""
    peek, timelines = None, dict[int, _Timeline]()
    try:
        file = _native.open_private(os.fsencode(trace), os.O_RDONLY)
        try:
            _convert(peek := Peek(trace, file), file, timelines)
        finally:
            os.close(file)
            for timeline in timelines.values():
                timeline.file.close()
    except MemtraceError as error:
        tell_write_error(str(error))
    except OSError as error:
        if error.errno is None:  # such as a TimeoutError from the program's signal handler
            raise
        if not (peek and peek.stop_errno):  # otherwise the recorder has reported the same full disk
            tell_write_error(f"cannot write the timelines of {trace}: {error.strerror}")


def tell_write_error(cause: str) -> None:
    """Says that a text file is missing, and how to get it."""
    tell(f"{cause}. `memtrace export` makes the text files from the trace.")


def _convert(trace: Peek, file: int, timelines: dict[int, _Timeline]) -> None:
    stem = os.path.abspath(trace.path).removesuffix(TRACE_SUFFIX)
    decoder = _native.Decoder(trace.version, len(SPACES))
    memory, length = memoryview(bytearray(EVENT_BYTES * _BATCH_EVENTS)), _BATCH_EVENTS
    wide, narrow = memory[: 32 * length].cast("q"), memory[32 * length :]
    times, sizes, _, addresses = (wide[at * length : (at + 1) * length] for at in range(4))
    kinds, spaces, _, partials = (narrow[at * length : (at + 1) * length] for at in range(4))
    signs = {Kind.ALLOCATE: 1, Kind.FREE: -1}
    rss, count = 0, length
    while count == length:
        count = decoder.fill(file, sys.maxsize, memory, [])
        events = zip(kinds[:count], spaces, times, sizes, addresses, partials, strict=False)
        for kind, space, time, size, address, is_partial in events:
            if kind in signs:
                if space not in timelines:
                    timelines[space] = _Timeline(stem, SPACES[space])
                timelines[space].add(time, signs[kind] * size, rss, is_partial)
            elif kind == Kind.RSS:
                rss = address
        for timeline in timelines.values():
            timeline.write_rows()
    for timeline in timelines.values():
        timeline.file.publish()
