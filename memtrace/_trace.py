"""The public face of reading."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memtrace._errors import MemtraceError, missing_extra
from memtrace._format.layout import Kind
from memtrace._format.spaces import find_space
from memtrace._jobs.files import open_one
from memtrace._model.timelines import Timelines, joined
from memtrace._read.reader import Reader


@dataclass(frozen=True, eq=False)
class Timeline:
    """One row for each allocation or free, in seconds and bytes."""

    time: NDArray[np.float64]
    size: NDArray[np.int64]
    high_water: NDArray[np.int64]
    process_high_water: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.time)

    def to_pandas(self) -> Any:
        """A DataFrame with the same four columns."""
        try:
            import pandas
        except ImportError:
            raise missing_extra("to_pandas()", "pandas", "pandas") from None
        return pandas.DataFrame(vars(self))


class Trace:
    """One process's memory history. `memtrace.read()` makes it."""

    def __init__(self, reader: Reader) -> None:
        used: set[int] = set()
        for events in reader.read():
            moves = (events.kind == Kind.ALLOCATE) | (events.kind == Kind.FREE)
            used.update(np.flatnonzero(np.bincount(events.space[moves])).tolist())
        self._reader = reader
        recording = self._recording = reader.recording
        self.host = recording.process.host
        self.pid = recording.process.pid
        self.rank = recording.process.rank
        self.complete = recording.complete
        self.warnings = [warning.text for warning in recording.warnings]
        self.spaces = [recording.space_names[space] for space in sorted(used)]

    def __repr__(self) -> str:
        return f"<memtrace.Trace {self._recording.stem} with {', '.join(self.spaces) or 'nothing'}>"

    def timeline(self, space: str) -> Timeline:
        """The timeline of one space, by its name in any case."""
        if str(space).lower() not in map(str.lower, self.spaces):
            used = ", ".join(self.spaces) or "none"
            raise MemtraceError(f"{self._recording.stem} has no space {space!r}; it has {used}")
        timelines = Timelines([find_space(space, self._recording.space_names)])
        batches = self._reader.reread()
        time, *sizes = joined([rows for events in batches for _, rows in timelines.rows(events)])
        return Timeline(time / 1e9, *sizes)


def read(path: str | os.PathLike[str]) -> Trace:
    """Reads a trace, a Kokkos text file, or a folder with the files of one process."""
    return Trace(open_one(path))
