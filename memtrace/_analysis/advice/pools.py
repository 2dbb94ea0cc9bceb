"""Advice on memory that a pool keeps although the program has freed it."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._analysis.failures import Failure
from memtrace._analysis.result import Advice, Result
from memtrace._analysis.spaces import Pool, Space
from memtrace._analysis.splits import Split
from memtrace._units import MIB, format_size

NOTABLE = 64 * MIB
_NOTABLE_CACHE = 256 * MIB
_WELL_USED = 4  # times that each reserved byte was handed out
_IDLE_NANOSECONDS = 2 * 10**9
_POOLED = ("Cuda", "CudaUVM")


def may_hide_split(space: Space) -> bool:
    """Whether the cache at exit is large enough to be worth a look at its segments."""
    if not space.pool or space.name not in _POOLED:
        return False
    return _cache(space, space.pool) >= max(_NOTABLE_CACHE, space.pool.at_exit // 2)


def may_hide_split_at_failure(failure: Failure) -> bool:
    return failure.space in _POOLED and failure.reserved - failure.live >= _enough(failure)


def caches(result: Result) -> Iterator[Advice]:
    """At most one for each pool."""
    for space in filter(None, map(result.spaces.get, _POOLED)):
        if not space.pool or 8 * space.pool.older > space.pool.peak:
            continue  # too much of what looks like cache may be in use
        found = _split_at_failure(result, space) or _stream_caches(space, space.pool)
        if found := found or _cache_at_exit(result, space, space.pool):
            yield found


def _cache(space: Space, pool: Pool) -> int:
    return pool.at_exit - space.live - pool.older


def _enough(failure: Failure) -> int:
    return max(MIB, min(failure.bytes, failure.reserved) // 4)


def _split_at_failure(result: Result, space: Space) -> Advice | None:
    split = result.split_at_failure
    if not split or (failure := result.failures.latest[-1]).space != space.name:
        return None
    return _split_block(split) if split.trapped >= _enough(failure) else None


def _split_block(split: Split) -> Advice:
    return Advice(
        "split_block",
        f"Split block: the {format_size(split.block)} from {split.line.place} was cut from a cached"
        f" block of {format_size(split.segment)}, which the pool cannot release while any of it is"
        " live. Allocate long-lived arrays first, or call free_all_blocks() on the pool right after"
        " freeing a large array.",
    )


def _stream_caches(space: Space, pool: Pool) -> Advice | None:
    total = sum(pool.by_stream)
    if total - space.peak < max(NOTABLE, space.peak // 2) or 4 * max(pool.by_stream) > 3 * total:
        return None
    return Advice(
        "stream_caches",
        f"A cache per stream: {len(pool.by_stream)} streams each keep their own cache, so the pool"
        f" reserved {format_size(pool.peak)} for a live peak of {format_size(space.peak)}."
        " Reuse fewer streams, call free_all_blocks(stream) when a stream is done, or use"
        " cupy.cuda.MemoryAsyncPool.",
    )


def _cache_at_exit(result: Result, space: Space, pool: Pool) -> Advice | None:
    if not may_hide_split(space):
        return None
    cache, split = _cache(space, pool), result.splits_at_exit.get(space.name)
    if split and 2 * split.trapped >= cache:
        return _split_block(split)
    # Any program that cleans up ends with a full cache. One that was in use to the end did its job.
    duration = result.recording.duration
    was_idle = duration - pool.busy_until >= max(_IDLE_NANOSECONDS, duration // 4)
    if pool.turnover >= _WELL_USED * pool.at_exit and not was_idle:
        return None
    default = " CuPy's own is cupy.get_default_memory_pool()." if space.name == "Cuda" else ""
    return Advice(
        "pool_cache",
        f"Pool cache: {format_size(cache)} of the {format_size(pool.at_exit)} reserved at exit is"
        " freed memory that CuPy keeps for reuse. It is a cache, not a leak, but nvidia-smi counts"
        f" it. Calling free_all_blocks() on the pool in use gives it back.{default}",
    )
