"""The timelines, in the format of Kokkos Tools."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from memtrace._analysis.rows import Timelines
from memtrace._export._rows import format_rows
from memtrace._format.names import USAGE_SUFFIX
from memtrace._read.recording import Recording
from memtrace._writing import whole_file

_HEADER = "# Space {}\n# Time(s)  Size(MB)   HighWater(MB)   HighWater-Process(MB)\n"


def timeline_paths(recording: Recording, folder: Path) -> dict[int, Path]:
    names = recording.space_names
    return {s: folder / f"{recording.stem}-{names[s]}{USAGE_SUFFIX}" for s in recording.spaces}


def write(recording: Recording, folder: Path) -> None:
    with ExitStack() as files:
        writers = {}
        for space, path in timeline_paths(recording, folder).items():
            writers[space] = files.enter_context(whole_file(path))
            writers[space](_HEADER.format(recording.space_names[space]).encode())
        timelines = Timelines(recording.spaces)
        for events in recording.events():
            for space, rows in timelines.rows(events):
                writers[space](format_rows(*rows))
