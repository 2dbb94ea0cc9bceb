"""The sum of the spaces that share the card."""

from __future__ import annotations

from dataclasses import replace

from memtrace._format.layout import RESERVED, Kind
from memtrace._format.spaces import GPU_SPACES
from memtrace._model.accounts import Accounts
from memtrace._model.holders import Holdings, holdings_of
from memtrace._model.lines import Lines
from memtrace._read.events import Events


class Gpu(Holdings, frozen=True):
    """Cuda, TorchCuda and NumbaCuda together."""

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
