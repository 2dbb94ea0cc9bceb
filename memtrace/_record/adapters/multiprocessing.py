"""Attaches to multiprocessing, to learn how many workers run and which ones the program stops.

`with Pool()` ends its workers with terminate(). Only their parent can tell that from a kill.
"""

from __future__ import annotations

import os
import sys
import time

from memtrace._format.names import TRACE_SUFFIX
from memtrace._format.spaces import SPACES
from memtrace._record.warnings import record_warning

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from memtrace._record.settings import Settings

MODULES: tuple[str, ...] = ("multiprocessing.process", "multiprocessing.popen_fork")

# Death by SIGTERM, or by a handler of it that exits, as those of PyTorch's data loaders do.
_EXIT_CODES_OF_TERMINATE = (-15, 0, 128 + 15)

_wrapped: set[type] = set()


class Worker:
    """What this process knows of a child that it started through multiprocessing."""

    def __init__(self, popen: object) -> None:
        self.pool_size = 1  # the most children that lived at once while it did
        self.told_to_stop_at = 0  # nanoseconds since 1970
        self.was_killed_by_parent = False
        # These will get the exit code. Keeping the Popen itself would keep its pipes open.
        self._attributes = getattr(popen, "__dict__", {})

    def terminated_at(self) -> int:
        """When terminate() ended it. 0 if it did not, as when something else had killed it."""
        died_of_it = self._attributes.get("returncode") in _EXIT_CODES_OF_TERMINATE
        return self.told_to_stop_at if died_of_it else 0

    def has_failed(self) -> bool:
        """Whether it exited with an error, as it does on an uncaught exception."""
        return (self._attributes.get("returncode") or 0) > 0 and not self.terminated_at()

    def has_died(self) -> bool:
        """Whether an error or a signal ended it, other than by its parent's wish."""
        was_stopped = self.terminated_at() or self.was_killed_by_parent
        return bool(self._attributes.get("returncode")) and not was_stopped


workers: dict[int, Worker] = {}  # by pid


class _Children(set[object]):
    """Stands in for multiprocessing's set of live children, to count them."""

    def add(self, child: object) -> None:
        """Adds a child, and updates the pool size of each live one."""
        super().add(child)
        if pid := _pid_of(child):
            workers[pid] = Worker(getattr(child, "_popen", None))
        for worker in filter(None, map(workers.get, map(_pid_of, self.copy()))):
            worker.pool_size = max(worker.pool_size, len(self))


def _pid_of(process: object) -> int:
    pid = getattr(getattr(process, "_popen", None), "pid", None)
    return pid if type(pid) is int else 0


def is_wanted(settings: Settings) -> bool:
    """Every trace wants it."""
    return True


def attach() -> None:
    """Replaces the set of children and wraps Popen's methods, each once. Either may be a mock."""
    process, popen_fork = (getattr(sys.modules.get(name), "__dict__", {}) for name in MODULES)
    if type(process.get("_children")) is set:
        process["_children"] = _Children(process["_children"])
    if isinstance(popen := popen_fork.get("Popen"), type) and popen not in _wrapped:
        _wrapped.add(popen)
        _wrap_stopping(popen)


def _wrap_stopping(popen: Any) -> None:
    """Process.terminate(), kill() and the end of daemons come here, under each start method."""
    import select
    from functools import wraps

    original_terminate, original_kill = popen.terminate, popen.kill

    def is_alive(child: Any) -> bool:
        """Asks without reaping it: its sentinel is a pipe that closes when it dies."""
        try:
            poll = select.poll()
            poll.register(child.sentinel, select.POLLIN)
            return child.returncode is None and not poll.poll(0)
        except (AttributeError, TypeError, ValueError, OSError):  # never the program's error
            return False

    @wraps(original_terminate)
    def terminate(self: Any) -> None:
        was_alive = is_alive(self)
        original_terminate(self)
        if was_alive:  # a worker has a new set of children, so its own are first seen here
            workers.setdefault(self.pid, Worker(self)).told_to_stop_at = time.time_ns()

    @wraps(original_kill)
    def kill(self: Any) -> None:
        was_alive = is_alive(self)
        original_kill(self)
        if was_alive:
            workers.setdefault(self.pid, Worker(self)).was_killed_by_parent = True

    popen.terminate, popen.kill = terminate, kill


def note_lost_workers(folder: str) -> None:
    """Warns of workers that died before their first allocation, and so have no trace to say it."""
    died = {pid for pid, worker in workers.copy().items() if worker.has_died()}
    try:
        names = os.listdir(folder) if died else []
    except OSError:
        names = []
    endings = {name.rpartition("-")[2] for name in names}
    if any(f"{pid}{TRACE_SUFFIX}" not in endings for pid in died):
        text = "A worker died before it allocated anything, so it may not have done all its work."
        record_warning("worker_failed", list(range(len(SPACES))), text)


def finish() -> None:
    """There is nothing to flush."""


os.register_at_fork(after_in_child=workers.clear)
