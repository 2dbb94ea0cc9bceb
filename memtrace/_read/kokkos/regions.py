"""Gives the regions of a .mem_events file the events that the recorder would have written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memtrace._format.layout import Kind
from memtrace._read.events import Integers
from memtrace._read.kokkos.records import (
    ADDRESS,
    ID,
    KIND,
    LEVEL,
    SPACE,
    TIME,
    Records,
    moves_in,
    new_records,
)


class _OpenRegion(NamedTuple):
    """A region that has been entered and not yet left."""

    id: int
    line_number: int  # tells its visits apart
    start: dict[int, int]  # the live bytes of each space at its entry
    highest: dict[int, int]  # their maximum since then, for the spaces that changed


class RegionStack:
    """Matches exits to entries, and measures the memory that each visit used.

    Only the innermost region follows the levels, so that a row costs the same at any depth. What it
    saw is handed outwards when a region ends.
    """

    def __init__(self) -> None:
        self._open = [_OpenRegion(0, 0, {}, {})]  # the first stands for the whole file
        self._levels: dict[int, int] = {}  # live bytes, by space

    def __len__(self) -> int:
        return len(self._open) - 1

    def follow(self, records: Records, line_numbers: Sequence[int]) -> Records:
        """Completes the entries and exits among the records, and inserts a region's uses before its
        exit. An exit ends the latest visit that has its id, or else the latest of all."""
        boundaries = np.flatnonzero(records[:, KIND] > Kind.FREE)
        *stretches, last_stretch = _stretches(records, boundaries)
        marks, uses, positions = [], [], list[int]()
        rows = zip(boundaries.tolist(), records[boundaries].tolist(), stretches, strict=True)
        for row, record, stretch in rows:
            self._note_levels(stretch)
            if record[KIND] == Kind.REGION_ENTER:
                region = _OpenRegion(record[ID], line_numbers[row], self._levels.copy(), {})
                self._open.append(region)
            else:
                depths = range(len(self) if record[ID] else 0, 0, -1)
                depth = next((at for at in depths if self._open[at].id == record[ID]), len(self))
                region = self._open[depth]
                uses += self._leave(depth, record[TIME])
                positions += [row] * (len(uses) - len(positions))
            marks.append(region[:2])
        self._note_levels(last_stretch)
        if marks:
            records[boundaries, ID], records[boundaries, ADDRESS] = np.transpose(marks)
        return np.insert(records, positions, uses, axis=0) if uses else records

    def finish(self, time: int) -> Records:
        """The uses of the regions that the file ends within. They get no exit."""
        uses = [use for depth in range(len(self), 0, -1) for use in self._leave(depth, time)]
        return np.array(uses, np.int64) if uses else new_records()

    def _note_levels(self, stretch: list[tuple[int, int, int]]) -> None:
        seen = self._open[-1].highest
        for space, highest, last in stretch:
            seen[space], self._levels[space] = max(highest, seen.get(space, 0)), last

    def _leave(self, depth: int, time: int) -> list[tuple[int, ...]]:
        """Removes a region, and returns a record for each space that changed within it."""
        for inner in range(len(self), depth - 1, -1):
            outer = self._open[inner - 1].highest
            for space, level in self._open[inner].highest.items():
                outer[space] = max(level, outer.get(space, 0))
        region, uses = self._open.pop(depth), list[tuple[int, ...]]()
        for space, highest in sorted(region.highest.items()):
            start = region.start.get(space, 0)
            peak, retained = max(highest - start, 0), self._levels[space] - start
            uses.append((time, Kind.REGION_USE, space, peak, region.id, retained, 0, -1))
        return uses


def _stretches(records: Records, boundaries: Integers) -> list[list[tuple[int, int, int]]]:
    """For the rows before each boundary, and after the last: each space that changed in them, with
    its highest and its last level."""
    stretches: list[list[tuple[int, int, int]]] = [[] for _ in range(len(boundaries) + 1)]
    for space in np.flatnonzero(np.bincount(records[:, SPACE])).tolist():
        if len(rows := moves_in(records, space)):
            numbers, starts = np.unique(np.searchsorted(boundaries, rows), return_index=True)
            levels = records[:, LEVEL][rows]
            highest, last = np.maximum.reduceat(levels, starts), levels[np.roll(starts, -1) - 1]
            for number, high, end in np.column_stack([numbers, highest, last]).tolist():
                stretches[number].append((space, high, end))
    return stretches
