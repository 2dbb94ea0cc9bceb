"""Records: events that still carry what else their rows said. Each is a row of an array."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from memtrace._format.layout import Kind
from memtrace._read.events import Events, Integers

Records = Integers

# The columns, as in native/parser.h. LEVEL is the space's live bytes; RSS is -1 where unknown.
TIME, KIND, SPACE, SIZE, ID, ADDRESS, LEVEL, RSS = COLUMNS = range(8)


def records_of(data: bytearray) -> Records:
    return np.frombuffer(data, np.int64).reshape(len(COLUMNS), -1).T


def moves_in(records: Records, space: int) -> Integers:
    """The positions of the space's allocations and frees."""
    return np.flatnonzero((records[:, KIND] <= Kind.FREE) & (records[:, SPACE] == space))


class Queue:
    """Hands out a stream's records in any portions."""

    def __init__(self, batches: Iterable[Records]) -> None:
        self._batches = iter(batches)
        self._waiting = records_of(bytearray())

    def ahead(self, least: int = 1) -> Records:
        """The next records: at least so many, unless the stream ends before."""
        while len(self._waiting) < least and (batch := next(self._batches, None)) is not None:
            self._waiting = np.concatenate([self._waiting, batch]) if len(self._waiting) else batch
        return self._waiting

    def take(self, count: int) -> Records:
        taken, self._waiting = np.split(self.ahead(count), [count])
        return taken


def merged(streams: list[Iterator[Records]]) -> Iterator[Records]:
    """In the order of time, as each stream is."""
    queues = list(map(Queue, streams))
    while queues := [queue for queue in queues if len(queue.ahead())]:
        times = [queue.ahead()[:, TIME] for queue in queues]
        until = min(time[-1] for time in times)
        counts = [int(np.searchsorted(time, until, "right")) for time in times]
        parts = [queue.take(count) for queue, count in zip(queues, counts, strict=True) if count]
        if len(parts) == 1:
            yield parts[0]
        else:
            records = np.concatenate(parts)
            yield records.take(np.argsort(records[:, TIME], kind="stable"), axis=0)


def events_of(batches: Iterable[Records]) -> Iterator[Events]:
    """Each record's event, after a reading of the RSS where that has changed."""
    latest = -1
    for records in batches:
        columns, rss = records.T, records[:, RSS]
        known = np.flatnonzero(rss >= 0)
        if len(changed := known[np.diff(rss[known], prepend=latest) != 0]):
            latest = rss[changed[-1]]
            columns = columns.repeat(np.bincount(changed, None, len(rss)) + 1, axis=1)
            readings = changed + np.arange(len(changed))
            columns[KIND, readings], columns[ADDRESS, readings] = Kind.RSS, rss[changed]
            columns[SIZE, readings] = columns[ID, readings] = 0
        time, kind, space, size, number, address = map(np.ascontiguousarray, columns[:LEVEL])
        yield replace(
            Events.of(kind, space=space), time=time, size=size, id=number, address=address
        )
