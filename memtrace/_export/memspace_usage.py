"""The timelines, in the format of Kokkos Tools."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from memtrace._format.names import timeline_ending
from memtrace._native import Timelines
from memtrace._read.reader import Reader
from memtrace._writing import prepared, writing


@contextmanager
def drafts(reader: Reader, folder: Path) -> Iterator[list[Path]]:
    """Writes a file for each space. They take the names that this gives if nothing is raised."""
    recording, paths = reader.recording, list[Path]()
    with writing(folder), closing(Timelines()) as timelines:
        for events in reader.read():
            for name in recording.space_names[len(paths) :]:
                paths.append(folder / (recording.stem + timeline_ending(name)))
                timelines.add(len(paths) - 1, name.encode(), prepared(paths[-1]))
            timelines.write(events)
        yield [path for space, path in enumerate(paths) if timelines.has_rows(space)]
        timelines.publish()
