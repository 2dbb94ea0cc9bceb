"""Finds the lines whose memory keeps growing."""

from __future__ import annotations

import numpy as np

from memtrace._analysis.levels import widened
from memtrace._read.events import Integers
from memtrace._units import MIB

_PERIODS = 64
_LEAST_BYTES = MIB
_LEAST_ALLOCATIONS = 6


class Growth:
    """Each line's gain in each period of a run, whose clock is the number of allocations.

    The run's length is not known in advance, so periods are joined in pairs when they run out.
    """

    def __init__(self) -> None:
        self._clock = 0
        self._shift = 0  # a period is 2 ** shift allocations
        self._gains = np.zeros((0, _PERIODS), np.int64)  # by line and period
        self._allocations = np.zeros(0, np.int64)  # by line
        self._latest = np.zeros(0, np.int64)  # by line: the clock at its last allocation

    def add(self, line: Integers, change: Integers) -> None:
        allocates = change > 0
        clock = np.maximum(np.cumsum(allocates) + (self._clock - 1), 0)
        self._clock += int(np.count_nonzero(allocates))
        while self._clock > _PERIODS << self._shift:
            self._shift += 1
            joined = self._gains[:, ::2] + self._gains[:, 1::2]
            self._gains = np.hstack([joined, np.zeros_like(joined)])
        count = max(int(line.max()) + 1, len(self._latest))
        self._gains, self._latest = widened(self._gains, count), widened(self._latest, count)
        np.add.at(self._gains.reshape(-1), line * _PERIODS + (clock >> self._shift), change)
        allocating = line[allocates]
        self._allocations = widened(self._allocations, count) + np.bincount(allocating, None, count)
        self._latest[allocating] = clock[allocates]

    def lines(self) -> dict[int, int]:
        """The growing lines, each with the most that it held at the end of a period."""
        levels = np.cumsum(self._gains[:, : (self._clock - 1 >> self._shift) + 1], axis=1)
        highest = levels.max(axis=1, initial=0)
        candidates = (highest >= _LEAST_BYTES) & (self._allocations >= _LEAST_ALLOCATIONS)
        return {
            line: int(highest[line])
            for line in np.flatnonzero(candidates).tolist()
            if line and _grows(levels[line], int(self._latest[line]) >> self._shift)
        }


def _grows(levels: Integers, last_active: int) -> bool:
    """Whether the least that a line holds rose in each quarter of the time that it allocated."""
    first = int((levels > 0).argmax())
    active = levels[first : last_active + 1]
    if len(active) > 4 and 2 * active[-1] < active[-2]:  # dropped as its function returned
        active = active[:-1]
    if len(active) < 4 or 2 * len(active) < len(levels):
        return False
    floors = np.array([quarter.min() for quarter in np.array_split(active, 4)])
    gain = floors[-1] - floors[0]
    return bool(gain >= _LEAST_BYTES and np.diff(floors).min() * 8 >= gain)
