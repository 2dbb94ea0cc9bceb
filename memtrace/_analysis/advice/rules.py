"""Names the known causes of wasted memory and time that a trace shows, each with its remedy.

The thresholds are high on purpose: a healthy program should get no advice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from memtrace._analysis.analysis import Analysis
from memtrace._analysis.holders import Holder
from memtrace._analysis.splits import Split, find_split
from memtrace._format.layout import CUDA, CUDA_HOST_PINNED, CUDA_UVM, RESERVED
from memtrace._read.events import Integers
from memtrace._read.stacks import Frame
from memtrace._units import MIB, counted, format_size

_NOTABLE = 64 * MIB
_NOTABLE_CACHE = 256 * MIB
_WELL_USED = 4  # times that each reserved byte was handed out
_IDLE_NANOSECONDS = 2 * 10**9
_LARGE_COPY = 4 * MIB
_TINY_COPY = 256
_MANY_TINY_COPIES = 100
_REPEATED = 3
_MOST_OF_A_KIND = 3


class Advice(NamedTuple):
    cause: str
    text: str


def advice_for(analysis: Analysis) -> list[Advice]:
    if analysis.recording.from_kokkos:
        return []
    advice = []
    for space in (CUDA, CUDA_UVM):
        if 8 * analysis.older_reserves(space) > analysis.reserved_peak(space):
            continue  # too much of what looks like cache may be in use
        found = _split_at_failure(analysis, space) or _stream_caches(analysis, space)
        advice.append(found or _cache_at_exit(analysis, space))
    advice += [_fft_plans(analysis), _pinned_staging(analysis), _pinned_rounding(analysis)]
    for finder in (_round_trips, _pageable_copies, _tiny_reads):
        advice += list(finder(analysis))[:_MOST_OF_A_KIND]
    return [item for item in advice if item]


def _split_at_failure(analysis: Analysis, space: int) -> Advice | None:
    if not analysis.failures or (failure := analysis.failures[-1]).space != space:
        return None
    enough = max(MIB, min(failure.bytes, failure.reserved) // 4)
    if failure.reserved - failure.live < enough:
        return None
    split = find_split(analysis.recording, space, analysis.last_failure_position)
    return _split_block(split) if split and split.trapped >= enough else None


def _split_block(split: Split) -> Advice:
    return Advice(
        "split_block",
        f"Split block: the {format_size(split.block)} from {split.line.place} was cut from a cached"
        f" block of {format_size(split.segment)}, which the pool cannot release while any of it is"
        " live. Allocate long-lived arrays first, or call free_all_blocks() on the pool right after"
        " freeing a large array.",
    )


def _stream_caches(analysis: Analysis, space: int) -> Advice | None:
    reserved, live = analysis.account(RESERVED, space), analysis.live(space).peak
    by_stream = reserved.at_peak[1:]  # the first has no stream
    excess = int(by_stream.sum()) - live
    if excess < max(_NOTABLE, live // 2) or 4 * by_stream.max() > 3 * by_stream.sum():
        return None
    return Advice(
        "stream_caches",
        f"A cache per stream: {np.count_nonzero(by_stream)} streams each keep their own cache, so"
        f" the pool reserved {format_size(reserved.peak)} for a live peak of {format_size(live)}."
        " Reuse fewer streams, call free_all_blocks(stream) when a stream is done, or use"
        " cupy.cuda.MemoryAsyncPool.",
    )


def _cache_at_exit(analysis: Analysis, space: int) -> Advice | None:
    live, reserved = analysis.live(space), analysis.reserved_at_exit(space)
    cache = reserved - live.level - analysis.older_reserves(space)
    if cache < max(_NOTABLE_CACHE, reserved // 2):
        return None
    split = find_split(analysis.recording, space)
    if split and 2 * split.trapped >= cache:
        return _split_block(split)
    # Any program that cleans up ends with a full cache. One that was in use to the end did its job.
    duration = analysis.recording.duration
    was_idle = duration - live.busy_until >= max(_IDLE_NANOSECONDS, duration // 4)
    if live.turnover >= _WELL_USED * reserved and not was_idle:
        return None
    default = " CuPy's own is cupy.get_default_memory_pool()." if space == CUDA else ""
    return Advice(
        "pool_cache",
        f"Pool cache: {format_size(cache)} of the {format_size(reserved)} reserved at exit is freed"
        " memory that CuPy keeps for reuse. It is a cache, not a leak, but nvidia-smi counts it."
        f" Calling free_all_blocks() on the pool in use gives it back.{default}",
    )


def _held_through(
    analysis: Analysis, by_stack: Integers, is_cause: Callable[[Frame], bool]
) -> list[Holder]:
    """The holders of the blocks whose innermost frame is the cause."""
    stacks, chosen = analysis.recording.stacks, np.zeros_like(by_stack)
    for number in np.flatnonzero(by_stack).tolist():
        if stacks[number].frames and is_cause(stacks[number].frames[0]):
            chosen[number] = by_stack[number]
    return analysis.holders(chosen)


def _fft_plans(analysis: Analysis) -> Advice | None:
    def makes_plan(frame: Frame) -> bool:
        return "/cupy" in frame.file and "fft" in frame.file and "cufft.Plan" in frame.source

    live = analysis.live(CUDA)
    holders = _held_through(analysis, live.now, makes_plan)
    total = sum(holder.bytes for holder in holders)
    if total < max(_NOTABLE, live.peak // 3):
        return None
    return Advice(
        "fft_plan_cache",
        f"FFT plan cache: {format_size(total)} live at exit is the work area of cached FFT plans,"
        f" made at {holders[0]}. cupy.fft.config.get_plan_cache().clear() frees it, and"
        " set_memsize() on that cache bounds it.",
    )


def _pinned_staging(analysis: Analysis) -> Advice | None:
    def uploads(frame: Frame) -> bool:
        return frame.file.endswith("/cupy/_creation/from_data.py")

    holders = _held_through(analysis, analysis.live(CUDA_HOST_PINNED).at_peak, uploads)
    total = sum(holder.bytes for holder in holders)
    if total < _NOTABLE:
        return None
    return Advice(
        "pinned_staging",
        f"Pinned staging: asarray at {holders[0]} copies its input through a pinned buffer of"
        f" {format_size(total)}, which stays in host memory afterwards. Upload with"
        " cupy.empty(a.shape, a.dtype).set(a), or keep the data in a cupyx.empty_pinned() array.",
    )


def _pinned_rounding(analysis: Analysis) -> Advice | None:
    block = analysis.largest_block[CUDA_HOST_PINNED]
    live = analysis.live(CUDA_HOST_PINNED).peak
    rounded, reserved = 1 << (block - 1).bit_length(), analysis.reserved_peak(CUDA_HOST_PINNED)
    if not block or reserved < rounded or reserved - live < _NOTABLE or 8 * rounded < 9 * block:
        return None
    return Advice(
        "pinned_rounding",
        f"Pinned rounding: the pinned pool rounds each block up to a power of two, so"
        f" {format_size(block)} takes {format_size(rounded)}. With"
        " cupy.cuda.set_pinned_memory_allocator(None), blocks have their exact size.",
    )


def _round_trips(analysis: Analysis) -> Iterator[Advice]:
    for trip in analysis.copies.round_trips():
        if trip.count >= _REPEATED:
            yield Advice(
                "round_trip",
                f"Likely round trip: {trip.count:,} times, {trip.down.place} downloads"
                f" {format_size(trip.size)} and {trip.up.place} uploads the same amount. Keep the"
                " array on the device between the two.",
            )


def _pageable_copies(analysis: Analysis) -> Iterator[Advice]:
    for copies in analysis.copies.copies():
        if copies.memory == "pageable" and copies.bytes >= max(
            _NOTABLE, copies.count * _LARGE_COPY
        ):
            remedy = "get(out=buffer)" if copies.direction == "DtoH" else "set(buffer)"
            yield Advice(
                "pageable_copy",
                f"Pageable copies: {copies.line.place} moves {format_size(copies.bytes)} through"
                " pageable memory, which is several times slower than pinned. Make one buffer with"
                f" cupyx.empty_pinned() and use {remedy}.",
            )


def _tiny_reads(analysis: Analysis) -> Iterator[Advice]:
    for copies in analysis.copies.copies():
        is_tiny = copies.direction == "DtoH" and copies.bytes <= copies.count * _TINY_COPY
        if is_tiny and copies.count >= _MANY_TINY_COPIES:
            yield Advice(
                "tiny_reads",
                f"Tiny reads: {copies.line.place} makes {counted(copies.count, 'read')} of about"
                f" {copies.bytes // copies.count} bytes, and each waits for the device. Gather the"
                " values on the device and read them once, or read less often.",
            )
