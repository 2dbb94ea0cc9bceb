"""Gives the regions of a .mem_events file the events that the recorder would have written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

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


@dataclass(slots=True)
class _OpenRegion:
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
        stack, levels, steps = self._open, self._levels, _steps(records, boundaries)
        marks: list[int] = []  # the id and the address of each boundary
        uses: list[int] = []
        for row, kind, time, number, highest, last in zip(*steps.tolist(), strict=True):
            region = stack[-1]
            if kind == Kind.REGION_ENTER:
                region = _OpenRegion(number, line_numbers[row], levels.copy(), {})
                stack.append(region)
            elif kind == Kind.REGION_EXIT:
                depth = len(stack) - 1
                if number and number != region.id:
                    depths = (at for at in range(depth, 0, -1) if stack[at].id == number)
                    depth = next(depths, depth)
                region = self._leave(depth, row, time, uses)
            else:
                levels[number] = last
                if highest > region.highest.get(number, -1):
                    region.highest[number] = highest
                continue
            marks += region.id, region.line_number
        records[boundaries, ID], records[boundaries, ADDRESS] = marks[::2], marks[1::2]
        return _with_uses(records, uses)

    def finish(self, time: int) -> Records:
        """The uses of the regions that the file ends within. They get no exit."""
        uses: list[int] = []
        for depth in range(len(self), 0, -1):
            self._leave(depth, 0, time, uses)
        return _with_uses(new_records(), uses)

    def _leave(self, depth: int, row: int, time: int, uses: list[int]) -> _OpenRegion:
        """Removes a region. Adds the row and a record to `uses` for each space that changed."""
        stack = self._open
        for inner in range(len(stack) - 1, depth - 1, -1):
            outer = stack[inner - 1].highest
            for space, level in stack[inner].highest.items():
                if level > outer.get(space, -1):
                    outer[space] = level
        region = stack.pop(depth)
        for space, highest in sorted(region.highest.items()):
            start = region.start.get(space, 0)
            peak, retained = max(highest - start, 0), self._levels[space] - start
            uses += row, time, Kind.REGION_USE, space, peak, region.id, retained, 0, -1
        return region


def _with_uses(records: Records, uses: list[int]) -> Records:
    """Inserts each record in `uses` before the row that precedes it there."""
    table = np.fromiter(uses, np.int64).reshape(-1, 1 + records.shape[1])
    return np.insert(records, table[:, 0], table[:, 1:], axis=0) if uses else records


def _steps(records: Records, boundaries: Integers) -> Integers:
    """The rows that regions depend on, in order, as columns: row, kind, time, and a region's id.

    Between two boundaries, one step stands for all rows of a space. It has the space in place of
    the id, and 2 more columns: its highest and its last level.
    """
    kind, time, region = records[boundaries].T[[KIND, TIME, ID]]
    steps = [np.stack(np.broadcast_arrays(boundaries, kind, time, region, 0, 0))]
    for space in np.flatnonzero(np.bincount(records[:, SPACE])).tolist():
        if len(rows := moves_in(records, space)):
            starts = np.flatnonzero(np.diff(np.searchsorted(boundaries, rows), prepend=-1))
            levels = records[:, LEVEL][rows]
            highest, last = np.maximum.reduceat(levels, starts), levels[np.roll(starts, -1) - 1]
            steps.append(np.stack(np.broadcast_arrays(rows[starts], 0, 0, space, highest, last)))
    table = np.hstack(steps)
    return table[:, np.argsort(table[0], kind="stable")]
