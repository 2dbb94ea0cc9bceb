"""A record is an event with the live bytes and the RSS of its row. Records are rows of an array."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from memtrace._format.layout import Kind
from memtrace._read.events import Events, Integers

Records = Integers

# The columns. LEVEL is the space's live bytes after the event. RSS is -1 where it is unknown.
TIME, KIND, SPACE, SIZE, ID, ADDRESS, LEVEL, RSS = _COLUMNS = range(8)

MOST_SPACES = 256


def new_records(count: int = 0) -> Records:
    """Records of zeros, stored column by column."""
    return np.zeros((len(_COLUMNS), count), np.int64).T


def moves_in(records: Records, space: int) -> Integers:
    """The positions of the space's allocations and frees."""
    return np.flatnonzero((records[:, KIND] <= Kind.FREE) & (records[:, SPACE] == space))


class RecordQueue:
    """Gives a stream's records in portions of any size."""

    def __init__(self, batches: Iterable[Records]) -> None:
        self._batches = iter(batches)
        self._waiting = new_records()

    def ahead(self, least: int = 1) -> Records:
        """The next records, without taking them: at least `least`, unless the stream ends."""
        while len(self._waiting) < least and (batch := next(self._batches, None)) is not None:
            self._waiting = np.concatenate([self._waiting, batch]) if len(self._waiting) else batch
        return self._waiting

    def take(self, count: int) -> Records:
        """Removes and returns up to `count` records."""
        taken, self._waiting = np.split(self.ahead(count), [count])
        return taken


def merged(streams: list[Iterator[Records]]) -> Iterator[Records]:
    """Merges streams that are each sorted by time."""
    queues = list(map(RecordQueue, streams))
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
    """Turns records into events, and inserts an RSS event wherever the RSS has changed."""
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
