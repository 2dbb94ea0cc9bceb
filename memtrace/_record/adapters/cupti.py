"""Finds NVIDIA's CUPTI library and attaches to it."""

from __future__ import annotations

import os
import sys

from memtrace._record import _core
from memtrace._record.warnings import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from memtrace._record.settings import Settings

# CUPTI is loaded along with the first of these, so that a process without CUDA never pays for it.
MODULES: tuple[str, ...] = ("cupy", "torch", "numba", "jax", "cuda.bindings")

_FOLDERS_IN_WHEELS = {13: "nvidia/cu13/lib", 12: "nvidia/cuda_cupti/lib"}
_NOT_FOUND = (
    "CUPTI was not found. Install it with: pip install nvidia-cuda-cupti"
    " (for CUDA 12: nvidia-cuda-cupti-cu12)"
)


def is_wanted(settings: Settings) -> bool:
    """Whether copies are recorded."""
    return settings.copies


def attach() -> None:
    """Attaches to the first CUPTI library that accepts, or warns."""
    if not _cupy_major() and any(map(_is_loading, ("cupy", "cupy_backends.cuda.api.runtime"))):
        return  # CuPy is importing cuda.bindings, and triggers this again when it is done
    if reason := _try_to_attach():
        warn(
            "cupti_unavailable",
            [],
            f"Copies are not recorded, but allocations are: {reason}. Migrations of managed memory"
            " and, with MEMTRACE_EXPLAIN, the uses of blocks are missing too.",
        )


def finish() -> None:
    """Records what CUPTI still has in its buffers."""
    _core.cupti_flush()
    if refusal := _core.migrations_refusal():
        warn("migrations_unavailable", [], refusal)


def _try_to_attach() -> str | None:
    """Tries each library, since a CUPTI that is newer than the driver refuses. None on success."""
    refusals = []
    for library in _candidates():
        try:
            _core.cupti_attach(os.fsencode(library))
        except FileNotFoundError:
            continue
        except OSError as error:
            refusals.append(f"CUPTI refused ({error})")
            if isinstance(error, BlockingIOError):
                break
        else:
            return None
    return refusals[0] if refusals else _NOT_FOUND


def _candidates() -> list[str]:
    toolkit = os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    candidates = []
    for major in sorted(_FOLDERS_IN_WHEELS, key=lambda major: major != _cupy_major()):
        folders = [os.path.join(entry, _FOLDERS_IN_WHEELS[major]) for entry in sys.path if entry]
        folders += ["", f"{sys.prefix}/lib", f"{toolkit}/extras/CUPTI/lib64", f"{toolkit}/lib64"]
        candidates += [os.path.join(folder, f"libcupti.so.{major}") for folder in folders]
    return candidates


def _is_loading(name: str) -> bool:
    return getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False)


def _cupy_major() -> int | None:
    """The CUDA version that CuPy was built for, once it has been imported far enough to tell."""
    driver = sys.modules.get("cupy_backends.cuda.api.driver")
    version = getattr(driver, "get_build_version", None)
    return version() // 1000 if version else None
