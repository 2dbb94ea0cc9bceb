"""The part of a peak that its line gave back at once."""

from __future__ import annotations

import numpy as np

from memtrace._analysis.levels import Moves, widened
from memtrace._read.events import Integers

_MOST_IN_AN_EXPRESSION = 5


class Temporaries:
    """Follows the line that made the peak, from there until another line allocates."""

    def __init__(self) -> None:
        self._line = 0
        self._given_back = self._blocks = self._freed_by_others = 0
        self._moved_on = True
        self._has_freed = np.zeros(0, np.int64)  # by line
        self._is_habit = False  # whether the line had freed blocks before the peak

    def add(self, line: Integers, moves: Moves) -> None:
        self._has_freed = widened(self._has_freed, int(line.max()) + 1)
        frees, cut = moves.change < 0, moves.to_peak
        if cut:
            self._has_freed[line[:cut][frees[:cut]]] = 1
            self._is_habit = bool(self._has_freed[line[cut - 1]])
            self._line, self._moved_on = int(line[cut - 1]), False
            self._given_back = self._blocks = self._freed_by_others = 0
        self._has_freed[line[cut:][frees[cut:]]] = 1
        if self._moved_on:
            return
        own, change = line[cut:] == self._line, moves.change[cut:]
        elsewhere = (change > 0) & ~own
        self._moved_on = bool(elsewhere.any())
        until = int(elsewhere.argmax()) if self._moved_on else len(own)
        own, change = own[:until], change[:until]
        self._given_back -= int(change[own].sum())
        self._blocks -= int(np.sign(change[own]).sum())
        self._freed_by_others -= int(change[~own].sum())

    def result(self, at_peak: Integers) -> dict[int, int]:
        """By line, as `at_peak` is."""
        held = int(at_peak[self._line])
        # Where all goes at once, along with much else, a function has returned its locals.
        with_others = 16 * self._freed_by_others > held and not self._is_habit
        with_much_else = self._blocks > _MOST_IN_AN_EXPRESSION or with_others
        if not self._line or self._given_back <= 0 or (self._given_back >= held and with_much_else):
            return {}
        return {self._line: min(self._given_back, held)}
