"""Finds cached memory that a pool cannot release, since a live block was cut from its segment."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from memtrace._format.layout import LIVE, RESERVED
from memtrace._read.events import Events
from memtrace._read.recording import Recording
from memtrace._read.stacks import Frame

_LEAST_BACKLOG = 1 << 16


@dataclass
class Split:
    trapped: int  # free bytes, in all segments that also have a live block
    segment: int  # the size of the segment with the most of them
    block: int  # the size of the largest live block in that segment
    line: Frame  # the line that allocated that block


def find_split(recording: Recording, space: int, until: int | None = None) -> Split | None:
    """`until` is a position among all events; None is the end."""
    if recording.coarse_from is not None:  # its sums have no addresses
        return None
    blocks, segments, position = _Survivors(), _Survivors(), 0
    for events in recording.events():
        if until is not None and position + len(events) > until:
            events = events[: max(until - position, 0)]
        position += len(events)
        blocks.add(events[events.where(LIVE, space)])
        segments.add(events[events.where(RESERVED, space)])

    live, reserved = blocks.by_address(), segments.by_address()
    reserved = reserved[reserved.address != 0]
    if not len(live) or not len(reserved):
        return None
    home = np.maximum(np.searchsorted(reserved.address, live.address, side="right") - 1, 0)
    offset = live.address - reserved.address[home]
    inside = (offset >= 0) & (offset < reserved.size[home])
    live, home = live[inside], home[inside]
    used = np.zeros(len(reserved), np.int64)
    np.add.at(used, home, live.size)
    trapped = np.where(used > 0, reserved.size - used, 0)
    if not trapped.any():
        return None
    worst = int(trapped.argmax())
    culprit = int(np.where(home == worst, live.size, 0).argmax())
    line = recording.stacks[live.id[culprit]].line
    return Split(int(trapped.sum()), int(reserved.size[worst]), int(live.size[culprit]), line)


class _Survivors:
    """The blocks that have been taken and not given back."""

    def __init__(self) -> None:
        self._batches = [Events.of([])]
        self._backlog = 0

    def add(self, events: Events) -> None:
        self._batches.append(events)
        self._backlog += len(events)
        if self._backlog > max(_LEAST_BACKLOG, len(self._batches[0])):
            self.by_address()

    def by_address(self) -> Events:
        events = Events.joined(self._batches)
        order = np.argsort(events.address, kind="stable")
        latest = order[np.diff(events.address[order], append=-1) != 0]
        self._batches, self._backlog = [events[latest[events.kind[latest] & 1 == 0]]], 0
        return self._batches[0]
