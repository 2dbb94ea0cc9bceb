"""Finds cached memory that a pool cannot release, since a live block was cut from its segment."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from memtrace._format.layout import LIVE, RESERVED, Kind
from memtrace._model.blocks import LiveBlocks
from memtrace._model.lines import Lines
from memtrace._read.frames import Frame
from memtrace._read.reader import Reader


@dataclass(frozen=True)
class Split:
    """Free memory in segments that also have a live block."""

    trapped: int  # in all such segments
    segment: int  # the size of the segment with the most of it
    block: int  # the size of the largest live block in that segment
    line: Frame  # the line that allocated that block


def find_split(reader: Reader, lines: Lines, space: int, failure: int = 0) -> Split | None:
    """At the failure with this number, counting from 1, or else at the end."""
    if reader.recording.coarse_from is not None:  # its sums have no addresses
        return None
    blocks, segments = LiveBlocks(LIVE, space), LiveBlocks(RESERVED, space)
    for events in reader.reread():
        failures = np.flatnonzero(events.kind == Kind.FAILURE)
        is_last = 0 < failure <= len(failures)
        for collector in (blocks, segments):
            collector.add(events[: failures[failure - 1]] if is_last else events)
        if is_last:
            break
        failure -= len(failures)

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
    line = lines.stacks[live.id[culprit]].line
    return Split(int(trapped.sum()), int(reserved.size[worst]), int(live.size[culprit]), line)
