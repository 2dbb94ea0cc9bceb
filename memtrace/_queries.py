"""What a program can ask about its own memory while it runs. These read the trace so far."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from memtrace._format.layout import SPACES, find_space
from memtrace._read.frames import Frame
from memtrace._record import _core, session

if TYPE_CHECKING:
    from memtrace._analysis.spaces import Space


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
    found = _space_so_far(space)
    held = found.at_exit if found else []
    return [Holder(h.line.file, h.line.line, h.line.source, h.bytes) for h in held]


def kept(space: str) -> list[dict[str, Any]]:
    """What keeps this space's memory now, as the JSON's kept groups; none if tracing is off."""
    find_space(space)
    if session.running:
        _core.heap_look(session.running[-1].recorder)
    if not (found := _space_so_far(space)):
        return []
    with session.unrecorded():
        from memtrace._report.summary_json import kept_json

        return kept_json(found.kept_last)


def _space_so_far(space: str) -> Space | None:
    name = SPACES[find_space(space)]
    path = session.running[-1].recorder.path() if session.running else None
    if not path:
        return None
    with session.unrecorded():
        from memtrace._analysis.analysis import Analysis
        from memtrace._read.trace_file import TraceFile

        return Analysis(TraceFile(path)).read().result(rereads=False).spaces.get(name)
