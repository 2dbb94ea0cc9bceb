"""The array in each block of a history, and which blocks one kernel or copy used together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memtrace._model.failures import Failure
from memtrace._model.history import History
from memtrace._model.keepers import Shape, parse_description
from memtrace._read.events import Integers, Mask

_MAX_OPERANDS = 8


class Array(NamedTuple):
    """What a block holds. Both are None where that is not known."""

    shape: Shape | None = None
    dtype: str | None = None


class Arrays:
    """The shape and dtype of each block, from its allocation or else from the heap scans."""

    def __init__(
        self,
        history: History,
        descriptions: Sequence[list[tuple[str, str]]],
        failure: Failure | None,
    ) -> None:
        blocks, seen = history.blocks, history.observations[history.observations["block"] >= 0]
        numbers = {Array(): 0}
        by_id = np.zeros(len(descriptions) + 1, np.int64)
        for number in np.setdiff1d(np.append(blocks["array"], seen["description"]), 0).tolist():
            about = parse_description(descriptions[number - 1])
            by_id[number] = numbers.setdefault(Array(about.shape, about.dtype), len(numbers))
        self.number: Integers = by_id[blocks["array"]]  # by block: its place in `distinct`
        seen = seen[(by_id[seen["description"]] > 0) & (self.number[seen["block"]] == 0)]
        self.number[seen["block"]] = by_id[seen["description"]]
        if failure and history.failed is not None:
            wanted = Array(failure.shape, failure.dtype)
            self.number[history.failed] = numbers.setdefault(wanted, len(numbers))
        self.distinct = list(numbers)

        # A block that no scan saw is taken to be like the others of its stack and size.
        sizes = np.unique(blocks["size"], return_inverse=True)[1]
        _, alike = np.unique(blocks["stack"].astype(np.int64) << 32 | sizes, return_inverse=True)
        known = np.zeros(len(blocks), np.int64)
        np.maximum.at(known, alike, self.number)
        self.number = np.where(self.number > 0, self.number, known[alike])

    def __getitem__(self, block: int) -> Array:
        return self.distinct[int(self.number[block])]

    def of_dtype(self, *dtypes: str) -> Mask:
        """For each block, whether it has one of these dtypes."""
        found: Mask = np.array([array.dtype in dtypes for array in self.distinct])[self.number]
        return found

    def with_axis(self, length: int) -> Mask:
        """For each block, whether its array has an axis of this length."""
        found: Mask = np.array([length in (a.shape or ()) for a in self.distinct])[self.number]
        return found


class Pairs(NamedTuple):
    """Two blocks that one call used, in both orders.

    The trace has every block of a call that is some block's first use, and some of other calls.
    """

    block: Integers
    other: Integers
    time: Integers


def pairs_of(history: History) -> Pairs:
    """A call is known by its time."""
    order = np.lexsort((history.used_blocks, history.use_times))
    block, time = history.used_blocks[order], history.use_times[order]
    order = order[(np.diff(block, prepend=-1) != 0) | (np.diff(time, prepend=-1) != 0)]
    block, time = history.used_blocks[order], history.use_times[order]
    steps = range(1, _MAX_OPERANDS)
    firsts = [np.flatnonzero(time[step:] == time[:-step]) for step in steps]
    seconds = [first + step for first, step in zip(firsts, steps, strict=True)]
    one, other = np.concatenate(firsts + seconds), np.concatenate(seconds + firsts)
    return Pairs(block[one], block[other], time[one])
