"""Tells by their content what text files are, and which are copies of each other."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from memtrace._errors import MemtraceError
from memtrace._format.layout import LIVE
from memtrace._read.events import Integers
from memtrace._read.kokkos import events as kokkos_events
from memtrace._read.kokkos import usage as kokkos_usage
from memtrace._read.kokkos.text import LONGEST_TITLE, TextFile
from memtrace._read.names import space_of
from memtrace._units import MIB

Contents = kokkos_events.EventsFile | kokkos_usage.Usage


def read_each(paths: list[Path]) -> tuple[dict[TextFile, Contents], list[str]]:
    """A file that cannot be read hides none that can. Also returns what was wrong."""
    contents: dict[TextFile, Contents] = {}
    errors = []
    for file in map(TextFile, paths):
        try:
            read = kokkos_events.EventsFile if _holds_events(file) else kokkos_usage.read_usage
            contents[file] = read(file)
        except MemtraceError as error:
            errors.append(str(error))
    if not contents:
        raise MemtraceError("\n".join(errors))
    return contents, errors


def _holds_events(file: TextFile) -> bool:
    """Goes by the content, since files get renamed; and by rows, since titles can mislead."""
    by_header = None
    for line in itertools.islice(file.lines(), LONGEST_TITLE):
        if kokkos_events.ROW.fullmatch(line.text):
            return True
        if (by_header is False or space_of(file.path)) and kokkos_usage.looks_like_a_row(line):
            return False
        if kokkos_events.HEADER.match(line.text):
            by_header = True
        elif kokkos_usage.is_header(line):
            by_header = False
    if by_header is None:
        raise file.unknown()
    return by_header


def fingerprints(paths: list[Path]) -> set[int]:
    """One for each space, which events and timelines share however they were saved."""
    try:
        contents, _ = read_each(paths)
    except (MemtraceError, OSError):
        return set()  # opening them will say why
    return {
        hash((space, time.tobytes(), np.rint(size * 10 / MIB).tobytes()))
        for content in contents.values()
        for space, time, size in _timelines(content)
        if len(time) > 1  # a single row could be another process's too
    }


def _timelines(content: Contents) -> Iterator[tuple[str, Integers, Integers]]:
    if isinstance(content, kokkos_usage.Usage):
        yield content.space, content.time, content.size
        return
    for space, number in content.spaces.items():
        at = content.events.where(LIVE, number)
        yield space, content.events.time[at], np.cumsum(content.events.change(at))
