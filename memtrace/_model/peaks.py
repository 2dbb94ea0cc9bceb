"""The peaks that no single account gives: of the spaces' sum on the card, and of each device.

A coarse trace records these separately, since its sums follow whole spaces.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from memtrace._format.layout import COARSE_WITH_DEVICE_PEAKS, LIVE, RESERVED, DevicePeak, Kind
from memtrace._format.spaces import GPU_SPACES
from memtrace._model.holders import Holdings, holders_of, holdings_of
from memtrace._model.levels import Account, Accounts, widened
from memtrace._model.lines import Lines
from memtrace._read.events import Events, Integers, signed


@dataclass(frozen=True)
class Gpu(Holdings):
    """The sum of all spaces that are on the card."""

    reserved_peak: int
    reserved_at_exit: int


class GpuCollector:
    """A coarse trace notes the peaks of the sum, since its spaces peak at different moments."""

    def __init__(self, accounts: Accounts, lines: Lines) -> None:
        self._accounts, self._lines = accounts, lines
        self._exact: tuple[int, int] | None = None  # peak and time, once the trace is coarse

    def add(self, events: Events) -> None:
        """The turn to coarse must end its batch."""
        if self._exact and len(noted := events[events.kind == Kind.GPU_PEAK]):
            top = noted.address.argmax()
            if noted.address[top] > self._exact[0]:
                self._exact = int(noted.address[top]), int(noted.time[top])
        if len(events) and events.kind[-1] == Kind.COARSE:
            self._exact = self._accounts.gpu().peak, self._accounts.gpu().peak_time

    def result(self) -> Gpu | None:
        """None unless several of the spaces are in use."""
        if self._lines.recording.from_kokkos or len({*GPU_SPACES} & {*self._accounts.spaces()}) < 2:
            return None
        live, reserved = (
            holdings_of(self._lines, self._accounts.gpu()),
            self._accounts.gpu(RESERVED),
        )
        if self._exact and self._exact[0] != live.peak:  # then its holders are not known
            live = replace(live, peak=self._exact[0], peak_time=self._exact[1], at_peak=[])
        return Gpu(
            **vars(live),
            reserved_peak=max(live.peak, reserved.peak),
            reserved_at_exit=max(live.live, reserved.now),
        )


class GpuPeak(NamedTuple):
    """The peak of Gpu on one device. One that is not exact is a lower bound."""

    bytes: int
    is_exact: bool


class DevicePeakCollector:
    """Adds the changes that a coarse trace notes to what each device held when it turned coarse."""

    def __init__(self, accounts: Accounts, lines: Lines) -> None:
        self._accounts, self._lines = accounts, lines
        self._lacks_peaks = False  # as the coarse traces of earlier releases do
        # By space and device:
        self._held_at_turn: dict[tuple[int, int], Integers] = {}
        self._changes: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)  # by stack
        self._times: dict[tuple[int, int], int] = {}
        # Of Gpu, by device:
        self._gpu_at_turn: dict[int, tuple[int, int]] | None = None  # level and peak
        self._gpu_changes: dict[int, int] = {}

    def add(self, events: Events) -> None:
        """Takes in a batch. The turn to coarse must end its batch."""
        if self._gpu_at_turn is not None:
            self._take_peaks(events[events.kind == Kind.DEVICE_PEAK])
        elif len(events) and events.kind[-1] == Kind.COARSE:
            self._lacks_peaks = bool(events.id[-1] != COARSE_WITH_DEVICE_PEAKS)
            self._gpu_at_turn = {n: (a.now, a.peak) for n, a in self._accounts.gpu().parts.items()}
            for space in self._accounts.spaces():
                for device, account in self._accounts.devices(LIVE, space).items():
                    self._held_at_turn[space, device] = account.held.copy()

    def _take_peaks(self, peaks: Events) -> None:
        columns = peaks.size, peaks.space, peaks.device, peaks.id, signed(peaks.address), peaks.time
        for what, space, device, stack, change, time in np.column_stack(columns).tolist():
            if what == DevicePeak.OF_GPU:
                self._gpu_changes[device] = change
            elif what == DevicePeak.OF_SPACE:
                self._changes[space, device][stack] = change
                self._times[space, device] = time

    def noted_devices(self) -> set[int]:
        """Devices with a noted peak. The accounts miss one that was in use only between peaks."""
        return {device for _, device in self._times}

    def of_space(self, space: int, whole: Holdings) -> dict[int, Holdings]:
        """The holdings of each device, given those of the whole space."""
        numbers = {*self._accounts.devices(LIVE, space), *(n for s, n in self._times if s == space)}
        if len(numbers) == 1:
            return dict.fromkeys(numbers, whole)
        devices = {}
        for device in sorted(numbers):
            account = self._accounts.of(LIVE, space, device)
            holdings = replace(holdings_of(self._lines, account), is_exact=not self._lacks_peaks)
            held = self._held_at_noted_peak(space, device)
            # The account's peak can be the higher after a kill between the two being written.
            if (peak := int(held.sum())) > holdings.peak:
                at_peak, time = holders_of(self._lines, held), self._times[space, device]
                holdings = replace(holdings, peak=peak, peak_time=time, at_peak=at_peak)
            devices[device] = holdings
        return devices

    def _held_at_noted_peak(self, space: int, device: int) -> Integers:
        changes = self._changes.get((space, device), {})
        at_turn = self._held_at_turn.get((space, device), np.zeros(1, np.int64))
        held = widened(at_turn, max(changes, default=0) + 1).copy()
        held[list(changes)] += np.array(list(changes.values()), np.int64)
        return held

    def of_gpu(self, devices: set[int], whole: Holdings | None) -> dict[int, GpuPeak]:
        """The peak of Gpu on each device. `whole` is Gpu over all, if it has several spaces."""
        if whole and len(devices) == 1:
            return dict.fromkeys(devices, GpuPeak(whole.peak, True))
        peaks = {}
        for device in devices:
            account = self._accounts.gpu().parts.get(device) or Account()
            peak = account.peak
            if self._gpu_at_turn is not None:
                # The account's own peak may be too high: it adds up the peaks of an interval.
                level, earlier_peak = self._gpu_at_turn.get(device, (0, 0))
                of_spaces = (self._accounts.of(LIVE, space, device).peak for space in GPU_SPACES)
                noted = level + self._gpu_changes.get(device, 0)
                peak = max(noted, earlier_peak, account.now, *of_spaces)
            peaks[device] = GpuPeak(peak, len(devices) == 1 or not self._lacks_peaks)
        return peaks
