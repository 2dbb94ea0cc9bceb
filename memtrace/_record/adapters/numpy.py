"""Attaches to NumPy, once it has been imported."""

from __future__ import annotations

import sys

from memtrace._format.spaces import HOST, SPACES
from memtrace._record import _core
from memtrace._record.warnings import record_warning, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from memtrace._record.settings import Settings

MODULES: tuple[str, ...] = ("numpy",)

_attached = False


def is_wanted(settings: Settings) -> bool:
    """Whether NumPy's space is traced."""
    return HOST in settings.spaces


def attach() -> None:
    """Hooks NumPy's allocator and its unpickling."""
    global _attached
    try:
        core = sys.modules.get("numpy._core._multiarray_umath")
        if not hasattr(core, "_ARRAY_API"):
            core = sys.modules["numpy.core._multiarray_umath"]
        _core.numpy_attach(vars(core)["_ARRAY_API"])
        array = vars(vars(core)["ndarray"])
        numeric = sys.modules[vars(core)["__name__"].replace("_multiarray_umath", "numeric")]
        _core.numpy_attach_pickles(array["__setstate__"], array["base"], numeric._frombuffer)
    except Exception as error:
        warn(
            "numpy_unsupported",
            [HOST],
            f"This NumPy cannot be traced, so {SPACES[HOST]} is missing ({error!r}).",
        )
        return
    _attached = True
    if vars(core)["get_handler_name"]() != "default_allocator":
        record_warning(
            "numpy_allocator",
            [HOST],
            f"The program set a NumPy allocator of its own; its arrays are not in {SPACES[HOST]}.",
        )


def finish() -> None:
    """Warns if the hook has been displaced."""
    if _attached and not _core.numpy_is_attached():
        record_warning(
            "numpy_displaced",
            [HOST],
            f"Another tool displaced memtrace from NumPy; {SPACES[HOST]} may be too low.",
        )
