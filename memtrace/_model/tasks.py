"""The memory of Dask's tasks, by their names."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from memtrace._format.layout import LIVE
from memtrace._format.spaces import SPACES
from memtrace._model.accounts import Accounts
from memtrace._model.levels import Level
from memtrace._model.lines import Lines
from memtrace._read.events import Events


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
