"""The rows of the timelines, batch by batch, so that any length fits in little memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memtrace._format.layout import LIVE, Kind
from memtrace._model.levels import Level
from memtrace._read.events import Events, Integers


class Rows(NamedTuple):
    """The four columns of a .memspace_usage file, in nanoseconds and bytes."""

    time: Integers
    size: Integers
    high_water: Integers
    process_high_water: Integers

    def at(self, which: Integers) -> Rows:
        """The rows at these positions."""
        return Rows(*(column[which] for column in self))


class Timelines:
    """Follows some spaces through the batches of one pass."""

    def __init__(self, spaces: list[int], ledger: int = LIVE) -> None:
        self._spaces, self._ledger = spaces, ledger
        self._levels: dict[int, Level] = defaultdict(Level)
        self._rss = 0

    def all_rows(self, events: Events) -> Iterator[tuple[int, Integers, Rows]]:
        """For each space that has events here: its number, their positions, and a row for each."""
        readings = np.flatnonzero(events.kind == Kind.RSS)
        rss = np.concatenate([[self._rss], events.address[readings]])
        self._rss = int(rss[-1])
        for space in self._spaces:
            if len(at := events.where(self._ledger, space)):
                peak = self._levels[space].peak
                size = self._levels[space].add(events, at).levels
                high = np.maximum(np.maximum.accumulate(size), peak)
                per_reading = np.diff(np.searchsorted(at, readings), prepend=0, append=len(at))
                yield space, at, Rows(events.time[at], size, high, np.repeat(rss, per_reading))

    def rows(self, events: Events) -> Iterator[tuple[int, Rows]]:
        """The same, less the partial sums of a coarse trace."""
        for space, at, rows in self.all_rows(events):
            if events.partial.any():
                rows = rows.at(np.flatnonzero(~events.partial[at]))
            yield space, rows


def joined(batches: list[Rows]) -> Rows:
    """The rows of all batches as one table."""
    nothing = Rows(*np.zeros((4, 0), np.int64))
    return Rows(*(np.concatenate(column) for column in zip(nothing, *batches, strict=True)))
