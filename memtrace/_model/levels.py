"""Running sums of bytes. Every level that memtrace shows is one of these."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from memtrace._native import sum_by_id
from memtrace._read.events import Events, Integers


class Moves(NamedTuple):
    """The events of a batch that moved a level."""

    positions: Integers
    change: Integers
    levels: Integers  # after each
    to_peak: int  # how many of them led up to a new peak; 0 if they set none


class Level:
    """The sum of a series of changes, and its peak."""

    def __init__(self) -> None:
        self.now = self.peak = self.peak_time = self.changes = 0
        self.moves = Moves(*np.zeros((3, 0), np.int64), 0)  # type: ignore[call-arg]

    def add(self, events: Events, positions: Integers) -> Moves:
        """Takes in the events at these positions of a batch."""
        change = events.change(positions)
        levels, to_peak = self.now + np.cumsum(change), 0
        if len(levels):
            self.changes += len(levels)
            self.now, top = int(levels[-1]), int(levels.argmax())
            if levels[top] > self.peak:
                self.peak, self.peak_time = int(levels[top]), int(events.time[positions[top]])
                to_peak = top + 1
        self.moves = Moves(positions, change, levels, to_peak)
        return self.moves

    def at(self, position: int) -> int:
        """The level at a position of the latest batch."""
        positions, change, levels, _ = self.moves
        done = int(np.searchsorted(positions, position))
        return self.now if done == len(positions) else int(levels[done] - change[done])


class Account(Level):
    """A level that is also summed by id. A free repeats its allocation's stack, so sums suffice."""

    def __init__(self) -> None:
        super().__init__()
        self.held = np.zeros(1, np.int64)  # by stack, or by stream in the ledger of reserves
        self.blocks = self.held.copy()  # likewise: how many
        self.held_at_peak, self.blocks_at_peak = self.held.copy(), self.held.copy()

    def add(self, events: Events, positions: Integers) -> Moves:
        moves = super().add(events, positions)
        ids, cut = events.id[positions], moves.to_peak
        if cut:
            self._sum(ids[:cut], moves.change[:cut])
            self.held_at_peak, self.blocks_at_peak = self.held.copy(), self.blocks.copy()
        self._sum(ids[cut:], moves.change[cut:])
        return moves

    def _sum(self, ids: Integers, change: Integers) -> None:
        if len(ids):
            count = int(ids.max()) + 1
            self.held, self.blocks = widened(self.held, count), widened(self.blocks, count)
            sum_by_id(ids, change, self.held, self.blocks)


def widened(table: Integers, rows: int) -> Integers:
    """The table, with rows of zeros added if it has fewer than that."""
    if len(table) >= rows:
        return table
    return np.concatenate([table, np.zeros((rows - len(table), *table.shape[1:]), np.int64)])
