"""The driver's figure for each GPU, beside what the trace knows at the same moment."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from memtrace._analysis.accounts import Accounts
from memtrace._format.layout import CUDA, FOREIGN, Kind
from memtrace._read.events import Events


@dataclass(frozen=True)
class DriverSample:
    """What nvidia-smi would have shown at one moment, and the levels then."""

    bytes: int
    whole_device: bool
    live: int
    reserved: int
    foreign: int


@dataclass
class Card:
    """The samples of one GPU that are worth showing."""

    device: int
    highest: DriverSample
    last: DriverSample


class CardCollector:
    """Keeps the highest and the last sample of each device."""

    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._cards: dict[int, Card] = {}

    def add(self, events: Events) -> None:
        for at in np.flatnonzero(events.kind == Kind.DRIVER).tolist():
            device = int(events.device[at])
            levels = self._accounts.live_and_reserved(at, CUDA, device)
            foreign = self._accounts.of(FOREIGN, CUDA, device).at(at)
            sample = DriverSample(int(events.size[at]), bool(events.id[at]), *levels, foreign)
            card = self._cards.setdefault(device, Card(device, sample, sample))
            card.last = sample
            if (sample.bytes, sample.live) > (card.highest.bytes, card.highest.live):
                card.highest = sample

    def result(self, devices: list[int]) -> list[Card]:
        """Of the devices that the trace used. Earlier traces of the process may have used more."""
        return [self._cards[device] for device in devices if device in self._cards]
