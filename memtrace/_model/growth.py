"""Finds the lines whose memory keeps growing."""

from __future__ import annotations

import re

import numpy as np

from memtrace._model.levels import widened
from memtrace._model.lines import Lines
from memtrace._native import count_allocations, sum_by_period
from memtrace._read.events import Integers
from memtrace._units import KIB, MIB

_PERIODS = 64
_LEAST_BYTES = MIB
_LEAST_REPEATS = 6
_COMPREHENSION = re.compile(r"[\[{(].*\bfor\b.+\bin\b")
_ASSIGNED_MAP = re.compile(r"^[\w.]+ *= *((list|tuple)\()?([\w.]+\.)?(star)?map\(")


class _History:
    """Each line's gain in each period of a run, by a clock that only allocations advance.

    The run's length is not known in advance, so periods are joined in pairs when they run out.
    """

    def __init__(self, by_bytes: bool) -> None:
        self._by_bytes = by_bytes
        self.clock = 0
        self.latest = np.zeros(0, np.int64)  # by line: the clock after its last allocation
        self._shift = 0  # a period lasts 2 ** shift
        self._gains = np.zeros((0, _PERIODS), np.int64)  # by line and period

    def add(self, line: Integers, change: Integers, lines: int) -> None:
        step = np.maximum(change, 0).sum() if self._by_bytes else np.count_nonzero(change > 0)
        start, self.clock = self.clock, min(self.clock + max(int(step), 0), 2**62)
        while self.clock > _PERIODS << self._shift:
            self._shift += 1
            joined = self._gains[:, ::2] + self._gains[:, 1::2]
            self._gains = np.hstack([joined, np.zeros_like(joined)])
        self._gains, self.latest = widened(self._gains, lines), widened(self.latest, lines)
        arrays = (line, change, self._gains, self.latest)
        sum_by_period(arrays, start, self.clock, self._shift, _PERIODS, self._by_bytes)

    def levels(self, line: int) -> tuple[Integers, int]:
        """What the line held as each period ended, and the period of its last allocation."""
        levels = np.cumsum(self._gains[line, : (self.clock - 1 >> self._shift) + 1])
        return levels, int(self.latest[line]) - 1 >> self._shift


class Growth:
    """Follows the lines of one space by the number of allocations, and by their bytes."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._by_count, self._by_bytes = _History(by_bytes=False), _History(by_bytes=True)
        self.allocations = np.zeros(0, np.int64)  # by stack
        self._taken = np.zeros(0, np.int64)  # likewise: their bytes
        self._bursts = np.zeros(0, np.int64)  # by line: how often it took over from another
        self._last_line = -1

    def add(self, stack: Integers, line: Integers, change: Integers) -> None:
        lines = int(line.max()) + 1
        for history in (self._by_count, self._by_bytes):
            history.add(line, change, lines)
        self.allocations = widened(self.allocations, len(self._lines.stacks))
        self._taken = widened(self._taken, len(self._lines.stacks))
        self._bursts = widened(self._bursts, lines)
        arrays = (stack, line, change, self.allocations, self._taken, self._bursts)
        self._last_line = count_allocations(arrays, self._last_line)

    def lines(self) -> dict[int, int]:
        """The growing lines, each with the most that it held at the end of a period."""
        growing = {}
        # Scalars, such as the 1 of np.ones, repeat more often than their line's arrays.
        repeats = (self.allocations >= _LEAST_REPEATS) & (self._taken >= KIB)
        for stack in np.flatnonzero(repeats).tolist():
            line = int(self._lines.line_of[stack])
            if line and line not in growing:
                growing[line] = self._growth_of(line)
            is_one_burst = growing.get(line) and self._bursts[line] == 1
            frames = self._lines.stacks[stack].own_frames if is_one_burst else []
            sources = (frame.source for frame in frames)
            if any(_COMPREHENSION.search(text) or _ASSIGNED_MAP.match(text) for text in sources):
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
