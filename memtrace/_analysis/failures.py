"""Allocations that could not be made."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import numpy as np

from memtrace._analysis.accounts import Accounts
from memtrace._analysis.holders import Holder, holders_of
from memtrace._analysis.lines import Lines
from memtrace._format.layout import CUDA_HOST_PINNED, HOST, LIVE, SPACES, Kind
from memtrace._read.events import Events
from memtrace._read.frames import Frame
from memtrace._read.process import Process

_MOST_LISTED = 10_000


@dataclass
class Failure:
    """One failed allocation, with the levels of its space on its device."""

    line: Frame
    space: str
    device: int
    time: int
    bytes: int
    cause: str  # pool_limit, device or host
    pool_limit: int  # 0 unless that is what ran out
    live: int
    reserved: int


@dataclass(frozen=True)
class Failures:
    """The failures of a process."""

    latest: list[Failure]  # oldest first
    count: int
    holders: list[Holder]  # at the last one
    last_was_fatal: bool


class FailureCollector:
    """Needs the last failure of a batch to be the end of it, to note the holders then."""

    def __init__(self, accounts: Accounts, lines: Lines) -> None:
        self._accounts, self._lines = accounts, lines
        self._latest: deque[Failure] = deque(maxlen=_MOST_LISTED)
        self._count = 0
        self._held = np.zeros(0, np.int64)

    def add(self, events: Events) -> None:
        positions = np.flatnonzero(events.kind == Kind.FAILURE)
        self._count += len(positions)
        for at in positions[-_MOST_LISTED:].tolist():
            space, device = int(events.space[at]), int(events.device[at])
            limit, line = int(events.address[at]), self._lines.stacks[events.id[at]].line
            cause = "host" if space in (HOST, CUDA_HOST_PINNED) else "device"
            request = (SPACES[space], device, int(events.time[at]), int(events.size[at]))
            levels = self._accounts.live_and_reserved(at, space, device)
            self._latest.append(
                Failure(line, *request, "pool_limit" if limit else cause, limit, *levels)
            )
        if len(positions):
            self._held = self._accounts.of(LIVE, space, device).held.copy()

    def result(self, process: Process) -> Failures:
        fatal = process.died_of_memory and bool(self._latest)
        # The program may have caught the last one, and died for lack of memory that is not traced.
        if fatal and process.died_in and (line := self._latest[-1].line).line:
            fatal = f"{line.line} {line.function}" in process.died_in
        return Failures(list(self._latest), self._count, holders_of(self._lines, self._held), fatal)
