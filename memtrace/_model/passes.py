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
    levels = np.cumsum(np.where(allocates, requests["size"], -requests["size"]))
    positions = np.flatnonzero(allocates)
    backwards = requests["stack"][allocates][::-1].copy()

    def length_of_match(distance: int) -> int:
        earlier = backwards[distance : distance + _LONGEST_MATCH]
        return int(np.append(earlier != backwards[: len(earlier)], True).argmax())

    def rise_from(distance: int) -> int:
        since = levels[positions[-1 - distance] : -1]
        is_over = np.append(since < (since[0] + since.min()) // 2, True)
        return int(since[: is_over.argmax()].max() - since[0])

    distances = np.flatnonzero(backwards == backwards[0])[1 : _VISITS_TRIED + 1].tolist()
    lengths = {distance: length_of_match(distance) for distance in distances if backwards[0]}
    longest = max(lengths.values(), default=0)
    return max((rise_from(at) for at in lengths if lengths[at] == longest), default=0)
