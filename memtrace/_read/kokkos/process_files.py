"""Makes one reader of the text files of one process, Kokkos' or our own."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from memtrace._errors import MemtraceError
from memtrace._format.layout import LIVE, Kind
from memtrace._read.events import Events
from memtrace._read.frames import Frame
from memtrace._read.kokkos import events as kokkos_events
from memtrace._read.kokkos import usage as kokkos_usage
from memtrace._read.kokkos.contents import Contents, read_each
from memtrace._read.kokkos.text import TextFile
from memtrace._read.names import host_and_pid, shared_name, stem_of
from memtrace._read.process import Process
from memtrace._read.reader import Reader, Recording
from memtrace._read.slots import BATCH_SLOTS


class _KokkosFiles(Reader):
    """Events that are in memory already."""

    def __init__(self, recording: Recording, events: Events) -> None:
        super().__init__(recording)
        self._events, self._was_read = events, False

    def read(self) -> Iterator[Events]:
        if not self._was_read:
            self._was_read = True
            yield from self.reread()

    def reread(self) -> Iterator[Events]:
        for at in range(0, len(self._events), BATCH_SLOTS):
            yield self._events[at : at + BATCH_SLOTS]


def open_kokkos(paths: list[Path]) -> Reader:
    contents, errors = read_each(paths)
    caveats = [f"Not read: {error}." for error in errors]
    caveats += [caveat for file in contents for caveat in file.caveats]
    exact = next((c for c in contents.values() if isinstance(c, kokkos_events.EventsFile)), None)

    # Events have exact bytes and labels. Timelines add the process's RSS, and stand in for the
    # events of a space where those are missing or stop early.
    spaces, labelled = (dict(exact.spaces), exact.events) if exact else ({}, Events.of([]))
    parts = []
    for usage in _one_for_each_space(contents):
        space = spaces.setdefault(usage.space, len(spaces))
        at = labelled.where(LIVE, space)
        knows_more = len(usage.time) > len(at)
        if knows_more and exact:
            caveats.append(
                f"{usage.space} has fewer events than timeline rows, so it has no labels."
            )
            labelled = labelled[np.delete(np.arange(len(labelled)), at)]
        elif not knows_more and not usage.agrees_with(np.cumsum(labelled.change(at))):
            caveats.append(
                f"The timeline of {usage.space} differs from the events, which are used."
            )
        parts.append(_events_of(usage, space, with_sizes=knows_more))
    events = Events.joined([*parts, labelled])
    events = events[np.argsort(events.time, kind="stable")]

    stem = stem_of(paths[0])
    name = shared_name(paths[0]) if len(paths) > 1 else paths[0].stem
    recording = Recording(
        paths=paths,
        stem=stem or name,
        process=Process(*host_and_pid(stem)) if stem else Process(name),
        space_names=tuple(spaces),
        duration=int(events.time.max(initial=0)),
        complete=not any(file.is_cut for file in contents),
        from_kokkos=True,
        warnings=caveats,
    )
    reader = _KokkosFiles(recording, events)
    if exact:
        reader.stacks = [(Frame(label),) for label in exact.labels]
        reader.region_names = list(exact.regions)
    return reader


def _one_for_each_space(contents: dict[TextFile, Contents]) -> list[kokkos_usage.Usage]:
    usages: dict[str, kokkos_usage.Usage] = {}
    for file, usage in contents.items():
        if isinstance(usage, kokkos_usage.Usage):
            first = usages.setdefault(usage.space, usage)
            if not np.array_equal([first.time, first.size], [usage.time, usage.size]):
                raise MemtraceError(
                    f"{file.path}: its process has another, different timeline of {usage.space}"
                )
    return list(usages.values())


def _events_of(usage: kokkos_usage.Usage, space: int, with_sizes: bool) -> Events:
    """For each row, a reading of the RSS and then the step to its size."""
    change = np.diff(usage.size, prepend=0)
    events = Events.of(np.full(2 * len(change), Kind.RSS), space=space, time=usage.time.repeat(2))
    events.address[::2] = usage.rss
    events.kind[1::2] = np.where(change < 0, Kind.FREE, Kind.ALLOCATE)
    events.size[1::2] = np.abs(change)
    return events if with_sizes else events[::2]
