"""Replays a space's history with changes made, and picks the changes that lower its peak.

The history is a row of points, at which alone the level can rise. A block is live from the point
`start` up to, and without, the point `end`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from memtrace._read.events import Integers

_MAX_STEPS = 24
_TRIED_AT_EACH_STEP = 8


@dataclass(eq=False)
class Change:
    """One edit of the program: some blocks come later or go sooner."""

    blocks: Integers  # no block twice
    start: Integers
    end: Integers
    copy_size: Integers | int = 0  # of a copy that each block leaves, for as long as that lived
    place: object = None  # changes with the same place, other than None, are listed together
    excludes: set[Change] = field(default_factory=set)  # those that cannot be made with it


@dataclass
class Replay:
    """The level at each point, and each block's size and life, as they were recorded."""

    levels: Integers
    size: Integers
    start: Integers
    end: Integers

    def lives_with(self, changes: Sequence[Change]) -> tuple[Integers, Integers]:
        """Each block's start and end, with these changes made."""
        start, end = self.start.copy(), self.end.copy()
        for change in changes:
            start[change.blocks] = np.maximum(start[change.blocks], change.start)
            end[change.blocks] = np.minimum(end[change.blocks], change.end)
        return start, np.maximum(start, end)

    def levels_with(self, changes: Sequence[Change]) -> Integers:
        """The level at each point, with these changes made."""
        steps = np.zeros(len(self.levels) + 1, np.int64)

        def add(size: Integers | int, start: Integers, end: Integers) -> None:
            np.add.at(steps, start, size)
            np.subtract.at(steps, end, size)

        start, end = self.lives_with(changes)
        moved = np.flatnonzero((start != self.start) | (end != self.end))
        add(-self.size[moved], self.start[moved], self.end[moved])
        add(self.size[moved], start[moved], end[moved])
        for change in changes:
            if np.any(change.copy_size):
                add(change.copy_size, self.start[change.blocks], self.end[change.blocks])
        levels: Integers = self.levels + np.cumsum(steps[:-1])
        return levels

    def peak_with(self, changes: Sequence[Change]) -> int:
        """The highest level, with these changes made."""
        return int(self.levels_with(changes).max(initial=0))

    def most_freed_by(self, change: Change) -> int:
        """The most bytes that this change alone takes away at one point."""
        return int((self.levels - self.levels_with([change])).max(initial=0))

    def plan(self, changes: Sequence[Change], least: int) -> list[tuple[Change, int]]:
        """The changes worth making, in order, each with the peak after it and those before it.

        The peak may stand in several places, so a change can need a later one to lower it. Of two
        that do equally well, the earlier in `changes` is taken.
        """
        chosen = self._descend(changes, least)
        floor = self.peak_with(chosen)
        for change in reversed(chosen.copy()):
            rest = [other for other in chosen if other is not change]
            if self.peak_with(rest) < floor + least:
                chosen = rest
        for change in changes:
            mates = [at for at, other in enumerate(chosen) if other.place == change.place]
            is_open = mates and change.place is not None and _can_join(change, chosen)
            if is_open and self.most_freed_by(change) >= least:
                chosen.insert(mates[-1] + 1, change)
        return [(change, self.peak_with(chosen[: at + 1])) for at, change in enumerate(chosen)]

    def _descend(self, changes: Sequence[Change], least: int) -> list[Change]:
        """Lowers the highest point again and again, until no change takes enough from it."""
        chosen: list[Change] = []
        while len(self.levels) and len(chosen) < _MAX_STEPS:
            top = int(self.levels_with(chosen).argmax())
            start, end = self.lives_with(chosen)
            size_at_top = np.where((start <= top) & (top < end), self.size, 0)
            relief = {
                change: size_at_top[change.blocks[(change.start > top) | (change.end <= top)]].sum()
                for change in changes
                if _can_join(change, chosen)
            }
            ranked = sorted((c for c in relief if relief[c] >= least), key=lambda c: -relief[c])
            peaks = {c: self.peak_with([*chosen, c]) for c in ranked[:_TRIED_AT_EACH_STEP]}
            best = min(peaks, key=peaks.__getitem__, default=None)
            if best is None or peaks[best] > self.peak_with(chosen):
                break
            chosen.append(best)
        return chosen


def _can_join(change: Change, chosen: list[Change]) -> bool:
    return not any(
        change is other or change in other.excludes or other in change.excludes for other in chosen
    )
