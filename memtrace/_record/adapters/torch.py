"""Attaches to PyTorch, once it has been imported, without starting CUDA."""

from __future__ import annotations

import os
import sys

from memtrace._format.spaces import SPACES, TORCH_CUDA, TORCH_HOST, TORCH_HOST_PINNED
from memtrace._record import _core
from memtrace._record.warnings import record_warning, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from memtrace._record.settings import Settings

MODULES: tuple[str, ...] = ("torch",)

# A mangled name spells out the parameters, so a build that has changed them is not patched.
_REPORT_USAGE = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
_REPORT_FAILURE = "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"
_COMPUTE_DEPENDENCIES = (
    "_ZN5torch8autograd6Engine20compute_dependenciesEPNS0_4NodeERNS0_9GraphTaskEm"
)
_CURRENT_TASK_INFO = "_ZN5torch8autograd32get_current_graph_task_exec_infoEv"
_CURRENT_STREAM = "aoti_torch_get_current_cuda_stream"

_torch: Any = None
_is_patched = False
_is_fully_known = True
_missing: tuple[str, list[int], str] | None = None  # the warning about hooks that did not attach


def is_wanted(settings: Settings) -> bool:
    """Whether PyTorch's spaces are traced."""
    return bool(settings.spaces & {TORCH_CUDA, TORCH_HOST, TORCH_HOST_PINNED})


def attach() -> None:
    """Patches the allocators now, and leaves the rest until PyTorch starts CUDA."""
    global _torch, _is_patched
    module = sys.modules["torch"]
    # The tests of a program often put a mock in its place.
    if (
        _torch is None
        and type(getattr(module, "cuda", None)) is type(sys)
        and "torch._C" in sys.modules
    ):
        _torch = module
        _is_patched = patch_allocator()
        if _obstacle() is None:
            _core.foreign_leave_out("libc10_cuda")
        _attach_checked_hooks()
        _torch.cuda._lazy_call(_on_cuda_started)


def finish() -> None:
    """Records the final reserves, and repeats any warning."""
    _core.torch_ask()
    if _missing:
        record_warning(*_missing)
    if _torch is not None and _torch.cuda.is_initialized() and (warning := _warning()):
        record_warning(*warning)  # again, since this trace may have begun after the warning


def patch_allocator() -> bool:
    """Routes the allocator's reports to torch.c. False if no known libc10_cuda.so is loaded."""
    on_usage, on_failure, on_restore_thread = _core.torch_hooks()
    _patch("libtorch_python.so", {"PyEval_RestoreThread": on_restore_thread})
    return _patch("libc10_cuda.so", {_REPORT_USAGE: on_usage, _REPORT_FAILURE: on_failure})


def _attach_checked_hooks() -> None:
    """Each hook may fail alone. One warning then says all that is missing."""
    global _missing
    from memtrace._record.adapters import torch_training as hooks

    lost, spaces = [], []
    for follow, what, affected in (
        (hooks.follow_host, "CPU tensors", [TORCH_HOST]),
        (hooks.follow_host_failures, "failed CPU allocations", []),
        (hooks.follow_pinned, "pinned tensors", [TORCH_HOST_PINNED]),
        (_follow_training, "the kinds and modules of tensors", []),
        (hooks.follow_graphs, "the keepers of autograd graphs", []),
    ):
        try:
            follow(_torch)
        except Exception as error:
            lost.append(f"{what} ({error})")
            spaces += affected
    if lost:
        text = f"With PyTorch {_torch.__version__}, memtrace cannot see {', or '.join(lost)}."
        _missing = "torch_hooks_missing", spaces, text
        warn(*_missing)


def _patch(file_name: str, hooks: dict[str, tuple[int, int]]) -> bool:
    try:
        from memtrace._record.got import Library

        Library(file_name).patch(hooks)
    except (ImportError, LookupError, OSError):
        return False
    return True


def _follow_training(torch: Any) -> None:
    """Without the backward passes, every graph would seem unused. So they come first."""
    from memtrace._record.adapters.torch_training import follow_training

    _follow_backward(torch)
    follow_training(torch)


def _follow_backward(torch: Any) -> None:
    from memtrace._record.got import Library

    engine, run_backward = Library("libtorch_cpu.so"), torch._C._ImperativeEngine.run_backward
    hook = _core.torch_follow_backward(run_backward, engine.function(_CURRENT_TASK_INFO))
    engine.patch({_COMPUTE_DEPENDENCIES: hook})


def _follow_streams() -> None:
    """Without them, the replay fails its check for a program that uses several."""
    from contextlib import suppress

    from memtrace._record.got import Library

    with suppress(LookupError):
        _core.torch_follow_streams(Library("libtorch_cuda.so").function(_CURRENT_STREAM))


def _on_cuda_started() -> None:
    """The allocator is final only now. A program that stays on the CPU gets no warning."""
    global _is_fully_known
    compiled = _torch._C
    try:
        if _obstacle() is None:
            compiled._cuda_attach_out_of_memory_observer(_core.torch_observe_failure)
            _core.torch_follow_reserves(
                compiled._cuda_memoryStats,
                compiled._cuda_getDeviceCount(),
                compiled._cuda_emptyCache,
                getattr(compiled, "_accelerator_emptyCache", None),
                getattr(compiled, "_cuda_cudaCachingAllocator_enable", None),
            )
            _follow_streams()
    except Exception:
        _is_fully_known = False
    if warning := _warning():
        warn(*warning)


def _warning() -> tuple[str, list[int], str] | None:
    if obstacle := _obstacle():
        return (
            "torch_unsupported",
            [TORCH_CUDA],
            f"PyTorch's memory is missing from {SPACES[TORCH_CUDA]}: {obstacle}.",
        )
    if not _is_fully_known:
        text = "With this PyTorch, reserves may be stale."
        return "torch_partly_supported", [], text
    return None


def _obstacle() -> str | None:
    """Why the allocator's reports are unavailable, if they are."""
    if not _is_patched:
        return f"this build ({_torch.__version__}) is unknown to memtrace"
    backend = _torch._C._cuda_getAllocatorBackend()
    if backend == "cudaMallocAsync":
        return "its cudaMallocAsync back end reports no tensors"
    if backend != "native":
        return "a pluggable allocator has replaced its own"
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0":
        return "it reports no tensors under PYTORCH_NO_CUDA_MEMORY_CACHING"
    return None
