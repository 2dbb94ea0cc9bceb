"""Attaches to multiprocessing, to learn how many workers run and which ones the program stops.

`with Pool()` ends its workers with terminate(). Only their parent can tell that from a kill.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from memtrace._record.settings import Settings

MODULES: tuple[str, ...] = ("multiprocessing.process",)

# Death by SIGTERM, or by a handler of it that exits, as those of PyTorch's data loaders do.
_EXIT_CODES_OF_TERMINATE = (-15, 0)

_attached = False


class Worker:
    """What this process knows of a child that it started through multiprocessing."""

    def __init__(self, popen: object) -> None:
        self.pool_size = 1  # the most children that lived at once while it did
        self.told_to_stop_at = 0  # nanoseconds since 1970
        # These will get the exit code. Keeping the Popen itself would keep its pipes open.
        self._attributes = getattr(popen, "__dict__", {})

    def terminated_at(self) -> int:
        """When terminate() ended it. 0 if it did not, as when something else had killed it."""
        died_of_it = self._attributes.get("returncode") in _EXIT_CODES_OF_TERMINATE
        return self.told_to_stop_at if died_of_it else 0


workers: dict[int, Worker] = {}  # by pid


class _Children(set[object]):
    """Stands in for multiprocessing's set of live children, to count them."""

    def add(self, child: object) -> None:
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
    """Wraps Process.terminate and replaces the set of children, once."""
    global _attached
    module: Any = sys.modules[MODULES[0]]
    if _attached or not isinstance(getattr(module, "_children", None), set):  # it may be a mock
        return
    _attached = True
    from functools import wraps

    original = module.BaseProcess.terminate

    @wraps(original)
    def terminate(self: Any) -> None:
        pid, popen = _pid_of(self), getattr(self, "_popen", None)
        original(self)
        if pid:  # a worker has a new set of children, so its own are first seen here
            workers.setdefault(pid, Worker(popen)).told_to_stop_at = time.time_ns()

    module.BaseProcess.terminate = terminate
    module._children = _Children(module._children)
    os.register_at_fork(after_in_child=workers.clear)


def finish() -> None:
    """There is nothing to flush."""
