"""Makes one recording of the text files of one process, Kokkos' or our own."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from memtrace._format import LIVE, Kind
from memtrace._read import kokkos_events, kokkos_usage
from memtrace._read.events import Events
from memtrace._read.kokkos_names import host_and_pid, space_of, stem_of
from memtrace._read.kokkos_text import LONGEST_TITLE, TextFile
from memtrace._read.process import Process
from memtrace._read.recording import Recording
from memtrace._read.slots import BATCH_SLOTS
from memtrace._read.stacks import Frame, Stack, Stacks


def open_kokkos(paths: list[Path]) -> Recording:
    files = [TextFile(path) for path in paths]
    with_events = [file for file in files if _holds_events(file)]
    event_files = [kokkos_events.EventsFile(file) for file in with_events]
    usages = [kokkos_usage.read_usage(file) for file in files if file not in with_events]

    # Events have exact bytes and labels. Timelines add the process's RSS, and stand in for the
    # events of a space where those are missing or stop early.
    exact = event_files[0] if event_files else None
    spaces, labelled = (dict(exact.spaces), exact.events) if exact else ({}, Events.of([]))
    caveats = [caveat for file in files for caveat in file.caveats]
    parts = []
    for usage in usages:
        space = spaces.setdefault(usage.space, len(spaces))
        at = labelled.where(LIVE, space)
        knows_more = len(usage.time) > len(at)
        if knows_more and exact:
            caveats.append(
                f"{usage.space} has fewer events than timeline rows, so it has no labels."
            )
            labelled = labelled[np.delete(np.arange(len(labelled)), at)]
        parts.append(_events_of(usage, space, with_sizes=knows_more))
    events = Events.joined([*parts, labelled])
    events = events[np.argsort(events.time, kind="stable")]

    def batches() -> Iterator[Events]:
        return (events[at : at + BATCH_SLOTS] for at in range(0, len(events), BATCH_SLOTS))

    stem = stem_of(paths[0])
    labels = [Frame(label) for label in exact.labels] if exact else []
    allocates = events.space[events.kind == Kind.ALLOCATE]
    return Recording(
        paths=paths,
        stem=stem or paths[0].stem,
        process=Process(*host_and_pid(stem)) if stem else Process(paths[0].stem),
        events=batches,
        stacks=Stacks([Stack((label,), label) for label in labels]),
        allocations=np.bincount(allocates, minlength=len(spaces)).tolist(),
        duration=int(events.time.max(initial=0)),
        space_names=tuple(spaces),
        region_names=list(exact.regions) if exact else [],
        complete=not any(file.is_cut for file in files),
        from_kokkos=True,
        caveats=caveats,
    )


def _holds_events(file: TextFile) -> bool:
    """Goes by the content, since files get renamed."""
    for line in itertools.islice(file.lines(), LONGEST_TITLE):
        if kokkos_events.HEADER.match(line.text) or kokkos_events.ROW.fullmatch(line.text):
            return True
        if kokkos_usage.is_header(line):
            return False
        if space_of(file.path) and kokkos_usage.looks_like_a_row(line):
            return False
    raise file.unknown()


def _events_of(usage: kokkos_usage.Usage, space: int, with_sizes: bool) -> Events:
    """For each row, a reading of the RSS and then the step to its size."""
    change = np.diff(usage.size, prepend=0)
    events = Events.of(np.full(2 * len(change), Kind.RSS), space=space, time=usage.time.repeat(2))
    events.address[::2] = usage.rss
    events.kind[1::2] = np.where(change < 0, Kind.FREE, Kind.ALLOCATE)
    events.size[1::2] = np.abs(change)
    return events if with_sizes else events[::2]
