"""The timelines, in the format of Kokkos Tools."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from memtrace._analysis.analysis import Analysis
from memtrace._analysis.timelines import Timelines
from memtrace._export._rows import format_rows
from memtrace._format.names import timeline_ending
from memtrace._writing import whole_file

_HEADER = "# Space {}\n# Time(s)  Size(MB)   HighWater(MB)   HighWater-Process(MB)\n"


def timeline_paths(analysis: Analysis, folder: Path) -> dict[int, Path]:
    names = analysis.recording.space_names
    return {
        s: folder / (analysis.recording.stem + timeline_ending(names[s]))
        for s in analysis.accounts.spaces()
    }


def write(analysis: Analysis, folder: Path) -> None:
    with ExitStack() as files:
        writers = {}
        for space, path in timeline_paths(analysis, folder).items():
            writers[space] = files.enter_context(whole_file(path))
            writers[space](_HEADER.format(analysis.recording.space_names[space]).encode())
        timelines = Timelines(analysis.accounts.spaces())
        for events in analysis.reader.reread():
            for space, rows in timelines.rows(events):
                writers[space](format_rows(*rows))
