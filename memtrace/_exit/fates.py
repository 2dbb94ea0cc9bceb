"""Writes into the header of a trace what only its process's parent or launcher can know."""

from __future__ import annotations

import os
import time

from memtrace._errors import MemtraceError
from memtrace._format.layout import FATE_OFFSET, Fate, pack_fate
from memtrace._format.names import TRACE_SUFFIX
from memtrace._read.peek import Peek

TYPE_CHECKING = False
if TYPE_CHECKING:
    from memtrace._record.adapters.multiprocessing import Worker

_STARTED = time.time()


def mark_dead(traces: list[Peek]) -> None:
    """At the end of a run, marks its children and its killed processes that ran on this host.

    A reader on another host has no other way to know that they, and the run, are over.
    """
    for trace in traces:
        is_child = trace.notes.get("leader") != trace.notes.get("pid")
        is_news = not trace.fate and (is_child or not trace.is_closed)
        if is_news and not trace.is_from_another_host and not trace.is_running():
            _write(trace.path, pack_fate(Fate.DEAD, trace.pool_size, 0))


def mark_workers(folder: str, run: str, workers: dict[int, Worker]) -> None:
    """Gives the traces of these workers, by pid, their pool's size and how they ended."""
    host = os.uname().nodename
    try:
        names = os.listdir(folder) if workers else []
    except OSError:
        return
    for name in (name for name in names if name.endswith(TRACE_SUFFIX)):
        its_host, _, pid = name.removesuffix(TRACE_SUFFIX).rpartition("-")
        if its_host.partition("+")[0] == host and pid.isdecimal() and int(pid) in workers:
            try:
                _mark_worker(os.path.join(folder, name), run, workers[int(pid)])
            except (MemtraceError, OSError):
                continue  # readers then know less, and say so


def _mark_worker(path: str, run: str, worker: Worker) -> None:
    status = os.stat(path)
    trace, terminated_at = Peek(path) if status.st_size else None, worker.terminated_at()
    if trace and trace.notes.get("run") == run:
        start = trace.notes.get("start", "")
        if terminated_at and start.isdecimal():
            fate, lifetime = Fate.TERMINATED, max(terminated_at - int(start), 0)
        else:
            fate, lifetime = Fate.FAILED if worker.has_failed() else Fate.UNKNOWN, 0
        _write(path, pack_fate(fate, worker.pool_size, lifetime))
    elif terminated_at and status.st_mtime >= _STARTED and not (trace and "run" in trace.notes):
        os.unlink(path)  # it was terminated while it made the file, so that holds no event


def _write(path: str, word: bytes) -> None:
    try:
        file = os.open(path, os.O_WRONLY)
        try:
            os.pwrite(file, word, FATE_OFFSET)
        finally:
            os.close(file)
    except OSError:
        pass
