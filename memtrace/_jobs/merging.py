"""The peak of the sum of many timelines, in little memory: they wait in a temporary file."""

from __future__ import annotations

import itertools
import os
import tempfile
from typing import NamedTuple

import numpy as np

from memtrace._read.events import Integers

_MARK_EVERY = 256
_MARKS_IN_A_WINDOW = 2048
_STEP_BYTES = 16


class Steps(NamedTuple):
    """Where a series of times and changes, sorted by time, lies in the file."""

    offset: int
    length: int
    marks: Integers  # every 256th time
    end: int
    added: int  # the sum of the changes that are positive


class StepFile:
    """Holds the series, and sums them a window of time at once."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as this object

    def close(self) -> None:
        """Deletes the temporary file."""
        self._file.close()

    def add(self, time: Integers, change: Integers) -> Steps:
        """Stores a series of changes in the order of their times."""
        marks, added = time[::_MARK_EVERY].copy(), int(change.clip(0).sum())
        steps = Steps(self._file.tell(), len(time), marks, int(time[-1]), added)
        self._file.write(np.stack([time, change], axis=1).data)
        return steps

    def peak_of_sum(self, series: list[Steps]) -> int:
        """The highest level that the sum of these series reaches."""
        self._file.flush()
        marks = np.sort(np.concatenate([steps.marks for steps in series]))
        edges = [*np.unique(marks[::_MARKS_IN_A_WINDOW]).tolist(), 2**63 - 1]
        level = peak = 0
        for start, stop in itertools.pairwise(edges):
            within = [s for s in series if s.marks[0] < stop and s.end >= start]
            time, change = np.concatenate([self._read(s, start, stop) for s in within]).T
            levels = level + np.cumsum(change[np.argsort(time, kind="stable")])
            level, peak = int(levels[-1]), int(levels.max(initial=peak))
        return peak

    def _read(self, steps: Steps, start: int, stop: int) -> Integers:
        first = max(int(np.searchsorted(steps.marks, start)) - 1, 0) * _MARK_EVERY
        last = min(int(np.searchsorted(steps.marks, stop)) * _MARK_EVERY, steps.length)
        offset = steps.offset + first * _STEP_BYTES
        data = os.pread(self._file.fileno(), (last - first) * _STEP_BYTES, offset)
        rows = np.frombuffer(data, np.int64).reshape(-1, 2)
        return rows[np.searchsorted(rows[:, 0], start) : np.searchsorted(rows[:, 0], stop)]
