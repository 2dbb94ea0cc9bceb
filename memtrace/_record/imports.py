"""Calls a function once a library has been imported, without importing it."""

from __future__ import annotations

import _thread
import os
import sys

from memtrace._record import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# The constants that these make as they load are not the program's allocations.
_UNRECORDED_IMPORTS = ("numpy", "numpy.random", "cupy", "cupyx")

_waiting: dict[str, list[Callable[[], None]]] = {}
_bootstrap = sys.modules["_frozen_importlib"]  # which keeps a lock for each import under way
_forked_during_import = False


def importing_may_hang() -> bool:
    """In a child that was forked while another thread imported, that thread's locks stay held."""
    return _forked_during_import


def _look_for_orphaned_locks() -> None:
    global _forked_during_import
    locks = [reference() for reference in list(_bootstrap._module_locks.values())]
    _forked_during_import = any(lock and lock.owner != _thread.get_ident() for lock in locks)


def when_imported(name: str, action: Callable[[], None]) -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    if not importing_may_hang():
        _bootstrap._lock_unlock_module(name)  # waits for another thread that is importing it
    if sys.modules.get(name) is not None:
        action()
    elif action not in _waiting.setdefault(name, []):
        _waiting[name].append(action)


class _Finder:
    """Lets the other finders find a module, and listens in on its loader."""

    def __init__(self) -> None:
        self._searching: set[str] = set()  # another tool's finder may ask all finders, as we do

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in (*_waiting, *_UNRECORDED_IMPORTS) or name in self._searching:
            return None
        self._searching.add(name)
        try:
            for finder in sys.meta_path:
                if spec := hasattr(finder, "find_spec") and finder.find_spec(name, path, target):
                    _listen(name, spec.loader)
                    return spec
            return None
        finally:
            self._searching.discard(name)


def _listen(name: str, loader: Any) -> None:
    """Shadows the loader's method for one call, so that the module keeps its own loader."""
    if not hasattr(loader, "exec_module") or "exec_module" in getattr(loader, "__dict__", ()):
        return
    load = loader.exec_module
    unrecorded = name in _UNRECORDED_IMPORTS

    def exec_module(module: ModuleType) -> None:
        if module.__name__ != name:
            load(module)
            return
        del loader.exec_module
        if unrecorded:
            _core.pause_thread()
        try:
            load(module)
        finally:
            if unrecorded:
                _core.resume_thread()
        for action in _waiting.pop(name, []):
            action()

    if hasattr(loader, "__dict__"):
        loader.exec_module = exec_module


_FINDER = _Finder()
os.register_at_fork(after_in_child=_look_for_orphaned_locks)
