"""Attaches to Numba's CUDA target, once that has been imported, without starting CUDA."""

from __future__ import annotations

import sys

from memtrace._format.spaces import NUMBA_CUDA
from memtrace._record import _core
from memtrace._record.warnings import record_warning, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from memtrace._record.settings import Settings

MODULES: tuple[str, ...] = ("numba.cuda.cudadrv.driver",)

_driver: Any = None


def is_wanted(settings: Settings) -> bool:
    return NUMBA_CUDA in settings.spaces


def attach() -> None:
    global _driver
    driver: Any = sys.modules[MODULES[0]]
    if _driver is not None or driver.__name__ != MODULES[0]:  # the simulator takes its place
        return
    try:
        at_exit = sys.modules["weakref"].finalize._exitfunc.__code__
        _core.numba_attach(driver.NumbaCUDAMemoryManager, driver._PendingDeallocs, at_exit)
        _driver = driver
        for manager in _managers():
            if isinstance(manager, driver.NumbaCUDAMemoryManager):
                _adopt_reserves(manager)
    except Exception as error:
        warn(
            "numba_unsupported",
            [NUMBA_CUDA],
            f"This Numba cannot be traced, so NumbaCuda is missing ({error!r}).",
        )


def finish() -> None:
    for manager in _managers():
        if not isinstance(manager, _driver.NumbaCUDAMemoryManager):
            name = type(manager).__name__
            record_warning(
                "numba_plugin",
                [NUMBA_CUDA],
                f"Numba's arrays are not in NumbaCuda: the plugin {name} allocates them.",
            )


def _managers() -> list[Any]:
    """Of the contexts that exist. Numba's own functions would start CUDA to list them."""
    devices = vars(_driver.driver).get("devices", {}) if _driver else {}
    contexts = [vars(device).get("primary_context") for device in list(devices.values())]
    return [context.memory_manager for context in contexts if context is not None]


def _adopt_reserves(manager: Any) -> None:
    """Counts what Numba took before now as reserved, as is done for a pool."""
    for memory in list(manager.allocations.values()):
        if type(memory) is _driver.AutoFreePointer:
            _core.numba_adopt(manager, memory.handle, memory.size, None)
    queue = manager.deallocations
    for free, handle, size in list(queue._cons):
        if free.__name__ == "cuMemFree":
            _core.numba_adopt(manager, handle, size, queue)
