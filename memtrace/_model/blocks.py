"""Individual blocks, for the findings that sums cannot give."""

from __future__ import annotations

import numpy as np

from memtrace._read.events import Events

_LEAST_BACKLOG = 1 << 16


class LiveBlocks:
    """The blocks of one ledger and space that have been taken and not given back."""

    def __init__(self, ledger: int, space: int) -> None:
        self._ledger, self._space = ledger, space
        self._batches = [Events.of([])]
        self._backlog = 0

    def add(self, events: Events) -> None:
        self._batches.append(events[events.where(self._ledger, self._space)])
        self._backlog += len(self._batches[-1])
        if self._backlog > max(_LEAST_BACKLOG, len(self._batches[0])):
            self.by_address()

    def by_address(self) -> Events:
        """The events that took them."""
        events = Events.joined(self._batches)
        order = np.argsort(events.address, kind="stable")
        latest = order[np.diff(events.address[order], append=-1) != 0]
        self._batches, self._backlog = [events[latest[events.change(latest) > 0]]], 0
        return self._batches[0]
