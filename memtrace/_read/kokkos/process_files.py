"""Reads all text files of one process together, whether Kokkos Tools or memtrace wrote them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from memtrace._errors import MemtraceError
from memtrace._read.events import Events
from memtrace._read.frames import Frame
from memtrace._read.kokkos.contents import ParsedFile, read_each
from memtrace._read.kokkos.records import (
    LEVEL,
    MOST_SPACES,
    RSS,
    SPACE,
    RecordQueue,
    Records,
    events_of,
    merged,
    moves_in,
)
from memtrace._read.kokkos.usage import ROUNDING
from memtrace._read.names import host_and_pid, original, shared_name, stem_of
from memtrace._read.process import Process
from memtrace._read.reader import Reader, Recording
from memtrace._read.secrets import masked
from memtrace._read.warnings import ALL_SPACES, TraceWarning, not_read
from memtrace._units import MIB


class KokkosFiles(Reader):
    """Events have exact bytes and labels. Timelines add the process's RSS to them, and replace
    the events of a space where those are missing or stop early."""

    def __init__(self, paths: list[Path]) -> None:
        contents, errors = read_each(paths)
        stem = stem_of(paths[0])
        name = shared_name(paths[0]) if len(paths) > 1 else original(paths[0]).stem
        recording = Recording(
            paths=paths,
            stem=stem or name,
            process=Process(*host_and_pid(stem)) if stem else Process(name),
            duration=max(file.duration for file in contents),
            complete=not any(file.is_cut for file in contents),
            from_kokkos=True,
            warnings=[not_read(error) for error in errors],
        )
        super().__init__(recording)
        recording.warnings += [warning for file in contents for warning in file.warnings]
        self._was_read = False
        self._events = self._longest([file for file in contents if file.is_events])
        move_counts = self._events.move_counts if self._events else {}
        timelines = _one_for_each_space([file for file in contents if not file.is_events])
        names = recording.space_names = tuple({**move_counts, **timelines})
        if len(names) > MOST_SPACES:
            raise MemtraceError(f"{paths[-1]}: its process has more than {MOST_SPACES} spaces")

        # By space: the timelines that only add the RSS to its events, and those that replace them.
        self._rss_timelines: dict[int, ParsedFile] = {}
        self._replacing_timelines: dict[int, ParsedFile] = {}
        for space, timeline in timelines.items():
            if timeline.row_count <= move_counts.get(space, 0):
                self._rss_timelines[names.index(space)] = timeline
                continue
            self._replacing_timelines[names.index(space)] = timeline
            if self._events:
                text = f"{space} has fewer events than timeline rows, so it has no labels."
                self._warn(TraceWarning("kokkos_no_labels", (), text))
        if self._events:
            self.stacks = [(Frame(masked(label)),) for label in self._events.labels]
            self.region_names = [masked(name) for name in self._events.regions]

    def read(self) -> Iterator[Events]:
        if not self._was_read:
            self._was_read = True
            yield from self.reread()

    def reread(self) -> Iterator[Events]:
        streams = [
            _in_space(timeline, space) for space, timeline in self._replacing_timelines.items()
        ]
        if self._events:
            streams.append(self._with_timelines(self._events))
        return events_of(merged(streams))

    def _longest(self, files: list[ParsedFile]) -> ParsedFile | None:
        longest = max(files, key=lambda file: file.row_count, default=None)
        for file in files:
            if longest and file is not longest and file.fingerprints() != longest.fingerprints():
                text = f"{file.path.name} differs from {longest.path.name}, which is used."
                self._warn(TraceWarning("kokkos_conflict", ALL_SPACES, text))
        return longest

    def _with_timelines(self, events: ParsedFile) -> Iterator[Records]:
        """A timeline has a row for each event of its space, whatever its times were rounded to."""
        queues = {
            space: RecordQueue(timeline.records())
            for space, timeline in self._rss_timelines.items()
        }
        for records in events.records():
            for space, queue in queues.items():
                at = moves_in(records, space)
                rows = queue.take(len(at))
                at = at[: len(rows)]
                records[at, RSS] = rows[:, RSS]
                if np.any(np.abs(rows[:, LEVEL] - records[at, LEVEL]) > ROUNDING * MIB):
                    name = self.recording.space_names[space]
                    text = f"The timeline of {name} differs from the events, which are used."
                    self._warn(TraceWarning("kokkos_conflict", ALL_SPACES, text))
            for space in self._replacing_timelines:
                records = np.delete(records, moves_in(records, space), axis=0)
            yield records

    def _warn(self, warning: TraceWarning) -> None:
        if warning not in self.recording.warnings:
            self.recording.warnings.append(warning)


def _one_for_each_space(files: list[ParsedFile]) -> dict[str, ParsedFile]:
    timelines: dict[str, ParsedFile] = {}
    for file in files:
        (space,) = file.move_counts
        first = timelines.setdefault(space, file)
        if first is not file and first.fingerprints() != file.fingerprints():
            raise MemtraceError(
                f"{file.path}: its process has another, different timeline of {space}"
            )
    return timelines


def _in_space(timeline: ParsedFile, space: int) -> Iterator[Records]:
    for records in timeline.records():
        records[:, SPACE] = space
        yield records
