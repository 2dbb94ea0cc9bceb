"""What a program can ask about its own memory while it runs. These read the trace so far."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from memtrace._format.spaces import LEVELS, find_space
from memtrace._read.frames import Frame
from memtrace._record import _core, session

if TYPE_CHECKING:
    from memtrace._model.usage import SpaceUsage


@dataclass(frozen=True)
class Holder:
    """A line of the user's own code, and the bytes that it holds."""

    file: str
    line: int
    source: str
    bytes: int

    def __str__(self) -> str:
        return Frame(self.file, self.line).place


def holders(space: str) -> list[Holder]:
    """The lines that hold memory of this space now, largest first; none if tracing is off."""
    held = sorted((h for s in _spaces_so_far(space) for h in s.at_exit), key=lambda h: -h.bytes)
    return [Holder(h.line.file, h.line.line, h.line.source, h.bytes) for h in held]


def kept(space: str) -> list[dict[str, Any]]:
    """What keeps this space's memory now, as the JSON's kept groups; none if tracing is off."""
    groups = [kept for found in _spaces_so_far(space, scans=True) for kept in found.kept_last]
    if not groups:
        return []
    with session.unrecorded():
        from memtrace._report.summary_json import kept_json

        return kept_json(sorted(groups, key=lambda kept: -kept.bytes))


def _spaces_so_far(space: str, scans: bool = False) -> list[SpaceUsage]:
    name = LEVELS[find_space(space, LEVELS)]
    recorder = session.running[-1].recorder if session.running else None
    if not recorder or not (path := recorder.path()):
        return []
    with session.unrecorded():  # and before the scan, since importing may run the collector
        from memtrace._model.analysis import Analysis
        from memtrace._read.trace_file import TraceFile
    if scans:
        _core.heap_scan(recorder)
    with session.unrecorded():
        return Analysis(TraceFile(path)).read().model().spaces_in(name)
