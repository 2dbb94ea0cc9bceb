"""A library's pool: what it reserved, how well that was used, and for which lines."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from memtrace._format.layout import LIVE, RESERVED
from memtrace._format.spaces import GPU_SPACES
from memtrace._model.levels import Accounts, Moves, widened
from memtrace._model.lines import Lines
from memtrace._read.events import Events, Integers
from memtrace._read.frames import Frame
from memtrace._read.process import Process

_NOTABLE_SHARE = 8  # an allocation of an eighth of the peak shows that the program goes on


@dataclass(frozen=True)
class Pool:
    """The reserves of one space."""

    peak: int
    at_exit: int
    older: int  # reserved before a trace that began late, so it may hold blocks never seen
    by_stream: list[int]  # at the peak
    turnover: int  # all bytes ever allocated
    busy_until: int  # when the live bytes were last above half their peak
    largest_block: int
    cache_at_work: int  # what was cache at the last large allocation, by any library of the card
    maker: Frame  # the line that made the pool reserve the most that it does not hold
    maker_rises: int  # how often that line asked for a larger segment than the time before


class NewSegments:
    """Pairs each segment with the allocation that follows it, for which it was taken."""

    def __init__(self) -> None:
        self._waiting = np.zeros(0, np.int64)  # a size whose allocation is in a later batch

    def pair(
        self, events: Events, positions: Integers, sizes: Integers, live: Moves
    ) -> tuple[Integers, Integers]:
        """Given where the reserves changed and by how much, each rise's size and stack."""
        positions, sizes = np.append(self._waiting * 0, positions), np.append(self._waiting, sizes)
        allocations = live.positions[live.change > 0] if len(sizes) else positions
        following = np.searchsorted(allocations, positions)
        taken = (sizes > 0) & (following < len(allocations))
        self._waiting = sizes[(sizes > 0) & ~taken][-1:]
        return sizes[taken], events.id[allocations[following[taken]]]


class PoolCollector:
    """Follows the live and the reserved account of one space side by side."""

    def __init__(self, space: int, accounts: Accounts, lines: Lines, process: Process) -> None:
        self._space, self._accounts, self._lines, self._process = space, accounts, lines, process
        self._older: int | None = None
        self._turnover = self._busy_until = self._largest_block = self._cache_at_work = 0
        self._by_line = np.zeros((1, 3), np.int64)  # bytes reserved, rises, the latest segment
        self._segments = NewSegments()

    def add(self, events: Events) -> None:
        """Takes in the next batch."""
        live, reserved = (self._accounts.of(ledger, self._space) for ledger in (LIVE, RESERVED))
        if (at := self._last_large_allocation(live.peak)) is not None:
            self._cache_at_work = reserved.at(at + 1) - live.at(at + 1)
        positions, change, levels, _ = live.moves
        sizes, stacks = self._segments.pair(events, *reserved.moves[:2], live.moves)
        if len(sizes):
            self._blame_segments(sizes, self._lines.line_of[stacks])
        if not len(positions):
            return
        if self._older is None:
            began_late = self._process.scope is not None or self._process.worker is not None
            self._older = max(reserved.at(int(positions[0])) - int(change[0]), 0) * began_late
        self._turnover += int(change @ (change > 0))
        self._largest_block = int(change.max(initial=self._largest_block))
        if len(busy := np.flatnonzero(levels - change > live.peak // 2)):
            self._busy_until = int(events.time[positions[busy[-1]]])

    def _last_large_allocation(self, peak: int) -> int | None:
        found = []
        for space in GPU_SPACES if self._space in GPU_SPACES else (self._space,):
            moves = self._accounts.of(LIVE, space).moves
            found += moves.positions[moves.change > peak // _NOTABLE_SHARE][-1:].tolist()
        return max(found, default=None)

    def _blame_segments(self, sizes: Integers, line: Integers) -> None:
        order = np.argsort(line, kind="stable")
        line, size = line[order], sizes[order]
        table = self._by_line = widened(self._by_line, len(self._lines.frames))
        before = np.where(np.diff(line, prepend=-1) == 0, np.roll(size, 1), table[line, 2])
        np.add.at(table[:, 0], line, size)
        np.add.at(table[:, 1], line, (before > 0) & (before < size))
        table[line, 2] = size

    def result(self) -> Pool:
        """The pool so far."""
        live, reserved = (self._accounts.of(ledger, self._space) for ledger in (LIVE, RESERVED))
        by_line = widened(self._by_line, len(self._lines.frames))
        maker = int((by_line[:, 0] - self._lines.by_line(live.held)).argmax())
        return Pool(
            peak=max(live.peak, reserved.peak),  # some reserves cannot be seen
            at_exit=max(live.now, reserved.now),
            older=self._older or 0,
            by_stream=[size for size in reserved.held_at_peak[1:].tolist() if size],
            turnover=self._turnover,
            busy_until=self._busy_until,
            largest_block=self._largest_block,
            cache_at_work=self._cache_at_work,
            maker=self._lines.frames[maker],
            maker_rises=int(by_line[maker, 1]),
        )
