"""What there is to know of one memory space."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from memtrace._analysis.accounts import Accounts
from memtrace._analysis.growth import Growth
from memtrace._analysis.holders import Holdings, holdings_of
from memtrace._analysis.lines import Lines
from memtrace._format.layout import CUDA_HOST_PINNED, HOST, LIVE, RESERVED
from memtrace._read.events import Events, Integers
from memtrace._read.frames import Frame
from memtrace._read.reader import Recording


@dataclass(frozen=True)
class Pool:
    """What a space's library has reserved, and how well that was used."""

    peak: int
    at_exit: int
    older: int  # reserved before a trace that began late, so it may hold blocks never seen
    by_stream: list[int]  # at the peak
    turnover: int  # all bytes ever allocated
    busy_until: int  # when the live bytes were last above half their peak
    largest_block: int


@dataclass(frozen=True)
class Space(Holdings):
    """The live bytes of a space."""

    name: str
    pool: Pool | None  # None for NumPy's memory and for Kokkos files
    devices: dict[int, Holdings]
    temporary: dict[Frame, int]  # bytes of the peak, by line
    growing: dict[Frame, int]  # the bytes that each line grew to, largest first


class SpaceCollector:
    """Follows the live account of one space for what its sums do not tell."""

    def __init__(self, space: int, accounts: Accounts, lines: Lines, recording: Recording) -> None:
        self._space, self._accounts, self._lines = space, accounts, lines
        self._recording = recording
        self._growth = Growth()
        self._older: int | None = None
        self._turnover = self._busy_until = self._largest_block = 0
        self._peak_line = self._given_back = 0
        self._moved_on = False

    def add(self, events: Events) -> None:
        live = self._accounts.of(LIVE, self._space)
        positions, change, levels, to_peak = live.moves
        if not len(positions):
            return
        if self._older is None:
            process = self._recording.process
            before = self._accounts.of(RESERVED, self._space).at(int(positions[0])) - int(change[0])
            self._older = 0 if process.scope is None and process.worker is None else max(before, 0)
        self._turnover += int(change @ (change > 0))
        self._largest_block = int(change.max(initial=self._largest_block))
        if len(busy := np.flatnonzero(levels - change > live.peak // 2)):
            self._busy_until = int(events.time[positions[busy[-1]]])

        line = self._lines.line_of[events.id[positions]]
        self._growth.add(line, change)
        if to_peak:
            self._peak_line, self._given_back, self._moved_on = int(line[to_peak - 1]), 0, False
        if not self._moved_on:
            self._follow_peak_line(line[to_peak:], change[to_peak:])

    def _follow_peak_line(self, line: Integers, change: Integers) -> None:
        """Temporaries are what the line that made the peak frees before another line allocates."""
        own = line == self._peak_line
        elsewhere = (change > 0) & ~own
        self._moved_on = bool(elsewhere.any())
        until = int(elsewhere.argmax()) if self._moved_on else len(own)
        self._given_back -= int(change[:until][own[:until]].sum())

    def result(self) -> Space:
        lines, live = self._lines, self._accounts.of(LIVE, self._space)
        holdings = holdings_of(lines, live)
        at_peak, at_exit = lines.by_line(live.held_at_peak), lines.by_line(live.held)
        temporary = min(self._given_back, int(at_peak[self._peak_line])) if self._peak_line else 0
        growing = {line: int(at_exit[line]) or most for line, most in self._growth.lines().items()}
        on_host = self._recording.from_kokkos or self._space in (HOST, CUDA_HOST_PINNED)
        devices = {} if on_host else self._accounts.devices(LIVE, self._space)
        return Space(
            **vars(holdings),
            name=self._recording.space_names[self._space],
            pool=None if self._recording.from_kokkos or self._space == HOST else self._pool(),
            devices={
                device: holdings if account is live else holdings_of(lines, account)
                for device, account in devices.items()
            },
            temporary={lines.frames[self._peak_line]: temporary} if temporary > 0 else {},
            growing={
                lines.frames[line]: size
                for line, size in sorted(growing.items(), key=lambda item: -item[1])
            },
        )

    def _pool(self) -> Pool:
        live, reserved = (self._accounts.of(ledger, self._space) for ledger in (LIVE, RESERVED))
        return Pool(
            peak=max(live.peak, reserved.peak),  # some reserves cannot be seen
            at_exit=max(live.now, reserved.now),
            older=self._older or 0,
            by_stream=[size for size in reserved.held_at_peak[1:].tolist() if size],
            turnover=self._turnover,
            busy_until=self._busy_until,
            largest_block=self._largest_block,
        )
