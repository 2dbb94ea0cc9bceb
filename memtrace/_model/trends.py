"""How a running process has moved: a small history of each space, and how fast its lines grow."""

from __future__ import annotations

from collections import defaultdict, deque

import numpy as np

from memtrace._format.layout import LIVE
from memtrace._model.analysis import Analysis
from memtrace._model.levels import Moves, widened
from memtrace._model.usage import SpaceUsage
from memtrace._read.events import NANOSECOND, Events, Integers
from memtrace._read.frames import Frame
from memtrace._units import MIB

_BUCKETS = 32
_SAMPLES = 10
_LEAST_RISES = 3


class _History:
    """The highest and the last level in each bucket of time. Buckets double when they run out."""

    def __init__(self) -> None:
        self._shift = 20
        self._highest, self._last = np.full((2, _BUCKETS), -1, np.int64)  # -1 without events

    def add(self, time: Integers, moves: Moves) -> None:
        self._reach(int(time.max()))
        np.maximum.at(self._highest, time >> self._shift, moves.levels)
        self._last[time >> self._shift] = moves.levels

    def _reach(self, time: int) -> None:
        while time >> self._shift >= _BUCKETS:
            self._shift += 1
            highest = np.maximum(self._highest[::2], self._highest[1::2])
            last = np.where(self._last[1::2] < 0, self._last[::2], self._last[1::2])
            self._highest, self._last = np.pad(
                [highest, last], ((0, 0), (0, len(last))), constant_values=-1
            )

    def levels(self, until: int) -> list[int]:
        self._reach(until)
        levels, carried = [], 0
        for highest, last in zip(self._highest.tolist(), self._last.tolist(), strict=True):
            levels.append(max(highest, carried))
            carried = carried if last < 0 else last
        return levels[: (until >> self._shift) + 1]


class Trends:
    """Observes an analysis as it reads."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._histories: dict[str, _History] = defaultdict(_History)
        self._samples: dict[str, deque[tuple[int, Integers]]] = defaultdict(
            lambda: deque(maxlen=_SAMPLES)
        )

    def add(self, events: Events) -> None:
        accounts, names = self._analysis.accounts, self._analysis.recording.space_names
        for space in accounts.spaces():
            if len((moves := accounts.of(LIVE, space).moves).positions):
                self._histories[names[space]].add(events.time[moves.positions], moves)

    def sample(self, time: int) -> None:
        """Notes what each line holds now."""
        accounts, names = self._analysis.accounts, self._analysis.recording.space_names
        for space in accounts.spaces():
            held = self._analysis.lines.by_line(accounts.of(LIVE, space).held)
            self._samples[names[space]].append((time, held))

    def history(self, space: str, until: int) -> list[int]:
        """The highest level in each of up to 32 equal parts of the run."""
        return self._histories[space].levels(until)

    def rates(self, space: SpaceUsage) -> dict[Frame, float]:
        """Bytes a second over the latest samples, of the lines that grow."""
        lines, samples = self._analysis.lines, self._samples[space.name]
        if len(samples) < 2:  # then over the whole run
            seconds = max(lines.recording.duration, 1) * NANOSECOND
            return {line: size / seconds for line, size in space.growing.items()}
        held = np.array([widened(by_line, len(lines.frames)) for _, by_line in samples])
        steps, gain = np.diff(held, axis=0), held[-1] - held[0]
        rises = (steps.min(axis=0) >= 0) & ((steps > 0).sum(axis=0) >= _LEAST_RISES) & (gain >= MIB)
        rises[[lines.number(line) for line in space.growing]] = True
        seconds = max(samples[-1][0] - samples[0][0], 1) * NANOSECOND
        return {lines.frames[n]: gain[n] / seconds for n in np.flatnonzero(rises & (gain > 0)) if n}
