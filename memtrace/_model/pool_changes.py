"""The requests that a pool would get from a changed program."""

from __future__ import annotations

import numpy as np

from memtrace._format.layout import Kind
from memtrace._model.lines import Lines
from memtrace._model.pool_log import REQUEST, Requests, Run, joined, unfolded
from memtrace._model.replay import Replay
from memtrace._read.events import Integers

_MOST_UNFOLDED = 500_000


def a_trim() -> Requests:
    """The request to release the cache of all streams."""
    trim = np.zeros(1, REQUEST)
    trim["kind"] = Kind.TRIM
    return trim


def up_to_last_trim(runs: list[Run]) -> list[Run]:
    """The requests up to and with the last trim of all streams; none if there was no such trim."""
    for at, (requests, repeats) in reversed(list(enumerate(runs))):
        trims = np.flatnonzero((requests["kind"] == Kind.TRIM) & (requests["stream"] == 0))
        if len(trims):
            return [*runs[:at], Run(requests, repeats - 1), Run(requests[: trims[-1] + 1])]
    return []


def with_trims(runs: list[Run], lines: Lines, chosen: list[int]) -> list[Run]:
    """With a trim each time that one of the chosen lines begins to allocate.

    A line begins again after another has allocated, when it is called from elsewhere, or when its
    first stack comes again.
    """
    call_of = np.zeros(len(lines.stacks), np.int64)  # 0 for the stacks of other lines
    calls: dict[object, int] = {}
    for number in np.flatnonzero(np.isin(lines.line_of, chosen)).tolist():
        frames, line = lines.stacks[number].frames, lines.stacks[number].line
        call = line.place, *((f, f.expression) for f in frames[frames.index(line) + 1 :])
        call_of[number] = calls.setdefault(call, len(calls) + 1)
    changed = []
    for requests, repeats in runs:
        at = np.flatnonzero(requests["kind"] == Kind.ALLOCATE)
        stack = requests["stack"][at]
        called = call_of[stack]
        first = np.maximum.accumulate(np.arange(len(at)) * (np.diff(called, prepend=-1) != 0))
        begins = at[(called > 0) & (stack == stack[first])]
        rows = np.insert(_rows(requests), begins, _rows(a_trim()), axis=0)
        changed.append(Run(rows.ravel().view(REQUEST), repeats))
    return changed


def allocated_first(runs: list[Run], line_of: Integers, stack: int, line: int) -> list[Run]:
    """With the stack's one block allocated before the line's first. Empty if that is no move."""
    if sum(len(requests) * repeats for requests, repeats in runs) > _MOST_UNFOLDED:
        return []
    requests = unfolded(runs)
    allocations = np.flatnonzero(requests["kind"] == Kind.ALLOCATE)
    stacks = requests["stack"][allocations]
    own = allocations[line_of[stacks] == line_of[stack]]
    if len(own) != 1 or (target := allocations[line_of[stacks] == line][0]) >= own[0]:
        return []
    is_block = (requests["kind"] <= Kind.FREE) & (requests["stack"] == stack)
    requests["address"][is_block] += 1  # its address may be another block's at the earlier time
    at = own[0]
    parts = requests[:target], requests[at : at + 1], requests[target:at], requests[at + 1 :]
    return [Run(joined(list(parts)))]


def with_blocks(
    runs: list[Run], recorded: Replay, size: Integers, start: Integers, end: Integers
) -> list[Run]:
    """With these blocks in place of the recorded ones, which are the first of them.

    A block that goes sooner is freed right after the allocation before its end. One that is new
    takes the stream of the allocation that it follows.
    """
    requests = unfolded(runs)
    kind, count = requests["kind"], len(recorded.start)
    allocations = np.flatnonzero(kind == Kind.ALLOCATE)
    was_at = np.append(allocations, len(requests))

    def position_after(point: Integers) -> Integers:
        """That of the last recorded allocation before the point, plus 1."""
        return np.append(0, was_at[:-1] + 1)[np.searchsorted(recorded.start, point)]

    # Positions are times 4, which leaves room for the moved frees and allocations in between.
    source = np.minimum(np.searchsorted(recorded.start, start, "right").clip(1) - 1, count - 1)
    source[:count] = np.arange(count)
    begins = 4 * was_at[np.searchsorted(recorded.start, start)] - 1
    begins[:count] += start[:count] == recorded.start
    ends = np.maximum(4 * position_after(end) - 2, 0)
    frees = _frees_of(requests, allocations)
    is_same_end = end[:count] == recorded.end
    ends[:count][is_same_end] = 4 * frees[is_same_end]
    ends = np.where(ends <= begins, begins, ends)

    is_made = (start < end) & (size > 0)
    made = _rows(requests)[was_at[source[is_made]]].ravel().view(REQUEST)
    made["size"] = size[is_made]
    is_longer = np.ones(len(size), bool)  # its address may then be another block's
    is_longer[:count] = (start[:count] < recorded.start) | (end[:count] > recorded.end)
    made["address"][is_longer[is_made]] = 2 * np.flatnonzero(is_longer & is_made) + 3
    made["trims_first"] = False
    freed = joined([made])
    freed["kind"] = Kind.FREE
    others = np.flatnonzero((kind == Kind.TRIM) | requests["trims_first"])
    trims = np.repeat(a_trim(), len(others))
    trims["stream"] = requests["stream"][others] * (kind[others] == Kind.TRIM)
    order = np.argsort(np.concatenate([4 * others, begins[is_made], ends[is_made]]), kind="stable")
    return [Run(_rows(joined([trims, made, freed]))[order].ravel().view(REQUEST))]


def _frees_of(requests: Requests, allocations: Integers) -> Integers:
    """The position of each allocation's free, or that after the last request."""
    moves = np.flatnonzero(requests["kind"] <= Kind.FREE)
    order = moves[np.argsort(requests["address"][moves], kind="stable")]
    following = np.full(len(requests), len(requests))
    is_pair = np.diff(requests["address"][order]) == 0
    following[order[:-1][is_pair]] = order[1:][is_pair]
    return following[allocations]


def _rows(requests: Requests) -> Integers:
    """A view with plain rows, which NumPy copies much faster."""
    return requests.view(np.int64).reshape(-1, REQUEST.itemsize // 8)
