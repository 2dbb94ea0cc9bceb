"""The parts of a run that the program has named: regions, and Dask's tasks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from memtrace._format.layout import LIVE, Kind
from memtrace._format.spaces import SPACES
from memtrace._model.levels import Accounts, Level
from memtrace._model.lines import Lines
from memtrace._read.events import Events, signed
from memtrace._read.reader import Reader


@dataclass(frozen=True)
class Region:
    """All visits to the regions of one name."""

    name: str
    visits: int
    unfinished: int  # visits that the trace ends within
    peak: dict[str, int]  # by space: the highest of any visit
    retained: dict[str, int]  # by space: the sum of all visits


class RegionCollector:
    """Sums the visits by name and space."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._entered = self._left = np.zeros(0, np.int64)
        self._peak = self._retained = np.zeros((0, 0), np.int64)

    def add(self, events: Events) -> None:
        """Takes in the next batch."""
        if not self._reader.region_names:
            return
        shape = (len(self._reader.region_names) + 1, len(self._reader.recording.space_names))
        if shape != self._peak.shape:
            more = [(0, new - old) for new, old in zip(shape, self._peak.shape, strict=True)]
            self._peak, self._retained = np.pad(self._peak, more), np.pad(self._retained, more)
            self._entered, self._left = np.pad(self._entered, more[0]), np.pad(self._left, more[0])
        np.add.at(self._entered, events.id[events.kind == Kind.REGION_ENTER], 1)
        np.add.at(self._left, events.id[events.kind == Kind.REGION_EXIT], 1)
        use = events[events.kind == Kind.REGION_USE]
        np.maximum.at(self._peak, (use.id, use.space), use.size)
        np.add.at(self._retained, (use.id, use.space), signed(use.address))

    def result(self) -> list[Region]:
        """Highest peak first."""
        regions, names = [], self._reader.recording.space_names
        for number, name in enumerate(self._reader.region_names, 1):
            peak, retained = self._peak[number], self._retained[number]
            spaces = np.flatnonzero(peak | retained).tolist()
            regions.append(
                Region(
                    name,
                    visits=int(self._entered[number]),
                    unfinished=int(self._entered[number] - self._left[number]),
                    peak={names[space]: int(peak[space]) for space in spaces},
                    retained={names[space]: int(retained[space]) for space in spaces},
                )
            )
        return sorted(regions, key=lambda region: -max(region.peak.values(), default=0))


class Visit(NamedTuple):
    """One stay in a region."""

    name: str
    start: int
    end: int
    lane: int  # the lowest that no visit under way had: its depth, if regions nest


def visits_of(reader: Reader) -> Iterator[Visit]:
    """In the order of their ends. Those still open end with the trace."""
    if not reader.region_names:
        return
    under_way: dict[int, Visit] = {}
    for events in reader.reread():
        marks = events[(events.kind == Kind.REGION_ENTER) | (events.kind == Kind.REGION_EXIT)]
        columns = (marks.kind, marks.id, marks.address, marks.time)
        for kind, name, visit, time in zip(*(column.tolist() for column in columns), strict=True):
            if kind == Kind.REGION_ENTER:
                taken = {other.lane for other in under_way.values()}
                lane = next(lane for lane in range(len(taken) + 1) if lane not in taken)
                name = reader.region_names[name - 1]
                under_way[visit] = Visit(name, time, reader.recording.duration, lane)
            elif visit in under_way:
                yield under_way.pop(visit)._replace(end=time)
    yield from under_way.values()


class Task(NamedTuple):
    """What all tasks of one name allocated in one space."""

    name: str
    space: str
    peak: int
    live: int


class TaskCollector:
    """Keeps a level for each task and space."""

    def __init__(self, accounts: Accounts, lines: Lines) -> None:
        self._accounts, self._lines = accounts, lines
        self._levels: dict[tuple[int, int], Level] = defaultdict(Level)

    def add(self, events: Events) -> None:
        """Takes in the next batch."""
        for space in self._accounts.spaces() if len(self._lines.tasks) > 1 else ():
            at = self._accounts.of(LIVE, space).moves.positions
            task_of = self._lines.task_of[events.id[at]]
            for task in np.unique(task_of[task_of > 0]).tolist():
                self._levels[task, space].add(events, at[task_of == task])

    def result(self) -> list[Task]:
        """Highest peak first."""
        names = list(self._lines.tasks)
        tasks = [Task(names[t], SPACES[s], x.peak, x.now) for (t, s), x in self._levels.items()]
        return sorted(tasks, key=lambda task: -task.peak)
