"""Calls a function once a library has been imported, without importing it.

Also tells the core when files were loaded, so that it can leave out the text of edited ones.
"""

from __future__ import annotations

import _thread
import os
import sys
import time

from memtrace._record import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# The constants that these make as they load are not the program's allocations.
_UNRECORDED_IMPORTS = ("numpy", "numpy.random", "cupy", "cupyx")
_FORKED_WITHOUT_EXEC = 0x40  # among the flags of a process

_waiting: dict[str, list[Callable[[], None]]] = {}
_bootstrap = sys.modules["_frozen_importlib"]  # which keeps a lock for each import under way
_forked_during_import = False


def _check_for_orphaned_locks() -> None:
    """In a child that was forked while another thread imported, that thread's locks stay held."""
    global _forked_during_import
    locks = [reference() for reference in list(_bootstrap._module_locks.values())]
    _forked_during_import = any(lock and lock.owner != _thread.get_ident() for lock in locks)


def when_imported(name: str, action: Callable[[], None]) -> None:
    """Calls the action now if the module has been imported, and otherwise once it has been."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    if not _forked_during_import:
        _bootstrap._lock_unlock_module(name)  # waits for another thread that is importing it
    if sys.modules.get(name) is not None:
        action()
    elif action not in _waiting.setdefault(name, []):
        _waiting[name].append(action)


class _Finder:
    """Lets the other finders find a module, and hooks its loader."""

    def __init__(self) -> None:
        self._searching: set[str] = set()  # another tool's finder may ask all finders, as we do

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Returns the spec that another finder gives, after hooking its loader."""
        _core.note_import(name)
        if name not in (*_waiting, *_UNRECORDED_IMPORTS) or name in self._searching:
            return None
        self._searching.add(name)
        try:
            for finder in sys.meta_path:
                if spec := hasattr(finder, "find_spec") and finder.find_spec(name, path, target):
                    _hook_loader(name, spec.loader)
                    return spec
            return None
        finally:
            self._searching.discard(name)


def _hook_loader(name: str, loader: Any) -> None:
    """Shadows the loader's method for one call, so that the module keeps its own loader."""
    if not hasattr(loader, "exec_module") or "exec_module" in getattr(loader, "__dict__", ()):
        return
    loading: list[ModuleType] = []  # a loader may serve other modules too
    unrecorded = name in _UNRECORDED_IMPORTS

    def before(module: ModuleType) -> None:
        if module.__name__ == name:
            loading.append(module)
            del loader.exec_module
            if unrecorded:
                _core.pause_thread()

    def after(module: ModuleType, loaded: bool) -> None:
        if loading and loading[-1] is module:
            loading.clear()
            if unrecorded:
                _core.resume_thread()
            for action in _waiting.pop(name, []) if loaded else []:
                action()

    # A frame of ours around the loading would show in tracebacks, and take the blame for warnings.
    if hasattr(loader, "__dict__"):
        loader.exec_module = _core.bracket(before, loader.exec_module, after)


def _program_start() -> int:
    """A time before which Python had read no file of the program's, in nanoseconds since 1970."""
    now = time.time_ns()
    if getattr(getattr(sys.modules.get("site"), "__spec__", None), "_initializing", False):
        return now
    try:
        fields = _process_status("self")
        while int(fields[6]) & _FORKED_WITHOUT_EXEC:  # its code is that of its parent
            fields = _process_status(fields[1].decode())
    except OSError:
        return now
    start = (int(fields[19]) + 1) * 10**9 // os.sysconf("SC_CLK_TCK")
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) + start


def _process_status(pid: str) -> list[bytes]:
    """The fields of /proc/PID/stat, from the third on."""
    descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
    try:
        return os.read(descriptor, 4096).rpartition(b")")[2].split()
    finally:
        os.close(descriptor)


_FINDER = _Finder()
_core.watch_loading(_program_start())
os.register_at_fork(after_in_child=_check_for_orphaned_locks)
