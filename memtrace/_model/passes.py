"""What an earlier pass of a loop says about the rest of the pass that failed."""

from __future__ import annotations

import numpy as np

from memtrace._format.layout import Kind
from memtrace._model.pool_log import Run, unfolded

_RECENT = 400_000  # requests
_VISITS_TRIED = 256
_LONGEST_MATCH = 20_000


def rise_after_last_visit(runs: list[Run]) -> int:
    """How far the level rose after the program last was where these requests end.

    That place is the earlier allocation that the same stacks led up to for longest. Its pass lasts
    until the level has come halfway back down.
    """
    recent: list[Run] = []
    for requests, repeats in reversed(runs):
        if sum(len(run.requests) * run.repeats for run in recent) < _RECENT:
            recent.insert(0, Run(requests, min(repeats, _RECENT // max(len(requests), 1) + 1)))
    requests = unfolded(recent)[-_RECENT:]
    requests = requests[requests["kind"] <= Kind.FREE]
    allocates = requests["kind"] == Kind.ALLOCATE
    levels = np.cumsum(np.where(allocates, requests["size"], -requests["size"]))[allocates]
    backwards = requests["stack"][allocates][::-1].copy()

    def length_of_match(distance: int) -> int:
        earlier = backwards[distance : distance + _LONGEST_MATCH]
        return int(np.append(earlier != backwards[: len(earlier)], True).argmax())

    distances = np.flatnonzero(backwards == backwards[0])[1 : _VISITS_TRIED + 1].tolist()
    if not distances or not backwards[0]:
        return 0
    since = levels[-1 - max(distances, key=length_of_match) : -1]
    is_over = np.append(since < (since[0] + since.min()) // 2, True)
    return int(since[: is_over.argmax()].max() - since[0])
