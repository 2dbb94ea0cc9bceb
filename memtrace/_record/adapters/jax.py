"""Attaches to JAX, once it has been imported, without starting its back end."""

from __future__ import annotations

import atexit
import os
import sys

from memtrace._format.spaces import GPU_SPACES
from memtrace._record import _core
from memtrace._record.warnings import record_warning

TYPE_CHECKING = False
if TYPE_CHECKING:
    from memtrace._record.settings import Settings

MODULES: tuple[str, ...] = ("jax",)

_attached = False


def is_wanted(settings: Settings) -> bool:
    return not settings.spaces.isdisjoint(GPU_SPACES)


def attach() -> None:
    global _attached
    bridge = sys.modules.get("jax._src.xla_bridge")
    if not isinstance(getattr(bridge, "_backends", None), dict):
        record_warning(
            "jax_unsupported", [], "This JAX cannot be asked for its memory, so that is missing."
        )
    elif not _attached:
        _attached = True
        _core.jax_attach(vars(bridge))
        if os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR") != "platform":  # which has no figures
            _core.foreign_leave_out("xla_cuda_plugin")
        atexit.register(_core.jax_ask)  # runs before JAX's own handler, which drops its back end
    _core.jax_ask()


def finish() -> None:
    _core.jax_ask()
