"""The one definition of growth, which the summary, the lines at exit and `watch` share.

A line's floor is the least that it holds just before one of its own allocations. A line grows if
its floor never falls and rises in each quarter of those allocations. So memory that returns to an
earlier level, as activations and batches do, is not growth, however high it goes in between.
"""

from __future__ import annotations

import re
from typing import NamedTuple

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
        self._by_stack = np.zeros((0, 2), np.int64)  # allocations, and their bytes
        # The run's clock counts allocations, and their bytes. Time would make results vary.
        self._clock = np.zeros(2, np.int64)
        # By line:
        self.allocations, self._allocated, self._highest = np.zeros((3, 0), np.int64)
        self._since, self._shift = np.zeros((2, 0), np.int64)  # a period has 2**shift allocations
        self._held = np.zeros((0, 2), np.int64)  # bytes and blocks
        self._floors = np.zeros((0, 2, _PERIODS), np.int64)  # likewise
        self._first, self._last, self._last_free = np.zeros((3, 0, 2), np.int64)  # clocks

    def add(self, stack: Integers, line: Integers, change: Integers, time: Integers) -> None:
        """Takes in the allocations and frees of a batch."""
        self._make_room(int(line.max()) + 1)
        allocated = np.maximum(change, 0)
        self._by_stack = widened(self._by_stack, len(self._lines.stacks))
        np.add.at(self._by_stack[:, 0], stack, np.sign(allocated))
        np.add.at(self._by_stack[:, 1], stack, allocated)
        counts, sizes = np.cumsum(change > 0), np.cumsum(allocated)

        order = np.argsort(line.astype(np.min_scalar_type(len(self._held))), kind="stable")
        line, change = line[order], change[order]
        starts = np.flatnonzero(np.diff(line, prepend=-1))
        present, lengths = line[starts], np.diff(starts, append=len(line))

        def note(clocks: Integers, positions: Integers) -> None:
            at = positions[positions >= 0]
            clocks[present[positions >= 0]] = self._clock + np.stack([counts[at], sizes[at]], 1)

        def before_each(steps: Integers, totals: Integers) -> Integers:
            """Adds the steps to their lines' totals, and gives the total before each step."""
            running: Integers = np.cumsum(steps) - steps
            running += np.repeat(totals[present] - running[starts], lengths)
            totals[present] += np.add.reduceat(steps, starts)
            return running

        is_new = self.allocations[present] == 0
        self._since[present[is_new]] = time[order[starts[is_new]]]
        note(self._first, np.where(is_new, order[starts], -1))
        note(self._last, np.maximum.reduceat(np.where(change > 0, order, -1), starts))
        note(self._last_free, np.maximum.reduceat(np.where(change < 0, order, -1), starts))
        self._clock += counts[-1], sizes[-1]
        self._allocated[present] += np.add.reduceat(allocated[order], starts)

        held = before_each(change, self._held[:, _BYTES])
        blocks = before_each(np.sign(change), self._held[:, _BLOCKS])
        number = before_each((change > 0).astype(np.int64), self.allocations)
        highest = np.maximum.reduceat(held + change, starts)
        self._highest[present] = np.maximum(self._highest[present], highest)
        at = np.flatnonzero(change > 0)
        self._lower_floors(line[at], number[at], (held[at], blocks[at]))

    def _make_room(self, count: int) -> None:
        if (known := len(self._held)) < count:
            for name, table in vars(self).items():
                if isinstance(table, np.ndarray) and name not in ("_by_stack", "_clock"):
                    setattr(self, name, widened(table, max(count, 2 * known)))
            self._floors[known:] = _UNSET

    def _lower_floors(self, line: Integers, number: Integers, held: tuple[Integers, ...]) -> None:
        """The arguments have an entry for each allocation, sorted by line."""
        while len(full := np.flatnonzero(self.allocations > _PERIODS << self._shift)):
            self._shift[full] += 1
            joined = np.minimum(self._floors[full, :, ::2], self._floors[full, :, 1::2])
            self._floors[full] = np.concatenate([joined, np.full_like(joined, _UNSET)], axis=2)
        period = number >> self._shift[line]
        starts = np.flatnonzero(np.diff(line * _PERIODS + period, prepend=-1))
        for measure, levels in enumerate(held):
            cells = line[starts], measure, period[starts]
            lowest = np.minimum.reduceat(levels, starts)
            self._floors[cells] = np.minimum(self._floors[cells], lowest)

    def result(self, peak: int) -> dict[int, Growth]:
        """The growing lines by number, largest first. `peak` is that of the space."""
        repeated: dict[int, list[Stack]] = {}
        # Scalars, such as the 1 of np.ones, can repeat more often than their line's arrays.
        is_repeated = (self._by_stack >= (_MIN_ALLOCATIONS, MIB // 4)).all(axis=1)
        for stack in np.flatnonzero(is_repeated).tolist():
            line = int(self._lines.line_of[stack])
            if line and self._highest[line] >= MIB:
                repeated.setdefault(line, []).append(self._lines.stacks[stack])
        found = ((line, self._growth_of(line, stacks, peak)) for line, stacks in repeated.items())
        return dict(sorted(((n, g) for n, g in found if g), key=lambda item: -item[1].bytes))

    def _growth_of(self, line: int, stacks: list[Stack], peak: int) -> Growth | None:
        floors = self._floors[line, :, : (self.allocations[line] - 1 >> self._shift[line]) + 1]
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
        is_released = bool(self._held[line, _BYTES] < sizes[-2])
        size = int(self._highest[line] if is_released else self._held[line, _BYTES])
        if self._is_one_statement(line, stacks) or self._is_a_phase(line, is_released, size / peak):
            return None
        return Growth(size, int(self._since[line]), is_released)

    def _is_one_statement(self, line: int, stacks: list[Stack]) -> bool:
        """Whether the blocks were made in one go, as by a comprehension or by loading a model."""
        if self._last[line, 0] - self._first[line, 0] >= self.allocations[line]:
            return False  # other lines allocated in between
        is_in_library = all(s.frames.index(s.line) > _MAX_CONSTRUCTOR_DEPTH for s in stacks)
        # A call such as trainer.fit() lasts the whole run, and frees most of what it allocates.
        keeps_much = 4 * int(self._highest[line]) > self._allocated[line]
        return any(map(builds_collection, stacks)) or bool(is_in_library and keeps_much)

    def _is_a_phase(self, line: int, is_released: bool, share_of_peak: float) -> bool:
        """Whether the line filled up an input for later work, or was a small part of the run."""
        rising = self._last[line] - self._first[line]
        afterwards = (self._last_free[line] if is_released else self._clock) - self._last[line]
        is_brief = 4 * rising[0] < self._clock[0] and share_of_peak < 0.5
        return bool((2 * afterwards > rising).any() or is_brief)


def _rises(floors: Integers, least: int) -> bool:
    """Given the floor of each eighth and the last one. The middle half must gain `least`."""
    gains = np.diff(floors[::2])
    middle = gains[1] + gains[2]
    return bool(np.diff(floors).min() >= 0 and middle >= least and gains.min() >= middle / 8)
