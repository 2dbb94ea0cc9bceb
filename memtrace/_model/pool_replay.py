"""Replays requests through the model of a pool, and searches for the least limit that they need."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memtrace._model.pool_log import Run
from memtrace._native import Pool

RULES = {"cupy": 0, "torch": 1, "expandable": 2}  # as in native/pool.h
NO_LIMIT = (1 << 64) - 1

# Chunk in native/pool.h has the same layout.
CHUNK = np.dtype(
    [
        *((name, np.int64) for name in ("address", "size", "block")),
        *((name, np.int32) for name in ("stack", "segment", "maker", "arena")),
        ("links", np.int32, 6),
    ]
)

_STEPS_OF_A_CALL = 20


class Search(NamedTuple):
    """What a search found: the need itself, or else a lower bound."""

    bytes: int
    is_exact: bool
    failed: Pool | None  # as it was when it failed just below that


class Replayer:
    """Replays under one library's rules. Its budget of steps makes results independent of speed."""

    def __init__(self, rules: str, steps: int) -> None:
        self.rules, self.steps = rules, steps

    def replay(
        self, runs: list[Run], limit: int = NO_LIMIT, checks: bool = False
    ) -> tuple[Pool, bool | None]:
        """The pool afterwards, and whether all requests fit. None if the steps ran out."""
        pool, calls = Pool(RULES[self.rules], limit, checks), 0
        fits: bool | None = True
        for requests, repeats in runs:
            seen: dict[int, int] = {}  # how many repeats were left when the pool was in that state
            while repeats and fits:
                calls += 1
                fits = pool.serve(requests) and (pool.steps < self.steps or None)
                repeats -= 1
                if repeats and (digest := pool.digest()) in seen:
                    repeats %= seen[digest] - repeats
                    seen.clear()
                elif repeats:
                    seen[digest] = repeats
        self.steps -= pool.steps + calls * _STEPS_OF_A_CALL
        return pool, fits

    def least_limit(self, runs: list[Run]) -> Search:
        """The least limit under which, and under every higher one, all requests fit.

        A lower limit can fit where a higher one fails, so each behaviour is tried from the top: all
        limits down to a replay's highest reserve give that same replay.
        """
        kept_for_bound = self.steps // 4
        pool, fits = self.replay(runs)
        low, high, failed = pool.most_live, pool.most_reserved, None
        while fits and low < high:
            is_next_below = self.steps > kept_for_bound
            pool, fits = self.replay(runs, high - 1 if is_next_below else (low + high) // 2)
            if fits is False:
                low, failed = pool.least_refused, pool
                if is_next_below:
                    return Search(high, True, failed)
                fits = True
            elif fits:
                high = pool.most_reserved
            if not is_next_below and low >= high:
                fits = None
        return Search(low, bool(fits), failed)


def chunks_of(pool: Pool) -> NDArray[Any]:
    """The pool's chunks. A free one has 0 as its block."""
    chunks = np.frombuffer(pool.chunks(), CHUNK)
    return chunks[chunks["size"] > 0]
