"""Finds NVIDIA's CUPTI library and attaches to it."""

from __future__ import annotations

import os
import sys

from memtrace._record import _core
from memtrace._record.gaps import warn_of_gap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from memtrace._record.settings import Settings

# CUPTI is loaded along with the first of these, so that a process without CUDA never pays for it.
MODULES: tuple[str, ...] = ("cupy", "torch", "numba", "jax", "cuda.bindings")

_FOLDERS_IN_WHEELS = {13: "nvidia/cu13/lib", 12: "nvidia/cuda_cupti/lib"}


def is_wanted(settings: Settings) -> bool:
    return settings.copies


def attach() -> None:
    reason = (
        "CUPTI was not found. Install it with: pip install nvidia-cuda-cupti"
        " (for CUDA 12: nvidia-cuda-cupti-cu12)"
    )
    for library in _candidates():
        try:
            _core.cupti_attach(os.fsencode(library))
        except FileNotFoundError:
            continue
        except OSError as error:
            reason = f"CUPTI refused ({error})"
            break
        return
    warn_of_gap(f"Copies are not recorded, but allocations are: {reason}.")


def finish() -> None:
    _core.cupti_flush()


def _candidates() -> list[str]:
    toolkit = os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    candidates = []
    for major in _majors():
        folders = [os.path.join(entry, _FOLDERS_IN_WHEELS[major]) for entry in sys.path if entry]
        folders += ["", f"{sys.prefix}/lib", f"{toolkit}/extras/CUPTI/lib64", f"{toolkit}/lib64"]
        candidates += [os.path.join(folder, f"libcupti.so.{major}") for folder in folders]
    return candidates


def _majors() -> list[int]:
    """The CUDA versions to try, starting with the one that CuPy was built for."""
    driver = sys.modules.get("cupy_backends.cuda.api.driver")
    built_for = driver.get_build_version() // 1000 if driver else None
    return sorted(_FOLDERS_IN_WHEELS, key=lambda major: major != built_for)
