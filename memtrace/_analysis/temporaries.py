"""The part of a peak that its line gave back at once."""

from __future__ import annotations

import numpy as np

from memtrace._analysis.levels import Moves
from memtrace._read.events import Integers

_MOST_IN_AN_EXPRESSION = 5


class Temporaries:
    """Follows the line that made the peak, from there until another line allocates."""

    def __init__(self) -> None:
        self._line = 0
        self._given_back = self._blocks = self._freed_by_others = 0
        self._moved_on = True

    def add(self, line: Integers, moves: Moves) -> None:
        if cut := moves.to_peak:
            self._line, self._moved_on = int(line[cut - 1]), False
            self._given_back = self._blocks = self._freed_by_others = 0
        if self._moved_on:
            return
        others, change = line[cut:] != self._line, moves.change[cut:]
        elsewhere = (change > 0) & others
        self._moved_on = bool(elsewhere.any())
        until = int(elsewhere.argmax()) if self._moved_on else len(others)
        change, of_others = change[:until], change[:until][others[:until]]  # those are all frees
        self._freed_by_others -= int(of_others.sum())
        self._given_back -= int(change.sum() - of_others.sum())
        self._blocks += len(change) - 2 * int(np.count_nonzero(change > 0)) - len(of_others)

    def result(self, at_peak: Integers, allocations: Integers) -> dict[int, int]:
        """By line, as both arguments are."""
        held = int(at_peak[self._line])
        # Where all goes at once, along with much else, a function has returned its locals.
        with_others = 16 * self._freed_by_others > held and allocations[self._line] <= self._blocks
        with_much_else = self._blocks > _MOST_IN_AN_EXPRESSION or with_others
        if not self._line or self._given_back <= 0 or (self._given_back >= held and with_much_else):
            return {}
        return {self._line: min(self._given_back, held)}
