"""Managed memory that moved between the host and a device, by the line that allocated it."""

from __future__ import annotations

from collections import Counter

import numpy as np

from memtrace._format.layout import Kind
from memtrace._format.spaces import CUDA, CUDA_UVM, HOST
from memtrace._model.lines import Lines
from memtrace._read.events import Events, Mask
from memtrace._read.frames import Frame
from memtrace._struct import Struct


class Migrations(Struct):
    """All migrations of one line's blocks, in bytes."""

    line: Frame
    to_device: int = 0
    to_host: int = 0
    # Of the blocks that went both ways and crossed more than once: their size, and the bytes
    # beyond a first crossing.
    returning: int = 0
    repeated: int = 0


class MigrationCollector:
    """Sums by block, which is known by its stack and address."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._allocated: Counter[tuple[int, int]] = Counter()
        self._moved_to: dict[int, Counter[tuple[int, int]]] = {CUDA: Counter(), HOST: Counter()}

    def add(self, events: Events) -> None:
        allocates = (events.kind == Kind.ALLOCATE) | (events.kind == Kind.FOREIGN_ALLOCATE)
        _add_by_block(self._allocated, events, allocates & (events.space == CUDA_UVM))
        if (migrates := events.kind == Kind.MIGRATION).any():
            for space, moved in self._moved_to.items():
                _add_by_block(moved, events, migrates & (events.space == space))

    def result(self) -> list[Migrations]:
        """Most bytes first."""
        by_line: dict[int, Migrations] = {}
        for block in sorted({*self._moved_to[CUDA], *self._moved_to[HOST]}):
            number = int(self._lines.line_of[block[0]])
            total = by_line.setdefault(number, Migrations(self._lines.frames[number]))
            up, down = self._moved_to[CUDA][block], self._moved_to[HOST][block]
            total.to_device += up
            total.to_host += down
            size = self._allocated[block]  # unknown if the trace was coarse by then
            if up and down and max(up, down) > size > 0:
                total.returning += size
                total.repeated += max(up, down) - size
        return sorted(by_line.values(), key=lambda total: -total.to_device - total.to_host)


def _add_by_block(sums: Counter[tuple[int, int]], events: Events, which: Mask) -> None:
    if not which.any():
        return
    events = events[which]
    events = events[np.lexsort((events.address, events.id))]
    is_first = np.diff(events.id, prepend=-1) | np.diff(events.address, prepend=-1)
    starts = np.flatnonzero(is_first)
    blocks = zip(events.id[starts].tolist(), events.address[starts].tolist(), strict=True)
    sums.update(dict(zip(blocks, np.add.reduceat(events.size, starts).tolist(), strict=True)))
