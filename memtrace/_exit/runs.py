"""Finds the traces of a run, and those among them that their processes did not finish."""

from __future__ import annotations

import os

from memtrace._errors import MemtraceError
from memtrace._format.names import EVENTS_SUFFIX, TRACE_SUFFIX, timeline_ending
from memtrace._format.spaces import SPACES
from memtrace._read.peek import Peek


def traces_of_run(folder: str, run: str, prefix: str = "", scopes: bool = False) -> list[Peek]:
    """`prefix` is how their names begin. `scopes` adds the traced scopes within the run."""
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    found = []
    for name in names:
        if name.startswith(prefix) and name.endswith(TRACE_SUFFIX):
            try:
                trace = Peek(os.path.join(folder, name))
            except (MemtraceError, OSError):
                continue
            its_run = trace.notes.get("run", "")
            if (its_run.split("/")[0] if scopes else its_run) == run:
                found.append(trace)
    return found


def is_left(trace: Peek, events: bool) -> bool:
    """Whether its process is gone, and has not written the text files."""
    if not trace.is_closed:
        return not trace.is_running()
    stem = trace.path.removesuffix(TRACE_SUFFIX)
    has_timelines = any(os.path.exists(stem + timeline_ending(space)) for space in SPACES)
    return not has_timelines or (events and not os.path.exists(stem + EVENTS_SUFFIX))


def launched_run(run: str) -> str:
    """The id of a run of `memtrace run`, by which its own child can tell who waits for it."""
    return f"{run}.{os.getpid()}"


def launcher_waits(run: str) -> bool:
    return run.endswith(f".{os.getppid()}")
