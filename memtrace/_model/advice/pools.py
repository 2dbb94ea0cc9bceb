"""Advice on memory that a pool keeps although the program has freed it."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._model.failures import Failure
from memtrace._model.model import Advice, Model
from memtrace._model.pools import Pool
from memtrace._model.splits import Split
from memtrace._model.usage import SpaceUsage
from memtrace._units import MIB, format_size

NOTABLE = 64 * MIB
_NOTABLE_CACHE = 256 * MIB
_WELL_USED = 4  # times that each reserved byte was handed out
_IDLE_NANOSECONDS = 2 * 10**9
_MANY_RISES = 5

# By space: the library, and the call that gives its cache back.
LIBRARIES = {
    "Cuda": ("CuPy", "cupy.get_default_memory_pool().free_all_blocks()"),
    "CudaUVM": ("CuPy", "free_all_blocks() on the pool"),
    "TorchCuda": ("PyTorch", "torch.cuda.empty_cache()"),
    "NumbaCuda": ("Numba", "numba.cuda.current_context().memory_manager.deallocations.clear()"),
}


def may_hide_split(space: SpaceUsage) -> bool:
    """Whether the cache at exit is large enough to be worth a look at its segments."""
    if not space.pool or space.name not in LIBRARIES:
        return False
    return _cache(space, space.pool) >= max(_NOTABLE_CACHE, space.pool.at_exit // 2)


def may_hide_split_at_failure(failure: Failure) -> bool:
    return failure.space in LIBRARIES and failure.reserved - failure.live >= _enough(failure)


def caches(result: Model) -> Iterator[Advice]:
    """At most one for each pool."""
    for space in filter(None, map(result.spaces.get, LIBRARIES)):
        if not space.pool or 8 * space.pool.older > space.pool.peak:
            continue  # too much of what looks like cache may be in use
        found = _split_at_failure(result, space) or _stream_caches(space, space.pool)
        if found := found or _cache_at_exit(result, space, space.pool):
            yield found


def _cache(space: SpaceUsage, pool: Pool) -> int:
    return pool.at_exit - space.live - pool.older


def _enough(failure: Failure) -> int:
    return max(MIB, min(failure.bytes, failure.reserved) // 4)


def _split_at_failure(result: Model, space: SpaceUsage) -> Advice | None:
    split = result.split_at_failure
    if not split or (failure := result.failures.latest[-1]).space != space.name:
        return None
    if split.trapped < _enough(failure):
        return None
    return _split_block(space, split)._replace(answers_failure=True)


def _split_block(space: SpaceUsage, split: Split) -> Advice:
    return Advice(
        "split_block",
        f"Split block: the {format_size(split.block)} from {split.line.place} was cut from a cached"
        f" block of {format_size(split.segment)}, which the pool cannot release while any of it is"
        f" live. Allocate long-lived arrays first, or call {LIBRARIES[space.name][1]} right after"
        " freeing a large array.",
        split.trapped,
    )


def _stream_caches(space: SpaceUsage, pool: Pool) -> Advice | None:
    total = sum(pool.by_stream)
    if total - space.peak < max(NOTABLE, space.peak // 2) or 4 * max(pool.by_stream) > 3 * total:
        return None
    return Advice(
        "stream_caches",
        f"A cache per stream: {len(pool.by_stream)} streams each keep their own cache, so the pool"
        f" reserved {format_size(pool.peak)} for a live peak of {format_size(space.peak)}."
        " Reuse fewer streams, call free_all_blocks(stream) when a stream is done, or use"
        " cupy.cuda.MemoryAsyncPool.",
        total - space.peak,
    )


def _cache_at_exit(result: Model, space: SpaceUsage, pool: Pool) -> Advice | None:
    if not may_hide_split(space):
        return None
    cache, (library, release) = _cache(space, pool), LIBRARIES[space.name]
    if pool.maker_rises >= _MANY_RISES and pool.at_exit >= 2 * space.peak and library != "Numba":
        return Advice(
            "pool_cache",
            f"Pool cache: {library} reserved {format_size(pool.at_exit)} for a live peak of"
            f" {format_size(space.peak)}, since {pool.maker.place} asks for more each time, and so"
            " cannot reuse what it freed. Allocate the final size once, and fill it.",
            cache,
        )
    if not _was_in_the_way(result, pool, cache):
        return None
    split = result.splits_at_exit.get(space.name)
    if split and 2 * split.trapped >= cache:
        return _split_block(space, split)
    title, where = "Pool cache", "keeps for reuse"
    if library == "Numba":
        title, where = "Pending frees", "holds in its queue of frees"
    made = f", most of all from {pool.maker.place}" if pool.maker.line else ""
    return Advice(
        "pool_cache",
        f"{title}: {format_size(cache)} of the {format_size(pool.at_exit)} reserved at exit is"
        f" freed memory that {library} {where}{made}. nvidia-smi counts it, and no other library"
        f" can use it. {release} gives it back.",
        cache,
    )


def _was_in_the_way(result: Model, pool: Pool, cache: int) -> bool:
    """Any program that cleans up ends with a full cache, and one that was reused did its job."""
    duration = result.recording.duration
    if duration - pool.busy_until >= max(_IDLE_NANOSECONDS, duration // 4):
        return True
    return 2 * pool.cache_at_work >= cache and pool.turnover < _WELL_USED * pool.at_exit
