"""Finds the lines whose memory keeps growing."""

from __future__ import annotations

import re

import numpy as np

from memtrace._analysis.levels import widened
from memtrace._analysis.lines import Lines
from memtrace._read.events import Integers, Mask
from memtrace._units import MIB

_PERIODS = 64
_LEAST_BYTES = MIB
_LEAST_REPEATS = 6
_COMPREHENSION = re.compile(r"[\[{(].*\bfor\b.+\bin\b")


class _History:
    """Each line's gain in each period of a run, by a clock that only allocations advance.

    The run's length is not known in advance, so periods are joined in pairs when they run out.
    """

    def __init__(self) -> None:
        self.clock = 0
        self.latest = np.zeros(0, np.int64)  # by line: the clock after its last allocation
        self._shift = 0  # a period lasts 2 ** shift
        self._gains = np.zeros((0, _PERIODS), np.int64)  # by line and period

    def add(
        self, line: Integers, change: Integers, allocates: Integers, step: Integers | Mask
    ) -> None:
        """`allocates` has the positions of the allocations, and `step` advances the clock."""
        clock = np.cumsum(step, dtype=np.int64) + self.clock
        self.clock = int(clock[-1])
        while self.clock > _PERIODS << self._shift:
            self._shift += 1
            joined = self._gains[:, ::2] + self._gains[:, 1::2]
            self._gains = np.hstack([joined, np.zeros_like(joined)])
        count = int(line.max()) + 1
        self._gains, self.latest = widened(self._gains, count), widened(self.latest, count)
        self.latest[line[allocates]] = clock[allocates]
        period = np.clip(clock - 1, 0, max(self.clock - 1, 0)) >> self._shift
        np.add.at(self._gains.reshape(-1), line * _PERIODS + period, change)

    def levels(self, line: int) -> tuple[Integers, int]:
        """What the line held as each period ended, and the period of its last allocation."""
        levels = np.cumsum(self._gains[line, : (self.clock - 1 >> self._shift) + 1])
        return levels, int(self.latest[line]) - 1 >> self._shift


class Growth:
    """Follows the lines of one space by the number of allocations, and by their bytes."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._by_count, self._by_bytes = _History(), _History()
        self._allocations = np.zeros(0, np.int64)  # by stack
        self._bursts = np.zeros(0, np.int64)  # by line: how often it took over from another
        self._last_line = -1

    def add(self, stack: Integers, line: Integers, change: Integers) -> None:
        rises = change > 0
        at = np.flatnonzero(rises)
        self._by_count.add(line, change, at, rises)
        self._by_bytes.add(line, change, at, change * rises)
        if len(at):
            allocating = line[at]
            starts = allocating[np.diff(allocating, prepend=self._last_line) != 0]
            self._last_line = int(allocating[-1])
            self._allocations = _tallied(self._allocations, stack[at])
            self._bursts = _tallied(self._bursts, starts)

    def lines(self) -> dict[int, int]:
        """The growing lines, each with the most that it held at the end of a period."""
        growing = {}
        for stack in np.flatnonzero(self._allocations >= _LEAST_REPEATS).tolist():
            line = int(self._lines.line_of[stack])
            if line and line not in growing:
                growing[line] = self._growth_of(line)
            frames = self._lines.stacks[stack].own_frames
            if self._bursts[line] == 1 and any(_COMPREHENSION.search(f.source) for f in frames):
                growing[line] = 0  # it builds one collection, of a length that was meant
        return {line: size for line, size in growing.items() if size}

    def _growth_of(self, line: int) -> int:
        levels, last_active = self._by_count.levels(line)
        if _rises(levels, last_active):
            return int(levels.max())
        # Many small allocations may hide a few large ones. But large ones that come first, and
        # stay while the small ones go on, are the program's input.
        by_bytes = self._by_bytes.levels(line)
        highest = int(by_bytes[0].max())
        is_input = (
            2 * last_active < len(levels) and 2 * levels[last_active + 1 :][:1].sum() > highest
        )
        return highest if not is_input and _rises(*by_bytes) else 0


def _tallied(counts: Integers, numbers: Integers) -> Integers:
    more = np.bincount(numbers, minlength=len(counts))
    return widened(counts, len(more)) + more


def _rises(levels: Integers, last_active: int) -> bool:
    """Whether the least that a line holds rose in each quarter, until that was dropped."""
    if levels.max() < _LEAST_BYTES:
        return False
    active = levels[(levels > 0).argmax() : last_active + 1]
    if 2 * len(active) < len(levels):
        return False
    highest = np.maximum.accumulate(active)
    dropped = (8 * active < highest) & (2 * highest > highest[-1])
    rise = active[: dropped.argmax()] if dropped.any() else active
    if len(rise) < 4 or 4 * len(rise) < len(levels):
        return False
    floors = np.array([quarter.min() for quarter in np.array_split(rise, 4)])
    gain = floors[-1] - floors[0]
    return bool(gain >= _LEAST_BYTES and np.diff(floors).min() * 8 >= gain)
