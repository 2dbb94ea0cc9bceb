"""Running sums of bytes by holder. A free carries its allocation's stack, so sums suffice."""

from __future__ import annotations

import numpy as np

from memtrace._read.events import Events, Integers
from memtrace._read.stacks import Stacks
from memtrace._units import MIB

_CHECKPOINTS = 16
_LEAST_GROWTH = MIB


class Account:
    """The level of one ledger in one space, and who holds it now and held it at its peak.

    Holders are stacks, or streams in the ledger of reserves.
    """

    def __init__(self, holders: int = 1) -> None:
        self.level = 0
        self.peak = 0
        self.peak_time = 0
        self.now = np.zeros(holders, np.int64)
        self.at_peak = self.now.copy()
        self._positions = self._levels = self.now[:0]
        self._level_before = 0

    def add(self, events: Events, positions: Integers) -> None:
        """Takes in the events at these positions of a batch."""
        self._positions, self._level_before = positions, self.level
        if not len(positions):
            return
        holder, change = events.id[positions], events.change(positions)
        if (missing := int(holder.max()) + 1 - len(self.now)) > 0:
            self.now = np.pad(self.now, (0, missing))
        self._levels = self.level + np.cumsum(change)
        self.level = int(self._levels[-1])

        top = int(self._levels.argmax())
        past_peak = 0
        if self._levels[top] > self.peak:
            self.peak, self.peak_time = int(self._levels[top]), int(events.time[positions[top]])
            past_peak = top + 1
            np.add.at(self.now, holder[:past_peak], change[:past_peak])
            self.at_peak = self.now.copy()
        np.add.at(self.now, holder[past_peak:], change[past_peak:])
        self._follow(events, holder, change, past_peak)

    def level_at(self, position: int) -> int:
        """The level at a position of the latest batch."""
        before = int(np.searchsorted(self._positions, position))
        return int(self._levels[before - 1]) if before else self._level_before

    def _follow(self, events: Events, holder: Integers, change: Integers, past_peak: int) -> None:
        """For subclasses. `past_peak` is 0 unless this batch set a new peak."""


class LiveAccount(Account):
    """Also tells temporaries from what stayed, and finds the lines that keep growing."""

    def __init__(self, stacks: Stacks, allocations: int) -> None:
        super().__init__(len(stacks))
        self.turnover = 0  # all bytes ever allocated
        self.busy_until = 0  # when the level was last above half the peak
        self._line_of = stacks.line_of
        self._peak_line = 0
        self._given_back = 0
        self._moved_on = False
        self._allocations = max(allocations, 1)
        self._allocated = 0
        self._gains = np.zeros((_CHECKPOINTS + 1, len(stacks.lines)), np.int64)

    def temporaries(self) -> dict[int, int]:
        """By line: the bytes of the peak that were gone again before another line allocated.

        Only the line that made the peak can have any: the blocks of others outlasted their line.
        """
        held = int(self.at_peak[self._line_of == self._peak_line].sum())
        return {self._peak_line: min(max(self._given_back, 0), held)}

    def growth(self) -> dict[int, int]:
        """By line: the bytes gained, where the floor rose in each quarter of the allocations."""
        if self._allocations < _CHECKPOINTS:
            return {}
        levels = np.cumsum(self._gains[:_CHECKPOINTS], axis=0)
        floors = levels.reshape(4, _CHECKPOINTS // 4, -1).min(axis=1)
        rises, gain = np.diff(floors, axis=0), floors[-1] - floors[0]
        grows = (gain >= _LEAST_GROWTH) & (rises.min(axis=0) * 8 >= gain)
        at_end = levels[-1] + self._gains[-1]  # zero if the program then cleaned up
        return {int(n): int(at_end[n] or levels[-1, n]) for n in np.flatnonzero(grows)}

    def _follow(self, events: Events, holder: Integers, change: Integers, past_peak: int) -> None:
        line, allocates = self._line_of[holder], change > 0
        self.turnover += int(change @ allocates)
        if len(busy := np.flatnonzero(self._levels - change > self.peak // 2)):
            self.busy_until = int(events.time[self._positions[busy[-1]]])

        allocated = self._allocated + np.cumsum(allocates)
        self._allocated = int(allocated[-1])
        checkpoint = (allocated - allocates) * _CHECKPOINTS // self._allocations
        cell = np.minimum(checkpoint, _CHECKPOINTS) * self._gains.shape[1] + line
        np.add.at(self._gains.reshape(-1), cell, change)

        if past_peak:
            self._peak_line, self._given_back, self._moved_on = int(line[past_peak - 1]), 0, False
        if not self._moved_on:
            own = line[past_peak:] == self._peak_line
            elsewhere = allocates[past_peak:] & ~own
            self._moved_on = bool(elsewhere.any())
            until = int(elsewhere.argmax()) if self._moved_on else len(own)
            self._given_back -= int(change[past_peak:][:until][own[:until]].sum())
