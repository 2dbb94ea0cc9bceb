"""Parses a text file of either format once, and recognises copies of it by their content."""

from __future__ import annotations

import hashlib
import itertools
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from memtrace._errors import MemtraceError
from memtrace._format.layout import Kind
from memtrace._read.kokkos import events, usage
from memtrace._read.kokkos.parser import Parser
from memtrace._read.kokkos.records import KIND, LEVEL, MOST_SPACES, SPACE, TIME, Records, moves_in
from memtrace._read.kokkos.text import TextFile
from memtrace._read.kokkos.usage import TENTH
from memtrace._read.names import space_of
from memtrace._units import MIB

_LONGEST_TITLE = 100  # lines
_MOST_BYTES_IN_MEMORY = 2 * MIB


class _RecordCache:
    """Keeps batches of records, so that text is parsed only once: the first in memory, and the
    others in a temporary file that has no name."""

    def __init__(self) -> None:
        self.is_complete = True  # until the temporary file cannot be written
        self.file: IO[bytes] | None = None
        self._batches: list[bytes | tuple[int, int]] = []  # or their length and offset in the file
        self._size = 0

    def add(self, records: Records) -> None:
        """Keeps a batch, with each column in the smallest type that holds it."""
        types = (np.min_scalar_type(-1 - np.abs(column).max()) for column in records.T)
        data = pickle.dumps([*map(np.ndarray.astype, records.T, types)])
        self._size += len(data)
        if self._size <= _MOST_BYTES_IN_MEMORY:
            self._batches.append(data)
            return
        try:
            if not self.file:
                self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self.file.close)
            self._batches.append((len(data), self.file.tell()))
            self.is_complete = self.file.write(data) == len(data)
        except OSError:
            self.is_complete = False
        if self.file and not self.is_complete:
            self.file.close()

    def __iter__(self) -> Iterator[Records]:
        for batch in self._batches:
            if isinstance(batch, tuple):
                assert self.file
                batch = os.pread(self.file.fileno(), *batch)
            yield np.array(pickle.loads(batch), np.int64).T


class ParsedFile:
    """A text file that was parsed to its end without an error."""

    def __init__(self, path: Path) -> None:
        self._file, self._cache = TextFile(path), _RecordCache()
        self._parser_type = _parser_for(self._file)
        parser, counts = self._parser_type(self._file), np.zeros(MOST_SPACES, np.int64)
        self.duration = 0
        for records in parser:
            is_move = records[:, KIND] <= Kind.FREE
            counts += np.bincount(records[:, SPACE][is_move], minlength=MOST_SPACES)
            self.duration = int(records[-1, TIME])
            if self._cache.is_complete:
                self._cache.add(records)
        self.path, self.row_count = path, parser.row_count
        self.is_events = isinstance(parser, events.EventParser)
        # The number of allocations and frees, by the name of their space.
        self.move_counts = dict(zip(parser.spaces, counts.tolist(), strict=False))
        self.labels, self.regions = list(parser.labels), list(parser.regions)
        self.warnings, self.is_cut = parser.warnings, parser.is_cut

    def records(self) -> Iterator[Records]:
        """Yields the records in batches, which the caller may change."""
        if self._cache.file:  # a long file, which fails in the same way with and without a cache
            self._file.check_unchanged()
        yield from self._cache if self._cache.is_complete else self._parser_type(self._file)

    def fingerprints(self, to_tenths: bool = False) -> dict[str, bytes]:
        """A hash for each space, equal for its events and its timeline, however they were saved.

        `to_tenths` rounds each time but the first, as Kokkos Tools do in timelines since 2026.
        """
        digests = {space: hashlib.sha256(space.encode()) for space in self.move_counts}
        first: dict[int, int] = {}
        for records in self.records():
            for space, digest in enumerate(digests.values()):
                time, level = records[moves_in(records, space)][:, [TIME, LEVEL]].T
                if to_tenths and len(time):
                    exact = 0 if space in first else 1
                    rounded = (time[exact:] + TENTH // 2) // TENTH * TENTH
                    time[exact:] = np.maximum(rounded, first.setdefault(space, time[0]))
                digest.update(np.column_stack([time, np.rint(level / MIB * 10)]).tobytes())
        return {space: digest.digest() for space, digest in digests.items()}


def read_each(paths: list[Path]) -> tuple[list[ParsedFile], list[str]]:
    """Returns the files that can be parsed, and the errors of the others. Raises if none can."""
    contents, errors = [], []
    for path in paths:
        try:
            contents.append(ParsedFile(path))
        except MemtraceError as error:
            errors.append(str(error))
    if not contents:
        raise MemtraceError("\n".join(errors))
    return contents, errors


def _parser_for(file: TextFile) -> type[Parser]:
    """Decides by content, since files get renamed. A header may be a title, so a row wins."""
    by_header: type[Parser] | None = None
    for line in itertools.islice(file.lines(), _LONGEST_TITLE):
        if events.looks_like_an_event(line):
            return events.EventParser
        if (by_header is usage.UsageParser or space_of(file.path)) and usage.looks_like_a_row(line):
            return usage.UsageParser
        if events.HEADER.match(line.text):
            by_header = events.EventParser
        elif usage.is_header(line):
            by_header = usage.UsageParser
    if by_header is None:
        raise file.unknown()
    return by_header


def fingerprints(paths: list[Path]) -> tuple[set[bytes], set[bytes]]:
    """The files' fingerprints, and those that their events would have with times to 0.1 s."""
    try:
        contents, _ = read_each(paths)
    except (MemtraceError, OSError):
        return set(), set()  # opening them will say why

    def marks(files: list[ParsedFile], to_tenths: bool) -> set[bytes]:
        # A single row could be another process's too.
        return {
            mark
            for file in files
            for space, mark in file.fingerprints(to_tenths).items()
            if file.move_counts[space] > 1
        }

    return marks(contents, False), marks([file for file in contents if file.is_events], True)
