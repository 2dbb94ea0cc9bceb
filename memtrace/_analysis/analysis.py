"""One pass over a recording, which gathers all that a summary says."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import numpy as np

from memtrace._analysis.accounts import Account, LiveAccount
from memtrace._analysis.copies import CopyTotals
from memtrace._analysis.holders import Holder, holders_of
from memtrace._analysis.regions import RegionTotals
from memtrace._format.layout import CUDA, CUDA_UVM, FOREIGN, LIVE, RESERVED, Kind
from memtrace._read.events import Events, Integers
from memtrace._read.recording import Recording
from memtrace._read.stacks import Frame

MOST_FAILURES = 10_000


@dataclass
class Failure:
    line: Frame
    space: int
    device: int
    time: int
    bytes: int
    pool_limit: int  # 0 unless that is what ran out
    live: int
    reserved: int


@dataclass
class DriverSample:
    """The driver's figure for one device, and the levels at that moment."""

    bytes: int
    whole_device: bool
    live: int
    reserved: int
    libraries: int


class Analysis:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.failures: deque[Failure] = deque(maxlen=MOST_FAILURES)  # the latest
        self.failure_count = 0
        self.last_failure_position = 0  # among all events
        self.highest_driver: dict[int, DriverSample] = {}
        self.last_driver: dict[int, DriverSample] = {}
        self.max_rss = 0
        self.largest_block = [0] * len(recording.space_names)
        self.tasks: dict[tuple[str, int], Account] = {}  # by name and space
        self.regions = RegionTotals(recording)
        self.copies = CopyTotals(recording.stacks)
        self._accounts: dict[tuple[int, int, int | None], Account] = {}
        began_late = recording.process.block is not None or recording.process.worker is not None
        self._older = {} if began_late else {CUDA: 0, CUDA_UVM: 0}  # else set at the first block
        self._at_last_failure = np.zeros(len(recording.stacks), np.int64)
        self._position = 0
        for events in recording.events():
            failures = np.flatnonzero(events.kind == Kind.FAILURE)
            if len(failures):  # the batch is cut there, so that the holders can be noted
                self._add(events[: failures[-1] + 1])
                self._note_holders_at_failure()
                events = events[failures[-1] + 1 :]
            self._add(events)

    def devices_of(self, space: int) -> tuple[int, ...]:
        """The devices that have accounts of their own; none unless there are several."""
        devices = self.recording.devices
        return devices if len(devices) > 1 and space in (CUDA, CUDA_UVM) else ()

    def account(self, ledger: int, space: int, device: int | None = None) -> Account:
        key = (ledger, space, device if self.devices_of(space) else None)
        if key not in self._accounts:
            stacks = self.recording.stacks
            if (ledger, key[2]) == (LIVE, None):
                self._accounts[key] = LiveAccount(stacks, self.recording.allocations[space])
            else:
                self._accounts[key] = Account(1 if ledger == RESERVED else len(stacks))
        return self._accounts[key]

    def live(self, space: int) -> LiveAccount:
        account = self.account(LIVE, space)
        assert isinstance(account, LiveAccount)
        return account

    def reserved_peak(self, space: int) -> int:
        """Never below the live peak, although some reserves cannot be seen."""
        return max(self.account(ledger, space).peak for ledger in (LIVE, RESERVED))

    def reserved_at_exit(self, space: int) -> int:
        return max(self.account(ledger, space).level for ledger in (LIVE, RESERVED))

    def older_reserves(self, space: int) -> int:
        """What was reserved before a trace that began late, and may hold blocks it never saw."""
        return self._older.get(space, self.account(RESERVED, space).peak)

    def died_of_last_failure(self) -> bool:
        """The program may have caught that one, and died for lack of memory that is not traced."""
        process, line = self.recording.process, self.failures[-1].line
        is_unknown = not (process.died_in and line.line)
        is_there = f"{line.line} {line.function}" in process.died_in
        return process.died_of_memory and (is_unknown or is_there)

    def holders(self, by_stack: Integers) -> list[Holder]:
        return holders_of(self.recording.stacks, by_stack)

    def holders_at_peak(self, space: int) -> list[Holder]:
        return self.holders(self.live(space).at_peak)

    def holders_at_exit(self, space: int) -> list[Holder]:
        return self.holders(self.live(space).now)

    def holders_at_last_failure(self) -> list[Holder]:
        return self.holders(self._at_last_failure)

    def _add(self, events: Events) -> None:
        self._position += len(events)
        present = np.flatnonzero(
            np.bincount((events.kind >> 1).astype(np.intp) << 8 | events.space)
        )
        wanted = {((key >> 8) - 1, key & 255) for key in present.tolist()}
        wanted |= {(ledger, space) for ledger, space, _ in self._accounts}
        for ledger, space in wanted:
            if LIVE <= ledger <= FOREIGN:
                self._add_to_ledger(events, ledger, space)
        for space in {CUDA, CUDA_UVM} - self._older.keys():
            if len(at := events.where(LIVE, space)):
                reserved = self.account(RESERVED, space).level_at(int(at[0]))
                self._older[space] = max(reserved - int(events.size[at[0]]), 0)

        readings = events.address[events.kind == Kind.RSS]
        self.max_rss = int(readings.max(initial=self.max_rss))
        for position in np.flatnonzero(events.kind == Kind.DRIVER).tolist():
            self._add_driver_sample(events, position)
        failures = np.flatnonzero(events.kind == Kind.FAILURE)
        self.failure_count += len(failures)
        for position in failures[-MOST_FAILURES:].tolist():
            self._add_failure(events, position)
        self.regions.add(events)
        self.copies.add(events)

    def _add_to_ledger(self, events: Events, ledger: int, space: int) -> None:
        at = events.where(ledger, space)
        self.account(ledger, space).add(events, at)
        for device in self.devices_of(space):
            self.account(ledger, space, device).add(events, at[events.device[at] == device])
        if ledger != LIVE:
            return
        self.largest_block[space] = int(events.size[at].max(initial=self.largest_block[space]))
        stacks = self.recording.stacks
        if len(stacks.tasks) > 1:
            task_of = stacks.task_of[events.id[at]]
            for task in np.unique(task_of[task_of > 0]):  # the first name is the empty one
                key = (str(stacks.tasks[task]), space)
                self.tasks.setdefault(key, Account()).add(events, at[task_of == task])

    def _levels_at(self, position: int, space: int, device: int) -> tuple[int, int, int]:
        live, reserved, libraries = (
            self.account(ledger, space, device).level_at(position)
            for ledger in (LIVE, RESERVED, FOREIGN)
        )
        return live, max(live, reserved), libraries

    def _add_driver_sample(self, events: Events, at: int) -> None:
        device = int(events.device[at])
        if device not in self.recording.devices:
            return
        levels = self._levels_at(at, CUDA, device)
        sample = DriverSample(int(events.size[at]), bool(events.id[at]), *levels)
        self.last_driver[device] = sample
        highest = self.highest_driver.setdefault(device, sample)
        if (sample.bytes, sample.live) > (highest.bytes, highest.live):
            self.highest_driver[device] = sample

    def _add_failure(self, events: Events, at: int) -> None:
        space, device = int(events.space[at]), int(events.device[at])
        live, reserved, _ = self._levels_at(at, space, device)
        line = self.recording.stacks[events.id[at]].line
        time, size, limit = int(events.time[at]), int(events.size[at]), int(events.address[at])
        self.failures.append(Failure(line, space, device, time, size, limit, live, reserved))

    def _note_holders_at_failure(self) -> None:
        failure = self.failures[-1]
        self._at_last_failure = self.account(LIVE, failure.space, failure.device).now.copy()
        self.last_failure_position = self._position
