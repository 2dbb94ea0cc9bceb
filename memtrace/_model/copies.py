"""Copies: their totals by line and route, and the round trips among them."""

from __future__ import annotations

from collections import Counter

import numpy as np

from memtrace._format.layout import DIRECTIONS, SPACE_BITS, Kind
from memtrace._model.lines import Lines
from memtrace._read.events import Events, Integers
from memtrace._read.frames import Frame
from memtrace._struct import Struct

_UP, _DOWN = DIRECTIONS.index("HtoD"), DIRECTIONS.index("DtoH")
_MEMORIES = ("device", "managed", "pinned", "pageable")  # by space
_ROUTE_BITS = 10
_LEAST_TRIP_BYTES = 1024
_DOWNLOADS_REMEMBERED = 4096


class Copies(Struct):
    """All copies of one line along one route."""

    line: Frame
    call: str  # the library function that the line called, if that is written in Python
    direction: str
    memory: str  # at the host's end, where there is one
    device: int
    target_device: int
    count: int = 0
    bytes: int = 0
    timed_bytes: int = 0  # a killed process leaves its last copies untimed
    nanoseconds: int = 0

    @property
    def rate(self) -> float | None:
        """Bytes a second on the device."""
        return self.timed_bytes * 1e9 / self.nanoseconds if self.nanoseconds else None


class RoundTrip(Struct):
    """Downloads that were followed by an upload of the same size."""

    down: Frame
    up: Frame
    size: int
    count: int


def direction_of(copies: Events) -> Integers:
    return copies.address & 3


def duration_of(copies: Events) -> Integers:
    return copies.address >> _ROUTE_BITS


class CopyCollector:
    """Sums the copies, and pairs them."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._totals: dict[int, Copies] = {}
        self._downloads = Events.of([])  # the latest of each size, until that size goes up again
        self._trips: Counter[tuple[int, int, int]] = Counter()

    def add(self, events: Events) -> None:
        copies = events[(events.kind == Kind.COPY) | (events.kind == Kind.COPY_TIME)]
        if not len(copies):
            return
        route = copies.address & ((1 << _ROUTE_BITS) - 1)
        keys = (
            (self._lines.line_of[copies.id] << SPACE_BITS | copies.space) << 8 | copies.device
        ) << 10
        keys, first, group = np.unique(keys | route, return_index=True, return_inverse=True)
        issued = copies.kind == Kind.COPY
        sums = np.zeros((len(keys), 4), np.int64)
        terms = (issued, copies.size * issued, copies.size * ~issued, duration_of(copies))
        np.add.at(sums, group, np.stack(terms, axis=1))

        for key, at, (count, size, timed, time) in zip(keys, first, sums.tolist(), strict=True):
            if key not in self._totals:
                self._totals[key] = Copies(
                    self._lines.stacks[copies.id[at]].line,
                    self._lines.stacks[copies.id[at]].call,
                    DIRECTIONS[route[at] & 3],
                    _MEMORIES[copies.space[at] % len(_MEMORIES)],
                    int(copies.device[at]),
                    int(route[at] >> 2),
                )
            total = self._totals[key]
            total.count += count
            total.bytes += size
            total.timed_bytes += timed
            total.nanoseconds += time
        crosses = direction_of(copies) <= _DOWN
        self._find_trips(copies[issued & crosses & (copies.size >= _LEAST_TRIP_BYTES)])

    def _find_trips(self, copies: Events) -> None:
        """Goes by size alone: uploads leave from a staging buffer, so addresses never match."""
        copies = Events.joined([self._downloads, copies])
        copies = copies[np.argsort(copies.size, kind="stable")]
        direction, line = direction_of(copies), self._lines.line_of[copies.id]
        same_as_next = np.diff(copies.size, append=-1) == 0
        at = np.flatnonzero(same_as_next & (direction == _DOWN) & (np.roll(direction, -1) == _UP))
        columns = (line[at], line[at + 1], copies.size[at])
        self._trips.update(zip(*(column.tolist() for column in columns), strict=True))
        self._downloads = copies[~same_as_next & (direction == _DOWN)][-_DOWNLOADS_REMEMBERED:]

    def result(self) -> list[Copies]:
        """Most bytes first."""
        return sorted(self._totals.values(), key=lambda total: -total.bytes)

    def round_trips(self) -> list[RoundTrip]:
        lines = self._lines.frames
        trips = [
            RoundTrip(lines[down], lines[up], size, count)
            for (down, up, size), count in self._trips.items()
        ]
        return sorted(trips, key=lambda trip: -trip.size * trip.count)
