"""Advice on memory that CuPy takes for itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from memtrace._analysis.advice.pools import NOTABLE
from memtrace._analysis.holders import Holder
from memtrace._analysis.result import Advice, Result
from memtrace._read.frames import Frame
from memtrace._units import format_size


def _held_through(holders: list[Holder], is_cause: Callable[[Frame], bool]) -> Counter[Frame]:
    """By line: the bytes of the blocks whose innermost frame is the cause."""
    held: Counter[Frame] = Counter()
    for holder in holders:
        for stack, size in holder.stacks:
            if stack.frames and is_cause(stack.frames[0]):
                held[holder.line] += size
    return held


def fft_plans(result: Result) -> Iterator[Advice]:
    def makes_plan(frame: Frame) -> bool:
        return "/cupy" in frame.file and "fft" in frame.file and "cufft.Plan" in frame.source

    if space := result.spaces.get("Cuda"):
        held = _held_through(space.at_exit, makes_plan)
        if held.total() >= max(NOTABLE, space.peak // 3):
            yield Advice(
                "fft_plan_cache",
                f"FFT plan cache: {format_size(held.total())} live at exit is the work area of"
                f" cached FFT plans, made at {held.most_common()[0][0].place}."
                " cupy.fft.config.get_plan_cache().clear() frees it, and set_memsize() on that"
                " cache bounds it.",
            )


def pinned_staging(result: Result) -> Iterator[Advice]:
    def uploads(frame: Frame) -> bool:
        return frame.file.endswith("/cupy/_creation/from_data.py")

    if space := result.spaces.get("CudaHostPinned"):
        held = _held_through(space.at_peak, uploads)
        if held.total() >= NOTABLE:
            yield Advice(
                "pinned_staging",
                f"Pinned staging: asarray at {held.most_common()[0][0].place} copies its input"
                f" through a pinned buffer of {format_size(held.total())}, which stays in host"
                " memory afterwards. Upload with cupy.empty(a.shape, a.dtype).set(a), or keep the"
                " data in a cupyx.empty_pinned() array.",
            )


def pinned_rounding(result: Result) -> Iterator[Advice]:
    if (space := result.spaces.get("CudaHostPinned")) and (pool := space.pool):
        block = pool.largest_block
        rounded = 1 << (block - 1).bit_length()
        if pool.peak >= max(rounded, space.peak + NOTABLE) and 8 * rounded >= 9 * block:
            yield Advice(
                "pinned_rounding",
                f"Pinned rounding: the pinned pool rounds each block up to a power of two, so"
                f" {format_size(block)} takes {format_size(rounded)}. With"
                " cupy.cuda.set_pinned_memory_allocator(None), blocks have their exact size.",
            )
