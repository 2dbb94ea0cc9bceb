"""Timelines thinned for display. Each bucket keeps its first, highest, lowest and last row."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from memtrace._format.layout import LIVE
from memtrace._model.analysis import Analysis
from memtrace._model.timelines import Rows, Timelines, joined
from memtrace._read.events import Integers

ROWS_IN_A_BUCKET = 4


class Buckets:
    """Cuts a timeline by time and by count, so that both a burst and a long calm keep their shape.

    Where the rows are few enough to keep, each has a bucket of its own. One also ends at each cut.
    """

    def __init__(self, count: int, rows: int, duration: int, cuts: Sequence[int] = ()) -> None:
        self._width, self._cuts = 2 * duration // count + 1, np.sort(cuts)
        self._length = 1 if rows <= ROWS_IN_A_BUCKET * count else 2 * rows // count
        self._seen = 0

    def of(self, time: Integers) -> Integers:
        """The bucket of each of the next rows."""
        self._seen += len(time)
        by_count = np.arange(self._seen - len(time), self._seen) // self._length
        by_cuts = np.searchsorted(self._cuts, time) if len(self._cuts) else 0
        return by_count + time // self._width + by_cuts


def rows_to_keep(bucket: Integers, size: Integers) -> Integers:
    """Positions, in order."""
    if not len(bucket):
        return np.arange(0)
    starts = np.flatnonzero(np.diff(bucket, prepend=-1))
    lengths = np.diff(starts, append=len(bucket))
    kept = [starts, starts + lengths - 1]
    for extreme in (np.maximum, np.minimum):
        matches = np.flatnonzero(size == np.repeat(extreme.reduceat(size, starts), lengths))
        kept.append(matches[np.searchsorted(matches, starts)])
    return np.unique(np.concatenate(kept))


def curves_of(analysis: Analysis, count: int, ledger: int = LIVE) -> dict[int, Rows]:
    """By space, in so many buckets."""
    accounts, duration = analysis.accounts, analysis.recording.duration
    spaces = accounts.spaces()
    timelines = Timelines(spaces, ledger)
    buckets = {s: Buckets(count, accounts.of(ledger, s).changes, duration) for s in spaces}
    batches: dict[int, list[Rows]] = {space: [] for space in spaces}
    for events in analysis.reader.reread():
        for space, rows in timelines.rows(events):
            batches[space].append(rows.at(rows_to_keep(buckets[space].of(rows.time), rows.size)))
    return {space: joined(rows) for space, rows in batches.items()}
