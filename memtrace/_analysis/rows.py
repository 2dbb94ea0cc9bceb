"""The rows of the timelines, batch by batch, so that any length fits in little memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memtrace._format.layout import LIVE, Kind
from memtrace._read.events import Events, Integers


class Rows(NamedTuple):
    time: Integers
    size: Integers
    high_water: Integers
    process_high_water: Integers

    def at(self, which: Integers) -> Rows:
        return Rows(*(column[which] for column in self))


class Timelines:
    """Follows some spaces through the batches of one pass."""

    def __init__(self, spaces: list[int], ledger: int = LIVE) -> None:
        self._ledger = ledger
        self._level = dict.fromkeys(spaces, 0)
        self._high_water = dict.fromkeys(spaces, 0)
        self._rss = 0

    def all_rows(self, events: Events) -> Iterator[tuple[int, Integers, Rows]]:
        """For each space that has events here: its number, their positions, and a row for each."""
        readings = np.flatnonzero(events.kind == Kind.RSS)
        rss = np.concatenate([[self._rss], events.address[readings]])
        self._rss = int(rss[-1])
        for space in self._level:
            at = events.where(self._ledger, space)
            if not len(at):
                continue
            size = self._level[space] + np.cumsum(events.change(at))
            high = np.maximum(np.maximum.accumulate(size), self._high_water[space])
            self._level[space], self._high_water[space] = int(size[-1]), int(high[-1])
            rows_per_reading = np.diff(np.searchsorted(at, readings), prepend=0, append=len(at))
            yield space, at, Rows(events.time[at], size, high, np.repeat(rss, rows_per_reading))

    def rows(self, events: Events) -> Iterator[tuple[int, Rows]]:
        """The same, less the levels that a coarse trace only passes through on paper."""
        for space, at, rows in self.all_rows(events):
            if events.interim.any():
                rows = rows.at(np.flatnonzero(~events.interim[at]))
            yield space, rows


def joined(batches: list[Rows]) -> Rows:
    nothing = Rows(*np.zeros((4, 0), np.int64))
    return Rows(*(np.concatenate(column) for column in zip(nothing, *batches, strict=True)))
