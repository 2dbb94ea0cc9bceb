"""The one definition of growth, which the summary, the lines at exit and `watch` share.

A line's floor is the least that it holds just before one of its own allocations. A line grows if
its floor never falls and rises in each quarter of those allocations. So memory that returns to an
earlier level, as activations and batches do, is not growth, however high it goes in between.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from memtrace._model.levels import widened
from memtrace._model.lines import Lines, Stack
from memtrace._read.events import Integers
from memtrace._units import MIB

_PERIODS = 64  # floors kept for each line; periods double in length when they run out
_MIN_ALLOCATIONS = 6
_UNSET = np.iinfo(np.int64).max
_BYTES, _BLOCKS = range(2)
_MAX_CONSTRUCTOR_DEPTH = 3  # frames of library code in a call such as np.ones or np.load

_LINE = np.dtype(
    [
        ("allocations", np.int64),
        ("held", np.int64, 2),  # bytes and blocks
        ("floors", np.int64, (2, _PERIODS)),  # likewise, for each period
        ("shift", np.int64),  # a period has 2**shift allocations
        ("highest", np.int64),
        ("since", np.int64),  # the time of its first allocation
        ("first", np.int64, 2),  # the run's clock at its first allocation,
        ("last", np.int64, 2),  # at its last one,
        ("last_event", np.int64, 2),  # and at its last allocation or free
    ]
)

_BUILDS_COLLECTION = re.compile(
    r"[\[{(].*\bfor\b.+\bin\b|^[\w.]+ *= *((list|tuple)\()?([\w.]+\.)?(star)?map\("
)
_EXTENDS_ARRAY = re.compile(r"\b(concat\w*|cat|\w+stack|(np|cp|xp|numpy|cupy)\.append)\(")


class Growth(NamedTuple):
    """What a growing line came to hold, and when it began, in nanoseconds."""

    bytes: int
    since: int
    is_released: bool  # it let most of that go afterwards, as a function does when it returns


def builds_collection(stack: Stack) -> bool:
    """Whether the user's code makes these blocks in a comprehension, or assigns a map of them."""
    return any(_BUILDS_COLLECTION.search(frame.source) for frame in stack.own_frames)


class GrowthCollector:
    """Follows the floors of each line in one space, in bounded memory."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._stack_count, self._stack_bytes = np.zeros((2, 0), np.int64)  # of its allocations
        self._table = np.zeros(0, _LINE)
        # The run's clock counts allocations, and their bytes. Time would make results vary.
        self._clock = np.zeros(2, np.int64)

    @property
    def allocations(self) -> Integers:
        """How many each line has made."""
        return self._lines.by_line(self._stack_count)

    def add(self, stack: Integers, line: Integers, change: Integers, time: Integers) -> None:
        """Takes in the allocations and frees of a batch."""
        self._make_room(int(line.max()) + 1)
        made = np.flatnonzero(change > 0)
        np.add.at(self._stack_count, stack[made], 1)
        np.add.at(self._stack_bytes, stack[made], change[made])
        allocated = np.append(0, np.cumsum(change[made]))

        def clock_at(positions: Integers) -> Integers:
            count = np.searchsorted(made, positions, "right")
            return np.stack([self._clock[0] + count, self._clock[1] + allocated[count]], axis=1)

        # Sorted by line, each line's events run from `starts` to `ends`.
        narrow = line.astype(np.min_scalar_type(len(self._table)))  # which sorts in linear time
        order = np.argsort(narrow, kind="stable")
        starts, change = _run_starts(narrow[order]), change[order]
        ends, present = np.append(starts[1:], len(order)), line[order[starts]]
        at = np.flatnonzero(change > 0)
        counts = np.searchsorted(at, ends) - np.searchsorted(at, starts)

        table, is_new = self._table, self._table["allocations"][present] == 0
        table["since"][present[is_new]] = time[order[starts[is_new]]]
        table["first"][present[is_new]] = clock_at(order[starts[is_new]])
        table["last"][present[counts > 0]] = clock_at(order[at[np.cumsum(counts)[counts > 0] - 1]])
        table["last_event"][present] = clock_at(order[ends - 1])
        self._clock += len(made), allocated[-1]
        self._follow(present, starts, change, at, counts)

    def _make_room(self, lines: int) -> None:
        self._stack_count = widened(self._stack_count, len(self._lines.stacks))
        self._stack_bytes = widened(self._stack_bytes, len(self._lines.stacks))
        if len(self._table) < lines:
            more = np.zeros(max(lines, 2 * len(self._table)) - len(self._table), _LINE)
            more["floors"] = _UNSET
            self._table = np.concatenate([self._table, more])

    def _follow(
        self, lines: Integers, starts: Integers, change: Integers, at: Integers, counts: Integers
    ) -> None:
        """Updates what these lines hold, and their floors. `at` has the allocations' positions."""
        table, earlier = self._table, np.cumsum(counts) - counts
        # Sums over the whole batch become a line's own when its offset is added.
        level, number = np.cumsum(change), np.arange(len(at))
        sums = level[at] - change[at], 2 * number - at  # bytes and blocks before each allocation
        at_start = np.stack([level[starts] - change[starts], 2 * earlier - starts], axis=1)
        offsets = table["held"][lines] - at_start
        at_end = [[level[-1], 2 * len(at) - len(level)]]
        table["held"][lines] += np.diff(at_start, axis=0, append=at_end)
        highest = np.maximum.reduceat(level, starts) + offsets[:, _BYTES]
        table["highest"][lines] = np.maximum(table["highest"][lines], highest)

        number += np.repeat(table["allocations"][lines] - earlier, counts)
        table["allocations"][lines] += counts
        while len(full := lines[table["allocations"][lines] > _PERIODS << table["shift"][lines]]):
            table["shift"][full] += 1
            joined = table["floors"][full].reshape(len(full), 2, -1, 2).min(axis=3)
            table["floors"][full] = np.concatenate([joined, np.full_like(joined, _UNSET)], axis=2)

        cell = number >> np.repeat(table["shift"][lines], counts)
        cell += np.repeat(np.arange(len(lines)) * _PERIODS, counts)
        firsts = _run_starts(cell)
        which, period = np.divmod(cell[firsts], _PERIODS)
        for measure, held in enumerate(sums):
            cells = lines[which], measure, period
            lowest = np.minimum.reduceat(held, firsts) + offsets[which, measure]
            table["floors"][cells] = np.minimum(table["floors"][cells], lowest)

    def result(self, peak: int) -> dict[int, Growth]:
        """The growing lines by number, largest first. `peak` is that of the space."""
        repeated: dict[int, list[Stack]] = {}
        # Scalars, such as the 1 of np.ones, can repeat more often than their line's arrays.
        is_repeated = (self._stack_count >= _MIN_ALLOCATIONS) & (self._stack_bytes >= MIB // 4)
        for stack in np.flatnonzero(is_repeated).tolist():
            line = int(self._lines.line_of[stack])
            if line and self._table["highest"][line] >= MIB:
                repeated.setdefault(line, []).append(self._lines.stacks[stack])
        allocated = self._lines.by_line(self._stack_bytes)
        found = (
            (line, self._growth_of(self._table[line], stacks, allocated[line], peak))
            for line, stacks in repeated.items()
        )
        return dict(sorted(((n, g) for n, g in found if g), key=lambda item: -item[1].bytes))

    def _growth_of(
        self, line: Any, stacks: list[Stack], allocated: int, peak: int
    ) -> Growth | None:
        floors = line["floors"][:, : (line["allocations"] - 1 >> line["shift"]) + 1]
        # What the line does after a clean-up in its last eighth is no return to its level.
        end = floors.shape[1] - floors[_BYTES, ::-1][: floors.shape[1] // 8 + 1].argmax()
        eighths = np.minimum.reduceat(floors[:, :end], np.arange(8) * end // 8, axis=1)
        sizes, blocks = np.column_stack([eighths, floors[:, end - 1]])
        # One block that is replaced by a larger one is a larger batch, unless it is an extension.
        # A coarse trace does not count blocks.
        accumulates = (
            _rises(blocks, 2)
            or bool(_EXTENDS_ARRAY.search(stacks[0].line.source))
            or self._lines.recording.coarse_from is not None
        )
        if not (_rises(sizes, MIB // 2) and accumulates):
            return None
        is_released = bool(line["held"][_BYTES] < sizes[-2])
        size = int(line["highest"] if is_released else line["held"][_BYTES])
        # An input is filled up, and then kept while the program works.
        rising = line["last"] - line["first"]
        afterwards = (line["last_event"] if is_released else self._clock) - line["last"]
        is_input = (2 * afterwards > rising).any()
        is_minor = 4 * rising[0] < self._clock[0] and 2 * size < peak
        if is_input or is_minor or _is_one_statement(line, stacks, allocated):
            return None
        return Growth(size, int(line["since"]), is_released)


def _is_one_statement(line: Any, stacks: list[Stack], allocated: int) -> bool:
    """Whether the blocks were made in one go, as by a comprehension or by loading a model."""
    if line["last"][0] - line["first"][0] >= line["allocations"]:
        return False  # other lines allocated in between
    is_in_library = all(s.frames.index(s.line) > _MAX_CONSTRUCTOR_DEPTH for s in stacks)
    # A call such as trainer.fit() lasts the whole run, and frees most of what it allocates.
    keeps_much = line["highest"] > allocated // 4
    return any(map(builds_collection, stacks)) or bool(is_in_library and keeps_much)


def _run_starts(values: Integers) -> Integers:
    """The positions at which a run of equal values begins."""
    return np.flatnonzero(np.append(len(values) > 0, values[1:] != values[:-1]))


def _rises(floors: Integers, least: int) -> bool:
    """Given the floor of each eighth and the last one. The middle half must gain `least`."""
    gains = np.diff(floors[::2])
    middle = gains[1] + gains[2]
    return bool(np.diff(floors).min() >= 0 and middle >= least and gains.min() >= middle / 8)
