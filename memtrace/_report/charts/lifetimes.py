"""Follows the large blocks of some lines from allocation to free, with what is known of each."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from memtrace._format.layout import ADDRESS_BITS, Kind
from memtrace._format.spaces import GPU_SPACES
from memtrace._model.analysis import Analysis
from memtrace._read.events import Events, Integers, Mask

NEVER = np.iinfo(np.int64).max

# One block, or `count` brief ones of one line, of which it has the largest size and no uses.
# The block was idle until `busy_from` and after `busy_to`; both are `start` if it was never used.
_FIELDS = ("key", "stack", "size", "count", "start", "end", "description")
_USES = ("busy_from", "busy_to", "escape")
LIFE = np.dtype([(name, np.int64) for name in _FIELDS + _USES])
Lives = NDArray[Any]

_CELLS = 500  # of time, within each of which a line's other blocks become one
_UNUSED = -1
_FACTS = np.isin(np.arange(256), (Kind.KEPT, Kind.FIRST_USE, Kind.LAST_USE, Kind.ESCAPE))


class Lifetimes:
    """Keeps the blocks that take most space and time one by one, and the others in sums."""

    def __init__(
        self, analysis: Analysis, spaces: list[int], lines: list[int], least: int, most_alone: int
    ) -> None:
        self._most_alone = most_alone
        self._recording, self._line_of = analysis.recording, analysis.lines.line_of
        self._is_space, self._least = np.isin(np.arange(256), spaces), least
        self._is_followed = np.isin(self._line_of, lines)  # by stack
        coarse_from = self._recording.coarse_from  # from where the trace has no blocks
        self._end = self._recording.duration if coarse_from is None else coarse_from
        self.cell = self._end // _CELLS + 1  # nanoseconds
        self._open = self._ended = np.zeros(0, LIFE)
        self._blind = [np.zeros(0, np.int64)]  # times at which all blocks escaped

    def add(self, events: Events) -> None:
        self._blind.append(events.time[(events.kind == Kind.ESCAPE) & (events.address == 0)])
        events = events[self._concerns(events)]
        key = events.space.astype(np.int64) << ADDRESS_BITS | events.address
        allocates = events.kind == Kind.ALLOCATE
        made = np.flatnonzero(allocates)
        new = np.zeros(len(made), LIFE)
        new["key"], new["stack"] = key[made], events.id[made]
        new["size"], new["start"] = events.size[made], events.time[made]
        new["count"], new["busy_to"] = 1, _UNUSED
        new["end"] = new["busy_from"] = new["escape"] = NEVER
        lives = _joined(self._open, new)

        block = _owners(self._open["key"], key, allocates, events.kind == Kind.FREE)
        for kind, field, values in (
            (Kind.FREE, "end", events.time),
            (Kind.KEPT, "description", events.id),
        ):
            own = np.flatnonzero((events.kind == kind) & (block >= 0))
            lives[field][block[own]] = values[own]
        for kind, field in ((Kind.FIRST_USE, "busy_from"), (Kind.ESCAPE, "escape")):
            own = (events.kind == kind) & (block >= 0)
            np.minimum.at(lives[field], block[own], events.time[own])
        # A last use is the last only if no other use is reported after it.
        is_last = events.kind == Kind.LAST_USE
        own = (is_last | (events.kind == Kind.FIRST_USE)) & (block >= 0)
        lives["busy_to"][block[own]] = np.where(is_last[own], events.time[own], NEVER)

        is_open = lives["end"] == NEVER
        self._open = lives.compress(is_open)
        self._ended = self._thinned(_joined(self._ended, self._settled(lives.compress(~is_open))))

    def result(self) -> Lives:
        """In the order of their starts."""
        self._open["end"] = self._end
        lives = self._thinned(_joined(self._ended, self._settled(self._open)))
        return lives[np.argsort(lives["start"], kind="stable")]

    def _concerns(self, events: Events) -> Mask:
        moves = (events.kind == Kind.ALLOCATE) | (events.kind == Kind.FREE)
        moves &= events.size >= self._least
        moves[moves] = self._is_followed[events.id[moves]]
        concerns: Mask = (moves | _FACTS[events.kind]) & self._is_space[events.space]
        concerns &= events.address != 0
        return concerns

    def _settled(self, lives: Lives) -> Lives:
        """Where a use could have gone unseen, a block counts as busy."""
        since, start, end = self._recording.process.uses_since, lives["start"], lives["end"]
        is_seen = np.isin(lives["key"] >> ADDRESS_BITS, GPU_SPACES)
        is_seen &= start >= (NEVER if since is None else since)
        blind = np.append(np.concatenate(self._blind), NEVER)
        escape = np.minimum(lives["escape"], blind[np.searchsorted(blind, start)])
        is_cut_off = (end == self._end) & (self._recording.coarse_from is not None)
        is_last_known = is_seen & (escape > end) & ~is_cut_off
        first, last = np.minimum(lives["busy_from"], escape), lives["busy_to"]
        is_unused = is_last_known & (last == _UNUSED)
        lives["busy_from"] = np.where(is_seen & (first <= end), first, start)
        lives["busy_to"] = np.where(is_last_known, np.clip(last, start, end), end)
        lives["busy_from"][is_unused] = start[is_unused]
        return lives

    def _thinned(self, lives: Lives) -> Lives:
        is_alone = lives["count"] == 1
        if np.count_nonzero(is_alone) <= 2 * self._most_alone:
            return lives
        weight = lives["size"] * (lives["end"] - lives["start"] + 1.0) * is_alone
        weight[lives["description"] > 0] *= _CELLS
        is_kept = np.zeros(len(lives), bool)
        is_kept[np.argpartition(-weight, self._most_alone)[: self._most_alone]] = True
        rest = np.flatnonzero(~is_kept)
        cell = lives["start"][rest] // self.cell
        group = self._line_of[lives["stack"][rest]] * (_CELLS + 1) + cell
        order = np.argsort(group, kind="stable")
        rest, starts = rest[order], np.flatnonzero(np.diff(group[order], prepend=-1))
        sums = lives.take(rest[starts])
        ways = {"count": np.add, "size": np.maximum, "start": np.minimum, "end": np.maximum}
        for field, way in ways.items():
            sums[field] = way.reduceat(lives[field][rest], starts)
        sums["description"], sums["busy_from"], sums["busy_to"] = 0, sums["start"], sums["end"]
        return _joined(lives.compress(is_kept), sums)


def _joined(*parts: Lives) -> Lives:
    """NumPy would copy them field by field, which takes several times as long."""
    return np.concatenate([part.view(np.int64) for part in parts]).view(LIFE)


def _owners(open_keys: Integers, key: Integers, allocates: Mask, frees: Mask) -> Integers:
    """For each event, the block that lived at its address then, or -1. Open blocks count first."""
    key = np.concatenate([open_keys, key])
    allocates = np.concatenate([np.ones(len(open_keys), bool), allocates])
    moves = allocates | np.concatenate([np.zeros(len(open_keys), bool), frees])
    order = np.argsort(key, kind="stable")
    latest = np.maximum.accumulate(np.where(moves[order], np.arange(len(key)), 0))
    move = order[np.concatenate([latest[:1], latest[:-1]])]  # the last one before each event
    is_owned = allocates[move] & (key[move] == key[order])
    owners = np.empty(len(key), np.int64)
    owners[order] = np.where(is_owned, (np.cumsum(allocates) - 1)[move], -1)
    return owners[len(open_keys) :]
