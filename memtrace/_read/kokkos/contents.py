"""Tells by their content what text files are, checks them, and finds the copies among them."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from memtrace._errors import MemtraceError
from memtrace._format.layout import Kind
from memtrace._read.kokkos import usage
from memtrace._read.kokkos._parser import MOST_SPACES, kind_of
from memtrace._read.kokkos.events import HEADER, EventRows
from memtrace._read.kokkos.records import KIND, LEVEL, SPACE, TIME, Records, moves_in
from memtrace._read.kokkos.rows import Rows
from memtrace._read.kokkos.text import TextFile
from memtrace._read.names import space_of
from memtrace._units import MIB

_LONGEST_TITLE = 100  # lines
_MOST_ROWS_KEPT = 1 << 16
_TENTH = 10**8  # nanoseconds


class Contents:
    """A file that was read to its end without a fault. A long one is read again for each use."""

    def __init__(self, path: Path) -> None:
        self._file = TextFile(path)
        self._format = _format_of(self._file)
        rows, moves = self._format(self._file), np.zeros(MOST_SPACES, np.int64)
        self._kept: list[Records] = []
        self.duration = 0
        for records in filter(len, rows):
            moves += np.bincount(
                records[:, SPACE][records[:, KIND] <= Kind.FREE], None, MOST_SPACES
            )
            self.duration = int(records[-1, TIME])
            self._kept = [*self._kept, records] if rows.parser.rows <= _MOST_ROWS_KEPT else []
        self.path, self.of_events, self.length = path, rows.of_events, rows.parser.rows
        self.moves = dict(zip(rows.spaces, moves.tolist(), strict=False))  # how many, by space
        self.labels, self.regions = rows.parser.labels, rows.parser.regions
        self.warnings, self.is_cut = rows.warnings, rows.is_cut

    def records(self) -> Iterator[Records]:
        """In batches, which the caller may change."""
        return map(np.copy, self._kept) if self._kept else iter(self._format(self._file))

    def fingerprints(self, to_tenths: bool = False) -> dict[str, bytes]:
        """One for each space, which events and timelines share however they were saved.

        `to_tenths` rounds each time but the first, as Kokkos Tools do in timelines since 2026.
        """
        digests = {space: hashlib.sha256(space.encode()) for space in self.moves}
        first: dict[int, int] = {}
        for records in self.records():
            for space, digest in enumerate(digests.values()):
                time, level = records[moves_in(records, space)][:, [TIME, LEVEL]].T
                if to_tenths and len(time):
                    exact = 0 if space in first else 1
                    rounded = (time[exact:] + _TENTH // 2) // _TENTH * _TENTH
                    time[exact:] = np.maximum(rounded, first.setdefault(space, time[0]))
                digest.update(np.column_stack([time, np.rint(level / MIB * 10)]).tobytes())
        return {space: digest.digest() for space, digest in digests.items()}


def read_each(paths: list[Path]) -> tuple[list[Contents], list[str]]:
    """A file that cannot be read hides none that can. Also returns what was wrong."""
    contents, errors = [], []
    for path in paths:
        try:
            contents.append(Contents(path))
        except MemtraceError as error:
            errors.append(str(error))
    if not contents:
        raise MemtraceError("\n".join(errors))
    return contents, errors


def _format_of(file: TextFile) -> type[Rows]:
    """Goes by the content, since files get renamed; and by rows, since titles can mislead."""
    by_header: type[Rows] | None = None
    for line in itertools.islice(file.lines(), _LONGEST_TITLE):
        if kind_of(line.text):
            return EventRows
        if (by_header is usage.UsageRows or space_of(file.path)) and usage.looks_like_a_row(line):
            return usage.UsageRows
        if HEADER.match(line.text):
            by_header = EventRows
        elif usage.is_header(line):
            by_header = usage.UsageRows
    if by_header is None:
        raise file.unknown()
    return by_header


def fingerprints(paths: list[Path]) -> tuple[set[bytes], set[bytes]]:
    """Those of the files, and those that their events would have in a timeline to tenths."""
    try:
        contents, _ = read_each(paths)
    except (MemtraceError, OSError):
        return set(), set()  # opening them will say why

    def marks(files: list[Contents], to_tenths: bool) -> set[bytes]:
        # A single row could be another process's too.
        return {
            mark
            for file in files
            for space, mark in file.fingerprints(to_tenths).items()
            if file.moves[space] > 1
        }

    return marks(contents, False), marks([file for file in contents if file.of_events], True)
