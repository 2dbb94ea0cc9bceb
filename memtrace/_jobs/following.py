"""Follows the traces of a running process or job, reading only what is new."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from memtrace._analysis.analysis import Analysis
from memtrace._analysis.lines import Blame
from memtrace._analysis.result import Result
from memtrace._analysis.trends import Trends
from memtrace._errors import MemtraceError
from memtrace._format.names import TRACE_SUFFIX
from memtrace._jobs.jobs import runs_of
from memtrace._read.frames import Frame
from memtrace._read.peek import Peek
from memtrace._read.trace_file import TraceFile
from memtrace._read.warnings import not_read
from memtrace._struct import Struct

_PATIENCE_SECONDS = 3  # for a file that is being made, and for ranks that have yet to allocate


class Status(Struct, frozen=True):
    """One process at one moment."""

    result: Result
    age: int  # nanoseconds
    histories: dict[str, list[int]]  # by space
    rates: dict[str, dict[Frame, float]]  # by space: the bytes a second of the lines that grow


class _Followed:
    """One trace, and its analysis so far."""

    def __init__(self, path: Path, blame: Blame) -> None:
        self._analysis = Analysis(TraceFile(path), blame)
        self._trends = Trends(self._analysis)
        self.recording, self.process = self._analysis.recording, self._analysis.recording.process
        self.recording.running = Peek(str(path)).is_running()
        self._status: Status | None = None

    def status(self) -> Status:
        if self._status and not self._status.result.recording.running:
            return self._status
        try:
            self._analysis.read(self._trends.add)
        except MemtraceError as error:  # the recorder makes a deleted trace again
            self.recording.running = _is_alive(self.process.pid, self)
            self.recording.warnings, self.recording.why_incomplete = [not_read(error)], str(error)
        result, age = self._analysis.result(rereads=False), self.recording.duration
        if self.recording.running and self.process.start:
            age = max(age, time.time_ns() - self.process.start)
        self._trends.sample(age)
        histories = {name: self._trends.history(name, age) for name in result.spaces}
        rates = {name: self._trends.rates(space) for name, space in result.spaces.items()}
        self._status = Status(result, age, histories, rates)
        return self._status


def _is_alive(pid: int | None, followed: _Followed) -> bool:
    """Whether a process of this host that is at least as old as the trace still runs."""
    if pid and followed.process.host == os.uname().nodename:
        with suppress(psutil.Error):
            found = psutil.Process(pid)
            is_old = found.create_time() <= (followed.process.start or 0) / 1e9 + 1
            return is_old and found.status() != psutil.STATUS_ZOMBIE
    return False


class Follower:
    """Of the traces there at first it takes the running runs, or else the latest; then all new."""

    def __init__(self, path: str, blame: Blame) -> None:
        self._path, self._blame = Path(path), blame
        self._seen: set[Path] = set()
        self._followed: list[_Followed] = []
        self._unreadable: dict[Path, tuple[float, str]] = {}  # since when, and why
        self._last_sign_of_life = -float("inf")
        runs = runs_of(self._new_traces())
        running = [run for run in runs if any(followed.recording.running for followed in run)]
        latest = sorted(runs, key=lambda run: run[-1].process.start or 0)[-1:]
        self._followed = [followed for run in running or latest for followed in run]

    def refresh(self) -> list[Status]:
        """Empty as long as there is no trace."""
        self._followed += self._new_traces()
        statuses = [followed.status() for followed in self._followed]
        if any(followed.recording.running for followed in self._followed):
            self._last_sign_of_life = time.monotonic()
        if not statuses and (unreadable := self.unreadable()):
            raise MemtraceError("\n".join(unreadable))
        return sorted(statuses, key=lambda status: status.result.recording.process.rank or 0)

    def unreadable(self) -> list[str]:
        patience = time.monotonic() - _PATIENCE_SECONDS
        return [why for since, why in self._unreadable.values() if since < patience]

    def has_ended(self) -> bool:
        """A run's first process may start more workers, and need not have a trace itself."""
        for followed in self._followed:
            process = followed.process
            if followed.recording.running or (
                process.is_child and _is_alive(process.first_pid, followed)
            ):
                return False
        ranks = {followed.process.rank for followed in self._followed}
        awaits_ranks = any((followed.process.size or 0) > len(ranks) for followed in self._followed)
        is_patient = time.monotonic() - self._last_sign_of_life < _PATIENCE_SECONDS
        return bool(self._followed) and not (awaits_ranks and is_patient)

    def _new_traces(self) -> list[_Followed]:
        if self._path.is_dir():
            paths = set(self._path.glob(f"[!.]*{TRACE_SUFFIX}"))
        else:
            paths = {self._path} if self._path.exists() else set()
        found = []
        for path in sorted(paths - self._seen):
            try:
                followed = _Followed(path, self._blame)
            except (MemtraceError, OSError) as error:
                since, _ = self._unreadable.get(path, (time.monotonic(), ""))
                self._unreadable[path] = since, str(error)
                continue
            self._unreadable.pop(path, None)
            self._seen.add(path)
            found.append(followed)
        return found
