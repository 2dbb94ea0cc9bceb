"""Follows the traces of a running process or job, reading only what is new."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from memtrace._errors import MemtraceError
from memtrace._format.layout import LIVE
from memtrace._format.names import TRACE_SUFFIX
from memtrace._jobs.jobs import runs_of
from memtrace._model.analysis import Analysis
from memtrace._model.growth import by_line
from memtrace._model.lines import Blame
from memtrace._model.model import Model
from memtrace._model.usage import SpaceUsage
from memtrace._read.events import NANOSECOND, Events, Integers
from memtrace._read.frames import Frame
from memtrace._read.peek import Peek
from memtrace._read.trace_file import NotArrivedError, TraceFile
from memtrace._read.warnings import not_read

_BUCKETS = 32
_GRACE_SECONDS = 3  # for a file that is being made, and for ranks that have yet to allocate
_ARRIVAL_SECONDS = 600  # for the first page from another host; Linux writes pages out within 35


@dataclass(frozen=True)
class Status:
    """One process at one moment."""

    model: Model
    age: int  # nanoseconds
    histories: dict[str, list[int]]  # by space
    rates: dict[str, dict[Frame, float]]  # by space: the bytes a second of the growing lines
    levelled_off: dict[str, list[Frame]]  # by space: lines that grew at the previous refresh only


class _Sparkline:
    """The highest and the last level in each bucket of time. Buckets double when they run out."""

    def __init__(self) -> None:
        self._shift = 20
        self._highest, self._last = np.full((2, _BUCKETS), -1, np.int64)  # -1 without events

    def add(self, time: Integers, levels: Integers) -> None:
        self._reach(int(time.max()))
        np.maximum.at(self._highest, time >> self._shift, levels)
        self._last[time >> self._shift] = levels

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


class _Followed:
    """One trace, and its analysis so far."""

    def __init__(self, path: Path, blame: Blame) -> None:
        self._analysis = Analysis(TraceFile(path, is_live=True), blame)
        self._sparklines: dict[str, _Sparkline] = defaultdict(_Sparkline)
        self.recording, self.process = self._analysis.recording, self._analysis.recording.process
        peek = Peek(str(path))
        self.recording.running, self.is_remote = peek.is_running(), peek.is_from_another_host
        self.recording.may_be_running = self.is_remote and not (peek.is_closed or peek.fate)
        self._status: Status | None = None

    def status(self) -> Status:
        if self._status and not self._status.model.recording.may_go_on:
            return self._status
        try:
            self._analysis.read(self._observe)
        except MemtraceError as error:  # the recorder makes a deleted trace again
            self.recording.running = _is_alive(self.process.pid, self)
            self.recording.may_be_running = self.is_remote
            self.recording.warnings, self.recording.why_incomplete = [not_read(error)], str(error)
        model, age = self._analysis.model(may_reread=False), self.recording.duration
        if self.recording.running and self.process.start:
            age = max(age, time.time_ns() - self.process.start)
        histories = {name: self._sparklines[name].levels(age) for name in model.spaces}
        rates = {name: _rates(space, age) for name, space in model.spaces.items()}
        before = self._status.rates if self._status else {}
        levelled_off = {
            name: [line for line in before.get(name, ()) if line not in by_line(space.growing)]
            for name, space in model.spaces.items()
        }
        self._status = Status(model, age, histories, rates, levelled_off)
        return self._status

    def _observe(self, events: Events) -> None:
        accounts, names = self._analysis.accounts, self.recording.space_names
        for space in accounts.spaces():
            if len((moves := accounts.of(LIVE, space).moves).positions):
                self._sparklines[names[space]].add(events.time[moves.positions], moves.levels)


def _rates(space: SpaceUsage, age: int) -> dict[Frame, float]:
    rates: dict[Frame, float] = defaultdict(float)
    for growth in space.growing:
        if not growth.is_released:
            rates[growth.line] += growth.bytes / (max(age - growth.since, 1) * NANOSECOND)
    return dict(rates)


def _is_alive(pid: int | None, followed: _Followed) -> bool:
    """Whether a process of this host that is at least as old as the trace still runs."""
    if pid and followed.process.host == os.uname().nodename:
        with suppress(psutil.Error):
            found = psutil.Process(pid)
            is_old = found.create_time() <= (followed.process.start or 0) / 1e9 + 1
            return is_old and found.status() != psutil.STATUS_ZOMBIE
    return False


def _awaits_remote_leader(run: list[_Followed]) -> bool:
    """A first process that has no trace shows its end only by marking those of its children."""
    if not all(f.is_remote and f.process.is_child and f.process.rank is None for f in run):
        return False
    with suppress(MemtraceError, OSError):
        return not any(Peek(str(followed.recording.paths[0])).fate for followed in run)
    return False


def _age(path: Path) -> float:
    """The seconds since the file was changed; 0 if it has just gone."""
    try:
        return time.time() - path.stat().st_mtime
    except OSError:
        return 0


class Follower:
    """Of the traces there at first it takes the running runs, or else the latest; then all new."""

    def __init__(self, path: str, blame: Blame) -> None:
        self._path, self._blame = Path(path), blame
        self._seen: set[Path] = set()
        self._followed: list[_Followed] = []
        self._unreadable: dict[Path, tuple[float, str]] = {}  # since when, and why
        self._on_their_way: set[Path] = set()  # from another host
        self._last_sign_of_life = -float("inf")
        runs = runs_of(self._new_traces())
        running = [run for run in runs if any(followed.recording.running for followed in run)]
        latest = sorted(runs, key=lambda run: run[-1].process.start or 0)[-1:]
        # Of the runs on other hosts that have no end, the older ones are likely long dead.
        unsure = [run for run in latest if any(f.recording.may_be_running for f in run)]
        taken = running + [run for run in unsure if run not in running]
        if not (taken or self._on_their_way):
            taken = latest
        self._followed = [followed for run in taken for followed in run]

    def refresh(self) -> list[Status]:
        """Empty as long as there is no trace."""
        self._followed += self._new_traces()
        statuses = [followed.status() for followed in self._followed]
        if any(followed.recording.may_go_on for followed in self._followed):
            self._last_sign_of_life = time.monotonic()
        if not statuses and (unreadable := self.unreadable()):
            raise MemtraceError("\n".join(unreadable))
        return sorted(statuses, key=lambda status: status.model.recording.process.rank or 0)

    def unreadable(self) -> list[str]:
        """Why each file that has stayed unreadable for some seconds cannot be read."""
        deadline = time.monotonic() - _GRACE_SECONDS
        return [why for since, why in self._unreadable.values() if since < deadline]

    def has_ended(self) -> bool:
        """A run's first process may start more workers, and need not have a trace itself."""
        for followed in self._followed:
            process = followed.process
            if followed.recording.may_go_on or (
                process.is_child and _is_alive(process.first_pid, followed)
            ):
                return False
        if any(map(_awaits_remote_leader, runs_of(self._followed))):
            return False
        ranks = {followed.process.rank for followed in self._followed}
        awaits_ranks = any((followed.process.size or 0) > len(ranks) for followed in self._followed)
        is_in_grace = time.monotonic() - self._last_sign_of_life < _GRACE_SECONDS
        return (
            bool(self._followed) and not self._on_their_way and not (awaits_ranks and is_in_grace)
        )

    def _new_traces(self) -> list[_Followed]:
        if self._path.is_dir():
            paths = set(self._path.glob(f"[!.]*{TRACE_SUFFIX}"))
        else:
            paths = {self._path} if self._path.exists() else set()
        found = []
        self._on_their_way = set()
        for path in sorted(paths - self._seen):
            try:
                followed = _Followed(path, self._blame)
            except (MemtraceError, OSError) as error:
                if isinstance(error, NotArrivedError) and _age(path) < _ARRIVAL_SECONDS:
                    self._on_their_way.add(path)
                    continue
                since, _ = self._unreadable.get(path, (time.monotonic(), ""))
                self._unreadable[path] = since, str(error)
                continue
            self._unreadable.pop(path, None)
            self._seen.add(path)
            found.append(followed)
        return found
