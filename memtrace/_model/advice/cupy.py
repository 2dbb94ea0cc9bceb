"""Advice on memory that CuPy takes for itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from memtrace._model.advice.pools import NOTABLE
from memtrace._model.holders import Holder, Share
from memtrace._model.model import Advice, Model
from memtrace._read.frames import Frame
from memtrace._units import format_size


def _held_through(holders: list[Holder], is_cause: Callable[[Frame], bool]) -> list[Share]:
    """The stacks whose innermost frame is the cause, largest first."""
    shares = (share for holder in holders for share in holder.stacks if share.stack.frames)
    return sorted((s for s in shares if is_cause(s.stack.frames[0])), key=lambda s: -s.bytes)


def fft_plans(result: Model) -> Iterator[Advice]:
    def makes_plan(frame: Frame) -> bool:
        return "/cupy" in frame.file and "fft" in frame.file and "cufft.Plan" in frame.source

    if space := result.spaces.get("Cuda"):
        held = _held_through(space.at_exit, makes_plan)
        if (total := sum(share.bytes for share in held)) >= max(NOTABLE, space.peak // 3):
            yield Advice(
                "fft_plan_cache",
                f"FFT plan cache: {format_size(total)} live at exit is the work area of cached FFT"
                f" plans, made at {held[0].stack.line.place}. cupy.fft.config.get_plan_cache()"
                ".clear() frees it, and set_memsize() on that cache bounds it.",
                total,
            )


def pinned_staging(result: Model) -> Iterator[Advice]:
    def uploads(frame: Frame) -> bool:
        return frame.file.endswith("/cupy/_creation/from_data.py")

    space = result.spaces.get("CudaHostPinned")
    held = _held_through(space.at_peak, uploads) if space else []
    if (total := sum(share.bytes for share in held)) < NOTABLE:
        return
    stack, size, count = held[0]
    remedy = "Upload with cupy.empty(a.shape, a.dtype).set(a)"
    if count is None:
        buffers = f"{format_size(size)} of pinned buffers, which stay in host memory afterwards"
    elif count == 1:
        buffers = f"a pinned buffer of {format_size(size)}, which stays in host memory afterwards"
    else:
        buffers = (
            f"{count:,} pinned buffers of {format_size(size // count)}, {format_size(size)} in"
            " all. Each waits for its copy while the GPU is busy"
        )
        remedy = "Pass blocking=True, so that one buffer serves them all"
    yield Advice(
        "pinned_staging",
        f"Pinned staging: asarray at {stack.line.place} copies its input through {buffers}."
        f" {remedy}, or keep the data in a cupyx.empty_pinned() array.",
        total,
    )


def pinned_rounding(result: Model) -> Iterator[Advice]:
    if (space := result.spaces.get("CudaHostPinned")) and (pool := space.pool):
        block = pool.largest_block
        rounded = 1 << (block - 1).bit_length()
        if pool.peak >= max(rounded, space.peak + NOTABLE) and 8 * rounded >= 9 * block:
            yield Advice(
                "pinned_rounding",
                f"Pinned rounding: the pinned pool rounds each block up to a power of two, so"
                f" {format_size(block)} takes {format_size(rounded)}. With"
                " cupy.cuda.set_pinned_memory_allocator(None), blocks have their exact size.",
                rounded - block,
            )
